"""The bases of the methods that need no gradient. They aggregate features, whiten them and, if asked, hash them."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lookalike.data.sampling import run_seed
from lookalike.errors import require_choice, require_count, require_number
from lookalike.methods.base import RetrievalModel
from lookalike.nn.functional.projections import MAX_BITS, Spectrum, itq, lsh
from lookalike.nn.heads.descriptor import DescriptorHead
from lookalike.nn.transforms import Projection
from lookalike.training.images import FittingImages


@dataclass(kw_only=True, eq=False, repr=False)
class FittedModel(RetrievalModel):
    """The base class of the methods that need no gradient. `trainer.fit` fits it, validates it once, and ends."""

    def __post_init__(self) -> None:
        super().__post_init__()
        # DDP refuses a module with nothing to train, and ModelCheckpoint waits for an optimiser's step.
        self.idle_weight = nn.Parameter(torch.zeros(()))

    def prepare_training(self, images: FittingImages) -> None:
        self.encoder.requires_grad_(False)
        self.encoder.extractor.backbone.freeze()

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        self.trainer.should_stop = True
        return 0 * self.idle_weight

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.idle_weight], lr=0)


@dataclass(kw_only=True, eq=False, repr=False)
class DescriptorModel(FittedModel):
    """The base class of the descriptors that need no labels.

    Attributes:
        dim: the length of the descriptor after PCA whitening.
        whiten: False keeps the features as they are, at their full length.
        shrinkage: this multiple of the mean variance is added to each variance before whitening, so that weak
            directions are not blown up. With `bytes` it is at least 1.
        num_bits: a number stores the descriptor as a binary code of this length.
        hashing: how that code is made: `itq` or `lsh`.
        weighted_bits: whether a query's surer bits count more, as in HDSH.
    """

    dim: int = 256
    whiten: bool = True
    shrinkage: float = 0.0
    num_bits: int | None = None
    hashing: str = "itq"
    weighted_bits: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("model.dim", self.dim, least=2)
        require_number("model.shrinkage", self.shrinkage)
        require_choice("model.hashing", self.hashing, ("itq", "lsh"))
        if self.num_bits is not None:
            require_count("model.num_bits", self.num_bits, most=MAX_BITS)

    @property
    def head(self) -> DescriptorHead:
        assert isinstance(self.own_head, DescriptorHead)
        return self.own_head

    def fit_statistics(self, images: FittingImages) -> None:
        self.fit_descriptor(images)
        if self.num_bits and self.bytes:
            self.run_log.note(
                f"model.bytes takes the place of model.num_bits: this is a quantiser, not {self.hashing.upper()}."
            )
        elif self.num_bits:
            self.head.hashing = self._fit_hashing(images, self.num_bits)
            self.head.weighted_bits = self.weighted_bits

    def fit_descriptor(self, images: FittingImages) -> None:
        """Fits all that comes before the hashing."""
        if self.whiten:
            self.head.whitening = self.pca_whitening(images.spectrum(self.head.aggregation, self.head.whitening.size))

    @property
    def uses_seed(self) -> bool:
        return bool(self.num_bits or self.bytes)

    def pca_whitening(self, spectrum: Spectrum) -> Projection:
        """The whitening of vectors with this spectrum, by `dim` and `shrinkage`."""
        shrinkage = max(self.shrinkage, 1.0) if self.bytes else self.shrinkage
        if shrinkage != self.shrinkage:
            self.run_log.note("With model.bytes, model.shrinkage is raised to 1, so that weak axes get fewer bits.")
        whitening = Projection(len(spectrum.mean)).to(self.device)
        if note := whitening.whiten(spectrum, self.dim, shrinkage):
            self.run_log.note(note)
        return whitening

    def _fit_hashing(self, images: FittingImages, num_bits: int) -> Projection:
        size = self.head.whitening.output_size
        descriptors = images.sample(self.head.descriptors, size).vectors
        generator = torch.Generator().manual_seed(run_seed())
        planes = itq(descriptors, num_bits, generator) if self.hashing == "itq" else lsh(size, num_bits, generator)
        hashing = Projection(size)
        hashing.assign(descriptors.mean(dim=0), planes)
        return hashing
