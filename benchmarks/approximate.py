"""faiss's inverted index for binary codes, beside the search of the class lists."""

import faiss
import numpy as np
from measuring import K, one_by_one, race

from lookalike.search import Codes, Gallery


def beside_pruned(pruned: Gallery, kinds: dict[str, Codes]) -> dict[str, dict[str, float]]:
    """For each kind of query: a search of the class lists, and IVF with the fewest probes that recall as much."""
    codes, figures = pruned.signatures, {}
    index = _inverted_index(codes)
    for kind, queries in kinds.items():
        own_recall = _recall(codes, queries, pruned.search(queries, K).positions)
        index.nprobe = 1
        while (recall := _recall(codes, queries, index.search(queries.bits, K)[1])) < own_recall:
            index.nprobe += 1 + index.nprobe // 16
        ms = _race(index, pruned, queries)
        figures[kind] = {"speedup": ms["faiss"] / ms["ours"], "faiss_ms": ms["faiss"], "ours_ms": ms["ours"]}
        figures[kind] |= {
            "faiss_recall": recall,
            "our_recall": own_recall,
            "lists": index.nlist,
            "nprobe": index.nprobe,
        }
    return figures


def _inverted_index(codes: Codes) -> faiss.IndexBinaryIVF:
    num_lists = 2 ** round(np.log2(len(codes)) / 2)
    index = faiss.IndexBinaryIVF(faiss.IndexBinaryFlat(codes.num_bits), codes.num_bits, num_lists)
    index.train(codes.bits[np.random.default_rng(0).permutation(len(codes))[:100_000]])
    index.add(codes.bits)
    return index


def _race(index: faiss.IndexBinary, gallery: Gallery, queries: Codes) -> dict[str, float]:
    contestants = {"faiss": lambda query: index.search(query.bits, K), "ours": lambda query: gallery.search(query, K)}
    return {name: each.mean() for name, each in race(contestants, one_by_one(queries), gallery.threads).items()}


def _recall(codes: Codes, queries: Codes, positions: np.ndarray) -> float:
    """The share of results that are as near as the true k-th by Hamming distance, however a tie is broken."""
    farthest = np.rint((1 - Gallery(codes).search(queries, K).scores[:, -1:]) * codes.num_bits)
    distances = np.bitwise_count(codes.bits[positions] ^ queries.bits[:, None]).sum(axis=2)
    return np.mean((distances <= farthest) & (positions >= 0))
