"""One table of methods by data sets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lookalike.experiment.reports.comparison import Variant, data_titles, one_for_each_seed
from lookalike.experiment.reports.settings import labels, settings_of
from lookalike.experiment.reports.summary import RunSummary

_OF_THE_DATA = (
    "data.",
    "choices.data",
    "training.data.",
    "training.choices.data",
    "choices.experiment",
    "training.choices.experiment",
)


class AcrossData(NamedTuple):
    """Each row has a variant for the data sets that it was scored on."""

    columns: Sequence[str]
    rows: Mapping[str, Mapping[str, Variant]]

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(text for row in self.rows.values() for cell in row.values() for text in cell.caveats))


def across_data(runs: Sequence[RunSummary], names: Mapping[str, str] | None = None) -> AcrossData | None:
    """None with one data set. A row is named by its training data only where that would put two figures in a cell."""
    scored = [run for run in runs if run.state == "finished" and "map" in run.metrics]
    if len(titles := data_titles(scored)) < 2:
        return None
    columns = {
        test: title if [*titles.values()].count(title) == 1 else f"{title} {test[0][:8]}, {test[1]}"
        for test, title in titles.items()
    }
    # An experiment also sets how long its data set trains, so that is no part of a method either.
    attempts = (
        _rows(scored, columns, ignored, names or {})
        for ignored in [(*_OF_THE_DATA, "trainer.max_epochs"), _OF_THE_DATA, ()]
    )
    return AcrossData(list(columns.values()), next(filter(None, attempts)))


def _rows(
    runs: Sequence[RunSummary],
    columns: Mapping[tuple[str, str], str],
    ignored: tuple[str, ...],
    names: Mapping[str, str],
) -> dict[str, dict[str, Variant]]:
    """Nothing, if the `ignored` keys set apart two runs of one cell."""
    cells: dict[object, dict[str, list[RunSummary]]] = defaultdict(lambda: defaultdict(list))
    everyone, whole = {}, dict[object, object]()
    for run in runs:
        kept = {key: value for key, value in run.settings.items() if not key.startswith(ignored)}
        kept |= {"trainer.max_epochs": 0} if run.settings.get("trainer.max_epochs") == 0 else {}
        settings, column = settings_of(kept, run.release, run.is_untrained), columns[run.test_set]
        everyone[row := frozenset(settings.values.items())] = settings
        own = settings_of(run.settings, run.release, run.is_untrained)
        if whole.setdefault((row, column), own) != own:
            return {}
        cells[row][column].append(run)
    rows = {}
    for label, row_cells in zip(labels(list(everyone.values())), cells.values(), strict=True):
        variants = {column: Variant(label, one_for_each_seed(members), names) for column, members in row_cells.items()}
        rows[next(iter(variants.values())).name(with_method=True)] = variants
    return rows
