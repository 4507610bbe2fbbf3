"""Search at ImageNet's size beside faiss, on one thread each. The first figures are faiss's time over ours."""

import argparse
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import quantised
from measuring import K, one_by_one, race, require_equal, require_exact, show
from synthetic import IMAGENET_SIZE, TRAINED, Model, Statistics, measure

from lookalike.search import Codes, Gallery, Rule, concatenate

NUM_CLASSES = 1000
NUM_QUERIES = 500
SEEN_EARLY_STOPS = 0.7  # the most of the seen queries that may finish without a scan under `adaptive`


def half_unseen(model: Model) -> Codes:
    return concatenate([model.queries(NUM_QUERIES // 2, seen=seen)[0] for seen in (True, False)])


def mixed_queries(model: Model, adaptive: Gallery) -> Codes:
    """Seen and unseen queries, shuffled.

    Classes of a thousand images make early stops easier than they are on small real data, so the seen
    queries past `SEEN_EARLY_STOPS` lose their confidence, and must scan.
    """
    queries = half_unseen(model)
    seen = queries[: NUM_QUERIES // 2]
    queries.confidence[np.flatnonzero(stops_early(adaptive, seen))[round(SEEN_EARLY_STOPS * len(seen)) :]] = 0
    return queries[model.rng.permutation(NUM_QUERIES)]


def stops_early(adaptive: Gallery, queries: Codes) -> np.ndarray:
    return adaptive.search(queries, K).scores[:, -1] > 1


def against_faiss(gallery: Gallery, calls: list[Codes]) -> dict[str, float]:
    """The times of `calls`, each one query or a batch, after checking the first one's answers."""
    codes = gallery.signatures
    index = faiss.IndexBinaryFlat(codes.num_bits)
    index.add(codes.bits)
    if gallery.rule.scoring == "hash":
        queries = concatenate(calls)[:1000]
        expected = 1 - index.search(queries.bits, K)[0] / codes.num_bits
        require_equal(gallery.search(queries, K).scores, expected, "the distances differ from faiss's")
    require_exact(gallery, concatenate(calls)[:4])
    times = race(
        {"faiss": lambda queries: index.search(queries.bits, K), "ours": lambda queries: gallery.search(queries, K)},
        calls,
        gallery.threads,
    )
    return {name: each.mean() for name, each in times.items()} | {"ours_median": np.median(times["ours"])}


def read_once(codes: Codes) -> float:
    """Milliseconds for one thread to read every byte: the limit for a scan that looks at all bits."""
    return race({"read": lambda _: codes.bits.max()}, range(50))["read"].mean()


def headline(statistics: Statistics, size: int, threads: int) -> dict[str, Any]:
    model = Model(statistics, 256, NUM_CLASSES)
    codes = model.gallery(size)[0]
    product, adaptive, flat = (Gallery(codes, Rule(rule), threads) for rule in ("product", "adaptive", "hash"))
    queries = mixed_queries(model, adaptive)
    ms = {
        "hierarchical_256": against_faiss(product, one_by_one(queries)),
        "adaptive_256": against_faiss(adaptive, one_by_one(queries)),
        "flat_256": against_faiss(flat, one_by_one(queries)),
        "batch_256": against_faiss(flat, [model.queries(1000)[0] for _ in range(3)]),
    }
    read_ms = {"256": read_once(codes)}
    for num_bits in (64, 512):
        other = Model(statistics, num_bits, NUM_CLASSES)
        gallery = Gallery(other.gallery(size)[0], threads=threads)
        ms[f"flat_{num_bits}"] = against_faiss(gallery, one_by_one(other.queries(NUM_QUERIES)[0]))
        read_ms[str(num_bits)] = read_once(gallery.signatures)

    likely_classes = np.mean(np.sum(queries.probabilities >= product.rule.threshold, axis=1))
    quantised_ms, memory = quantised.at_scale(statistics, size, NUM_CLASSES, threads)
    ms |= quantised_ms
    return quantised.speedups(ms) | {
        "setting": {"size": size, "classes": NUM_CLASSES, "k": K, "threads": threads, "faiss": faiss.__version__},
        "ms": ms,
        "quantised_memory": memory,
        "read_once_ms": read_ms,
        "adaptive_queries": {"seen": 0.5, "stop_early": stops_early(adaptive, queries).mean()},
        "class_lists": {
            "likely_classes": likely_classes,
            "predicted_speedup": NUM_CLASSES / likely_classes,
            "fewer_codes_compared": size / product.count_candidates(queries).mean(),
            "speedup_over_our_scan": ms["flat_256"]["ours"] / ms["hierarchical_256"]["ours"],
        },
        "paper_ms": {"holidays": 0.15, "imagenet": 53.92},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--threads", type=int, default=1, help="for both sides; faiss gives a single query only one")
    parser.add_argument("--match", type=Path, metavar="FILE.npz", help="real signatures to imitate: see synthetic.py")
    options = parser.parse_args()
    statistics = measure(options.match) if options.match else TRAINED
    faiss.omp_set_num_threads(options.threads)
    show(headline(statistics, IMAGENET_SIZE, options.threads), options.json)


if __name__ == "__main__":
    main()
