"""Whole-gallery mAP by counting: speed beside a sort for each query, and memory at ImageNet's size."""

import argparse
import resource
import sys
from typing import Any

import numpy as np
from measuring import clock_for, require_equal, show
from synthetic import IMAGENET_SIZE, TRAINED, Model

from lookalike.evaluation.measures import step_ap
from lookalike.search import Codes, Gallery, Rule

Labelled = tuple[Codes, np.ndarray]


def by_counting(queries: Labelled, gallery: Labelled, rule: Rule, threads: int) -> np.ndarray:
    """Each query's AP."""
    (query_codes, query_labels), (codes, labels) = queries, gallery
    members = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum())
    placements = Gallery(codes, rule, threads).locate(query_codes, (members[label] for label in query_labels))
    return np.array([step_ap(np.sort(placement.ranks), len(placement.ranks)) for placement in placements])


def by_sorting(queries: Labelled, gallery: Labelled) -> np.ndarray:
    """As hashing papers' code does it. The sort is stable, so that ties fall as ours do."""
    signs = _signs(gallery[0])
    orders = (np.argsort(-(signs @ query), kind="stable") for query in _signs(queries[0]))
    return np.array([_ap(gallery[1][order] == label) for order, label in zip(orders, queries[1], strict=True)])


def by_radix_sorting(queries: Labelled, gallery: Labelled) -> np.ndarray:
    """The same, tuned: one product for many queries, and one-byte keys, which NumPy sorts in linear time."""
    signs, chunks = _signs(gallery[0]), np.array_split(-_signs(queries[0]), 10)
    orders = (row.astype(np.int8).argsort(kind="stable") for chunk in chunks for row in chunk @ signs.T)
    return np.array([_ap((gallery[1] == label)[order]) for order, label in zip(orders, queries[1], strict=True)])


def _signs(codes: Codes) -> np.ndarray:
    return np.unpackbits(codes.bits, axis=1).astype(np.float32) * 2 - 1


def _ap(relevant: np.ndarray) -> float:
    ranks = np.flatnonzero(relevant)
    return step_ap(ranks, len(ranks))


def speed(threads: int) -> dict[str, Any]:
    """1,000 queries on 128,000 codes of 64 bits in 100 classes, from packed codes to AP."""
    model = Model(TRAINED, num_bits=64, num_classes=100)
    gallery, queries = model.gallery(128_000), model.queries(1000)
    ways = {
        "counting": lambda some: by_counting(some, gallery, Rule("hash"), threads),
        "argsort": lambda some: by_sorting(some, gallery),
        "radix_argsort": lambda some: by_radix_sorting(some, gallery),
    }
    answers, seconds, clock = {}, {}, clock_for(threads)
    for name, way in ways.items():
        way((queries[0][:10], queries[1][:10]))  # compiles
        start = clock()
        answers[name] = way(queries)
        seconds[name] = clock() - start
        require_equal(answers["counting"], answers[name], f"the APs differ from those by {name}")
    return {
        "speedup_over_argsort": seconds["argsort"] / seconds["counting"],
        "speedup_over_radix_argsort": seconds["radix_argsort"] / seconds["counting"],
        "seconds": seconds,
        "map": answers["counting"].mean(),
    }


def memory(threads: int) -> dict[str, float]:
    """5,000 queries on ImageNet's number of 256-bit signatures, under the default rule."""
    model = Model(TRAINED, num_bits=256, num_classes=1000)
    gallery, queries = model.gallery(IMAGENET_SIZE), model.queries(5000)
    clock = clock_for(threads)
    start = clock()
    by_counting(queries, gallery, Rule("adaptive"), threads)
    seconds = clock() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"peak_gb_imagenet": peak / 1e9, "seconds_imagenet": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--threads", type=int, default=1, help="for counting; a sort has one")
    options = parser.parse_args()
    at_scale = memory(options.threads)  # first, as the peak is the whole process's
    show(speed(options.threads) | at_scale | {"threads": options.threads}, options.json)


if __name__ == "__main__":
    main()
