"""What the methods that learn from labels share: the optimiser, its schedule and the training step."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from lookalike.backbones import Backbone
from lookalike.data.batches import Batch
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.encoders.encoder import Encoder
from lookalike.errors import LookalikeError, require_number
from lookalike.models.base import RetrievalModel
from lookalike.models.survey import Survey

_WARMUP_SHARE = 0.05
# The backbone's learning rate as a share of its weights' size, with and without batch norm.
_STURDY_SHARE, _DELICATE_SHARE = 0.02, 0.003


@dataclass(kw_only=True, eq=False, repr=False)
class SupervisedModel(RetrievalModel):
    trainable_stages: int | str = 0
    augment: bool | None = None
    learning_rate: float = 1e-3
    backbone_learning_rate: float | None = None
    weight_decay: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        self.class_of_label: Tensor
        require_number("model.learning_rate", self.learning_rate)
        require_number("model.backbone_learning_rate", self.backbone_learning_rate or 0)
        require_number("model.weight_decay", self.weight_decay)

    def build_for_classes(self, backbone: Backbone, class_names: list[str], dataset: RetrievalSet) -> Encoder:
        raise NotImplementedError

    def losses(self, features: Tensor, classes: Tensor) -> dict[str, Tensor]:
        """The weighted terms of the loss, by name."""
        raise NotImplementedError

    def build(self, backbone: Backbone, dataset: RetrievalSet) -> Encoder:
        method, records = type(self).__name__, dataset.records
        backbone.require_maps(method)
        backbone.unfreeze(self.trainable_stages)  # to refuse a wrong number now
        backbone.unfreeze(0)
        labels = np.unique(records.labels[dataset.labelled_train])
        if len(labels) < 2:
            raise LookalikeError(
                f"{method} needs labels: training images of two classes or more, and these have {len(labels)}. "
                "Put the photos in class sub-folders or give a manifest with labels. "
                "Without labels, use model=spoc or model=itq."
            )
        class_of_label = torch.full((len(records.class_names),), -1)
        class_of_label[labels] = torch.arange(len(labels))
        self.register_buffer("class_of_label", class_of_label, persistent=False)
        return self.build_for_classes(backbone, [records.class_names[label] for label in labels], dataset)

    def fitting_images(self, dataset: RetrievalSet) -> np.ndarray:
        return np.union1d(dataset.train, dataset.fit)

    def fit_statistics(self, survey: Survey) -> None:
        """Nothing to fit. The pass fills the cache, each image on one process, before training repeats them."""
        if not self.trainable_stages and not self.augments:
            survey.visit()

    def sample_with_classes(self, survey: Survey) -> tuple[Tensor, Tensor]:
        """Features of a sample of the fitting images, and the class of each training image; -1 for the others."""
        dataset = survey.data.dataset
        size = self.source.extractor.feature_shape().numel()
        ids = survey.sampled_ids(size)
        classes = self.class_of_label.cpu()[dataset.records.labels[ids]]
        classes[torch.from_numpy(~np.isin(ids, dataset.labelled_train))] = -1
        return survey.sample(lambda features: features, size), classes

    @property
    def augments(self) -> bool:
        """By default only while fine-tuning: an augmented image cannot come from the cache."""
        return self.trainable_stages != 0 if self.augment is None else self.augment

    def training_step(self, batch: Batch) -> Tensor:
        features = self.features_of(batch)
        assert features is not None
        terms = self.losses(features, self.class_of_label[batch.labels])
        terms["loss"] = torch.stack(list(terms.values())).sum()
        logged = {f"train/{name}": term for name, term in terms.items()}
        self.log_dict(logged, on_step=False, on_epoch=True, batch_size=len(features), sync_dist=True)
        return terms["loss"]

    def parameter_groups(self) -> list[dict[str, object]]:
        return [{"params": list(self.encoder.head.parameters())}]

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        groups = self.parameter_groups()
        if learning := [weight for weight in self.encoder.extractor.parameters() if weight.requires_grad]:
            rate = self.backbone_learning_rate
            groups.append({"params": learning, "lr": _suited_rate(self.encoder, learning) if rate is None else rate})
        optimizer = torch.optim.AdamW(groups, lr=self.learning_rate, weight_decay=self.weight_decay)

        def warm_then_cosine(step: int) -> float:
            # Asked before the first step, Lightning would draw its batches before it has restored the epoch.
            progress = step and step / max(self.trainer.estimated_stepping_batches, 1)
            return min(progress / _WARMUP_SHARE, 1) * (1 + math.cos(math.pi * progress)) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, warm_then_cosine)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def _suited_rate(encoder: Encoder, weights: list[nn.Parameter]) -> float:
    """Adam's steps ignore the weights' size, which differs tenfold between published weights of one network."""
    matrices = [weight.detach() for weight in weights if weight.ndim > 1]
    size = math.sqrt(sum(float(matrix.square().sum()) for matrix in matrices) / sum(map(torch.numel, matrices)))
    has_batch_norm = any(isinstance(part, nn.BatchNorm2d | nn.SyncBatchNorm) for part in encoder.extractor.modules())
    return size * (_STURDY_SHARE if has_batch_norm else _DELICATE_SHARE)
