"""An index as it stood at one moment."""

import operator
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from lookalike.collection.catalogue import Catalogue
from lookalike.collection.signature_file import SignatureFile
from lookalike.collection.stored_encoder import EncoderFiles, StoredEncoder
from lookalike.search import Signatures

FORMAT_VERSION = 2
DATA_FILE = re.compile(
    r"(encoder|extractor|head|photos|signatures|features|work)-[0-9a-f]{8}(-[0-9a-f]+)?"
    r"(\.(ckpt|onnx|npz|bin|sqlite|sqlite-journal))?"
)


@dataclass(frozen=True)
class Header:
    """The files that make up an index now, as index.json names them.

    Attributes:
        checkpoint_digest: of the checkpoint that was given. None for the default encoder.
        num_bytes: of a quantiser that is fitted on the photos.
        features: what the signatures are made from, kept while each update still fits them anew.
    """

    checkpoint_digest: str | None
    num_bytes: int | None
    encoder: EncoderFiles
    catalogue: str
    signatures: SignatureFile
    features: SignatureFile | None

    def __post_init__(self) -> None:
        if not all(map(DATA_FILE.fullmatch, self.names)):
            raise ValueError("no file of an index")
        if not isinstance(self.checkpoint_digest, str | None) or not 0 <= operator.index(self.num_bytes or 0) <= 256:
            raise ValueError("no encoder's settings")

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        files = {kind: content[kind] and SignatureFile(**content[kind]) for kind in ("signatures", "features")}
        return cls(**{**content, **files, "encoder": EncoderFiles.from_json(content["encoder"])})

    @property
    def record_files(self) -> list[SignatureFile]:
        return [self.signatures, *([self.features] if self.features else [])]

    @property
    def names(self) -> list[str]:
        records = (file.name for file in self.record_files)
        return [self.encoder.checkpoint, *self.encoder.graphs, self.catalogue, *records]


@dataclass(frozen=True)
class Snapshot:
    """`records` are uint8 (rows, size), for each of the header's `record_files`."""

    header: Header
    catalogue: Catalogue
    records: list[np.ndarray]
    encoder: StoredEncoder
    format_version: int = FORMAT_VERSION

    @cached_property
    def signatures(self) -> Signatures:
        """By id, also of the rows that have left."""
        return self.header.signatures.unpack(self.records[0])

    @cached_property
    def photos(self) -> Path:
        """Where the photos' folder is now."""
        state = self.catalogue.state
        beside = os.path.realpath(self.catalogue.index.resolve() / state.photos_from_index)
        return Path(beside if os.path.isdir(beside) and not os.path.isdir(state.photos) else state.photos)  # noqa: PTH112
