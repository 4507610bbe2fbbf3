"""An index's encoder: a checkpoint for torch and, where it can be exported, two graphs for ONNX Runtime."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lookalike.errors import LookalikeError
from lookalike.export.metadata import QueryEncoder
from lookalike.files import replacing
from lookalike.index.storage.damage import damaged, reading
from lookalike.terminal import progress_bar

if TYPE_CHECKING:
    from lookalike.checkpoint.file import Checkpoint
    from lookalike.nn.encoder import Encoder


def new_name(kind: str, suffix: str) -> str:
    return f"{kind}-{secrets.token_hex(4)}{suffix}"


@dataclass(frozen=True)
class EncoderFiles:
    checkpoint: str
    graphs: tuple[str, ...] = ()  # the extractor's, and the head's
    sizes: Mapping[str, int] | None = None  # so that damage shows before a file is needed

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "EncoderFiles":
        return cls(content["checkpoint"], tuple(content["graphs"]), dict(content["sizes"]))

    @classmethod
    def measured(cls, index: Path, checkpoint: str, graphs: tuple[str, ...]) -> "EncoderFiles":
        return cls(checkpoint, graphs, {name: (index / name).stat().st_size for name in (checkpoint, *graphs)})


class StoredEncoder:
    """Each form is read when it is first needed."""

    def __init__(self, index: Path, files: EncoderFiles) -> None:
        self._index = index
        self.files = files
        for name in (files.checkpoint, *files.graphs):
            size = (index / name).stat().st_size
            if files.sizes and size != files.sizes[name]:
                raise ValueError(f"{name} is cut off, or has been changed")

    @property
    def path(self) -> Path:
        return self._index / self.files.checkpoint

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
        from lookalike.index.update.devices import best_device

        return self.checkpoint.encoder.to(best_device())

    @cached_property
    def for_queries(self) -> QueryEncoder:
        if self.files.graphs:
            from lookalike.export.runtime import Graph, OnnxEncoder

            with reading(self._index):
                return OnnxEncoder([Graph(self._index / name) for name in self.files.graphs])

        from lookalike.export.embeddings import Model
        from lookalike.index.update.devices import best_device

        return Model(self.checkpoint.encoder, best_device())


def write_encoder(index: Path, checkpoint: "Checkpoint") -> str:
    from lookalike.checkpoint.file import write_checkpoint

    with replacing(index / (name := new_name("encoder", ".ckpt"))) as file:
        write_checkpoint(file, checkpoint.encoder, checkpoint.provenance)
    return name


def write_graphs(index: Path, encoder: "Encoder", earlier: tuple[str, ...]) -> tuple[tuple[str, ...], list[str]]:
    """Their names, and notes for the user. `earlier` are those of an encoder with the same extractor."""
    from lookalike.export.onnx import Exporter, NotExportable

    def written(kind: str, content: bytes) -> str:
        with replacing(index / (name := new_name(kind, ".onnx"))) as file:
            file.write(content)
        return name

    try:
        with progress_bar() as bar:
            bar.add_task("Exporting the encoder", total=None)
            exporter = Exporter(encoder)
            extractor = earlier[0] if earlier else written("extractor", exporter.extractor())
            return (extractor, written("head", exporter.head())), []
    except NotExportable as error:
        return (), [f"Searches will start slowly, on torch. The encoder cannot be exported to ONNX: {error}."]
