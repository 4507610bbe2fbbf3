"""What a new training takes over from an earlier model: `model.start_from`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from lookalike.checkpoint.file import read_contents
from lookalike.checkpoint.schema import describe
from lookalike.errors import LookalikeError
from lookalike.files import file_digest, json_digest
from lookalike.nn.backbones.base import Backbone, OwnNetwork
from lookalike.nn.encoder import Encoder
from lookalike.nn.heads.quantised import unquantised
from lookalike.terminal import some_of
from lookalike.training.checkpoint import StoredModel


@dataclass(frozen=True)
class Takeover:
    """The tensors that a new model takes over, by their names in its state dict, and that in words."""

    tensors: dict[str, Tensor]
    kept: Sequence[str]
    new: Sequence[str]

    def summary(self, path: object) -> str:
        anew = f" Started anew: {some_of(self.new)}." if self.new else ""
        return f"Kept from {path}: {some_of(self.kept)}.{anew}"


@dataclass(frozen=True)
class EarlierModel:
    """The model in the checkpoint that a training starts from."""

    stored: StoredModel
    digest: str

    @classmethod
    def read(cls, path: str | Path, backbone: nn.Module | None = None) -> Self:
        """`backbone` is the one that the user has given, if any. It must be the same network, and takes the weights."""
        header, content = read_contents(file := model_file(path))
        earlier = cls(StoredModel.from_contents(header, content, str(file), backbone=backbone), file_digest(file)[:16])
        if isinstance(backbone, Backbone) and not isinstance(backbone, OwnNetwork):
            if backbone.name != earlier.backbone.name:
                raise LookalikeError(
                    f"start_from={path} has the backbone {earlier.backbone.name}, not {backbone.name}. Leave backbone "
                    "out, and the checkpoint's own is taken."
                )
            try:
                backbone.import_weights(earlier.backbone.export_weights())
            except RuntimeError as error:  # a transformer's position embeddings fit one image size
                raise LookalikeError(
                    f"The weights of start_from={path} do not fit this backbone. Leave it out."
                ) from error
        return earlier

    @property
    def backbone(self) -> Backbone:
        return self.stored.encoder.extractor.backbone

    def takeover(self, model: nn.Module, encoder: Encoder, class_names: Sequence[str] | None) -> Takeover:
        """What of this model fits a new one, besides the backbone.

        A head is taken over whole or not at all. Its parts for the classes, and a loss's proxies, need the same
        classes. A quantiser is always fitted anew.

        Args:
            class_names: the new model's classes. None is for a method that is only fitted, which takes no head.
        """
        head, earlier_head = unquantised(encoder.head), unquantised(self.stored.encoder.head)
        prefix = "encoder.head." if head is encoder.head else "encoder.head.head."
        own, earlier = head.state_dict(prefix=prefix), earlier_head.state_dict(prefix=prefix)
        of_classes = tuple(prefix + name for name in head.class_tensors)
        own_others = {name: tensor for name, tensor in model.state_dict().items() if not name.startswith("encoder.")}
        parts: dict[str, Any] = {
            "the hash head" if of_classes else "the head": [name for name in own if not name.startswith(of_classes)],
            "the class head": [name for name in own if name.startswith(of_classes)],
            "the loss's weights": [name for name in own_others if name.startswith("criterion.")],
            "the method's own weights": [name for name in own_others if not name.startswith("criterion.")],
        }
        reads_same = describe(encoder.extractor.readout) == describe(self.stored.encoder.extractor.readout)
        head_fits = class_names is not None and reads_same and type(head) is type(earlier_head)
        classes_digest = json_digest(list(class_names or ()))[:16]
        same_classes = head_fits and classes_digest == self.stored.provenance.get("classes_digest")
        allowed = [head_fits, same_classes, same_classes, class_names is not None]

        shapes = {name: tensor.shape for name, tensor in (own | own_others).items()}
        offered = earlier | self.stored.other_tensors
        tensors, kept, new = dict[str, Tensor](), ["the backbone"], []
        for (title, names), is_allowed in zip(parts.items(), allowed, strict=True):
            if is_allowed and names and _fit(names, offered, shapes):
                tensors |= {name: offered[name] for name in names}
                kept.append(title)
            elif names and (class_names is not None or title == "the head"):
                new.append(title)
        return Takeover(tensors, kept, new + ["the quantiser"] * (head is not encoder.head))


def model_file(path: str | Path) -> Path:
    """The checkpoint that a path stands for. A run's folder stands for its model."""
    file = Path(path).expanduser()
    return file / "model.ckpt" if file.is_dir() else file


def _fit(names: Sequence[str], offered: Mapping[str, Tensor], shapes: Mapping[str, Any]) -> bool:
    return all(name in offered and offered[name].shape == shapes[name] for name in names)
