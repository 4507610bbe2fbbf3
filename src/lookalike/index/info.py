"""Short descriptions of an index, a checkpoint and a set of photos."""

import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

from lookalike.checkpoint.file import Checkpoint, read_checkpoint, read_contents
from lookalike.checkpoint.provenance import method_name
from lookalike.data.sources.source import is_pattern
from lookalike.errors import LookalikeError
from lookalike.index.calibration import FEWEST_PHOTOS, TooFewPhotos, suggest_min_score
from lookalike.index.drift import describe_fit
from lookalike.index.items import LABEL, Status
from lookalike.index.search import Searcher
from lookalike.index.storage.catalogue import Catalogue
from lookalike.index.storage.folder import IndexStore
from lookalike.index.storage.snapshot import Snapshot
from lookalike.nn.backbones.image_text import ImageTextBackbone
from lookalike.search import Codes, Descriptors

_SPREADSHEETS = (".xlsx", ".xlsm", ".ods", ".numbers")  # zip files, as checkpoints are
_TRAINING = {"data": "trained_on", "split_digest": "split_digest", "seed": "seed"}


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

    from lookalike.data.datasets.own_photos import describe_data  # this imports Lightning

    return describe_data(path, label_separator)


def describe_index(path: Path) -> dict[str, object]:
    index = IndexStore(path).read_finished()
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
        "fit": index.header.encoder.fit,
        **_about(index.encoder.checkpoint),
        "precision": ", ".join(index.state.precisions),
        "queries_run_on": "ONNX Runtime" if index.header.encoder.has_graphs else "torch",
        "takes_text": "text" in index.header.encoder.files,
        **describe_fit(index),
        **_min_score(index),
    }


def _min_score(index: Snapshot) -> dict[str, object]:
    try:
        suggestion = suggest_min_score(Searcher(index))
    except TooFewPhotos:
        return {"min_score_unknown": f"it needs {FEWEST_PHOTOS} different photos that can be read"}
    rates = {"min_score_keeps": suggestion.keeps, "min_score_turns_away": suggestion.turns_away}
    measured = {name: round(rate, 3) for name, rate in rates.items() if rate is not None}
    return {"min_score": suggestion.min_score, **measured, "min_score_measured_on": suggestion.photos}


def describe_checkpoint(path: Path) -> dict[str, object]:
    return {"format_version": read_contents(path)[0]["format_version"], **_about(read_checkpoint(path))}


def _about(checkpoint: Checkpoint) -> dict[str, object]:
    encoder, trained = checkpoint.encoder, checkpoint.provenance
    backbone, head = encoder.extractor.backbone, encoder.head
    signature = encoder.encode(encoder.blank_image())
    is_plain = isinstance(backbone, ImageTextBackbone)
    about: dict[str, object] = {
        "model": method_name(trained)
        if trained
        else "the backbone's own output"
        if is_plain
        else "default, whitened on the photos themselves",
        "backbone": backbone.name,
        "image_size": backbone.preprocessing.image_size,
        **({"num_bits": signature.num_bits} if isinstance(signature, Codes) else {}),
        **({"dim": signature.vectors.shape[1]} if isinstance(signature, Descriptors) else {}),
        "bytes_per_image": signature.bytes_per_image,
    }
    if head.class_names:
        about["classes"] = len(head.class_names)
        if isinstance(signature, Codes):
            about |= {"scoring": head.rule.scoring, "threshold": head.rule.threshold}
    return about | {name: trained[key] for key, name in _TRAINING.items() if key in trained}
