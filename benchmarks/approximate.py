"""faiss's approximate indexes for binary codes, with their recall, beside the exact scan."""

import time
from typing import Any

import faiss
import numpy as np
from measuring import race

from lookalike.search import Codes, Gallery

HNSW_SIZE = 200_000  # its graph takes minutes to build for a million codes


def ivf(codes: Codes, queries: Codes, k: int, threads: int) -> dict[str, Any]:
    index = faiss.IndexBinaryIVF(faiss.IndexBinaryFlat(codes.num_bits), codes.num_bits, 1024)
    start = time.perf_counter()
    index.train(codes.bits[:100_000])
    index.add(codes.bits)
    figures: dict[str, Any] = {"size": len(codes), "build_s": time.perf_counter() - start}
    for index.nprobe in (1, 4, 16):
        figures[f"nprobe_{index.nprobe}"] = _compare(index, Gallery(codes, threads=threads), queries, k)
    return figures


def hnsw(codes: Codes, queries: Codes, k: int, threads: int) -> dict[str, Any]:
    codes = codes[:HNSW_SIZE]
    index = faiss.IndexBinaryHNSW(codes.num_bits, 16)
    start = time.perf_counter()
    index.add(codes.bits)
    figures: dict[str, Any] = {"size": len(codes), "build_s": time.perf_counter() - start}
    for breadth in (128, 512):
        index.hnsw.efSearch = breadth
        figures[f"ef_{breadth}"] = _compare(index, Gallery(codes, threads=threads), queries, k)
    return figures


def _compare(index: faiss.IndexBinary, exact: Gallery, queries: Codes, k: int) -> dict[str, float]:
    times = race(
        {"faiss": lambda query: index.search(query.bits, k), "exact": lambda query: exact.search(query, k)},
        [queries[[row]] for row in range(len(queries))],
    )
    distances, positions = index.search(queries.bits, k)
    # Any code as near as the true k-th is a right answer, however the tie is broken.
    farthest = np.rint((1 - exact.search(queries, k).scores[:, -1:]) * queries.num_bits)
    recall = np.mean((distances <= farthest) & (positions >= 0))
    return {"ms": times["faiss"].mean(), "recall": recall, "exact_scan_ms": times["exact"].mean()}
