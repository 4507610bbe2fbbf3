"""A method's arguments, and how it goes into a Lightning checkpoint and comes out again."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from lookalike.backbones import Backbone
from lookalike.backbones.own_network import OwnNetwork
from lookalike.encoders.borrowing import fetch_backbone
from lookalike.encoders.checkpoint import contents, read_contents, read_header, restore_encoder
from lookalike.encoders.description import UnknownPart, describe, is_all_ours
from lookalike.encoders.encoder import Encoder
from lookalike.errors import LookalikeError, require_switches
from lookalike.parts import python_only


@dataclass(kw_only=True, eq=False, repr=False)
class StoredModel(LightningModule):
    """A subclass's fields are its `model.*` keys. They stay as given: only what is built from them is a submodule."""

    backbone: nn.Module | None = python_only(kw_only=False)

    def __post_init__(self) -> None:
        super().__init__()
        require_switches(self, "model")
        self.save_hyperparameters(ignore=[key.name for key in fields(self) if not _is_plain(getattr(self, key.name))])
        self.encoder: Encoder
        self.is_fitted = False
        self.provenance: dict[str, Any] = {"method": type(self).__name__}
        self.stored_tensors: dict[str, Tensor] = {}  # a checkpoint's besides its encoder, such as a loss's proxies

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dataclass_fields__:
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    @property
    def is_built(self) -> bool:
        return "encoder" in self._modules

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device | None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **arguments: Any,
    ) -> Self:
        """The model in any checkpoint of Lookalike's, in evaluation mode.

        The encoder is the file's, and always loads strictly and without running code from it. `arguments` give what
        is not stored, such as a loss to train on with, or a `backbone` of your own that is not registered.
        """
        path = Path(checkpoint_path).expanduser()
        header, content = read_contents(path)
        stored = content.get(cls.CHECKPOINT_HYPER_PARAMS_KEY) or header["provenance"].get("config", {}).get("model", {})
        keys = {key.name for key in fields(cls) if key.metadata.get("key", True)}
        rule = arguments.pop("scoring", None), arguments.pop("threshold", None)
        model = cls(**{key: value for key, value in stored.items() if key in keys} | arguments)
        model._restore(header, content["state_dict"], str(path))
        model.encoder.head.rescore(*rule)
        return model.to(map_location or "cpu").eval()

    def unchanging_weights(self) -> dict[str, Tensor] | None:
        """The backbone's, if they are at hand. Exporting them can take longer than an epoch on cached features."""
        return None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not self.is_fitted:
            raise LookalikeError(f"This {type(self).__name__} is not fitted, so there is nothing to save yet.")
        stored = contents(self.encoder, self.provenance, self.unchanging_weights())
        checkpoint |= stored | {"state_dict": stored["state_dict"] | _besides_encoder(checkpoint["state_dict"])}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._trainer is not None and self.trainer.ckpt_path:
            fetch_backbone(checkpoint, Path(self.trainer.ckpt_path))
        self._restore(read_header(checkpoint, "The checkpoint"), checkpoint["state_dict"], "The checkpoint")
        state = self.state_dict()  # for Lightning to load. A checkpoint opens with any loss, or with none.
        checkpoint["state_dict"] = state | {key: value for key, value in self.stored_tensors.items() if key in state}

    def try_round_trip(self) -> str | None:
        """Refuses parts of the user's that would come back as others. Says what a checkpoint will need to open."""
        if is_all_ours(describe(self.encoder)):
            return None
        stored, name = contents(self.encoder, {}), "A checkpoint of this model"
        try:
            copy = restore_encoder(read_header(stored, name), stored["state_dict"], name)
        except LookalikeError as error:
            if isinstance(error.__cause__, UnknownPart):
                return f"{name} will not open alone: {error.__cause__}"
            raise LookalikeError(f"{name} would not open: {error.__cause__}. {_REBUILDING}") from error
        size, was_training = copy.extractor.backbone.preprocessing.image_size, self.encoder.training
        images = torch.randint(256, (2, 3, size, size), generator=torch.Generator().manual_seed(0)).to(self.device)
        copy.extractor.precision = self.encoder.extractor.precision
        with torch.no_grad():
            same = torch.allclose(self.encoder.eval()(images), copy.to(self.device)(images), atol=1e-4, equal_nan=True)
        self.encoder.train(was_training)
        if not same:
            raise LookalikeError(f"{name} would give other embeddings than the model itself. {_REBUILDING}")
        return None

    def _restore(self, header: dict[str, Any], tensors: dict[str, Tensor], name: str) -> None:
        """Parts that are here already take the weights, so they need not be registered."""
        same = self.is_built and json.loads(json.dumps(describe(self.encoder))) == header["encoder"]
        network = self.backbone.network if isinstance(self.backbone, OwnNetwork) else self.backbone
        given = self.encoder if same else None if isinstance(network, Backbone) else network
        self.encoder = restore_encoder(header, tensors, name, given).train(self.training)
        self.encoder.extractor.precision = torch.float32  # until a Trainer says otherwise
        self.is_fitted, self.stored_tensors = True, _besides_encoder(tensors)
        self.provenance = self.provenance | header["provenance"]


_REBUILDING = "A part must come out the same when it is built from its constructor's arguments and its state_dict."


def _besides_encoder(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if not name.startswith("encoder.")}


def _is_plain(value: Any) -> bool:
    """Only such values can be read back without running code from the file."""
    if type(value) in (dict, list, tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)
