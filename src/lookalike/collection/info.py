"""Short descriptions of an index and of a checkpoint."""

from pathlib import Path

import numpy as np
import torch

from lookalike.collection.store import FORMAT_VERSION, IndexStore
from lookalike.encoders.checkpoint import Checkpoint, read_checkpoint, read_contents
from lookalike.search import Codes


def describe_index(path: Path) -> dict[str, object]:
    index = IndexStore(path).read_finished()
    labels = np.unique(index.catalogue.labels)
    return {
        "format_version": FORMAT_VERSION,
        "photos": len(index.catalogue),
        "labels": int(np.sum(labels != b"")),
        "folder": str(index.photos),
        "encoder": str(path / index.header.encoder_file),
        **_about(index.checkpoint),
    }


def describe_checkpoint(path: Path) -> dict[str, object]:
    return {"format_version": read_contents(path)[0]["format_version"], **_about(read_checkpoint(path))}


def _about(checkpoint: Checkpoint) -> dict[str, object]:
    encoder, trained = checkpoint.encoder, checkpoint.provenance
    backbone, head = encoder.extractor.backbone, encoder.head
    size = backbone.preprocessing.image_size
    signature = encoder.encode(torch.zeros(1, 3, size, size))
    about: dict[str, object] = {
        "model": trained["config"]["choices"]["model"] if trained else "default, whitened on the photos themselves",
        "backbone": backbone.name,
        "image_size": size,
        **({"num_bits": signature.num_bits} if isinstance(signature, Codes) else {"dim": signature.vectors.shape[1]}),
        "bytes_per_image": signature.bytes_per_image,
    }
    if head.class_names:
        about |= {"classes": len(head.class_names), "scoring": head.rule.scoring, "threshold": head.rule.threshold}
    if trained:
        about |= {"trained_on": trained["data"], "split_digest": trained["split_digest"], "seed": trained["seed"]}
    return about
