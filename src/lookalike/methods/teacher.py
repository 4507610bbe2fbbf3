"""The large model that a small one learns from: `model.teacher`."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lookalike.checkpoint.file import read_contents, restore_encoder
from lookalike.data.own_batches import resized
from lookalike.errors import LookalikeError
from lookalike.methods.features import FeatureSource, Journal, open_cache
from lookalike.methods.fitting import DataImages, FittingImages
from lookalike.methods.whitening import fit_within_class_whitening
from lookalike.nn.backbones import create_backbone
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Extractor
from lookalike.nn.heads.descriptor import DescriptorHead, joined_layers
from lookalike.nn.readouts import LastLayers
from lookalike.nn.transforms import Projection, WithinClassWhitening

_LAYER_WEIGHTS = (0.25, 1.0)


class Teacher:
    """A checkpoint teaches its descriptors. A backbone teaches its last two layers, damped by the labels, if any.

    Attributes:
        pictures: those that a checkpoint has seen, which its student then knows too.
    """

    def __init__(self, given: str | Path | Backbone) -> None:
        self.pictures: dict[str, Tensor] = {}
        self.seconds_per_image: float | None = None
        self._reader: WithinClassWhitening | None = None
        self._ids, self._table = np.zeros(0, np.int64), torch.zeros(0)
        if path := checkpoint_of(given):
            header, content = read_contents(path)
            self.encoder = restore_encoder(header, content["state_dict"], str(path))
            self.pictures = content.get("pictures", {})
            return
        try:
            backbone = given if isinstance(given, Backbone) else create_backbone(str(given))
        except LookalikeError as error:
            raise LookalikeError(f"model.teacher={given} is no checkpoint, and no backbone: {error}") from error
        self._reader = WithinClassWhitening(joined_layers(backbone, _LAYER_WEIGHTS))
        head = DescriptorHead(self._reader, Projection(self._reader.dim))
        self.encoder = Encoder(Extractor(backbone, LastLayers()), head).eval()

    @torch.no_grad()
    def study(self, images: FittingImages, precision: torch.dtype | None, cached: bool, journal: Journal) -> None:
        """Encodes a DataModule's images once, whole and at its own size. Another loader's are encoded as they come."""
        extractor, head = self.encoder.to(images.device).extractor, self.encoder.head
        extractor.precision = precision
        if not isinstance(images, DataImages):
            return
        cache = open_cache(extractor, images.device, len(images.ids), training=False) if cached else None
        images = images.through(source := FeatureSource(extractor, cache, journal))
        if self._reader:
            fit_within_class_whitening(self._reader, images)
        self._ids, self._table, _ = images.rows(lambda features: head.descriptors(features).half(), images.ids)
        self.seconds_per_image = source.seconds_per_image()
        self.encoder.cpu()

    def of_ids(self, ids: np.ndarray) -> Tensor:
        return self._table[np.searchsorted(self._ids, ids)].float()

    @torch.no_grad()
    def of_pixels(self, pixels: Tensor) -> Tensor:
        extractor = self.encoder.extractor
        return self.encoder.head.descriptors(extractor(resized(pixels, extractor.backbone.preprocessing.image_size)))


def checkpoint_of(teacher: object) -> Path | None:
    path = Path(teacher).expanduser() if isinstance(teacher, str | Path) else None
    return path if path and (path.is_file() or path.suffix == ".ckpt") else None
