import hashlib
import io
import pickle
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from lookalike.data.datasets.download import download
from lookalike.data.datasets.publishers import RemoteFile, Source
from lookalike.errors import LookalikeError

CONTENT = np.random.default_rng(0).bytes(50_000)


def tarred(name="jpg/a.jpg"):
    buffer, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = len(CONTENT)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(CONTENT))
    return buffer.getvalue()


def zipped(name, content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.ranges.append(self.headers["Range"])
        if self.path not in server.files:
            return self.send_error(404)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        body = server.files[self.path][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[: server.break_after])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.ranges, server.resumes, server.break_after = {}, [], True, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def data_in(folder):
    return [
        str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and ".download" not in path.parts
    ]


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_off_download_is_not_kept_as_data_and_resumes(server, tmp_path, resumes):
    server.files["/a.tgz"], server.break_after, server.resumes = tarred(), 20_000, resumes
    source = Source(
        "the page", [RemoteFile(f"{server.url}/a.tgz", md5=hashlib.md5(server.files["/a.tgz"]).hexdigest())]
    )
    with pytest.raises(LookalikeError, match="broke off"):
        download(source, tmp_path)
    assert data_in(tmp_path) == []
    server.break_after = None
    download(source, tmp_path)
    download(source, tmp_path)
    assert server.ranges == [None, "bytes=20000-"]
    assert (tmp_path / "jpg/a.jpg").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("name", "served", "md5", "cause"),
    [
        ("a.tgz", None, None, "404"),
        ("a.txt", b"\n<!DOCTYPE html><p>Log in", None, "web page"),
        ("a.tgz", tarred()[:30_000], None, "not the data"),
        ("a.zip", zipped("a.jpg", CONTENT)[:30_000], None, "not the data"),
        ("a.pkl", pickle.dumps(list(range(999)))[:100], None, "not the data"),
        ("a.tgz", tarred(), "0" * 32, "checksum"),
        ("a.tgz", tarred("../../../outside.jpg"), None, "outside"),
    ],
    ids=["404", "page", "half a tar", "half a zip", "half a pickle", "checksum", "escaping member"],
)
def test_a_bad_download_is_never_kept_and_the_manual_route_is_given(server, tmp_path, name, served, md5, cause):
    if served:
        server.files[f"/{name}"] = served
    with pytest.raises(LookalikeError, match=f"{cause}.*get {name} from the page"):
        download(Source("the page", [RemoteFile(f"{server.url}/{name}", md5=md5)]), tmp_path / "set")
    assert data_in(tmp_path) == []


def test_zip_members_stay_inside_and_inner_archives_are_opened(server, tmp_path):
    server.files = {"/a.zip": zipped("../../../b.jpg", CONTENT), "/c.zip": zipped("in/ner.tar.gz", tarred())}
    files = [RemoteFile(f"{server.url}/a.zip"), RemoteFile(f"{server.url}/c.zip", inner_archive="in/ner.tar.gz")]
    download(Source("", files), tmp_path / "set")
    assert sorted(data_in(tmp_path)) == ["set/b.jpg", "set/jpg/a.jpg"]


def test_the_command_fetches_from_a_mirror_and_says_how_to_use_the_data(server, lookalike, tmp_path):
    server.files = {"/jpg1.tar.gz": tarred("jpg/100000.jpg"), "/jpg2.tar.gz": tarred("jpg/100001.jpg")}
    assert "data=holidays data.path=data/holidays" in lookalike("download", "holidays", "--mirror", server.url).out
    assert sorted(data_in(tmp_path / "data/holidays")) == ["jpg/100000.jpg", "jpg/100001.jpg"]


def test_data_behind_a_login_gets_manual_steps(lookalike):
    assert "ILSVRC2012_devkit_t12" in lookalike.attempt("download", "imagenet").out
