import contextlib
import csv
import shutil
import socket
import threading
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from lookalike import update_index
from lookalike.server.access import Access
from lookalike.server.app import create_app
from lookalike.server.run import web_server
from lookalike.server.watcher import IndexWatcher

MARKUP = "<img src=x onerror=document.title=1>"


@contextlib.contextmanager
def serving(index, **access):
    """From a thread of this process."""
    watcher, stopped = IndexWatcher(Path(index).absolute()), threading.Event()
    running = web_server(create_app(watcher, Access(**access).on("127.0.0.1", is_loopback=True)))
    running.config.timeout_graceful_shutdown = 1
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        threads = [
            threading.Thread(target=running.run, args=[[listener]]),
            threading.Thread(target=watcher.watch, args=[stopped]),
        ]
        for thread in threads:
            thread.start()
        headers = {"Authorization": f"Bearer {access['keys'][-1]}"} if "keys" in access else {}
        try:
            with httpx.Client(base_url=address, trust_env=False, timeout=60, headers=headers) as client:
                yield SimpleNamespace(address=address, client=client, markup=MARKUP, watcher=watcher)
        finally:
            running.should_exit = True
            stopped.set()
            for thread in threads:
                thread.join()


@pytest.fixture
def serve(lookalike, photos, tiny_default_backbone):
    """Starts a server on an index of 48 photos. The rockets' label and cells look like markup."""
    shutil.copytree(photos, "photos")
    Path("photos/rocket/00.jpg").rename(f"photos/rocket/{MARKUP}.jpg")
    names = sorted(path.relative_to("photos") for path in Path("photos").glob("*/*"))
    labels = [MARKUP if name.parent.name == "rocket" else name.parent.name for name in names]
    with open("photos/shop.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [["path", "label", "sku", "note"], *zip(names, labels, range(48), labels, strict=True)]
        )
    update_index("photos/shop.csv", "index")
    with contextlib.ExitStack() as servers:
        yield lambda index="index", **access: servers.enter_context(serving(index, **access))


@pytest.fixture
def server(serve):
    return serve(shows_paths=True)
