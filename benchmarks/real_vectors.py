"""Search of real float vectors beside faiss, on one thread each. The figures are faiss's time over ours.

    python benchmarks/real_vectors.py PHOTOS --json

The vectors are patch tokens of the photos, 256 for each, and the queries come from other photos. faiss's peer is the
fastest of its recipes and settings. Each side's time at a recall is read between its two nearest settings.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import contextlib
import copy
import gc
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np
from embedding_folders import write_embeddings
from measuring import race, require_equal, show
from patch_vectors import DIM, patch_vectors
from serving_photos import copied

from lookalike import PhotoIndex, embed, update_index
from lookalike.data.sources.folder import list_images
from lookalike.search import Descriptors, Gallery, reference

RECIPES = ("PQ64x4fs,RFlat", "IVF1024,PQ128x4fs,RFlat", "IVF1024,RaBitQfs,RFlat", "IVF1024,SQ8", "HNSW16")
KS, RECALL = (10, 100), 0.99
REACHES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 1, 1.15, 1.5, 2)  # as shares of the one that this recall takes
NUM_ASKING, NUM_QUERIES, NUM_TIMED = 125, 1000, 200
_BREADTHS = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)

Search = Callable[[np.ndarray], np.ndarray]  # from (queries, dim) to their hits' positions


class Point(NamedTuple):
    name: str
    setting: str
    recall: float
    ms: float
    search: Search


def measured(name: str, setting: str, search: Search, queries: np.ndarray, true: np.ndarray) -> Point:
    """The recall and the time are of the same queries, each on its own."""
    search(queries[:1])
    found, seconds = timed(lambda: [search(query)[0] for query in queries[:, None]])
    recall = np.mean([np.isin(wanted, hits).mean() for wanted, hits in zip(true, found, strict=True)])
    return Point(name, setting, float(recall), 1000 * seconds / len(queries), search)


def faiss_points(recipe: str, index: Any, queries: np.ndarray, true: np.ndarray) -> Iterator[Point]:
    """Each refinement gets more breadth until that adds next to nothing."""
    breadth = "nprobe" if "IVF" in recipe else "efSearch" if "HNSW" in recipe else "k_factor_rf"
    for factor in (2, 4, 10) if "IVF" in recipe and "RFlat" in recipe else (None,):
        recall = 0.0
        for value in _BREADTHS[:: 1 if "IVF" in recipe else 2]:
            setting = f"{breadth}={value}" + (f",k_factor_rf={factor}" if factor else "")
            parameters = _parameters(recipe, value, factor)

            def search(some: np.ndarray, parameters: Any = parameters) -> np.ndarray:
                return index.search(some, true.shape[1], params=parameters)[1]

            yield (point := measured(recipe, setting, search, queries, true))
            if point.recall > 0.998 or point.ms > 4 or 0 < point.recall - recall < 0.0005:
                break
            recall = point.recall


def _parameters(recipe: str, breadth: int, factor: int | None) -> Any:
    if "HNSW" in recipe:
        return faiss.SearchParametersHNSW(efSearch=breadth)
    if "IVF" not in recipe:
        return faiss.IndexRefineSearchParameters(k_factor=breadth)
    probes = faiss.SearchParametersIVF(nprobe=breadth)
    return faiss.IndexRefineSearchParameters(k_factor=factor, base_index_params=probes) if factor else probes


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.thread_time()
    return work(), time.thread_time() - start


def built(recipe: str, rows: np.ndarray) -> Any:
    index = faiss.index_factory(DIM, recipe, faiss.METRIC_INNER_PRODUCT)
    index.train(rows[np.random.default_rng(0).permutation(len(rows))[:65_536]])
    index.add(rows)
    return index


def ours(gallery: Gallery, k: int) -> Search:
    return lambda queries: gallery.search(Descriptors(queries), k).positions


def through_index(index: PhotoIndex, k: int) -> Search:
    def search(queries: np.ndarray) -> np.ndarray:
        found = index.search_many(queries, k, fit=index.fit)
        return np.array([[int(hit.id) for hit in hits] for hits in found])

    return search


def reaching(gallery: Gallery, share: float) -> Gallery:
    other = copy.copy(gallery)
    other.cells = gallery.cells._replace(measured=gallery.cells.measured * share)
    return other


def beside(contestants: dict[str, Search], queries: np.ndarray) -> dict[str, float]:
    return {name: float(times.mean()) for name, times in race(contestants, queries).items()}


def measure_exact(gallery: Gallery, index: PhotoIndex, rows: np.ndarray, queries: np.ndarray) -> dict[str, Any]:
    for query in queries[:3, None]:
        scores = reference.scores(Descriptors(query), Descriptors(rows), gallery.rule)
        require_equal(
            ours(gallery, 100)(query)[0], np.argsort(-scores, kind="stable")[:100], "not the reference's hits"
        )
    flat, figures = built("Flat", rows), dict[str, Any]()
    for k, suffix in zip(KS, ("", "_k100"), strict=True):
        contestants = {"faiss": lambda some: flat.search(some, k), "ours": ours(gallery, k)}  # noqa: B023
        ms = beside(contestants | {"index": through_index(index, k)}, queries[:50, None])
        batch = {name: timed(lambda: search(queries))[1] for name, search in contestants.items()}  # noqa: B023
        figures |= {f"exact{suffix}": ms["faiss"] / ms["ours"], f"exact_index{suffix}": ms["faiss"] / ms["index"]}
        figures |= {f"exact_batch{suffix}": batch["faiss"] / batch["ours"], f"exact_ms{suffix}": ms}
    return figures


def best_of(points: Sequence[Point]) -> list[Point]:
    """Those that no faster one recalls as much as, the fastest first."""
    ordered = sorted(points, key=lambda point: point.ms)
    return [each for at, each in enumerate(ordered) if all(each.recall > other.recall for other in ordered[:at])]


def ms_at(recall: float, points: Sequence[Point]) -> float:
    best = best_of(points)
    return float(np.interp(recall, [each.recall for each in best], [each.ms for each in best]))


def measure_cells(
    exact: Gallery, index: PhotoIndex, rows: np.ndarray, queries: np.ndarray, recipes: Sequence[str]
) -> tuple[dict[str, Any], list[Point]]:
    """And each side's points of recall and time, for a k of 10. `as_set` is at the recall that `--recall` gives."""
    gallery, build_seconds = timed(lambda: exact.with_cells(RECALL))
    peers = {recipe: timed(lambda: built(recipe, rows)) for recipe in recipes}  # noqa: B023
    figures: dict[str, Any] = {"reported_recall": float(gallery.cells.measured[1]), "build_seconds": build_seconds}
    for k, suffix in zip(KS[::-1], ("_k100", ""), strict=True):
        true = ours(exact, k)(queries)
        curve = [measured("Lookalike", "", ours(reaching(gallery, each), k), queries, true) for each in REACHES]
        points = [point for recipe, (peer, _) in peers.items() for point in faiss_points(recipe, peer, queries, true)]
        own, peer = curve[REACHES.index(1)], next(point for point in best_of(points) if point.recall >= RECALL)
        as_set = ms_at(own.recall, points), own.ms, beside({"": through_index(index, k)}, queries[:NUM_TIMED, None])[""]
        figures[f"recall_99{suffix}"] = ms_at(RECALL, points) / ms_at(RECALL, curve)
        figures[f"ms_at_99{suffix}"] = {"faiss": ms_at(RECALL, points), "ours": ms_at(RECALL, curve), "peer": peer.name}
        figures[f"as_set{suffix}"] = {
            "recall": own.recall,
            **dict(zip(("faiss", "ours", "index"), as_set, strict=True)),
        }
    small = Gallery(Descriptors(rows[: len(rows) // 10]), threads=1).with_cells(RECALL)
    ms = beside({"small": ours(small, KS[0]), "large": own.search}, queries[:NUM_TIMED, None])
    figures |= {"growth": ms["large"] / ms["small"], "build": peers[peer.name][1] / build_seconds}
    return figures, [*points, *curve, measured("Lookalike, exact", "", ours(exact, KS[0]), queries[:50], true[:50])]


def draw(points: Sequence[Point], size: int, file: Path) -> None:
    """Each recipe's best settings alone."""
    import matplotlib.pyplot as plot

    plot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "recall"}
    figure, axes = plot.subplots(figsize=(8.5, 3.8), layout="constrained")
    for name, own in itertools.groupby(points, lambda point: point.name):
        best = best_of(list(own))
        style = {"color": "black", "linewidth": 2.5, "zorder": 3} if "Lookalike" in name else {"linewidth": 1}
        label, marker = name if "Lookalike" in name else f"faiss {name}", "*" if "exact" in name else "o"
        times, recalls = [each.ms for each in best], [each.recall for each in best]
        axes.plot(times, recalls, marker=marker, markersize=12 if "exact" in name else 4, label=label, **style)
    axes.set(
        xscale="log", ylim=(0.9, 1.004), xlabel="milliseconds a query, on one core", ylabel="recall of the best 10"
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_title(f"{size:,} real vectors of {DIM} numbers", loc="left")
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, metadata={"Date": None} if file.suffix == ".svg" else None)


def indexed(rows: np.ndarray, photos: Sequence[Path], work: Path) -> PhotoIndex:
    """Any encoder of as many dimensions does, as the queries are rows."""
    embed(copied(photos, work / "photos"), work / "few", backbone="resnet18", precision="float32")
    update_index(write_embeddings(work / "few", work / "rows", len(rows), rows.__getitem__), work / "index")
    return PhotoIndex(work / "index")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder of 1,000 or more")
    parser.add_argument("--most", type=int, default=2500, help="photos to use (default: %(default)s)")
    parser.add_argument("--vectors", type=Path, help="an .npz file that keeps them for the next run")
    parser.add_argument("--recipes", nargs="+", default=RECIPES, help="for faiss.index_factory")
    parser.add_argument("--plot", type=Path, help="draw recall against time")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    photos = [options.photos / name for name in list_images(options.photos)][: options.most]
    if options.vectors and options.vectors.exists():
        rows, queries = (np.load(options.vectors)[name] for name in ("rows", "queries"))
    else:
        rows, queries = patch_vectors(photos, NUM_ASKING, NUM_QUERIES)
        if options.vectors:
            np.savez(options.vectors, rows=rows, queries=queries)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        index, stored = indexed(rows, photos[:600], Path(scratch)), Descriptors(rows)
        exact = Gallery(stored, threads=1, arrays=Gallery(stored).arrays())
        gc.freeze()  # one collection among torch's objects takes as long as a hundred searches, which need no torch
        figures = {"rows": len(rows), **measure_exact(exact, index, rows, queries)}
        update_index(Path(scratch, "rows"), Path(scratch, "index"), recall=RECALL)
        index.reload()
        with_cells, points = measure_cells(exact, index, rows, queries, options.recipes)
    show(figures | with_cells, options.json)
    if options.plot:
        draw(points, len(rows), options.plot)


if __name__ == "__main__":
    main()
