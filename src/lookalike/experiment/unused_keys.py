"""The config keys that have no effect in a run, so that a user who has typed one is told."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pytorch_lightning import LightningModule

from lookalike.data.module import RetrievalDataModule
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.experiment.trainer import OUR_OWN_SETTINGS
from lookalike.methods.base import RetrievalModel
from lookalike.methods.descriptor import DescriptorModel, FittedModel
from lookalike.methods.hashing import DeepHashing
from lookalike.methods.hdsh.model import HDSH
from lookalike.methods.metric import MetricLearning
from lookalike.methods.pooled import SPoC
from lookalike.methods.supervised import SupervisedModel
from lookalike.nn.heads.descriptor import LAST_LAYERS
from lookalike.parts import Unused

_TRAINING = (
    "optimizer scheduler augmentation callbacks data.sampling data.samples_per_class data.batch_size "
    "trainer.max_epochs trainer.max_steps trainer.limit_train_batches trainer.sync_batchnorm "
    "trainer.gradient_clip_val trainer.accumulate_grad_batches trainer.check_val_every_n_epoch"
)
_FINE_TUNING = "model.backbone_learning_rate model.blend model.frozen_batch_norm model.layer_decay model.warmup_epochs"
_HAMMING_CODE = (
    "model.num_bits model.max_classes model.max_labels model.scoring model.threshold model.bit_threshold model.weights "
    "model.hash_start model.hash_learning_rate model.loss model.similarity_loss model.weighted_bits"
)


class Rule(NamedTuple):
    """Under a model of these classes, these keys have no effect wherever `applies(model, dataset)` is true.

    `keys` are separated by spaces. They and the reason may name the model's `{name}`, `{length_key}` and `{loss_keys}`.
    """

    classes: Any
    keys: str
    applies: Callable[[Any, RetrievalSet], object]
    reason: str


def _reads_labels(model: SupervisedModel, dataset: RetrievalSet) -> bool:
    return model.supervision(bool(len(dataset.labelled_train))) == "labels"


def _fits_on_unlabelled(model: SupervisedModel) -> bool:
    """Whether unlabelled images are used to fit a whitening or a quantiser."""
    return bool(model.bytes or isinstance(model, HDSH) or getattr(model, "damping", False))


def _optimizer_sets(model: SupervisedModel, argument: str) -> bool:
    return argument in getattr(model.optimizer, "keywords", {})


# A key gets the reason of the first rule that applies to it.
# fmt: off
_RULES = [
    Rule(RetrievalModel, "data.hierarchy", lambda model, _: not isinstance(model, HDSH),
         "only HDSH uses a hierarchy"),
    Rule(RetrievalModel, "backbone", lambda model, _: model.start_from,
         "model.start_from brings its own"),
    Rule(RetrievalModel, "backbone.crop_share",
         lambda model, _: model.backbone.preprocessing.resize not in ("crop", "zoom"),
         "only backbone.resize=crop and zoom cut anything off"),
    Rule(RetrievalModel, "data.image_size", lambda *_: True,
         "it is for modules of your own. Set backbone.image_size"),

    Rule(FittedModel, _TRAINING, lambda *_: True,
         "{name} is fitted in one go, and not trained"),
    Rule(DescriptorModel, "model.dim model.shrinkage", lambda model, _: not model.whiten,
         "model.whiten is false"),
    Rule(DescriptorModel, "model.hashing model.weighted_bits", lambda model, _: model.num_bits is None or model.bytes,
         "only model.num_bits without model.bytes hashes a descriptor"),
    Rule(SPoC, "model.stage model.last_level_weight model.pooling_options",
         lambda model, _: model.pooling == LAST_LAYERS,
         "model.pooling=levels reads no map"),

    Rule(SupervisedModel, "model.choose_epochs", lambda model, _: model.recipe.fine_tunes,
         "while stages learn, held-out classes choose model.blend"),
    Rule(SupervisedModel, _FINE_TUNING, lambda model, _: not model.recipe.fine_tunes,
         "the backbone is frozen, as model.trainable_stages is 0"),
    Rule(SupervisedModel, "{loss_keys}", lambda model, _: model.loss is not None,
         "model.loss is another loss"),
    Rule(SupervisedModel, "model.teacher_weight", lambda model, _: model.teacher is None,
         "there is no model.teacher"),
    Rule(SupervisedModel, "model.{length_key}", lambda model, _: model.nested,
         "the longest of model.nested takes its place"),
    Rule(SupervisedModel, "data.sampling data.samples_per_class", lambda model, data: not _reads_labels(model, data),
         "no labels are read"),
    Rule(SupervisedModel, "data.fit_path data.fit_on_gallery",
         lambda model, data: _reads_labels(model, data) and not _fits_on_unlabelled(model),
         "{name} learns from labelled images alone"),
    Rule(SupervisedModel, "augmentation", lambda model, _: model.augment is False,
         "model.augment is false"),
    Rule(SupervisedModel, "model.learning_rate", lambda model, _: _optimizer_sets(model, "lr"),
         "optimizer.lr takes its place"),
    Rule(SupervisedModel, "model.weight_decay", lambda model, _: _optimizer_sets(model, "weight_decay"),
         "optimizer.weight_decay takes its place"),

    Rule(DeepHashing, "model.weighted_bits", lambda model, _: model.bytes,
         "model.bytes stores no Hamming code"),
    Rule(DeepHashing | MetricLearning, "model.weights", lambda model, _: model.pooling != LAST_LAYERS,
         "only model.pooling=levels has two parts"),
    Rule(MetricLearning, "model.refit_head", lambda model, _: not model.recipe.fine_tunes or model.head is not None,
         "it is for the linear layer, while stages learn"),

    Rule(HDSH, _HAMMING_CODE, lambda model, _: model.bytes,
         "model.bytes stores no Hamming code"),
    Rule(HDSH, "model.descriptor_weights", lambda model, _: not model.bytes,
         "it is for model.bytes"),
    Rule(HDSH, "model.teacher model.teacher_weight", lambda model, _: model.bytes and not model.recipe.fine_tunes,
         "nothing that model.bytes stores learns on a frozen backbone"),
    Rule(HDSH, "model.hierarchy_weight", lambda _, data: not data.parents,
         "the data has no hierarchy"),
    Rule(HDSH, "model.max_classes", lambda _, data: data.records.labels.ndim > 1,
         "these images have several labels, so model.max_labels counts"),
    Rule(HDSH, "model.max_labels", lambda _, data: data.records.labels.ndim == 1,
         "each image has one class, so model.max_classes counts"),
    Rule(HDSH, "model.threshold model.hierarchy_weight data.hierarchy", lambda model, _: model.scoring == "hash",
         "model.scoring=hash reads no classes"),
    Rule(HDSH, "model.weighted_bits", lambda model, _: model.scoring != "adaptive",
         "only model.scoring=adaptive weighs bits"),
]
# fmt: on


def notes_on_unused(
    config: Mapping[str, Any], typed: Sequence[str], model: LightningModule, data: RetrievalDataModule
) -> list[str]:
    """A note for each of the typed keys that has no effect."""
    notes: dict[str, str] = {}
    for keys, reason in _unused_keys(config, model, data):
        for key in typed:
            if f"{key}.".startswith(tuple(f"{unused}." for unused in keys)):
                notes.setdefault(key, f"{key} has no effect: {reason}.")
    return list(notes.values())


def _unused_keys(config: Mapping[str, Any], model: LightningModule, data: RetrievalDataModule) -> Iterator[Unused]:
    yield from data.unused_keys()
    yield [f"trainer.{key}" for key in OUR_OWN_SETTINGS], "Lookalike sets it itself"
    if "checkpoint" in config:
        yield _TRAINING.split(), "nothing is trained"
        yield ["data.fit_path", "data.fit_on_gallery", "data.hierarchy"], "the checkpoint is fitted already"
        return
    if not isinstance(model, RetrievalModel):
        yield ["backbone", "optimizer", "scheduler"], f"{type(model).__name__} brings its own"
    names = {
        "name": type(model).__name__,
        "length_key": getattr(model, "length_key", ""),
        "loss_keys": " ".join(f"model.{key}" for key in getattr(model, "own_loss_keys", ())),
    }
    for rule in _RULES:
        if isinstance(model, rule.classes) and rule.applies(model, data.dataset):
            yield rule.keys.format(**names).split(), rule.reason.format(**names)
