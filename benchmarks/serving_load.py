"""The server's part of `serving.py`: one client, and then 16 while the index changes. Memory is read on Linux."""

import contextlib
import http.client
import json
import re
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from lookalike import PhotoIndex
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import decode, stacked
from lookalike.index.storage.folder import IndexStore

CLIENTS = 16

TopK = list[tuple[str, float]]


@contextlib.contextmanager
def serving(index: Path) -> Iterator[tuple[int, int]]:
    """The port, and the process's number."""
    command = [sys.executable, "-m", "lookalike", "serve", str(index), "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield int(re.findall(r":(\d+)/", process.stdout.readline())[0]), process.pid
        finally:
            process.terminate()


def ask(port: int, body: bytes) -> TopK | None:
    """None for a 503."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("POST", "/search?k=10", body)
        if (response := connection.getresponse()).status == 503:
            return None
        return [(hit["name"], hit["score"]) for hit in json.load(response)["hits"]]


def resident_mb(process: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1000


def overhead(index: Path, port: int, body: bytes) -> dict[str, float]:
    """Bare encoding is from the file's bytes to the descriptor, by the same runtime."""
    encoder = IndexStore(index).read_finished().encoder.for_queries
    requests, encodings = [], []
    for _ in range(8):
        for times, work in (
            (requests, lambda: ask(port, body)),
            (
                encodings,
                lambda: encoder.queries(stacked([decode(ImageSource(body), encoder.metadata.preprocessing).picture])),
            ),
        ):
            for _ in range(10):
                start = time.perf_counter()
                work()
                times.append(time.perf_counter() - start)
    request = statistics.median(requests)
    return {"server_overhead": request / statistics.median(encodings), "request_ms": 1000 * request}


def measure_server(index: Path, photos: Path, views: list[Path], count: int) -> dict[str, Any]:
    bodies = [view.read_bytes() for view in views[:8]]

    def right_hits() -> list[TopK]:
        return [[(hit.name, hit.score) for hit in hits] for hits in PhotoIndex(index).search_many(bodies)]

    def keep_updating() -> None:
        for number in range(len(views) // 4):
            for view in views[4 * number : 4 * number + 4]:
                shutil.copy(view, photos)
            subprocess.run([sys.executable, "-m", "lookalike", "index", photos, index], check=True, capture_output=True)
            states.append(right_hits())
            if done.is_set():
                return

    def request(number: int) -> tuple[TopK | None, float]:
        return ask(port, bodies[number % len(bodies)]), resident_mb(process) if sys.platform == "linux" else 0

    with serving(index) as (port, process), ThreadPoolExecutor(1) as threads:
        figures, states, done = overhead(index, port, bodies[0]), [right_hits()], threading.Event()
        updating = threads.submit(keep_updating)
        with ThreadPoolExecutor(CLIENTS) as clients:
            answers, memory = zip(*clients.map(request, range(count)), strict=True)
        done.set()
        updating.result()

        best = ask(port, bodies[0])[0][0]
        PhotoIndex(index).remove(best)
        start = time.perf_counter()
        while ask(port, bodies[0])[0][0] == best and time.perf_counter() - start < 60:
            pass
        follows = time.perf_counter() - start
    right = [hits in (state[number % len(bodies)] for state in states) for number, hits in enumerate(answers)]
    load = {
        "requests": count,
        "updates": len(states) - 1,
        "right": sum(right),
        "refused_503": answers.count(None),
        "wrong": count - sum(right) - answers.count(None),
        "second_tenth_mb": statistics.median(memory[count // 10 : count // 5]),
        "last_tenth_mb": statistics.median(memory[-count // 10 :]),
    }
    return figures | {"follows_seconds": follows, "load": load}
