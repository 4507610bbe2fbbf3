"""What an index fits on its own images: the default encoder's whitening, and a quantiser."""

from dataclasses import replace

import numpy as np
import torch

from lookalike.checkpoint.file import Checkpoint
from lookalike.index.drift import FEW_PHOTOS
from lookalike.nn.backbones import create_backbone, full_name
from lookalike.nn.backbones.image_text import ImageTextBackbone
from lookalike.nn.encoder import Encoder, Head
from lookalike.nn.functional.projections import Spectrum
from lookalike.nn.heads.descriptor import LAST_LAYERS, DescriptorHead, pooled_encoder
from lookalike.nn.heads.novelty import NoveltyHead
from lookalike.nn.heads.quantised import QuantisedHead, unquantised
from lookalike.nn.quantisers import AdditiveQuantiser
from lookalike.nn.transforms import FEWEST_TO_WHITEN, Projection
from lookalike.terminal import counted

DIM, SHRINKAGE = 256, 1.0


def default_model(name: str | None = None) -> Checkpoint:
    """experiment=best_descriptor without its turned views, which treble the cost: a user's photos are upright.

    CLIP and SigLIP give their own output, which is what text can be compared with.
    """
    backbone = create_backbone(name) if name else create_backbone()
    if isinstance(backbone, ImageTextBackbone):
        backbone.set_preprocessing(
            replace(backbone.preprocessing, image_size=backbone.architecture["image_size"]), (1,)
        )
        return Checkpoint(pooled_encoder(backbone, LAST_LAYERS, weights=(0, 1)).eval(), {})
    middle = max(len(backbone.probe().maps) // 2 - 1, 0)
    encoder = pooled_encoder(backbone, "gem", stages=(middle, -1), options={"p": 5.0}, last_level_weight=0.35)
    return Checkpoint(encoder.eval(), {})


def is_default_on(checkpoint: Checkpoint, backbone: str) -> bool:
    return not checkpoint.provenance and checkpoint.encoder.extractor.backbone.name == full_name(backbone)


def can_be_whitened(encoder: Encoder) -> bool:
    return not isinstance(encoder.extractor.backbone, ImageTextBackbone)


def quantised_bytes(encoder: Encoder) -> int | None:
    """Of a signature, if the encoder quantises."""
    return encoder.encode(encoder.blank_image()).bytes_per_image if isinstance(encoder.head, QuantisedHead) else None


@torch.no_grad()
def fitted(model: Checkpoint, sample: np.ndarray, whitens: bool, num_bytes: int | None) -> tuple[Checkpoint, list[str]]:
    """The model, fitted on the features of a sample. And notes."""
    features, notes, head = torch.from_numpy(sample), [], model.encoder.head.cpu()
    if whitens:
        head, note = _whitened(unquantised(head), features)
        notes += [note] if note else []
    photos = counted(len(features), "photo")
    if num_bytes and len(features) < FEWEST_TO_WHITEN:
        notes.append(
            f"With {photos}, the index is too small to fit a quantiser on, and is not compressed. Search works. "
            f"The update that brings it to {FEWEST_TO_WHITEN} photos stores each in {num_bytes} bytes."
        )
    elif num_bytes:
        head = QuantisedHead.fitted(head, features, num_bytes)
        if len(features) < FEW_PHOTOS:
            notes.append(f"The quantiser is fitted on only {photos}. Once there are many more, index with --refit.")
    return _with_head(model, head), notes


def quantised_on_embeddings(model: Checkpoint, sample: np.ndarray, num_bytes: int) -> Checkpoint:
    """Embeddings say nothing of a class, so its signatures hold none."""
    head = QuantisedHead(unquantised(model.encoder.head), AdditiveQuantiser(sample.shape[1], 2 * num_bytes))
    head.fit(torch.from_numpy(sample))
    return _with_head(model, head)


def _with_head(model: Checkpoint, head: Head) -> Checkpoint:
    return Checkpoint(Encoder(model.encoder.extractor, head).eval(), model.provenance)


def _whitened(head: Head, features: torch.Tensor) -> tuple[Head, str | None]:
    assert isinstance(head, DescriptorHead)
    whitening, vectors = Projection(head.whitening.size), head.aggregation(features)
    note = whitening.whiten(Spectrum.from_vectors(vectors), DIM, SHRINKAGE)
    if whitening.dim:
        return NoveltyHead.fitted(head.aggregation, whitening, vectors), note
    return DescriptorHead(head.aggregation, whitening), note
