"""One table of methods by data sets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lookalike.experiment.reports.comparison import RunSummary, Variant, labels, settings_of

_OF_THE_DATA = ("data.", "choices.data", "training.data.", "training.choices.data")


class AcrossData(NamedTuple):
    """Each row has a variant for the data sets that it was scored on."""

    columns: Sequence[str]
    rows: Mapping[str, Mapping[str, Variant]]

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(text for row in self.rows.values() for cell in row.values() for text in cell.caveats))


def across_data(runs: Sequence[RunSummary]) -> AcrossData | None:
    """None with one data set. A row is named by its training data only where that would put two figures in a cell."""
    scored = [run for run in runs if run.state == "finished" and "map" in run.metrics]
    tests = {run.test_set: run.data_name for run in scored}
    if len(tests) < 2:
        return None
    names = list(tests.values())
    columns = {
        test: name if names.count(name) == 1 else f"{name} {test[0][:8]}, {test[1]}" for test, name in tests.items()
    }
    return AcrossData(list(columns.values()), _rows(scored, columns, _OF_THE_DATA) or _rows(scored, columns, ()))


def _rows(
    runs: Sequence[RunSummary], columns: Mapping[tuple[str, str], str], ignored: tuple[str, ...]
) -> dict[str, dict[str, Variant]]:
    """Nothing, if the `ignored` keys set apart two runs of one cell."""
    cells: dict[object, dict[str, list[RunSummary]]] = defaultdict(lambda: defaultdict(list))
    everyone, whole = {}, dict[object, object]()
    for run in runs:
        kept = {key: value for key, value in run.settings.items() if not key.startswith(ignored)}
        settings, column = settings_of(kept, run.release, run.is_untrained), columns[run.test_set]
        everyone[row := frozenset(settings.values.items())] = settings
        own = settings_of(run.settings, run.release, run.is_untrained)
        if whole.setdefault((row, column), own) != own:
            return {}
        cells[row][column].append(run)
    rows = {}
    for label, row_cells in zip(labels(list(everyone.values())), cells.values(), strict=True):
        variants = {column: Variant(label, members) for column, members in row_cells.items()}
        first = next(iter(variants.values()))
        rows[" ".join(filter(None, [first.runs[0].method, first.name(without=["model"])]))] = variants
    return rows
