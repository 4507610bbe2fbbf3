"""What the label-free methods share: aggregate, whiten and, if asked, hash."""

from dataclasses import dataclass

import torch

from lookalike.encoders.descriptor_head import DescriptorHead
from lookalike.encoders.transforms import Projection
from lookalike.errors import require_choice, require_count, require_number
from lookalike.maths.hashing import MAX_BITS, itq, lsh
from lookalike.maths.spectrum import Spectrum
from lookalike.models.base import RetrievalModel
from lookalike.models.survey import Survey


@dataclass(kw_only=True, eq=False, repr=False)
class DescriptorModel(RetrievalModel):
    dim: int = 256
    whiten: bool = True
    shrinkage: float = 0.0
    num_bits: int | None = None
    hashing: str = "itq"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("model.dim", self.dim, least=2)
        require_number("model.shrinkage", self.shrinkage)
        require_choice("model.hashing", self.hashing, ("itq", "lsh"))
        if self.num_bits is not None:
            require_count("model.num_bits", self.num_bits, most=MAX_BITS)

    @property
    def head(self) -> DescriptorHead:
        assert isinstance(self.encoder.head, DescriptorHead)
        return self.encoder.head

    def fit_statistics(self, survey: Survey) -> None:
        self.fit_descriptor(survey)
        if self.num_bits is not None:
            self.head.hashing = self._fit_hashing(survey, self.num_bits)

    def fit_descriptor(self, survey: Survey) -> None:
        if self.whiten:
            whitening = self.head.whitening
            self.fit_whitening(whitening, survey.spectrum(self.head.aggregation, whitening.size))

    def fit_whitening(self, whitening: Projection, spectrum: Spectrum) -> None:
        if note := whitening.whiten(spectrum, self.dim, self.shrinkage):
            self.notes.append(note)

    def _fit_hashing(self, survey: Survey, num_bits: int) -> Projection:
        size = self.head.whitening.output_size
        descriptors = survey.sample(self.head, size)
        generator = torch.Generator().manual_seed(survey.seed)
        planes = itq(descriptors, num_bits, generator) if self.hashing == "itq" else lsh(size, num_bits, generator)
        hashing = Projection(size)
        hashing.assign(descriptors.mean(dim=0), planes)
        return hashing
