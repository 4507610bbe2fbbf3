"""The large model that a small one learns from: `model.teacher`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lookalike.checkpoint.file import read_contents, restore_encoder
from lookalike.data.own_batches import resized
from lookalike.errors import LookalikeError
from lookalike.nn.backbones import create_backbone
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Extractor
from lookalike.nn.heads.descriptor import DescriptorHead, joined_layers
from lookalike.nn.readouts import LastLayers
from lookalike.nn.transforms import Projection, WithinClassWhitening
from lookalike.training.data_images import DataImages
from lookalike.training.features import FeatureSource, open_cache
from lookalike.training.images import FittingImages, Rows
from lookalike.training.whitening import whitening_statistics

_LAYER_WEIGHTS = (0.25, 1.0)


@dataclass(frozen=True)
class Teacher:
    """Gives the unit descriptors that a student learns from.

    Attributes:
        seen_images: the digests of the images that the teacher was trained on. Its student counts them as seen too.
        table: the descriptors of a DataModule's images, computed once. It is None for a user's own loader.
    """

    encoder: Encoder
    seen_images: Mapping[str, Tensor]
    table: Rows | None = None
    seconds_per_image: float | None = None

    def of_ids(self, ids: np.ndarray) -> Tensor:
        assert self.table is not None
        return self.table.vectors[np.searchsorted(self.table.ids, ids)].float()

    @torch.no_grad()
    def of_pixels(self, pixels: Tensor) -> Tensor:
        extractor = self.encoder.extractor
        return self.encoder.head.descriptors(extractor(resized(pixels, extractor.backbone.preprocessing.image_size)))


@torch.no_grad()
def load_teacher(given: str | Path | Backbone, images: FittingImages, student: FeatureSource, cached: bool) -> Teacher:
    """The teacher for these images, at the student's precision.

    A checkpoint teaches its descriptors. A backbone teaches its last two layers, damped by the labels if there are
    any. A DataModule's images are encoded here, whole and at the teacher's own size.
    """
    with torch.random.fork_rng(devices=[]), torch.autocast(images.device.type, enabled=False):
        teacher, whitening = _open(given)
        extractor, head = teacher.encoder.to(images.device).extractor, teacher.encoder.head
        extractor.precision = student.extractor.precision
        if not isinstance(images, DataImages):
            return teacher
        cache = open_cache(extractor, images.device, len(images.ids), training=False) if cached else None
        source = FeatureSource(extractor, cache, student.run_log)
        images = images.with_source(source)
        if whitening:
            whitening.assign(*whitening_statistics(whitening, images))
        table = images.rows(lambda features: head.descriptors(features).half(), images.ids)
        teacher = replace(teacher, table=table, seconds_per_image=source.seconds_per_image())
    teacher.encoder.cpu()
    return teacher


def checkpoint_of(teacher: object) -> Path | None:
    """The teacher's checkpoint, or None if it is a backbone or a backbone's name."""
    path = Path(teacher).expanduser() if isinstance(teacher, str | Path) else None
    return path if path and (path.is_file() or path.suffix == ".ckpt") else None


def _open(given: str | Path | Backbone) -> tuple[Teacher, WithinClassWhitening | None]:
    """Returns the teacher, and the whitening in its head if that still has to be fitted."""
    if path := checkpoint_of(given):
        header, content = read_contents(path)
        return Teacher(restore_encoder(header, content["state_dict"], str(path)), content.get("pictures", {})), None
    try:
        backbone = given if isinstance(given, Backbone) else create_backbone(str(given))
    except LookalikeError as error:
        raise LookalikeError(f"model.teacher={given} is no checkpoint, and no backbone: {error}") from error
    whitening = WithinClassWhitening(joined_layers(backbone, _LAYER_WEIGHTS))
    head = DescriptorHead(whitening, Projection(whitening.dim))
    return Teacher(Encoder(Extractor(backbone, LastLayers()), head).eval(), {}), whitening
