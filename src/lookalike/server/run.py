"""Starting the server."""

import ipaddress
import os
import socket
import threading
from collections.abc import Sequence
from pathlib import Path

import uvicorn

from lookalike.errors import LookalikeError, require_count
from lookalike.server.app import create_app
from lookalike.server.watcher import IndexWatcher
from lookalike.terminal import counted, note, say


def serve(index: Path, host: str, port: int, allow_host: Sequence[str]) -> None:
    require_count("--port", port, least=0, most=65535)
    with _listen(host, port) as listener:
        watcher, stopped = IndexWatcher(index), threading.Event()
        address, port = listener.getsockname()[:2]
        is_loopback = ipaddress.ip_address(address).is_loopback
        names = {name.lower() for name in ("localhost", "127.0.0.1", "::1", host, *allow_host)}
        app = create_app(watcher, names if is_loopback or allow_host else None)
        threading.Thread(target=watcher.watch, args=[stopped], daemon=True).start()
        if not is_loopback:
            note("There is no login: whoever reaches this address can see and search every photo.")
        photos, shown = (
            counted(len(watcher.searcher.snapshot.catalogue), "photo"),
            f"[{host}]" if ":" in host else host,
        )
        say(f"Serving {photos} at http://{shown}:{port}/ until Ctrl-C. The API is described at /docs.")
        try:
            uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)).run([listener])
        finally:
            stopped.set()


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
