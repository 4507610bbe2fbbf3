"""A folder of embeddings with any vectors in it, so that they can be indexed without photos."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

ROWS_IN_A_FILE = 4096


def write_embeddings(like: Path, folder: Path, count: int, vectors_of: Callable[[np.ndarray], np.ndarray]) -> Path:
    """With the encoder of the folder `like`. Each row has a price, and a label that it shares with 99 others."""
    shutil.copytree(like, folder, ignore=shutil.ignore_patterns("part-*"))
    about = json.loads((folder / "_lookalike.json").read_text())
    about.pop("parts", None)
    (folder / "_lookalike.json").write_text(json.dumps(about))
    metadata, random = parquet.read_schema(next(like.glob("part-*"))).metadata, np.random.default_rng(0)
    for start in range(0, count, ROWS_IN_A_FILE):
        numbers = np.arange(start, min(start + ROWS_IN_A_FILE, count))
        ids, vectors = [f"{number:09}" for number in numbers.tolist()], vectors_of(numbers)
        columns = {
            "id": ids,
            "embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
            "path": [f"{id[:6]}/{id}.jpg" for id in ids],
            "label": [f"product-{id[:7]}" for id in ids],
            "price": numbers % 100,
            "picture": random.bytes(16 * len(ids)).hex(" ", 16).split(),
            "stamp": numbers,
        }
        table = pa.table(columns, metadata=metadata)
        parquet.write_table(table, folder / f"part-{start:010}.parquet", use_dictionary=False, compression=None)
    return folder
