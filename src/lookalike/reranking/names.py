"""The re-rankers that an index offers by name. conf/rerank has the same."""

from lookalike.errors import require_choice
from lookalike.reranking.base import Reranker
from lookalike.reranking.geometric import GeometricVerification
from lookalike.reranking.neighbours import Diffusion, QueryExpansion

RERANKINGS = ("aqe", "alpha_qe", "diffusion", "geometric", "geometric_qe", "qam", "qam_channels")


def reranker_of(given: str | Reranker) -> Reranker:
    if isinstance(given, Reranker):
        return given
    require_choice("rerank", given, RERANKINGS)
    if given.startswith("qam"):
        from lookalike.reranking.regions import QueryAdaptiveMatching  # it brings torch

        return QueryAdaptiveMatching(regions="pyramid" if given == "qam" else "channels")
    others = {"aqe": QueryExpansion(), "alpha_qe": QueryExpansion(alpha=3), "diffusion": Diffusion()}
    return others.get(given, GeometricVerification(expansion=float(given == "geometric_qe")))
