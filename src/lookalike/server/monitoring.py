"""The access log, and the metrics for Prometheus."""

import json
import queue
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lookalike.server.service import Service

_MOST_LINES_WAITING = 10_000
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "HEAD")


class Monitor:
    def __init__(self, service: Service, has_access_log: bool) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("lookalike_requests", "Answers.", ["method", "route", "status"], registry=registry)
        self._seconds = Histogram("lookalike_request_seconds", "Their time.", ["method", "route"], registry=registry)
        outcomes = service.identifications
        for name, meaning, read in [
            ("photos", "Items that are searched.", lambda: len(service.index.searcher.snapshot)),
            ("requests_waiting", "Requests that wait or are at work.", lambda: service.admission.count),
            ("stale", "1 while the index on disk cannot be read.", lambda: service.index.problem is not None),
            ("identified", "Queries that have been given a label, or called unknown.", lambda: outcomes.total()),
            (
                "unknown_share",
                "The share of those that were unknown.",
                lambda: outcomes["unknown"] / (outcomes.total() or 1),
            ),
            ("identified_unknown", "Their number.", lambda: outcomes["unknown"]),
            ("failing", "1 while searches fail.", lambda: service.index.status == "failing"),
        ]:
            Gauge(f"lookalike_{name}", meaning, registry=registry).set_function(read)
        self._lines = queue.Queue[str](_MOST_LINES_WAITING) if has_access_log else None
        if self._lines:
            threading.Thread(target=_write_lines, args=[self._lines], daemon=True).start()

    def around(self, app: ASGIApp) -> ASGIApp:
        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            status, started = 500, time.perf_counter()

            async def send_and_note(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, send_and_note)
            finally:
                if scope["type"] == "http":
                    self._record(scope, status, time.perf_counter() - started)

        return watched

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        """A caller cannot make up labels. The log has no query string, which may hold what someone looks for."""
        method = scope["method"] if scope["method"] in _METHODS else "other"
        route = getattr(scope.get("route"), "path_format", "other")
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)
        if self._lines:
            line = {
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "client": (scope["client"] or [""])[0],
            }
            line |= {"method": scope["method"], "path": scope["path"], "status": status, "ms": round(1000 * seconds, 1)}
            with suppress(queue.Full):  # a log that nobody reads must not hold up the answers
                self._lines.put_nowait(json.dumps(line))


def _write_lines(lines: queue.Queue[str]) -> None:
    with suppress(OSError, ValueError), open(sys.stderr.fileno(), "wb", buffering=0, closefd=False) as log:
        while True:
            log.write(f"{lines.get()}\n".encode())
