"""Timing, checking and printing, for the search benchmarks."""

import json
import re
import resource
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.search import Gallery, Signatures, reference

Search = Callable[[Any], object]

K = 100
ROUNDS = 5


def clock_for(threads: int) -> Callable[[], float]:
    """One thread is timed by its own CPU clock, which stands still while other programs run."""
    return time.thread_time if threads == 1 else time.perf_counter


def race(contestants: dict[str, Search], queries: Sequence[Any], threads: int = 1) -> dict[str, np.ndarray]:
    """Each contestant's milliseconds for each of the queries.

    They take turns, a share of the queries at a time, so that a change in the machine's load hits all alike.
    """
    clock = clock_for(threads)
    for search in contestants.values():
        search(queries[0])  # compiles, and builds what is built on first use
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for turn in range(ROUNDS):
        for name, search in contestants.items():
            for query in queries[turn::ROUNDS]:
                start = clock()
                search(query)
                times[name].append(1000 * (clock() - start))
    return {name: np.array(each) for name, each in times.items()}


def peak_gb() -> float:
    """Of this process. On Linux, `ru_maxrss` starts at its parent's."""
    if sys.platform == "linux":
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def require_equal(found: np.ndarray, expected: np.ndarray, what: str) -> None:
    if not np.array_equal(found, expected):
        raise SystemExit(f"Wrong answer: {what}.")


def one_by_one(queries: Signatures) -> list[Signatures]:
    return [queries[[row]] for row in range(len(queries))]


def require_exact(gallery: Gallery, queries: Signatures) -> None:
    stored = gallery.signatures
    for query in one_by_one(queries):
        parts = (stored[start : start + 4096] for start in range(0, len(stored), 4096))
        scores = np.concatenate([reference.scores(query, part, gallery.rule) for part in parts])
        expected = np.argsort(-scores, kind="stable")[:K]
        require_equal(gallery.search(query, K).positions[0], expected, "the ranking differs from the reference's")


def show(figures: dict[str, Any], as_json: bool) -> None:
    """One JSON object, or a line for each figure."""
    if as_json:
        print(json.dumps(_rounded(figures)))
    else:
        _print_lines(_rounded(figures), "")


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _print_lines(figures: dict[str, Any], indent: str) -> None:
    for name, value in figures.items():
        if isinstance(value, dict):
            print(indent + name)
            _print_lines(value, indent + "  ")
        else:
            print(f"{indent + name:<40}{value}")
