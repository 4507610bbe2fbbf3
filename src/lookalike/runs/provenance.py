"""All that is needed to repeat a figure, and the marks that limit what it can be compared with."""

import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import torch
from pytorch_lightning import Trainer

from lookalike.backbones import Backbone
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.features.cache import weights_digest
from lookalike.models.base import RetrievalModel

PARTIAL = "Scored on a partial copy of the benchmark: not comparable with published figures"

_PACKAGES = ("lookalike", "torch", "torchvision", "pytorch-lightning", "timm", "transformers", "numpy", "pillow")


def data_provenance(dataset: RetrievalSet) -> dict[str, Any]:
    return {
        "data": dataset.name,
        "data_options": dict(dataset.rules.options),
        "data_notes": list(dataset.notes),
        "ap_definition": dataset.rules.definition,
        "split_digest": dataset.split_digest,
        "validation_digest": dataset.validation_digest,
        "images": {role: len(getattr(dataset, role)) for role in ("train", "val", "fit", "query", "gallery")},
    }


def provenance(
    config: Mapping[str, Any], dataset: RetrievalSet, model: RetrievalModel, trainer: Trainer
) -> dict[str, Any]:
    backbone = model.encoder.extractor.backbone if model.is_built else model.backbone
    assert isinstance(backbone, Backbone)
    device = trainer.strategy.root_device
    return {
        **data_provenance(dataset),
        "seed": config["seed"],
        "weights": {"backbone": backbone.name, "digest": weights_digest(backbone)},
        "preprocessing": asdict(backbone.preprocessing) | {"as_viewed": dataset.records.as_viewed},
        "precision": str(model.backbone_dtype(trainer)).removeprefix("torch."),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "processes": trainer.world_size,
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}},
        "config": dict(config),
    }
