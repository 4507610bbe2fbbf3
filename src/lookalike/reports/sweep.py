"""Runs side by side: which can be compared, their mean over seeds, and how sure a difference is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

BOOTSTRAP_DRAWS = 2000
# These change where or how fast a run happens, not what it finds.
_NO_SETTING = ("seed", "output_dir", "resume", "save_rankings", "logger", "choices.logger", "data.num_workers")


@dataclass(frozen=True)
class RunSummary:
    name: str
    state: str
    config: Mapping[str, Any]  # flat
    error: str | None = None
    metrics: Mapping[str, Any] = field(default_factory=dict)
    average_precisions: Sequence[float] = ()  # runs on one split list their queries in one order
    changed_at: float = 0.0

    @property
    def settings(self) -> dict[str, str]:
        return {
            key: str(value)
            for key, value in self.config.items()
            if key not in _NO_SETTING and key.split(".")[0] not in _NO_SETTING
        }


@dataclass(frozen=True)
class Variant:
    """Runs that differ only in their seed. `label` has the settings that set them apart from the others."""

    label: Mapping[str, str]
    runs: Sequence[RunSummary]

    def name(self, without: Sequence[str] = ()) -> str:
        return " ".join(f"{key}={value}" for key, value in self.label.items() if key not in without)

    def has(self, figure: str) -> bool:
        return all(figure in run.metrics for run in self.runs)

    def mean(self, figure: str) -> float:
        return float(np.mean([run.metrics[figure] for run in self.runs]))

    def spread(self, figure: str) -> float:
        """The sample standard deviation over the seeds."""
        return float(np.std([run.metrics[figure] for run in self.runs], ddof=1)) if len(self.runs) > 1 else 0.0

    def by_query(self) -> np.ndarray:
        return np.mean([run.average_precisions for run in self.runs], axis=0)


@dataclass(frozen=True)
class Comparison:
    """Variants scored on one split, by one definition of AP."""

    title: str
    variants: Sequence[Variant]

    @property
    def best(self) -> Variant | None:
        """By validation. Test figures choose nothing."""
        validated = [variant for variant in self.variants if variant.has("val_map")]
        return max(validated, key=lambda variant: variant.mean("val_map"), default=None)


def compare(runs: Sequence[RunSummary]) -> list[Comparison]:
    comparable = defaultdict(list)
    for run in runs:
        if run.state == "finished":
            about = run.metrics["provenance"]
            comparable[about["split_digest"], about["validation_digest"], about["ap_definition"]].append(run)
    return [Comparison(_title(members[0]), _variants(members)) for members in comparable.values()]


def paired_difference(these: np.ndarray, those: np.ndarray) -> tuple[float, float, float]:
    """The mean difference of two methods' AP on the same queries, and its 95% bootstrap interval."""
    differences = these - those
    random = np.random.default_rng(0)
    means = [random.choice(differences, len(differences)).mean() for _ in range(BOOTSTRAP_DRAWS)]
    low, high = np.quantile(means, [0.025, 0.975])
    return float(differences.mean()), float(low), float(high)


def _title(run: RunSummary) -> str:
    about = run.metrics["provenance"]
    partial = " (partial)" if run.metrics["partial"] else ""
    return f"{about['data']}{partial}, {about['ap_definition']} AP, split {about['split_digest'][:8]}"


def _variants(runs: Sequence[RunSummary]) -> list[Variant]:
    by_settings = defaultdict(list)
    for run in runs:
        by_settings[tuple(sorted(run.settings.items()))].append(run)
    everyone = [dict(settings) for settings in by_settings]
    return [Variant(_label(own, everyone), runs) for own, runs in zip(everyone, by_settings.values(), strict=True)]


def _label(own: Mapping[str, str], everyone: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """`model=spoc` stands for all that its config file sets, so keys are compared only within one choice."""
    choices, keys = {}, {}
    for key, value in own.items():
        group = key.split(".")[0]
        if group == "choices":
            if any(other.get(key) != value for other in everyone):
                choices[key.removeprefix("choices.")] = value
        else:
            peers = [other for other in everyone if other.get(f"choices.{group}") == own.get(f"choices.{group}")]
            if any(peer.get(key) != value for peer in peers):
                keys[key] = value
    return choices | keys
