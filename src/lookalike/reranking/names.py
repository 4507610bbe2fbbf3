"""The re-rankers that an index offers by name. conf/rerank has the same."""

from lookalike.errors import require_choice
from lookalike.reranking.base import Reranker
from lookalike.reranking.geometric import GeometricVerification
from lookalike.reranking.neighbours import Diffusion, QueryExpansion

_WITHOUT_TORCH = {
    "aqe": QueryExpansion(),
    "alpha_qe": QueryExpansion(alpha=3),
    "diffusion": Diffusion(),
    "geometric": GeometricVerification(),
    "geometric_qe": GeometricVerification(expansion=1.0),
}
RERANKINGS = (*_WITHOUT_TORCH, "qam", "qam_channels")


def reranker_of(given: str | Reranker) -> Reranker:
    if isinstance(given, Reranker):
        return given
    require_choice("rerank", given, RERANKINGS)
    if given.startswith("qam"):
        from lookalike.reranking.regions import QueryAdaptiveMatching  # it brings torch

        return QueryAdaptiveMatching(regions="pyramid" if given == "qam" else "channels")
    return _WITHOUT_TORCH[given]
