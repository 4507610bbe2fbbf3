"""Short descriptions of an index, a checkpoint and a set of photos."""

import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

from lookalike.data.sources.source import is_pattern, open_source
from lookalike.errors import LookalikeError
from lookalike.index.drift import describe_fit
from lookalike.index.identify.calibration import FEWEST_PHOTOS, calibrated
from lookalike.index.items import LABEL, Status
from lookalike.index.storage.catalogue import Catalogue
from lookalike.index.storage.folder import IndexStore
from lookalike.index.storage.snapshot import Snapshot

_SPREADSHEETS = (".xlsx", ".xlsm", ".ods", ".numbers")  # zip files, as checkpoints are


def describe(path: Path, label_separator: str | None = None) -> dict[str, Any]:
    """An index, a checkpoint or a run's folder; or, with the key `overview`, a folder of photos or a table."""
    if not path.exists() and not is_pattern(str(path)):
        raise LookalikeError(f"{path} does not exist. Give an index, a checkpoint, a folder of photos or a table.")
    if IndexStore(path).exists():
        return describe_index(path)
    if (path / "model.ckpt").is_file():
        return describe_checkpoint(path / "model.ckpt")
    if path.suffix == ".ckpt" or (zipfile.is_zipfile(path) and path.suffix.lower() not in _SPREADSHEETS):
        return describe_checkpoint(path)
    return _describe_source(path, label_separator)


def _describe_source(path: Path, label_separator: str | None) -> dict[str, Any]:
    from lookalike.data.own_sets import describe_data, folder_set, holds_lists, manifest_set
    from lookalike.data.retrieval_set import VAL_GALLERY_SIZE

    if holds_lists(path):
        from lookalike.data.datasets.lists import Lists  # this imports Lightning

        return describe_data(Lists(path=str(path)).dataset)
    source = open_source(path, label_separator)
    dataset = folder_set(source, seed=0) if source.is_folder else manifest_set(source, seed=0)
    return describe_data(dataset.with_drawn_validation().with_validation_of(VAL_GALLERY_SIZE))


def describe_index(path: Path) -> dict[str, object]:
    index = IndexStore(path).read_finished()
    encoder = index.header.encoder
    edited = Counter((item.status, item.is_added) for item in index.each(index.rows(Catalogue.edited)))
    columns = [column for name, column in index.columns.items() if name != LABEL]
    extras = {
        "columns": ", ".join(column.name for column in columns),
        "column_types": ", ".join(column.type for column in columns),
        "added_by_hand": edited[Status.PRESENT, True],
        "removed_by_hand": edited[Status.REMOVED, False],
        "away": edited[Status.AWAY, True] + edited[Status.AWAY, False],
    }
    return {
        "format_version": index.format_version,
        "photos": len(index),
        "labels": len(index.label_counts),
        **{name: value for name, value in extras.items() if value},
        "folder": str(index.address or index.photos),
        "encoder": str(index.encoder.path),
        "fit": encoder.fit,
        **(encoder.about or _about(index.encoder.checkpoint)),
        "precision": (encoder.precision or "float32") if encoder.has_graphs else ", ".join(index.state.precisions),
        **({} if encoder.agreement is None else {"int8_agreement": encoder.agreement}),
        "photos_encoded_in": ", ".join(index.state.precisions),
        "queries_run_on": "ONNX Runtime" if encoder.has_graphs else "torch",
        "takes_text": "text" in encoder.files,
        **describe_fit(index),
        **_cells(index),
        **_calibration(index),
    }


def _cells(index: Snapshot) -> dict[str, object]:
    arrays = index.records.gallery_arrays
    if index.state.recall is None or "measured" not in arrays:
        return {} if index.state.recall is None else {"recall": 1.0, "recall_wanted": index.state.recall}
    _, recall, num_read = arrays["measured"].tolist()
    cells = {"cells": len(arrays["directions"]), "cells_searched": round(num_read, 1)}
    return {"recall": round(recall, 4), "recall_wanted": index.state.recall, **cells}


def _calibration(index: Snapshot) -> dict[str, object]:
    calibration, about = calibrated(index), dict[str, object]()
    if calibration.confidence:
        measured_on = f"{calibration.num_queries:,} queries" if calibration.num_queries else "its own photos"
        about = {
            "min_confidence": round(calibration.confidence.threshold, 3),
            "false_accepts": calibration.false_accepts,
        }
        about["calibrated_on"] = measured_on
    if (suggestion := calibration.suggestion) is None:
        return about | {"min_score_unknown": f"it needs {FEWEST_PHOTOS} different photos"}
    rates = {"min_score_keeps": suggestion.keeps, "min_score_turns_away": suggestion.turns_away}
    measured = {name: round(rate, 3) for name, rate in rates.items() if rate is not None}
    return {**about, "min_score": suggestion.min_score, **measured, "min_score_measured_on": suggestion.photos}


def describe_checkpoint(path: Path) -> dict[str, object]:
    from lookalike.checkpoint.file import read_checkpoint, read_contents

    return {"format_version": read_contents(path)[0]["format_version"], **_about(read_checkpoint(path))}


def _about(checkpoint: Any) -> dict[str, object]:
    from lookalike.index.encoding.storing import describe_model  # this imports torch

    return describe_model(checkpoint)
