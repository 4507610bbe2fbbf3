"""What a shop's engineer waits for: a search from the shell, a request, a change, and a large index.

    python benchmarks/serving.py --json

The encoder is the default one. Large indexes are made by the usual update from files of a few bytes, whose features
are made up in the backbone's place. They need 8 GB of disk for a while.
"""

import argparse
import contextlib
import functools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measuring import peak_gb, show
from serving_load import measure_server
from serving_photos import made_up_folder, made_up_sketches, write_views

SMALL, LARGE = 10_000, 1_000_000
FEW_SKETCHES, MANY_SKETCHES = 20_000, 200_000
LOOKALIKE = sys.executable, "-m", "lookalike"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(contestants: dict[Any, Callable[[], object]], rounds: int) -> dict[Any, float]:
    """Each one's median time, after a round to warm up."""
    times = [{name: seconds(work) for name, work in contestants.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(turn[name] for turn in times[1:]) for name in contestants}


def run(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def update_here(photos: Path, index: Path) -> None:
    """Prints an update's time and peak memory, so it has a process of its own."""
    from lookalike import update_index
    from lookalike.files import file_digest
    from lookalike.index.encoding.devices import Devices, EncodedRows
    from lookalike.index.items import short_digest
    from lookalike.index.storage.vectors import as_records

    feature_shape = functools.cache(lambda extractor: extractor.feature_shape())

    class MadeUp(Devices):
        def encode(self, network: Any, sources: Any) -> Iterator[EncodedRows]:
            shape = len(sources), *feature_shape(network.encoder.extractor)
            features = np.random.default_rng().standard_normal(shape, np.float32).reshape(len(sources), -1)
            digests = [short_digest(file_digest(source.content)) for source in sources]
            yield EncodedRows(list(range(len(sources))), digests, as_records(features.view(np.uint8)), {})

    time_taken = seconds(lambda: update_index(photos, index, precision="int8", device=MadeUp.named("cpu")))
    print(json.dumps({"seconds": time_taken, "gb": peak_gb()}))


def update(photos: Path, index: Path) -> dict[str, float]:
    return json.loads(run(sys.executable, __file__, "--update", photos, index))


def signature_files(index: Path) -> dict[str, tuple[int, int]]:
    return {file.name: (file.stat().st_size, file.stat().st_mtime_ns) for file in index.glob("signatures-*")}


def measure_cold_search(index: Path, query: Path) -> dict[str, float]:
    search, torch = (*LOOKALIKE, "search", index, query), (sys.executable, "-c", "import torch")
    times = in_turns({"search": lambda: run(*search), "torch": lambda: run(*torch)}, rounds=7)
    return {"cold_search": times["search"] / times["torch"], "cold_search_seconds": times["search"]}


def measure_adding(indexes: dict[int, Path], photos: list[Path]) -> dict[str, float]:
    from lookalike import PhotoIndex

    def adder(index: Path) -> Callable[[], object]:
        opened, waiting = PhotoIndex(index), iter(photos)
        return lambda: [opened.add(next(waiting), "new", {"sku": number}) for number in range(10)]

    small, large = in_turns({size: adder(index) for size, index in indexes.items()}, rounds=3).values()
    return {"add_growth": large / small, "add_10_seconds": large}


def measure_search_after_write(index: Path, photos: list[Path]) -> dict[str, float]:
    """By picture, and by a row, where no encoder's time hides the rest. One filter leaves most photos, and one few."""
    from lookalike import PhotoIndex, load

    opened, ratios = PhotoIndex(index), {}
    wheres = {"label": {"not": "product-00000"}}, {"label": [f"product-{number:05}" for number in range(50)]}
    changes = [
        lambda hit: opened.remove(hit.id),
        lambda hit: opened.set_fields(hit.id, {"price": 7}),
        lambda hit: opened.add(photos[-1].read_bytes(), hit.label, id=f"like {hit.id}"),
    ]
    for name, query in {
        "search_after_write": photos[0],
        "row_search_after_write": load(index).encode(photos[0]),
    }.items():
        for where in wheres:
            search, after, repeated = functools.partial(opened.search, query, where=where), [], []
            for change in changes * 7:
                change(search()[0])
                after.append(seconds(search))
                repeated.append(seconds(search))
            ratios[name] = max(ratios.get(name, 0), statistics.median(after) / statistics.median(repeated))
    return ratios


def measure_duplicates() -> dict[str, float]:
    """Times the search for candidates alone. Reading the files grows in step with their number."""
    from lookalike.cli.photo_commands import DUPLICATE_SIMILARITY
    from lookalike.duplicates.groups import sketch_cosine
    from lookalike.duplicates.neighbours import clusters

    least = sketch_cosine(DUPLICATE_SIMILARITY)
    sketches = {count: made_up_sketches(count, least) for count in (FEW_SKETCHES, MANY_SKETCHES)}
    times = in_turns({count: lambda rows=rows: clusters(rows, least) for count, rows in sketches.items()}, rounds=3)

    many, cluster_of = sketches[MANY_SKETCHES], np.arange(MANY_SKETCHES)
    for cluster in clusters(many, least):
        cluster_of[cluster] = cluster[0]
    found = []
    for start in range(0, MANY_SKETCHES, 500):  # the full search, over each pair once
        rows, columns = np.nonzero(many[start : start + 500] @ many[start:].T >= least)
        found.append((cluster_of[start + rows] == cluster_of[start + columns])[rows < columns])
    return {
        "duplicates_growth": times[MANY_SKETCHES] / times[FEW_SKETCHES],
        "duplicates_found": float(np.concatenate(found).mean()),
        "duplicates_pairs": sum(map(len, found)),
        "duplicates_seconds": times[MANY_SKETCHES],
    }


def measure(work: Path, large: int, requests: int) -> dict[str, Any]:
    views, indexes = write_views(work / "views", 64), {SMALL: work / "small", large: work / "large"}
    update(made_up_folder(work / "few", SMALL), indexes[SMALL])
    first = update(made_up_folder(work / "many", large), indexes[large])
    before = signature_files(indexes[large])
    idle = update(work / "many", indexes[large])
    figures = {
        "first_index_gb": first["gb"],
        "first_index_seconds": first["seconds"],
        "catalogue_bytes_per_photo": next(indexes[large].glob("photos-*")).stat().st_size / large,
        "idle_update_gb": idle["gb"],
        "idle_update_seconds": idle["seconds"],
        "idle_update_writes_signatures": signature_files(indexes[large]) != before,
    }
    figures |= measure_cold_search(indexes[SMALL], views[0])
    figures |= measure_server(shutil.copytree(indexes[SMALL], work / "served"), work / "few", views, requests)
    figures |= measure_adding(indexes, views) | measure_search_after_write(indexes[large], views)
    return figures | measure_duplicates()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--large", type=int, default=LARGE, help="photos in the large index (default: %(default)s)")
    parser.add_argument("--requests", type=int, default=2000, help="sent during an update (default: %(default)s)")
    parser.add_argument("--update", type=Path, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.update:
        update_here(*options.update)
        return
    if options.large <= SMALL:
        parser.error(f"--large must be over {SMALL}")
    with tempfile.TemporaryDirectory() as work, contextlib.redirect_stdout(sys.stderr):
        figures = measure(Path(work), options.large, options.requests)
    show({"large": options.large, **figures}, options.json)


if __name__ == "__main__":
    main()
