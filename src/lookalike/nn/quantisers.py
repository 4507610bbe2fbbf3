"""Quantisers: from embeddings to 4-bit codes for the gallery, and to look-up tables for the query."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot, pad

from lookalike.nn.functional import additive
from lookalike.nn.functional.additive import NUM_CENTRES
from lookalike.nn.functional.projections import Spectrum, completed_axes
from lookalike.nn.transforms import FEWEST_TO_WHITEN
from lookalike.search.codebook import Codebook

if TYPE_CHECKING:
    from lookalike.search.beam import Coder

FITTING_SAMPLE = 10_000

_DIMS_FOR_EACH_PART = 6
_EFFICIENCY = 0.85  # the share of its bits with which an ideal quantiser would do as well
_NEW_VARIANCE = 0.4  # in mean variances: new classes also vary where the fitted ones did not
_PRIOR = 100.0  # in vectors: a centre with far fewer stays where it was drawn
_REFITS = 2
_CODER_ARRAYS = ("centres", "probes", "corrections", "mean", "axes", "coded_shares", "lengths")

_ITERATIONS = 25


class Quantiser(nn.Module):
    """Codes embeddings of `size` numbers as `num_parts` choices of one centre in 16."""

    def __init__(self, size: int, num_parts: int) -> None:
        super().__init__()
        self.size = size
        self.num_parts = num_parts

    def encode(self, embeddings: Tensor) -> Tensor:
        """(batch, num_parts): each part's centre, from 0 to 15."""
        raise NotImplementedError

    def tables(self, embeddings: Tensor) -> Tensor:
        """(batch, num_parts, 16): what each centre adds to an image's score, with these as the queries."""
        raise NotImplementedError

    def decode(self, codes: Tensor) -> Tensor:
        """(batch, size): the vectors that the codes stand for, less any mean."""
        raise NotImplementedError

    def codebook(self) -> Codebook:
        """The centres as NumPy arrays, with which a search scores codes without torch."""
        raise NotImplementedError

    @torch.no_grad()
    def fit(self, embeddings: Tensor, seed: int = 0) -> None:
        """Fits the centres on (count, size) embeddings, or on a sample of them if they are many."""
        generator, device = torch.Generator().manual_seed(seed), next(self.buffers()).device
        chosen = torch.randperm(len(embeddings), generator=generator)[:FITTING_SAMPLE]
        with torch.autocast("cpu", enabled=False):
            self.cpu()._fit(embeddings.cpu()[chosen].float(), generator)
        self.to(device)

    def _fit(self, embeddings: Tensor, generator: torch.Generator) -> None:
        raise NotImplementedError


class AdditiveQuantiser(Quantiser):
    """Lookalike's quantiser. A score is close to the cosine between the query and the decoded vector.

    All parts but the last add up to the vector (Babenko and Lempitsky, 2014). The last holds that sum's length, as
    a sum of look-ups cannot divide by it. docs/compression.md gives the reasons.

    Args:
        size: of an embedding.
        num_parts: twice the bytes of a code.
        beam: how many codes are kept open while encoding.
        length_penalty: what a decoded vector that is longer by 1 loses, as a share of the best score that the
            query can get. A near image's score grows by about as much.

    Example:
        >>> embeddings = torch.randn(200, 64)
        >>> quantiser = AdditiveQuantiser(size=64, num_parts=16)
        >>> quantiser.fit(embeddings)
        >>> quantiser.encode(embeddings).shape, quantiser.tables(embeddings[:1]).shape
        (torch.Size([200, 16]), torch.Size([1, 16, 16]))
    """

    mean: Tensor
    axes: Tensor
    centres: Tensor
    probes: Tensor
    corrections: Tensor
    coded_shares: Tensor
    lengths: Tensor

    def __init__(self, size: int, num_parts: int, beam: int = 8, length_penalty: float = 0.6) -> None:
        super().__init__(size, num_parts)
        self.beam = beam
        self.length_penalty = length_penalty
        dim = min(size, _DIMS_FOR_EACH_PART * num_parts)
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("axes", torch.zeros(dim, size))
        self.register_buffer("centres", torch.zeros(num_parts - 1, NUM_CENTRES, dim))
        self.register_buffer("probes", torch.zeros_like(self.centres))
        self.register_buffer("corrections", torch.zeros(num_parts - 1, NUM_CENTRES, NUM_CENTRES))
        self.register_buffer("coded_shares", torch.zeros(dim))
        self.register_buffer("lengths", torch.linspace(0.7, 1.15, NUM_CENTRES))

    def encode(self, embeddings: Tensor) -> Tensor:
        return torch.from_numpy(self.coder().encode(embeddings.detach().cpu().numpy())).long().to(embeddings.device)

    def coder(self) -> "Coder":
        """Encodes as this quantiser does, in NumPy."""
        arrays = [getattr(self, name).cpu().numpy() for name in _CODER_ARRAYS]
        return _coder(self.beam, *((array.tobytes(), array.shape) for array in arrays))

    def tables(self, embeddings: Tensor) -> Tensor:
        queries = self._project(embeddings)
        best = (queries * normalize(queries * self.coded_shares)).sum(dim=1)
        penalties = self.length_penalty * best[:, None, None] * (1 - self.lengths)
        return torch.cat([torch.einsum("bd,pcd->bpc", queries, self.centres), penalties], dim=1)

    def decode(self, codes: Tensor) -> Tensor:
        return additive.decode(codes[:, : len(self.centres)], self.centres) @ self.axes

    def codebook(self) -> Codebook:
        offsets = pad(self.length_penalty * (1 - self.lengths)[None], (0, 0, self.num_parts - 1, 0))
        spread = (1 - self.mean @ self.mean).clamp(min=0).sqrt()  # how far unit vectors lie from their mean
        parts = pad(self.centres, (0, 0, 0, 0, 0, 1)), offsets, spread * self.axes, self.mean
        return Codebook(*(part.cpu().numpy() for part in parts), np.zeros(2))  # type: ignore[call-arg]

    def _project(self, embeddings: Tensor) -> Tensor:
        return normalize(embeddings - self.mean) @ self.axes.T

    def _fit(self, embeddings: Tensor, generator: torch.Generator) -> None:
        # The mean of a few is mostly one of them, and centring would erase that one. With their negatives it is 0.
        is_scarce = len(embeddings) < FEWEST_TO_WHITEN
        spectrum = Spectrum.from_vectors(torch.cat([embeddings, -embeddings]) if is_scarce else embeddings)
        self.mean.copy_(spectrum.mean)
        self.axes.copy_(completed_axes(spectrum.axes, len(self.axes), generator))
        variances = _expected_variances(spectrum)[: len(self.axes)]
        # Queries reach further along the first axes too, so an error there moves a score more.
        weights = (variances / variances.mean()).sqrt()
        level = additive.water_level(weights * variances, _EFFICIENCY * 4 * len(self.centres))
        self.coded_shares = (1 - level / (weights * variances)).clamp(min=0)
        energy = self.coded_shares @ variances
        start = additive.gaussian_centres(weights * variances, level, len(self.centres), generator)
        start /= (weights * energy).sqrt()

        def adopt(centres: Tensor) -> None:
            self.centres = centres
            self.probes, self.corrections = additive.look_ahead(centres, weights * energy / level)

        adopt(start)
        targets = self.coder().targets(embeddings.numpy())
        for _ in range(_REFITS):
            codes = torch.from_numpy(self.coder().codes(targets, beam=2)).long()
            adopt(additive.refit(torch.from_numpy(targets), codes, start, _PRIOR))


@lru_cache(2)
def _coder(beam: int, *arrays: tuple[bytes, tuple[int, ...]]) -> "Coder":
    """Known by its content, so that its tables are made once, and never outlast a new fit."""
    from lookalike.search.beam import Coder  # importing numba takes a moment

    values = (np.frombuffer(content, np.float32).reshape(shape).copy() for content, shape in arrays)
    return Coder(**dict(zip(_CODER_ARRAYS, values, strict=True)), beam=beam)


def _expected_variances(spectrum: Spectrum) -> Tensor:
    """(size,): each axis's share of the variance of vectors that the fit has not seen.

    A sample's shares are uneven by chance alone. That much is evened out, as by Ledoit and Wolf (2004).
    """
    size = len(spectrum.mean)
    shares = pad(spectrum.variances / spectrum.variances.sum(), (0, size - spectrum.rank)).float()
    by_chance = (1 / spectrum.count / (shares - 1 / size).square().sum()).clamp(max=1)
    return (1 - by_chance) * shares + (by_chance + _NEW_VARIANCE) / size


class ProductQuantiser(Quantiser):
    """Cuts a vector into parts of equal length, and stores each part's nearest k-means centre.

    Args:
        size: of a vector.
        num_parts: twice the bytes of a code.
        euclidean: a score is 1 minus half the squared distance between the unit query and the decoded vector.
            Otherwise it is their dot product.
    """

    centres: Tensor

    def __init__(self, size: int, num_parts: int, euclidean: bool = True) -> None:
        super().__init__(size, num_parts)
        self.euclidean = euclidean
        self.register_buffer("centres", torch.zeros(num_parts, NUM_CENTRES, -(-size // num_parts)))

    def encode(self, embeddings: Tensor) -> Tensor:
        return (self._products(embeddings) - self._half_squares).argmax(dim=2)

    def tables(self, embeddings: Tensor) -> Tensor:
        products = self._products(embeddings)
        return products - self._half_squares + 0.5 / self.num_parts if self.euclidean else products

    def decode(self, codes: Tensor) -> Tensor:
        return self.centres[torch.arange(self.num_parts), codes].flatten(1)[:, : self.size]

    def codebook(self) -> Codebook:
        centres = torch.block_diag(*self.centres).unflatten(0, (self.num_parts, NUM_CENTRES))
        offsets = (0.5 / self.num_parts - self._half_squares) * self.euclidean
        parts = centres, offsets, torch.eye(centres.shape[2], self.size), torch.zeros(self.size)
        return Codebook(*(part.cpu().numpy() for part in parts), np.zeros(2))  # type: ignore[call-arg]

    @property
    def _half_squares(self) -> Tensor:
        return self.centres.square().sum(dim=2) / 2

    def _cut(self, vectors: Tensor) -> Tensor:
        """Cuts vectors into (batch, num_parts, length), padded with zeros."""
        return pad(vectors, (0, self.centres[:, 0].numel() - self.size)).unflatten(1, (self.num_parts, -1))

    def _products(self, vectors: Tensor) -> Tensor:
        return torch.einsum("bpd,pcd->bpc", self._cut(vectors), self.centres)

    def _fit(self, embeddings: Tensor, generator: torch.Generator) -> None:
        """k-means in all parts at once, from the start of k-means++."""
        parts = self._cut(embeddings).transpose(0, 1)
        gaps = torch.full(parts.shape[:2], 1e9)
        for centre in self.centres.unbind(dim=1):
            drawn = torch.multinomial(gaps + 1e-12, 1, generator=generator)
            centre.copy_(parts[torch.arange(self.num_parts), drawn[:, 0]])
            gaps = gaps.minimum((parts - centre[:, None]).square().sum(dim=2))
        for _ in range(_ITERATIONS):
            members = one_hot(self.encode(embeddings), NUM_CENTRES).permute(1, 2, 0).float()
            counts = members.sum(dim=2, keepdim=True)
            self.centres = torch.where(counts > 0, members @ parts / counts, self.centres)
