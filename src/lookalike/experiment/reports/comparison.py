"""Runs side by side: which can be compared, their mean over seeds, and how they differ."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from lookalike.experiment.reports.intervals import Difference, contrast
from lookalike.experiment.reports.settings import LENGTH_KEYS, labels, settings_of
from lookalike.experiment.reports.summary import RunSummary

TOO_FEW_SEEDS = "† A method that depends on its seed was run once, so this interval covers the queries alone."


@dataclass(frozen=True, eq=False)
class Variant:
    """Runs that differ only in their seed.

    Attributes:
        label: the settings that set them apart from the others.
        names: what the user calls a method, a setting, a whole row or a run's folder.
    """

    label: Mapping[str, str]
    runs: Sequence[RunSummary]
    names: Mapping[str, str] = field(default_factory=dict)

    def name(self, without: Sequence[str] = (), *, with_method: bool = False) -> str:
        """Its settings. `with_method`, it starts with the method's bare name, as in a paper's table."""
        if given := next((self.names[key] for key in self._whole_names if key in self.names), None):
            return given
        words = self._words([*without, "model"] if with_method else without)
        words = [self.runs[0].method or "", *words] if with_method else words
        names = {key.removeprefix("model="): name for key, name in self.names.items()}
        return " ".join(names.get(word.removeprefix("model="), word) for word in words).strip()

    def is_called(self, text: str) -> bool:
        """Whether this is its name or a run's folder, or if each word is its method or one of its settings."""
        method = self.runs[0].method
        words = {*self._words(), method, f"model={method}"}
        return text in (self.title, self.series, *self._whole_names) or words >= set(text.split())

    def _words(self, without: Sequence[str] = ()) -> list[str]:
        return [f"{key}={value}" for key, value in self.label.items() if key not in without]

    @property
    def _whole_names(self) -> list[str]:
        return [" ".join(self._words()), *(run.name for run in self.runs)]

    @property
    def title(self) -> str:
        return self.name() or self.name(with_method=True) or self.runs[0].name

    @property
    def chosen_run(self) -> RunSummary:
        """The best seed by validation, or the first."""
        return max(self.runs, key=lambda run: run.metrics.get("val_map", 0))

    @property
    def lacks_seeds(self) -> bool:
        return len(self.runs) == 1 and self.runs[0].metrics["provenance"].get("uses_seed", True)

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
        """Each query's AP, as (seeds, queries). There are no queries where a run lacks them."""
        lists = [run.unseen_precisions if unseen else run.average_precisions for run in self.runs]
        return np.array(lists) if all(map(len, lists)) else np.zeros((len(lists), 0))


@dataclass(frozen=True)
class Comparison:
    """Variants scored on one split, by one definition of AP. `references` are those that the user compares with."""

    title: str
    variants: Sequence[Variant]
    references: Sequence[Variant] | None = None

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

    @property
    def baseline(self) -> Variant | None:
        """The row that `differences` are from."""
        return self._baseline(self.variants)

    @cached_property
    def differences(self) -> dict[Variant, Difference]:
        return self._differences(self.variants)

    @cached_property
    def unseen_differences(self) -> dict[Variant, Difference]:
        return self._differences(self.variants, unseen=True) if self.shown(["map_seen", "map_unseen"]) else {}

    @cached_property
    def differences_at_equal_length(self) -> dict[Variant, Difference]:
        differences: dict[Variant, Difference] = {}
        for length in {variant.length for variant in self.variants}:
            differences |= self._differences([variant for variant in self.variants if variant.length == length])
        return differences

    def _baseline(self, variants: Sequence[Variant]) -> Variant | None:
        """The best by validation, or else the first."""
        candidates = [variant for variant in variants if self.references is None or variant in self.references]
        return highest(candidates, "val_map") or next(iter(candidates), None)

    def _differences(self, variants: Sequence[Variant], unseen: bool = False) -> dict[Variant, Difference]:
        if (baseline := self._baseline(variants)) is None:
            return {}
        found = {other: difference_of([other], [baseline], unseen) for other in variants if other is not baseline}
        return {other: difference for other, difference in found.items() if difference}


def highest(variants: Iterable[Variant], figure: str) -> Variant | None:
    having = [variant for variant in variants if variant.has(figure)]
    return max(having, key=lambda variant: variant.mean(figure), default=None)


def compare(
    runs: Sequence[RunSummary], reference: str | None = None, names: Mapping[str, str] | None = None
) -> list[Comparison]:
    comparable = defaultdict(list)
    for run in runs:
        if run.state == "finished":
            about = run.metrics["provenance"]
            comparable[about["split_digest"], about["validation_digest"], about["ap_definition"]].append(run)
    comparisons, titles = [], data_titles([members[0] for members in comparable.values()])
    for members in comparable.values():
        variants, (split, definition) = _variants(members, names or {}), members[0].test_set
        references = [variant for variant in variants if variant.is_called(reference)] if reference else []
        title = f"{titles[split, definition]}, {definition} AP, split {split[:8]}"
        comparisons.append(Comparison(title, variants, references or None))
    return comparisons


def data_titles(runs: Sequence[RunSummary]) -> dict[tuple[str, str], str]:
    """A name for each test set. Those of one name are told apart by the folders above them, if those differ."""
    first = {run.test_set: run for run in runs}
    plain = {test: run.data_name for test, run in first.items()}
    by_folder = {
        test: f"{Path(str(run.config.get('data.path'))).parent.name}/{run.data_name}" for test, run in first.items()
    }
    names, longer = list(plain.values()), list(by_folder.values())
    needs_folder = {test for test in first if names.count(plain[test]) > 1 and longer.count(by_folder[test]) == 1}
    return {test: by_folder[test] if test in needs_folder else plain[test] for test in first}


def difference_of(more: Sequence[Variant], less: Sequence[Variant], unseen: bool = False) -> Difference | None:
    """The summed mAP of `more` less that of `less`. None unless all have scored the same number of queries."""
    terms = [(1.0, variant.by_query(unseen)) for variant in more] + [
        (-1.0, variant.by_query(unseen)) for variant in less
    ]
    counts = {precisions.shape[1] for _, precisions in terms}
    if len(counts) > 1 or counts == {0}:
        return None
    return contrast(terms, any(variant.lacks_seeds for variant in [*more, *less]))


def one_for_each_seed(runs: Sequence[RunSummary]) -> list[RunSummary]:
    """A run that is repeated with its seed is no further sample. Nor is an untrained model at another learning rate."""
    by_seed: dict[object, RunSummary] = {}
    for run in runs:
        by_seed.setdefault(run.name if run.seed is None else run.seed, run)
    return list(by_seed.values())


def _variants(runs: Sequence[RunSummary], names: Mapping[str, str]) -> list[Variant]:
    by_settings, everyone = defaultdict(list), {}
    for run in runs:
        settings = settings_of(run.settings, run.release, run.is_untrained)
        everyone[key := frozenset(settings.values.items())] = settings
        by_settings[key].append(run)
    rows = zip(labels(list(everyone.values())), by_settings.values(), strict=True)
    return [Variant(label, one_for_each_seed(members), names) for label, members in rows]
