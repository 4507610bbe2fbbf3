"""An index's encoder: a checkpoint for torch and, where it can be exported, what queries need without torch."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from lookalike.errors import LookalikeError
from lookalike.export.fits import fit_of
from lookalike.export.metadata import METADATA_KEY, EncoderMetadata, QueryEncoder
from lookalike.files import file_digest, replacing
from lookalike.index.storage.damage import StoredFile, damaged, new_name, reading
from lookalike.search.codebook import Codebook

if TYPE_CHECKING:
    from lookalike.checkpoint.file import Checkpoint
    from lookalike.export.runtime import Graph, OnnxText
    from lookalike.nn.encoder import Encoder
    from lookalike.search.beam import Coder


@dataclass(frozen=True)
class EncoderFiles:
    """
    Attributes:
        files: the `checkpoint` and, where there are such, the graphs `extractor`, `head` and `text`, the `tokenizer`,
            and a quantiser's `codebook` and `coder`.
        given: the digest of the checkpoint that the user gave. None for the default encoder.
        num_bytes: of a quantiser that is fitted on the photos.
        fits: what this encoder is known as: by the given checkpoint if it is still that one, and by its own.
        is_exported: False in a migrated index, until an update has made the files that its format lacked.
        model: its method and backbone, in words. It comes with those files.
        precision: of the `extractor`. Empty while it is float32 only because there are too few photos to measure on.
        agreement: of 8 bits with float32, where that has been measured.
        about: what `lookalike info` shows of the model.
    """

    files: Mapping[str, StoredFile]
    given: str | None
    num_bytes: int | None
    fits: tuple[str, ...]
    is_exported: bool = False
    model: str = ""
    precision: str = "float32"
    agreement: float | None = None
    about: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.given, str | None) or not 0 <= operator.index(self.num_bytes or 0) <= 256:
            raise ValueError("no encoder's settings")

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        files = {kind: StoredFile(**file) for kind, file in content["files"].items()}
        is_exported = content["is_exported"] and "precision" in content  # format 3 has no `coder` and no `about`
        known = {"files": files, "fits": tuple(content["fits"]), "is_exported": is_exported}
        return cls(**{**content, **known})

    @classmethod
    def measured(cls, index: Path, names: Mapping[str, str], given: str | None, num_bytes: int | None) -> Self:
        files = {kind: StoredFile.measured(index, StoredFile(name).name) for kind, name in names.items()}
        digests = [*([given] if given and not num_bytes else []), file_digest(index / names["checkpoint"])]
        return cls(files, given, num_bytes, tuple(map(fit_of, digests)))

    @property
    def fit(self) -> str:
        return self.fits[0]

    @property
    def identity(self) -> str:
        """A digest that stands for the encoder as it is now. Its beginning is the `fit`."""
        return self.given if self.given and not self.num_bytes else self.fit

    @property
    def has_graphs(self) -> bool:
        return "head" in self.files


class StoredEncoder:
    """Each form is read, and checked, when it is first needed."""

    def __init__(self, index: Path, files: EncoderFiles) -> None:
        self._index = index
        self._files = files.files
        self.path = index / files.files["checkpoint"].name
        for file in files.files.values():
            if (index / file.name).stat().st_size != file.size:
                raise ValueError(f"{file.name} is cut off, or has been changed")

    @cached_property
    def checkpoint(self) -> "Checkpoint":
        from lookalike.checkpoint.file import DamagedCheckpoint, read_checkpoint

        try:
            return read_checkpoint(self.path)
        except LookalikeError as error:
            if self.path.is_file() and not isinstance(error, DamagedCheckpoint):
                raise  # such as a package that is missing, which a new index would not mend
            raise damaged(self._index, f"{self.path.name} cannot be read") from error

    @cached_property
    def on_best_device(self) -> "Encoder":
        from lookalike.index.encoding.devices import best_device

        return self.checkpoint.encoder.to(best_device())

    @cached_property
    def metadata(self) -> EncoderMetadata:
        if "head" in self._files:
            return EncoderMetadata.from_json(self._head.metadata[METADATA_KEY])
        return EncoderMetadata.of(self.checkpoint.encoder)

    def read(self, kind: str) -> bytes:
        with reading(self._index):
            return self._files[kind].read(self._index)

    @cached_property
    def _head(self) -> "Graph":
        from lookalike.export.runtime import Graph

        with reading(self._index):
            return Graph(self.read("head"))

    @cached_property
    def for_queries(self) -> QueryEncoder:
        if "head" in self._files:
            from lookalike.export.runtime import Graph, OnnxEncoder

            with reading(self._index):
                return OnnxEncoder([Graph(self.read("extractor")), self._head])

        from lookalike.export.embeddings import Model
        from lookalike.index.encoding.devices import best_device

        return Model(self.checkpoint.encoder, best_device())

    @cached_property
    def for_text(self) -> "OnnxText":
        from lookalike.export.runtime import Graph, OnnxText

        if "text" not in self._files:
            raise LookalikeError(
                "This index's encoder cannot take text. For one that can, run: "
                "lookalike index PHOTOS INDEX --backbone siglip2_base"
            )
        with reading(self._index):
            return OnnxText(Graph(self.read("text")), self.read("tokenizer"))

    @cached_property
    def codebook(self) -> Codebook:
        """Of an encoder that quantises."""
        if "codebook" not in self._files:
            return self.checkpoint.encoder.head.codebook()  # type: ignore[operator]
        with reading(self._index):
            return Codebook.from_bytes(self.read("codebook"))

    @cached_property
    def coder(self) -> "Coder | None":
        """Of an encoder with an additive quantiser."""
        if "coder" not in self._files:
            return None
        from lookalike.search.beam import Coder  # importing numba takes a moment

        return Coder.from_bytes(self.read("coder"))


def write_encoder(index: Path, checkpoint: "Checkpoint", given: str | None, num_bytes: int | None) -> EncoderFiles:
    from lookalike.checkpoint.file import write_checkpoint

    with replacing(index / (name := new_name("encoder", ".ckpt"))) as file:
        write_checkpoint(file, checkpoint.encoder, checkpoint.provenance)
    return EncoderFiles.measured(index, {"checkpoint": name}, given, num_bytes)
