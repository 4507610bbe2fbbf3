"""An index's encoder: a checkpoint for torch and, where it can be exported, what queries need without torch."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from lookalike.errors import LookalikeError
from lookalike.export.fits import fit_of
from lookalike.export.metadata import QueryEncoder
from lookalike.files import file_digest, replacing
from lookalike.index.storage.damage import StoredFile, damaged, new_name, reading
from lookalike.search.codebook import Codebook
from lookalike.terminal import progress_bar

if TYPE_CHECKING:
    from lookalike.checkpoint.file import Checkpoint
    from lookalike.export.runtime import OnnxText
    from lookalike.nn.encoder import Encoder


@dataclass(frozen=True)
class EncoderFiles:
    """
    Attributes:
        files: the `checkpoint` and, where there are such, the graphs `extractor`, `head` and `text`, the `tokenizer`,
            and a `codebook`.
        given: the digest of the checkpoint that the user gave. None for the default encoder.
        num_bytes: of a quantiser that is fitted on the photos.
        fits: what this encoder is known as: by the given checkpoint if it is still that one, and by its own.
        is_exported: False in a migrated index, until an update has made the files that its format lacked.
        model: its method and backbone, in words. It comes with those files.
    """

    files: Mapping[str, StoredFile]
    given: str | None
    num_bytes: int | None
    fits: tuple[str, ...]
    is_exported: bool = False
    model: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.given, str | None) or not 0 <= operator.index(self.num_bytes or 0) <= 256:
            raise ValueError("no encoder's settings")

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        files = {kind: StoredFile(**file) for kind, file in content["files"].items()}
        return cls(**{**content, "files": files, "fits": tuple(content["fits"])})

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
        from lookalike.index.update.devices import best_device

        return self.checkpoint.encoder.to(best_device())

    @cached_property
    def for_queries(self) -> QueryEncoder:
        if "head" in self._files:
            from lookalike.export.runtime import Graph, OnnxEncoder

            with reading(self._index):
                return OnnxEncoder([Graph(self._files[kind].read(self._index)) for kind in ("extractor", "head")])

        from lookalike.export.embeddings import Model
        from lookalike.index.update.devices import best_device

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
            return OnnxText(Graph(self._files["text"].read(self._index)), self._files["tokenizer"].read(self._index))

    @cached_property
    def codebook(self) -> Codebook:
        """Of an encoder that quantises."""
        if "codebook" not in self._files:
            return self.checkpoint.encoder.head.codebook()  # type: ignore[operator]
        with reading(self._index):
            return Codebook.from_bytes(self._files["codebook"].read(self._index))


def write_encoder(index: Path, checkpoint: "Checkpoint", given: str | None, num_bytes: int | None) -> EncoderFiles:
    from lookalike.checkpoint.file import write_checkpoint

    with replacing(index / (name := new_name("encoder", ".ckpt"))) as file:
        write_checkpoint(file, checkpoint.encoder, checkpoint.provenance)
    return EncoderFiles.measured(index, {"checkpoint": name}, given, num_bytes)


def exported(
    index: Path, files: EncoderFiles, load: Callable[[], "Checkpoint"], earlier: EncoderFiles | None
) -> tuple[EncoderFiles, list[str]]:
    """With all that queries need, and notes for the user. `earlier` has the same network, and lends its files."""
    if files.is_exported:
        return files, []
    from lookalike.checkpoint.provenance import method_name
    from lookalike.export.onnx import Exporter, NotExportable, text_graph
    from lookalike.nn.backbones.image_text import ImageTextBackbone
    from lookalike.nn.heads.quantised import QuantisedHead
    from lookalike.nn.heads.text import text_tower

    encoder, made, notes = load().encoder, dict(files.files), []
    if earlier:
        made |= {kind: file for kind, file in earlier.files.items() if kind in ("extractor", "text", "tokenizer")}

    def make(kind: str, suffix: str, content: Callable[[], bytes]) -> None:
        if kind not in made:
            made[kind] = StoredFile.written(index, new_name(kind, suffix), content())

    if isinstance(head := encoder.head, QuantisedHead):
        make("codebook", ".npz", lambda: head.codebook().to_bytes())
    try:
        with progress_bar() as bar:
            bar.add_task("Exporting the encoder", total=None)
            exporter = Exporter(encoder, files.fit)
            make("head", ".onnx", exporter.head)
            make("extractor", ".onnx", exporter.extractor)
    except NotExportable as error:
        made = {kind: file for kind, file in made.items() if kind not in ("extractor", "head")}
        notes.append(f"Searches will start slowly, on torch. The encoder cannot be exported to ONNX: {error}.")
    if "text" not in made and isinstance(encoder.extractor.backbone, ImageTextBackbone):
        try:
            tower = text_tower(encoder)
            make("text", ".onnx", lambda: text_graph(tower))
            make("tokenizer", ".json", lambda: tower.tokenizer.to_str().encode())
        except (LookalikeError, NotExportable) as error:
            notes.append(f"The index will not take text. {error}")
    method, backbone = method_name(trained) if (trained := load().provenance) else "default", encoder.extractor.backbone
    return replace(files, files=made, is_exported=True, model=f"{method} on {Path(backbone.name).name}"), notes
