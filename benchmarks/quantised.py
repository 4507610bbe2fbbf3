"""The part of search.py that sets quantised signatures beside faiss's IndexPQFastScan, at equal bytes."""

import argparse
import time
import tracemalloc

import faiss
import numpy as np
from measuring import K, race, require_exact, show
from synthetic import IMAGENET_SIZE, TRAINED, Model, Statistics

from lookalike.search import Gallery, Quantised, concatenate

NUM_QUERIES = 1000
NUM_ALONE = 500  # of them are also timed one by one
CLASS_WEIGHT = 0.25

Figures = dict[str, dict[str, float]]


def product_quantiser(sample: np.ndarray, num_bytes: int) -> faiss.IndexPQ:
    index = faiss.IndexPQ(sample.shape[1], 2 * num_bytes, 4)
    index.train(sample)
    return index


def tables_for(index: faiss.IndexPQ, vectors: np.ndarray) -> np.ndarray:
    """faiss's own tables, turned so that higher is better."""
    distances = np.empty((len(vectors), index.pq.M, 16), np.float32)
    index.pq.compute_distance_tables(len(vectors), faiss.swig_ptr(vectors), faiss.swig_ptr(distances))
    return (distances / -2).astype(np.float16)


def against_fast_scan(
    name: str, gallery: Gallery, queries: Quantised, fast_scan: faiss.IndexPQFastScan, vectors: np.ndarray
) -> Figures:
    """Milliseconds for one query and for the batch. `name` has a place for the word that tells them apart."""
    require_exact(gallery, queries[:2])
    rows, figures = [slice(row, row + 1) for row in range(min(len(queries), NUM_ALONE))], {}
    for word, slices in (("", rows), ("_batch", [slice(None)] * 3)):
        contestants = {
            "faiss": lambda call: fast_scan.search(call[0], K),
            "ours": lambda call: gallery.search(call[1], K),
        }
        times = race(contestants, [(vectors[some], queries[some]) for some in slices], gallery.threads)
        figures[name.format(word)] = {side: each.mean() for side, each in times.items()}
    return figures


def at_scale(statistics: Statistics, size: int, num_classes: int, threads: int) -> tuple[Figures, Figures]:
    """The times, and what the engine holds in memory. Half of the queries are of classes that the gallery lacks."""
    model = Model(statistics, 8, num_classes)
    images, labels = model.gallery(size)
    halves = [model.queries(NUM_QUERIES // 2, seen=seen) for seen in (True, False)]
    order = model.rng.permutation(NUM_QUERIES)
    asking, query_labels = (
        concatenate([half[0] for half in halves])[order],
        np.hstack([half[1] for half in halves])[order],
    )
    words = Quantised.from_centres(
        np.zeros((size, 4), np.uint8),
        num_classes=num_classes,
        classes=images.classes[:, 0],
        probabilities=images.probabilities[:, 0],
    ).class_words
    class_term = {
        "wanted_classes": asking.classes.astype(np.uint32),
        "class_weights": np.float16(CLASS_WEIGHT * asking.confidence[:, None] ** 2 * np.sqrt(asking.probabilities)),
    }
    ms, memory = {}, {}
    for num_bytes in (16, 32):
        dim, short = 4 * num_bytes, num_bytes - words.shape[1]
        index = product_quantiser(model.embeddings(labels[:10_000], dim), num_bytes)
        for some in np.array_split(labels, size // 10_000 + 1):
            index.add(model.embeddings(some, dim))
        vectors, fast_scan = model.embeddings(query_labels, dim), faiss.IndexPQFastScan(index)
        codes, tables = faiss.vector_to_array(index.codes).reshape(size, -1), tables_for(index, vectors)
        noise = model.rng.integers(256, size=codes.shape, dtype=np.uint8)
        kinds = {
            "": (Quantised(codes), {"tables": tables}),
            "_class": (Quantised(codes[:, :short].copy(), words), {"tables": tables[:, : 2 * short]} | class_term),
            "_noise": (Quantised(noise), {"tables": np.float16(model.rng.normal(size=tables.shape))}),
        }
        for kind, (stored, query_fields) in kinds.items():
            gallery, memory[f"quantised{kind}_{num_bytes}"] = _build(stored, threads)
            queries = Quantised(**stored[:NUM_QUERIES].arrays(), **query_fields)
            ms |= against_fast_scan(f"quantised{kind}{{}}_{num_bytes}", gallery, queries, fast_scan, vectors)
    return ms, memory


def _build(signatures: Quantised, threads: int) -> tuple[Gallery, dict[str, float]]:
    Gallery(signatures[:1])  # imports numba
    tracemalloc.start()
    start = time.thread_time()
    gallery = Gallery(signatures, threads=threads)
    seconds, held = time.thread_time() - start, tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    share = held / (len(signatures) * signatures.bytes_per_image)
    return gallery, {"engine_mb": held / 1e6, "times_the_signatures": share, "build_s": seconds}


def speedups(ms: Figures) -> dict[str, float]:
    return {name: times["faiss"] / times["ours"] for name, times in ms.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    faiss.omp_set_num_threads(1)
    ms, memory = at_scale(TRAINED, IMAGENET_SIZE, 1000, threads=1)
    show(speedups(ms) | {"ms": ms, "quantised_memory": memory}, options.json)


if __name__ == "__main__":
    main()
