"""A large collection: embedding from a bucket and on Ray, and indexing ten million rows.

    python benchmarks/scale.py --json

It needs SeaweedFS's `weed` on the PATH, and 20 GB of disk for a while. The indexed embeddings are made up.
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import peak_gb, show
from services import s3_environment, s3_server, slowed
from serving import LOOKALIKE, run, seconds
from serving_photos import write_views

PARTS = "remote", "ray", "index"
FEW_PHOTOS, DELAY = 64, 0.03
SMALL, LARGE, BYTES, ROWS_IN_A_FILE = 1_000_000, 10_000_000, 16, 4096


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
    """Rows with a label and a price, near the real embeddings of a few photos."""
    import pyarrow as pa
    import pyarrow.parquet as parquet

    from lookalike import embed

    embed(work / "few", folder := work / f"rows-{count}", checkpoint=work / "run")
    real, random = parquet.read_table(folder), np.random.default_rng(0)
    metadata = parquet.read_schema(next(folder.glob("part-*"))).metadata
    for file in folder.glob("part-*"):
        file.unlink()
    pool = np.stack(real["embedding"].to_numpy())[random.integers(len(real), size=16 * ROWS_IN_A_FILE)]
    pool += random.normal(0, pool.shape[1] ** -0.5, pool.shape).astype(np.float32)
    pool /= np.linalg.norm(pool, axis=1, keepdims=True)
    for start in range(0, count, ROWS_IN_A_FILE):
        numbers = np.arange(start, min(start + ROWS_IN_A_FILE, count))
        ids = [f"{number:09}" for number in numbers.tolist()]
        columns = {
            "id": ids,
            "embedding": pa.FixedSizeListArray.from_arrays(
                pool[random.integers(len(pool), size=len(ids))].ravel(), pool.shape[1]
            ),
            "path": [f"{id[:6]}/{id}.jpg" for id in ids],
            "label": [f"product-{id[:7]}" for id in ids],
            "price": numbers % 100,
            "picture": random.bytes(16 * len(ids)).hex(" ", 16).split(),
            "stamp": numbers,
        }
        parquet.write_table(
            pa.table(columns, metadata=metadata),
            folder / f"part-{start:010}.parquet",
            use_dictionary=False,
            compression=None,
        )
    return folder


def update_here(source: Path, index: Path) -> None:
    """Prints an update's time and peak memory, so it has a process of its own."""
    from lookalike import update_index

    time_taken = seconds(lambda: update_index(source, index, bytes=BYTES, device="cpu"))
    print(json.dumps({"seconds": time_taken, "gb": peak_gb()}))


def measure_index(work: Path, large: int) -> dict[str, float]:
    def update(source: Path) -> dict[str, float]:
        return json.loads(run(sys.executable, __file__, "--update", source, source.with_suffix(".index")))

    small = update(few := write_made_up(work, large * SMALL // LARGE))
    shutil.rmtree(few)
    first, idle = update(source := write_made_up(work, large)), update(source)
    stored = {
        kind: next(source.with_suffix(".index").glob(f"{kind}-*")).stat().st_size / large
        for kind in ("photos", "signatures")
    }
    return {
        "index_gb": first["gb"],
        "index_growth": first["seconds"] / small["seconds"] * SMALL / LARGE,
        "idle_update_gb": idle["gb"],
        "index_seconds": first["seconds"],
        "small_index_gb": small["gb"],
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
        run(
            *LOOKALIKE,
            "train",
            "model=gem",
            "backbone=resnet18",
            "data=folder",
            f"data.path={work / 'photos'}",
            f"output_dir={work / 'run'}",
        )
        figures |= measure_remote(work, options.photos) if "remote" in options.only else {}
        figures |= measure_ray(work, 4 * options.photos) if "ray" in options.only else {}
        figures |= measure_index(work, options.large) if "index" in options.only else {}
    show(figures, options.json)


if __name__ == "__main__":
    main()
