"""Keys that were typed, and do nothing for this run. A sweep over several methods has such keys, so they get a note."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra.utils import get_object

from lookalike.cli.defaults import defaults_of, packaged_targets
from lookalike.data.module import RetrievalDataModule
from lookalike.data.readers.benchmark import Benchmark
from lookalike.errors import LookalikeError, suggestion
from lookalike.models.base import RetrievalModel
from lookalike.runs.trainer import OUR_OWN_SETTINGS

_TRAINING = (
    *("optimizer", "scheduler", "augmentation", "callbacks", "data.sampling", "data.samples_per_class"),
    *("trainer.max_epochs", "trainer.max_steps", "trainer.limit_train_batches", "trainer.sync_batchnorm"),
    *("trainer.gradient_clip_val", "trainer.accumulate_grad_batches", "trainer.check_val_every_n_epoch"),
)
_HAMMING = ("model.hashing", "model.weighted_bits")
_HASH_HEAD = (
    *(
        "model.num_bits",
        "model.max_classes",
        "model.max_labels",
        "model.scoring",
        "model.threshold",
        "model.bit_threshold",
    ),
    *("model.weights", "model.hash_start", "model.hash_learning_rate", "model.loss", "model.similarity_loss"),
)


def without_others_keys(config: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Drops the keys that only another choice of their group has, with a note each, and refuses those that none has."""
    kept, notes = dict(config), []
    for group in ("model", "data", "backbone"):
        target = str((config.get(group) or {}).get("_target_"))
        if not target.startswith("lookalike."):
            continue
        own = inspect.signature(get_object(target)).parameters
        known = {key for other in packaged_targets()[group] for key in defaults_of(other)}
        for key in [key for key in config[group] if key not in own and not key.startswith("_")]:
            if key not in known:
                close = suggestion(f"{group}.{key}", [f"{group}.{name}" for name in known])
                raise LookalikeError(f"There is no key {group}.{key}.{close} `--cfg job` lists the keys.")
            kept[group] = {name: value for name, value in kept[group].items() if name != key}
            notes.append(f"{group}.{key} has no effect: {group}={config['choices'][group]} has no such key.")
    return kept, notes


def idle_keys(
    config: Mapping[str, Any], typed: Sequence[str], model: RetrievalModel | None, data: RetrievalDataModule
) -> list[str]:
    reasons = [*_of_data(data), (tuple(f"trainer.{key}" for key in OUR_OWN_SETTINGS), "Lookalike sets it itself")]
    reasons += [] if model is None else _of_model(config, model, data)
    if model is None:
        reasons.append((_TRAINING, "nothing is trained"))
        reasons.append((("data.fit_path", "data.fit_on_gallery", "data.hierarchy"), "the checkpoint is fitted already"))
    notes: dict[str, str] = {}
    for keys, reason in reasons:
        for key in typed:
            if key in keys or key.startswith(tuple(f"{idle}." for idle in keys)):
                notes.setdefault(key, f"{key} has no effect: {reason}.")
    return list(notes.values())


def _of_data(data: RetrievalDataModule) -> Iterator[tuple[Sequence[str], str]]:
    if not isinstance(data, Benchmark):
        yield ["data.allow_partial"], "only a benchmark can be partial"
    if not data.dataset.val_is_drawn:
        yield ["data.val_fraction", "data.val_class_fraction"], "the data has validation images of its own"
    if data.dataset.name == "demo":
        yield ["data.path"], "data=demo brings its own photos. Choose data=folder or data=manifest"


def _of_model(
    config: Mapping[str, Any], model: RetrievalModel, data: RetrievalDataModule
) -> Iterator[tuple[Sequence[str], str]]:
    keys, name = config["model"], f"model={config['choices']['model']}"
    if not model.learns:
        yield _TRAINING, f"{name} is fitted in one go, and not trained"
    if model.learns and not keys.get("trainable_stages"):
        yield ["model.backbone_learning_rate"], "the backbone is frozen, as model.trainable_stages is 0"
    if keys.get("augment") is False:
        yield ["augmentation"], "model.augment is false"
    for own, theirs in {"model.learning_rate": "lr", "model.weight_decay": "weight_decay"}.items():
        if theirs in (config.get("optimizer") or {}):
            yield [own], f"optimizer.{theirs} takes its place"
    if keys.get("loss") and ("margin" in keys or "quantisation_weight" in keys or "similarity_loss" in keys):
        yield ["model.margin", "model.quantisation_weight", "model.similarity_loss"], "model.loss is another loss"
    if keys.get("whiten") is False:
        yield ["model.dim", "model.shrinkage"], "model.whiten is false"
    if "hashing" in keys and keys["num_bits"] is None:
        yield ["model.hashing", "model.weighted_bits"], "without model.num_bits the descriptor is not hashed"
    if keys.get("bytes"):
        yield _HAMMING + (_HASH_HEAD if "scoring" in keys else ()), "model.bytes stores no Hamming code"
    else:
        yield ["model.descriptor_weights"], "it is for model.bytes"
    if keys.get("pooling") == "levels":
        yield ["model.stage", "model.last_level_weight", "model.pooling_options"], "model.pooling=levels reads no map"
    elif model.learns and "pooling" in keys:
        yield ["model.weights"], "only model.pooling=levels has two parts"
    if "scoring" not in keys:
        yield ["data.hierarchy"], "only HDSH uses a hierarchy"
    elif not data.dataset.parents:
        yield ["model.hierarchy_weight"], "the data has no hierarchy"
    if data.dataset.records.labels.ndim > 1:
        yield ["model.max_classes"], "these images have several labels, so model.max_labels counts"
    else:
        yield ["model.max_labels"], "each image has one class, so model.max_classes counts"
    if keys.get("scoring") == "hash":
        yield ["model.threshold", "model.hierarchy_weight", "data.hierarchy"], "model.scoring=hash reads no classes"
    if keys.get("scoring", "adaptive") != "adaptive":
        yield ["model.weighted_bits"], "only model.scoring=adaptive weighs bits"
    if model.learns and not keys.get("damping") and not keys.get("bytes") and "scoring" not in keys:
        yield ["data.fit_path", "data.fit_on_gallery"], f"{name} learns from labelled images alone"
