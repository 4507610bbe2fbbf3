"""A large collection: embedding from a bucket and on Ray, and indexing ten million rows.

    python benchmarks/scale.py --json
    python benchmarks/scale.py --json --only remote index --photos 500 --large 200000     # in five minutes

It needs SeaweedFS's `weed` on the PATH, and 20 GB of disk for a while. The indexed embeddings are made up.
The speed-ups are over an earlier release, on a tenth of the rows, or on 200,000.
"""

import argparse
import contextlib
import json
import os
import resource
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from embedding_folders import write_embeddings
from measuring import peak_gb, show
from releases import python, release_environment
from services import s3_environment, s3_server, slowed
from serving import LOOKALIKE, run, seconds
from serving_photos import write_views

PARTS = "remote", "ray", "index"
FEW_PHOTOS, DELAY = 64, 0.03
LARGE, FEWEST_COMPARED, BYTES = 10_000_000, 200_000, 16


def embedding_seconds(source: object, work: Path, **options: str) -> float:
    from lookalike import embed

    with tempfile.TemporaryDirectory(dir=work) as folder:
        return seconds(lambda: embed(source, folder, checkpoint=work / "run", **options))


def measure_remote(work: Path, count: int) -> dict[str, float]:
    with s3_server() as (port, files), slowed(port, DELAY) as slow_port:
        files.put(str(work / "photos"), "shop/photos", recursive=True)
        os.environ.update(s3_environment(slow_port))
        sources = work / "photos", "s3://shop/photos"
        _, *turns = [[embedding_seconds(source, work) for source in sources] for _ in range(4)]
    disk, remote = map(statistics.median, zip(*turns, strict=True))
    return {"remote_share": disk / remote, "disk_photos_per_second": count / disk}


def measure_ray(work: Path, count: int) -> dict[str, float]:
    """What a few photos take is the start-up."""
    embedding_seconds(work / "few", work)

    def rate(**options: str) -> float:
        many, few = (embedding_seconds(work / name, work, **options) for name in ("more", "few"))
        return (count - FEW_PHOTOS) / (many - few)

    on_ray = rate(ray="local")
    return {"ray_share": on_ray / rate(), "ray_photos_per_second": on_ray}


def write_made_up(work: Path, count: int) -> Path:
    """Rows near the real embeddings of a few photos."""
    import pyarrow.parquet as parquet

    real, random = parquet.read_table(work / "real"), np.random.default_rng(0)
    pool = np.stack(real["embedding"].to_numpy())[random.integers(len(real), size=2**16)]
    pool += random.normal(0, pool.shape[1] ** -0.5, pool.shape).astype(np.float32)
    pool /= np.linalg.norm(pool, axis=1, keepdims=True)
    return write_embeddings(work / "real", work / f"rows-{count}", count, lambda some: random.choice(pool, len(some)))


def update_here(source: Path, index: Path) -> None:
    """Prints an update's time, and the peak memory of its largest process. So it has a process of its own."""
    from lookalike import update_index

    time_taken = seconds(lambda: update_index(source, index, bytes=BYTES, device="cpu"))
    of_children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1024 if sys.platform == "linux" else 1)
    print(json.dumps({"seconds": time_taken, "gb": max(peak_gb(), of_children / 1e9), "own_gb": peak_gb()}))


def measure_index(work: Path, large: int, release: dict[str, str]) -> dict[str, float]:
    """What a few rows take is the start-up, with the quantiser's fit. It is left out of the rate."""

    def update(source: Path, environment: dict[str, str] | None = None) -> dict[str, float]:
        index = source.with_suffix(".earlier" if environment else ".index")
        return json.loads(python(__file__, "--update", source, index, environment=environment))

    python("-m", "lookalike", "embed", work / "few", work / "real", "--checkpoint", work / "run", environment=release)
    count, times = min(large, max(large // 10, FEWEST_COMPARED)), []
    few, source = write_made_up(work, least := min(count // 2, 10_000)), write_made_up(work, count)
    for environment in (release, None):
        start, first, idle = (update(each, environment) for each in (few, source, source))
        times.append(np.array([first["seconds"] - start["seconds"], first["seconds"], idle["seconds"]]))
    speedups = dict(zip(("index_speedup", "whole_index_speedup", "idle_speedup"), times[0] / times[1], strict=True))
    if large > count:
        shutil.rmtree(source)
        first, idle = update(source := write_made_up(work, large)), update(source)
    stored = {
        kind: next(source.with_suffix(".index").glob(f"{kind}-*")).stat().st_size / large
        for kind in ("photos", "signatures")
    }
    return {
        **speedups,
        "ms_per_row": 1000 * times[1][0] / (count - least),
        "index_gb": first["gb"],
        "rows_gb": first["own_gb"],
        "idle_update_gb": idle["gb"],
        "index_seconds": first["seconds"],
        "idle_update_seconds": idle["seconds"],
        "catalogue_bytes_per_photo": stored["photos"],
        "signature_bytes_per_photo": stored["signatures"],
        "first_search_seconds": seconds(
            lambda: run(*LOOKALIKE, "search", source.with_suffix(".index"), work / "few/000.jpg")
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument(
        "--photos", type=int, default=1500, help="to embed; on Ray, four times that (default: %(default)s)"
    )
    parser.add_argument("--large", type=int, default=LARGE, help="rows in the large index (default: %(default)s)")
    parser.add_argument("--update", type=Path, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.update:
        update_here(*options.update)
        return
    if "remote" in options.only and not shutil.which("weed"):
        parser.error("SeaweedFS's weed is not on the PATH. Install it from conda-forge, or give --only ray index.")
    figures: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        write_views((work := Path(scratch)) / "photos", options.photos if {"remote", "ray"} & {*options.only} else 300)
        write_views(work / "few", FEW_PHOTOS)
        for copy in range(4):
            shutil.copytree(work / "photos", work / "more" / str(copy), copy_function=os.link)
        release = release_environment(work / "release")  # it makes the model, so that both can read that
        keys = "model=gem", "backbone=resnet18", "data=folder", f"data.path={work / 'photos'}"
        python("-m", "lookalike", "train", *keys, f"output_dir={work / 'run'}", environment=release)
        figures |= measure_remote(work, options.photos) if "remote" in options.only else {}
        figures |= measure_ray(work, 4 * options.photos) if "ray" in options.only else {}
        figures |= measure_index(work, options.large, release) if "index" in options.only else {}
    show(figures, options.json)


if __name__ == "__main__":
    main()
