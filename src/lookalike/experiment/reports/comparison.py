"""Runs side by side: which can be compared, their mean over seeds, and how sure a difference is."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lookalike.checkpoint.provenance import method_name
from lookalike.experiment.reports.tables import flattened

LENGTH_KEYS = ("model.num_bits", "model.dim", "model.bytes")

_RELEASE = "release"
# These change where or how fast a run happens, not what it finds.
_NO_SETTING = re.compile(
    r"(seed|output_dir|resume|also_test|save_rankings|(choices\.)?logger|data\.(num_workers|encoding_batch_size))(\..*)?"
)
_TRAINING = re.compile(
    r".*(learning_rate|weight_decay)|(choices\.)?(optimizer|scheduler|augmentation|callbacks)(\..*)?"
    r"|model\.(augment|trainable_stages|blend"
    r"|frozen_batch_norm|layer_decay|lora_rank|warmup_epochs|refit_head|loss|miner)(\..*)?"
    r"|data\.(sampling|samples_per_class|batch_size)"
    r"|trainer\.(limit_train_batches|accumulate_grad_batches|gradient_clip_val)"
)
_EPOCHS = "trainer.max_epochs"

BOOTSTRAP_DRAWS = 2000


@dataclass(frozen=True)
class Settings:
    values: Mapping[str, str]
    untrained: bool

    def differs(self, key: str, other: "Settings") -> bool:
        """A key that the other lacks is no difference if its release had none, or if it did not train."""
        if key in other.values:
            return self.values[key] != other.values[key]
        unused = other.untrained and (_TRAINING.fullmatch(key) or key == _EPOCHS)
        return not unused and self.values[_RELEASE] == other.values[_RELEASE]


def settings_of(config: Mapping[str, Any], release: str, untrained: bool) -> Settings:
    """What decides a run's figures, but for its seed. Without training, no key of the training does."""
    values = {key: str(value) for key, value in config.items() if not _NO_SETTING.fullmatch(key)}
    if untrained:
        values = {key: value for key, value in values.items() if not _TRAINING.fullmatch(key)}
        if values.get(_EPOCHS) != "0" or "model.trainable_stages" not in config:  # or the method never trains
            values.pop(_EPOCHS, None)
    return Settings(values | {_RELEASE: release}, untrained)


def labels(everyone: Sequence[Settings]) -> list[dict[str, str]]:
    """The release is named only where nothing else sets two rows apart."""
    named = [_label(own, everyone) for own in everyone]
    short = [{key: value for key, value in label.items() if key != _RELEASE} for label in named]
    return [label if short.count(label) == 1 else whole for label, whole in zip(short, named, strict=True)]


def _label(own: Settings, everyone: Sequence[Settings]) -> dict[str, str]:
    """`model=spoc` stands for all that its config file sets, so keys are compared only within one choice."""
    choices, keys = {}, {}
    for key, value in own.values.items():
        group = key.split(".")[0]
        if group == "choices":
            if any(own.differs(key, other) for other in everyone):
                choices[key.removeprefix("choices.")] = value
        else:
            choice = f"choices.{group}"
            peers = [other for other in everyone if other.values.get(choice) == own.values.get(choice)]
            if key == f"{group}._target_":  # a release may move a class
                peers = [peer for peer in peers if peer.values[_RELEASE] == own.values[_RELEASE]]
            if any(own.differs(key, peer) for peer in peers) and (key not in LENGTH_KEYS or value != "None"):
                keys[key] = value
    return choices | keys


@dataclass(frozen=True)
class RunSummary:
    name: str
    state: str
    config: Mapping[str, Any]  # flat
    error: str | None = None
    metrics: Mapping[str, Any] = field(default_factory=dict)
    average_precisions: Sequence[float] = ()  # runs on one split list their queries in one order
    unseen_precisions: Sequence[float] = ()  # of those queries whose class is not trained on
    changed_at: float = 0.0

    @property
    def method(self) -> str | None:
        return self.config.get("choices.model") or method_name(self.metrics.get("provenance", {}))

    @property
    def data_name(self) -> str:
        about = self.metrics["provenance"]
        return f"{about.get('data_title', about['data'])}{' (partial)' if self.metrics['partial'] else ''}"

    @property
    def test_set(self) -> tuple[str, str]:
        """Equal where figures are of the same queries, by the same definition of AP."""
        return self.metrics["provenance"]["split_digest"], self.metrics["provenance"]["ap_definition"]

    @property
    def settings(self) -> Mapping[str, Any]:
        """A scored checkpoint stands for how it was trained, not for its path, so that seeds come together."""
        trained = self.metrics["provenance"].get("training", {})
        if "config" not in trained:
            return self.config
        own = {key: value for key, value in self.config.items() if key != "checkpoint" and value is not None}
        training = flattened(trained["config"])
        names = {
            key: f"training.{key}" if key.startswith(("data.", "trainer.", "choices.data")) else key for key in training
        }
        kept = {
            names[key]: value
            for key, value in training.items()
            if not _NO_SETTING.fullmatch(key) and "rerank" not in key
        }
        return kept | own

    @property
    def seed(self) -> int | None:
        """Of a scored checkpoint, the one that it was made with."""
        return self.metrics["provenance"].get("training", {}).get("config", self.config).get("seed")

    @property
    def release(self) -> str:
        """Of Lookalike. The first is known by its files, as an editable install goes on giving its old number."""
        return self.metrics["provenance"]["versions"]["lookalike"] if "data_overview" in self.metrics else "first"

    @property
    def is_untrained(self) -> bool:
        """Whether no training was even tried. A run that tried some and kept none has a `best_epoch` of 0."""
        is_fitted = self.metrics.get("epochs_trained") == 0 and "best_epoch" not in self.metrics
        if self.release == "first" and "model._target_" in self.config:
            is_fitted = "model.trainable_stages" not in self.config
        return is_fitted or self.config.get("trainer.max_epochs") == 0


@dataclass(frozen=True, eq=False)
class Variant:
    """Runs that differ only in their seed. `label` has the settings that set them apart from the others."""

    label: Mapping[str, str]
    runs: Sequence[RunSummary]

    def name(self, without: Sequence[str] = ()) -> str:
        return " ".join(f"{key}={value}" for key, value in self.label.items() if key not in without)

    @property
    def title(self) -> str:
        return self.name() or self.runs[0].name

    @property
    def series(self) -> str:
        """The name that it shares with the same method at other lengths."""
        return self.name(without=LENGTH_KEYS)

    @property
    def length(self) -> int | None:
        """In bits: of a Hamming code without its classes, as papers count, and of any other signature whole."""
        if self.has("num_bits"):
            return round(self.mean("num_bits"))
        return 8 * round(self.mean("bytes_per_image")) if self.has("bytes_per_image") else None

    @property
    def class_bytes(self) -> int:
        """What is stored beyond its length."""
        return round(self.mean("bytes_per_image")) - math.ceil(self.mean("num_bits") / 8) if self.has("num_bits") else 0

    @property
    def caveats(self) -> list[str]:
        kept = sum(run.metrics.get("best_epoch") == 0 and not run.is_untrained for run in self.runs)
        seeds = f" for {kept} of {len(self.runs)} seeds" if kept < len(self.runs) else ""
        untrained = [f"Training did not help, and the untrained model was kept{seeds}"] if kept else []
        return [*self.runs[0].metrics["marks"], *untrained]

    @property
    def kept_no_training(self) -> bool:
        return all(run.metrics.get("best_epoch") == 0 for run in self.runs)

    def has(self, figure: str) -> bool:
        return all(figure in run.metrics for run in self.runs)

    def mean(self, figure: str) -> float:
        return float(np.mean([run.metrics[figure] for run in self.runs]))

    def spread(self, figure: str) -> float:
        """The sample standard deviation over the seeds."""
        return float(np.std([run.metrics[figure] for run in self.runs], ddof=1)) if len(self.runs) > 1 else 0.0

    def text(self, figure: str) -> str:
        if not self.has(figure):
            return ""
        return f"{self.mean(figure):.3f}" + (f" ± {self.spread(figure):.3f}" if len(self.runs) > 1 else "")

    def by_query(self, unseen: bool = False) -> np.ndarray:
        """Empty where a run lacks them."""
        lists = [run.unseen_precisions if unseen else run.average_precisions for run in self.runs]
        return np.mean(lists, axis=0) if all(map(len, lists)) else np.zeros(0)


class Difference(NamedTuple):
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """Variants scored on one split, by one definition of AP."""

    title: str
    variants: Sequence[Variant]

    @property
    def best(self) -> Variant | None:
        """By validation. Test figures choose nothing."""
        return highest(self.variants, "val_map")

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(caveat for variant in self.variants for caveat in variant.caveats))

    def shown(self, figures: Iterable[str]) -> list[str]:
        """Those that some variant has. Seen and unseen appear only together."""
        present = [figure for figure in figures if any(variant.has(figure) for variant in self.variants)]
        split = "map_seen" in present and "map_unseen" in present
        return [figure for figure in present if split or figure not in ("map_seen", "map_unseen")]

    @cached_property
    def differences(self) -> dict[Variant, Difference]:
        return _from_the_best(self.variants)

    @cached_property
    def unseen_differences(self) -> dict[Variant, Difference]:
        return _from_the_best(self.variants, unseen=True) if self.shown(["map_seen", "map_unseen"]) else {}

    @cached_property
    def differences_at_equal_length(self) -> dict[Variant, Difference]:
        differences: dict[Variant, Difference] = {}
        for length in {variant.length for variant in self.variants}:
            differences |= _from_the_best([variant for variant in self.variants if variant.length == length])
        return differences


def highest(variants: Iterable[Variant], figure: str) -> Variant | None:
    having = [variant for variant in variants if variant.has(figure)]
    return max(having, key=lambda variant: variant.mean(figure), default=None)


def compare(runs: Sequence[RunSummary]) -> list[Comparison]:
    comparable = defaultdict(list)
    for run in runs:
        if run.state == "finished":
            about = run.metrics["provenance"]
            comparable[about["split_digest"], about["validation_digest"], about["ap_definition"]].append(run)
    return [Comparison(_title(members[0]), _variants(members)) for members in comparable.values()]


def paired_difference(these: np.ndarray, those: np.ndarray) -> Difference:
    """The mean difference of two methods' AP on the same queries, and its 95% bootstrap interval."""
    differences = these - those
    random = np.random.default_rng(0)
    means = [random.choice(differences, len(differences)).mean() for _ in range(BOOTSTRAP_DRAWS)]
    low, high = np.quantile(means, [0.025, 0.975])
    return Difference(float(differences.mean()), float(low), float(high))


def _from_the_best(variants: Sequence[Variant], unseen: bool = False) -> dict[Variant, Difference]:
    """Without validation, from the first."""
    baseline = highest(variants, "val_map") or variants[0]
    others = {other: other.by_query(unseen) for other in variants if other is not baseline}
    theirs = baseline.by_query(unseen)
    return {other: paired_difference(own, theirs) for other, own in others.items() if len(own) == len(theirs) > 0}


def _title(run: RunSummary) -> str:
    split, definition = run.test_set
    return f"{run.data_name}, {definition} AP, split {split[:8]}"


def _variants(runs: Sequence[RunSummary]) -> list[Variant]:
    by_settings: dict[frozenset[tuple[str, str]], list[RunSummary]] = defaultdict(list)
    everyone = {}
    for run in runs:
        settings = settings_of(run.settings, run.release, run.is_untrained)
        everyone[key := frozenset(settings.values.items())] = settings
        # An untrained model is the same at every learning rate, and counts once for each seed.
        if not run.is_untrained or all(other.seed != run.seed for other in by_settings[key]):
            by_settings[key].append(run)
    return list(map(Variant, labels(list(everyone.values())), by_settings.values()))
