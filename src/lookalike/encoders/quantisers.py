"""Quantisers: from embeddings to 4-bit codes for the gallery, and to look-up tables for the query."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize

from lookalike.encoders.transforms import FEWEST_TO_WHITEN
from lookalike.errors import require_count
from lookalike.maths import additive
from lookalike.maths.additive import NUM_CENTRES
from lookalike.maths.spectrum import Spectrum

LEAST_BYTES, MOST_BYTES = 8, 256
FITTING_SAMPLE = 10_000

_DIMS_FOR_EACH_PART = 6
_EFFICIENCY = 0.85  # the share of its bits with which an ideal quantiser would do as well
_SHRINKAGE = 0.5  # in mean variances: new classes also vary where the fitted ones did not
_PRIOR = 30.0
_REFITS = 2


def require_bytes(name: str, num_bytes: object) -> None:
    require_count(name, num_bytes, least=LEAST_BYTES, most=MOST_BYTES)


class Quantiser(nn.Module):
    """What quantisers share: embeddings of `size` numbers are centred and projected on `dim` axes first."""

    mean: Tensor
    axes: Tensor

    def __init__(self, size: int, num_parts: int, dim: int) -> None:
        super().__init__()
        self.size = size
        self.num_parts = num_parts
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("axes", torch.zeros(dim, size))

    def encode(self, embeddings: Tensor) -> Tensor:
        """(batch, num_parts): each part's centre, from 0 to 15."""
        raise NotImplementedError

    def tables(self, embeddings: Tensor) -> Tensor:
        """(batch, num_parts, 16): what each centre adds to an image's score, with these as the queries."""
        raise NotImplementedError

    def decode(self, codes: Tensor) -> Tensor:
        """(batch, size): the direction from the mean that the codes stand for."""
        raise NotImplementedError

    def errors(self, embeddings: Tensor) -> Tensor:
        """(batch,): 1 minus the cosine between each centred embedding and what is stored of it."""
        return 1 - cosine_similarity(embeddings - self.mean, self.decode(self.encode(embeddings)))

    @torch.no_grad()
    def fit(self, embeddings: Tensor, seed: int = 0) -> str | None:
        """Fit on (count, size) embeddings, or a sample of them. Returns a note for the user if they were few."""
        generator = torch.Generator().manual_seed(seed)
        sample = embeddings.cpu().float()[torch.randperm(len(embeddings), generator=generator)[:FITTING_SAMPLE]]
        is_scarce = len(sample) < FEWEST_TO_WHITEN
        device = self.mean.device
        with torch.autocast("cpu", enabled=False):
            # With their negatives they have no mean, which would else be mostly one of them.
            self.cpu()._fit(torch.cat([sample, -sample]) if is_scarce else sample, generator)
        self.to(device)
        if is_scarce:
            return (
                f"The quantiser was fitted on {len(sample)} images, and needs {FEWEST_TO_WHITEN} or more to adapt to "
                "them: signatures work, but rank worse than they could."
            )
        return None

    def _fit(self, embeddings: Tensor, generator: torch.Generator) -> None:
        raise NotImplementedError

    def _fit_axes(self, embeddings: Tensor, generator: torch.Generator) -> Tensor:
        """Takes the principal axes, and random ones where those run out. Returns their share of the variance."""
        spectrum = Spectrum.from_vectors(embeddings)
        dim = len(self.axes)
        spare = torch.randn(dim, self.size, generator=generator)
        self.mean.copy_(spectrum.mean)
        self.axes.copy_(torch.linalg.qr(torch.cat([spectrum.axes.float(), spare])[:dim].T).Q.T)
        return torch.cat([spectrum.variances / spectrum.variances.sum(), torch.zeros(dim)])[:dim].float()

    def _project(self, embeddings: Tensor) -> Tensor:
        return normalize(embeddings - self.mean) @ self.axes.T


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

    centres: Tensor
    probes: Tensor
    corrections: Tensor
    coded_shares: Tensor
    lengths: Tensor

    def __init__(self, size: int, num_parts: int, beam: int = 8, length_penalty: float = 0.6) -> None:
        super().__init__(size, num_parts, dim := min(size, _DIMS_FOR_EACH_PART * num_parts))
        self.beam = beam
        self.length_penalty = length_penalty
        self.register_buffer("centres", torch.zeros(num_parts - 1, NUM_CENTRES, dim))
        self.register_buffer("probes", torch.zeros_like(self.centres))
        self.register_buffer("corrections", torch.zeros(num_parts - 1, NUM_CENTRES, NUM_CENTRES))
        self.register_buffer("coded_shares", torch.zeros(dim))
        self.register_buffer("lengths", torch.linspace(0.7, 1.15, NUM_CENTRES))

    def encode(self, embeddings: Tensor) -> Tensor:
        codes = self._search(self._targets(embeddings), self.beam)
        lengths = additive.decode(codes, self.centres).norm(dim=1, keepdim=True)
        return torch.cat([codes, (lengths - self.lengths).abs().argmin(dim=1, keepdim=True)], dim=1)

    def tables(self, embeddings: Tensor) -> Tensor:
        queries = self._project(embeddings)
        best = (queries * normalize(queries * self.coded_shares)).sum(dim=1)
        penalties = self.length_penalty * best[:, None, None] * (1 - self.lengths)
        return torch.cat([torch.einsum("bd,pcd->bpc", queries, self.centres), penalties], dim=1)

    def decode(self, codes: Tensor) -> Tensor:
        return additive.decode(codes[:, :-1], self.centres) @ self.axes

    def _targets(self, embeddings: Tensor) -> Tensor:
        """Scaled so that all decode to a length of about 1, also those that lie mostly off the axes."""
        projected = self._project(embeddings)
        return projected / (projected.square() @ self.coded_shares).sqrt().clamp(min=1e-6)[:, None]

    def _search(self, targets: Tensor, beam: int) -> Tensor:
        return additive.beam_search(targets, self.centres, self.probes, self.corrections, beam)

    def _fit(self, embeddings: Tensor, generator: torch.Generator) -> None:
        shrinkage = max(_SHRINKAGE, _SHRINKAGE * self.size / len(embeddings))
        variances = self._fit_axes(embeddings, generator) + shrinkage / self.size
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
        targets = self._targets(embeddings)
        for _ in range(_REFITS):
            adopt(additive.refit(targets, self._search(targets, beam=2), start, _PRIOR))
