import functools
import http.server
import runpy
import shutil
import threading
from types import SimpleNamespace

import psycopg
import pytest
from support import ROOT, TINY, folder_data

from lookalike.cli.main import dispatch

services = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/services.py")))


def require(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on the PATH; .ci/run shows how to install it")


@pytest.fixture(scope="session")
def model(tmp_path_factory, other_photos):
    folder = tmp_path_factory.mktemp("model") / "run"
    dispatch(["train", "model=gem", *TINY, *folder_data(other_photos), f"output_dir={folder}"])
    return folder / "model.ckpt"


@pytest.fixture(autouse=True)
def _impatient(monkeypatch, in_float32):
    monkeypatch.setattr("lookalike.data.sources.remote.PAUSES", (0, 0))


@pytest.fixture
def bucket(monkeypatch):
    """The files of a real S3 server, which has the bucket `shop`."""
    require("weed")
    with services.s3_server() as (port, files):
        for name, value in services.s3_environment(port).items():
            monkeypatch.setenv(name, value)
        yield SimpleNamespace(files=files, secret=services.SECRET)


@pytest.fixture
def postgres(monkeypatch):
    require("postgres")
    with services.postgres_server() as address:
        with psycopg.connect(address) as database:
            if not database.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'").fetchone():
                pytest.skip("this PostgreSQL lacks pgvector; .ci/run shows how to install it")
        monkeypatch.setenv("DATABASE_URL", address)
        yield


@pytest.fixture
def web(own_photos, monkeypatch):
    """Serves `own_photos`. `answers` are given for a path before its file, each once: a status and headers."""
    site = SimpleNamespace(root=own_photos, fetched=[], answers={})

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            site.fetched.append(self.path)
            if not site.answers.get(self.path):
                return super().do_GET()
            status, headers = site.answers[self.path].pop()
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            return self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setattr(http.server.ThreadingHTTPServer, "request_queue_size", 64)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=own_photos)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        site.address = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()
