"""Writing an index's signatures for other programs."""

import os
from pathlib import Path

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.export.fits import marked_rows
from lookalike.files import replacing, require_new_file, write_json
from lookalike.index.storage.snapshot import Snapshot


def export_arrays(index: Snapshot, target: Path) -> list[Path]:
    if target.suffix != ".npy":
        raise LookalikeError(f"{target} must end in .npy or .parquet, or name a new folder.")
    numbers, fit = index.present(), index.header.encoder.fit
    (kind, main), *others = index.signatures[numbers].arrays().items()
    arrays = {target: marked_rows(main, fit) if kind == "vectors" else main}
    arrays |= {target.with_suffix(f".{field}.npy"): array for field, array in others}
    names, about = target.with_suffix(".txt"), target.with_suffix(".fit.json")
    for file in (*arrays, names):
        require_new_file(file)
    listed = [(os.fsencode(item.name), item.id) for item in index.each(numbers)]
    if broken := next((name for name, _ in listed if len(name.splitlines()) > 1), None):
        raise LookalikeError(f"{os.fsdecode(broken)!r} would take two lines in {names}. Rename it, and index again.")
    for file, array in arrays.items():
        with replacing(file) as stream:
            np.save(stream, array)
    with replacing(names) as stream:
        stream.writelines(name + b"\n" for name, _ in listed)
    write_json(about, {"fit": fit, "ids": [id for _, id in listed]})
    return [*arrays, names]
