"""Starting the server."""

import ipaddress
import os
import socket
import threading
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from lookalike.errors import LookalikeError, require_count
from lookalike.server.access import Access
from lookalike.server.app import create_app
from lookalike.server.limits import Impatient
from lookalike.server.watcher import IndexWatcher
from lookalike.terminal import counted, note, say


def serve(index: Path, host: str, port: int, access: Access, has_access_log: bool) -> None:
    require_count("--port", port, least=0, most=65535)
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        access = access.on(host, is_loopback=ipaddress.ip_address(address).is_loopback)
        watcher, stopped = IndexWatcher(index.absolute()), threading.Event()
        app = create_app(watcher, access, has_access_log=has_access_log)
        threading.Thread(target=watcher.watch, args=[stopped], daemon=True).start()
        photos, shown = counted(len(watcher.searcher.snapshot), "photo"), f"[{host}]" if ":" in host else host
        say(f"Serving {photos} at http://{shown}:{port}/ until Ctrl-C. The API is described at /docs.")
        if access.is_open and not (access.keys or access.read_keys):
            note(f"There is no key: whoever gets here can {'change' if access.is_writable else 'see'} every photo.")
        try:
            web_server(app).run([listener])
        finally:
            stopped.set()


def web_server(app: FastAPI) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(app, http=Impatient, ws="none", log_level="warning", timeout_graceful_shutdown=5)
    )


def _listen(host: str, port: int) -> socket.socket:
    if not host:
        raise LookalikeError("--host is empty. Give an address, such as 127.0.0.1, or 0.0.0.0 for all.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number).lower() if number > 0 else "no such address"
        raise LookalikeError(
            f"Cannot listen on {host}, port {port}: {cause}. Give another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for its head
    return listener
