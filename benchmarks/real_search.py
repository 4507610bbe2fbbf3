"""Search on real signatures, beside faiss, on one thread each: CIFAR-10's gallery and queries, by trained models."""

import argparse
from pathlib import Path
from typing import Any

import approximate
import faiss
import numpy as np
import quantised
import torch
from measuring import one_by_one, show
from search import against_faiss

from lookalike import Cifar10
from lookalike.cache.features import FeatureCache
from lookalike.checkpoint.file import read_checkpoint
from lookalike.nn.encoder import Encoder
from lookalike.search import Codes, Gallery, Quantised, Rule, Signatures, concatenate
from lookalike.training.features import FeatureSource


def encode(encoder: Encoder, data: Cifar10, ids: np.ndarray) -> tuple[Signatures, np.ndarray]:
    """Signatures and embeddings. The features come from the cache that training filled."""
    source = FeatureSource(encoder.extractor, FeatureCache(encoder.extractor, torch.device("cpu")))
    loader = data.loading.one_pass(data.dataset.records, ids, source.inputs)
    with torch.no_grad():
        parts = torch.cat([source(batch) for batch in loader]).split(256)
        embeddings = torch.cat([encoder.embeddings(part) for part in parts]).numpy()
    return concatenate([encoder.signatures(part) for part in parts]), embeddings


def binary(images: Codes, queries: Codes) -> dict[str, Any]:
    rules = {"flat": "hash"} | ({} if images.classes is None else {"adaptive": "adaptive", "hierarchical": "product"})
    galleries = {name: Gallery(images, Rule(scoring), threads=1) for name, scoring in rules.items()}
    ms = {name: against_faiss(gallery, one_by_one(queries)) for name, gallery in galleries.items()}
    ms["batch"] = against_faiss(galleries["flat"], [queries] * 3)
    figures = quantised.speedups(ms) | {"ms": ms}
    if "hierarchical" in galleries:
        figures["ivf_at_same_recall"] = approximate.beside_pruned(galleries["hierarchical"], {"all": queries})["all"]
        figures["product"] = figures["ivf_at_same_recall"]["speedup"]
    return figures


def by_tables(images: Quantised, queries: Quantised, embeddings: np.ndarray, asked: np.ndarray) -> dict[str, Any]:
    """faiss gets its own product quantiser of as many bytes, on the same embeddings."""
    pca = faiss.PCAMatrix(embeddings.shape[1], 4 * images.bytes_per_image, 0, True)
    pca.train(embeddings[:10_000])
    vectors = pca.apply(embeddings)
    index = quantised.product_quantiser(vectors[:10_000], images.bytes_per_image)
    index.add(vectors)
    gallery, fast_scan = Gallery(images, threads=1), faiss.IndexPQFastScan(index)
    ms = quantised.against_fast_scan(
        f"quantised_real{{}}_{images.bytes_per_image}", gallery, queries, fast_scan, pca.apply(asked)
    )
    return quantised.speedups(ms) | {"ms": ms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="CIFAR-10, as for data.path")
    parser.add_argument("checkpoints", type=Path, nargs="+", help="of models with model.num_bits or model.bytes")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    faiss.omp_set_num_threads(1)
    data, figures = Cifar10(path=options.data), {}
    for path in options.checkpoints:
        encoder = read_checkpoint(path).encoder
        (images, embeddings), (queries, asked) = (
            encode(encoder, data, ids) for ids in (data.dataset.gallery, data.dataset.query)
        )
        if not isinstance(images, Codes | Quantised):
            raise SystemExit(f"{path} gives float descriptors. Train it with model.num_bits or model.bytes.")
        times = binary(images, queries) if isinstance(images, Codes) else by_tables(images, queries, embeddings, asked)
        figures |= {
            key: times.pop(key) for key in list(times) if key.startswith(("quantised_real", "adaptive", "product"))
        }
        figures[str(path)] = times | {"gallery": len(images), "queries": len(queries), "bytes": images.bytes_per_image}
    show(figures, options.json)


if __name__ == "__main__":
    main()
