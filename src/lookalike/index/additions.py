"""What a user gives an index: ids, labels and fields as they are stored, and pictures with their records."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.spelling import plain, tidy
from lookalike.errors import LookalikeError
from lookalike.files import as_path
from lookalike.images.decode import ImageSource, UnreadableImage, check_file_size, why_unreadable
from lookalike.images.preprocess import encode_photos
from lookalike.index.filters import as_text, as_texts, require_columns
from lookalike.index.items import LABEL, Cells, short_digest
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.storage.vectors import pack

MOST_ID_LETTERS, MOST_VALUE_LETTERS = 1024, 65_536
MOST_COLUMNS, MOST_VALUES = 256, 1024  # of one item, and of one of its cells


@dataclass(frozen=True)
class Addition:
    """With an `id`, the picture's bytes go into the index. Without, its file stays where it is."""

    source: ImageSource
    cells: Cells
    id: str | None = None

    @classmethod
    def of(cls, path: object, label: object = None, fields: Any = None, id: object = None) -> "Addition":
        cells = as_edits(label, fields)
        if id is None and isinstance(path, bytes):
            raise LookalikeError("A picture that is given as bytes has no name. Give it an id=.")
        if id is None:
            return cls(ImageSource(as_path("The photo", path)), cells)
        if isinstance(path, bytes):
            return cls(ImageSource(path, name="The picture"), cells, as_id(id))
        try:
            check_file_size(file := as_path("The photo", path), file.stat().st_size)
            return cls(ImageSource(file.read_bytes(), name=str(file)), cells, as_id(id))
        except OSError as error:
            raise UnreadableImage(path, why_unreadable(error)) from error


def as_id(value: object) -> str:
    value = Path(value).as_posix() if isinstance(value, os.PathLike) else value
    text = value if isinstance(value, str) else as_text("The id", value)
    with suppress(UnicodeError):
        if 0 < len(text) <= MOST_ID_LETTERS and b"\0" not in os.fsencode(text):
            return text
    raise LookalikeError(f"The id {text[:50]!r} does not work: give 1 to {MOST_ID_LETTERS:,} letters.")


def as_edits(label: object, fields: Mapping[str, object] | None) -> Cells:
    """No values clear a column."""
    require_columns("fields", fields := {} if fields is None else fields)
    if LABEL in map(plain, fields):
        raise LookalikeError("fields has a column called label. Give that as label= instead.")
    if len(set(map(plain, fields))) < len(fields):
        raise LookalikeError("fields has one column in two spellings. Give each once.")
    cells = {as_text("A column's name", name): _values(name, value) for name, value in fields.items()}
    cells |= {} if label is None else {LABEL: tuple(sorted(set(map(tidy, as_texts("label", label))) - {""}))}
    for name, values in cells.items():
        num_letters = len(name) + sum(map(len, values))
        if len(cells) > MOST_COLUMNS or len(values) > MOST_VALUES or num_letters > MOST_VALUE_LETTERS:
            raise LookalikeError(
                f"{name[:50]} is past a limit: an item takes {MOST_COLUMNS} columns, and each of them "
                f"{MOST_VALUES:,} values with {MOST_VALUE_LETTERS:,} letters in all. Give less."
            )
    return cells


def _values(name: str, given: object) -> tuple[str, ...]:
    return () if given is None else tuple(dict.fromkeys(filter(None, as_texts(f"The field {name}", given))))


class Encoded(NamedTuple):
    stamp: int
    digest: bytes
    record: bytes


def encode_additions(
    index: Snapshot, additions: Sequence[Addition], names: Sequence[str]
) -> tuple[list[Encoded], list[str]]:
    """And the precision that it was done in."""
    stamps = []
    for each, name in zip(additions, names, strict=True):
        stamp = 0 if each.id else Pictures(index.photos).stamps([name])[0]
        if isinstance(stamp, UnreadableImage):
            raise UnreadableImage(each.source, stamp.reason)
        stamps.append(stamp)
    step, precision = _step(index)
    batches = encode_photos(step, ([each.source] for each in additions), index.encoder.metadata.preprocessing)
    rows = (row for batch in batches for row in zip(batch.digests, batch.whole(), strict=True))
    pairs = zip(stamps, rows, strict=True)
    return [Encoded(stamp, short_digest(digest), record) for stamp, (digest, record) in pairs], [precision]


def _step(index: Snapshot) -> tuple[Callable[[Any], list[bytes]], str]:
    """From images to records, and its precision. Only an encoder that has not been exported needs torch."""
    keeps_features, files = index.header.layout.feature_bytes > 0, index.header.encoder
    if files.has_graphs and (files.is_exported or "codes" not in index.header.layout.fields):
        onnx: Any = index.encoder.for_queries

        def by_onnx(images: Any) -> list[bytes]:
            features = onnx.features(images)
            return pack(onnx.stored(features, index.encoder.coder), features if keeps_features else None)

        return by_onnx, files.precision or "float32"
    encoder = index.encoder.on_best_device
    import torch

    device = encoder.blank_image().device

    @torch.no_grad()
    def by_torch(images: Any) -> list[bytes]:
        features = encoder.extractor(torch.from_numpy(images).to(device))
        return pack(encoder.signatures(features), features.cpu().numpy() if keeps_features else None)

    return by_torch, encoder.extractor.precision_on(device)
