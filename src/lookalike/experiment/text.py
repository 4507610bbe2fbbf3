"""A run's `text_queries`."""

from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning import LightningModule

from lookalike.data.loading import Loading
from lookalike.data.module import RetrievalDataModule
from lookalike.errors import LookalikeError
from lookalike.evaluation.text import TextTask, read_text_task, text_metrics
from lookalike.methods.base import RetrievalModel
from lookalike.search import concatenate
from lookalike.training.features import FeatureSource, open_cache


def text_task(config: Mapping[str, Any], model: LightningModule, data: RetrievalDataModule) -> TextTask | None:
    """Read before any work, so that a slip shows at once."""
    if config.get("text_queries") is None:
        return None
    if not isinstance(model, RetrievalModel) or model.is_trainable:
        raise LookalikeError("text_queries needs a model that leaves the backbone's output as it is: model=embedding.")
    return read_text_task(data.dataset, str(config["text_queries"]), config["text_template"])


@torch.no_grad()
def scored_by_text(
    task: TextTask, model: RetrievalModel, data: RetrievalDataModule, device: torch.device
) -> dict[str, float]:
    """On this process alone. The test has left most features in the cache."""
    encoder = model.encoder.to(device).eval()
    cache = open_cache(encoder.extractor, device, len(task.gallery), training=False) if model.cache else None
    source = FeatureSource(encoder.extractor, cache)
    loader = Loading(on_gpu=device.type == "cuda").one_pass(data.dataset.records, task.gallery, source.inputs)
    return text_metrics(
        encoder, task, concatenate([encoder.signatures(source(batch.to(device))).stored() for batch in loader])
    )
