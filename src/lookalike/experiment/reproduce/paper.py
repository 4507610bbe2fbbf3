"""A paper's experiments and claims, as the files in `conf/reproduce` describe them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Self

import yaml

from lookalike.experiment.config import CONFIG_MODULE


@dataclass(frozen=True)
class Benchmark:
    """
    Attributes:
        data: the name of its folder and of its `data=` config.
        fit_on: other folders of images. The whitening is fitted on the first that there is.
        figure: the figure that its tables show.
        stands_in_for: it is used only where this benchmark is missing.
    """

    title: str
    data: str
    keys: Sequence[str]
    fit_on: Sequence[str] = ()
    figure: str = "map"
    stands_in_for: str | None = None


@dataclass(frozen=True)
class Row:
    """A method with its settings: a run of `train` with these keys, unless one of the other two is set.

    Attributes:
        rescores: the row whose checkpoint `eval` scores with these keys.
        patches: the kind of local features whose matches are counted.
    """

    title: str
    keys: Sequence[str] = ()
    rescores: str | None = None
    patches: str | None = None


@dataclass(frozen=True)
class Claim:
    """Either the rows in `more` score more than those in `less`, or the `figure` of `row` is `below` a limit.

    Attributes:
        margin: how much less the rows in `more` may score.
        below: a number, or another row.
        benchmarks: None takes all of its experiment's.
    """

    text: str
    more: Sequence[str] = ()
    less: Sequence[str] = ()
    margin: float = 0.0
    figure: str | None = None
    row: str = ""
    below: float | str = 0.0
    benchmarks: Sequence[str] | None = None


@dataclass(frozen=True)
class Experiment:
    """A table of rows by benchmarks.

    Attributes:
        figures: what the table shows. Without any, it shows each benchmark's own figure.
        plot: `x`, the name of an axis, and `lines`: for each line, the row at each point.
    """

    title: str
    text: str
    benchmarks: Sequence[str]
    rows: Sequence[str]
    claims: Sequence[Claim]
    figures: Sequence[str] = ()
    plot: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Paper:
    name: str
    title: str
    citation: str
    keys: Sequence[str]
    benchmarks: Mapping[str, Benchmark]
    rows: Mapping[str, Row]
    experiments: Sequence[Experiment]

    @classmethod
    def read(cls, name: str) -> Self:
        stored = yaml.safe_load((files(CONFIG_MODULE) / "reproduce" / f"{name}.yaml").read_text("utf-8"))
        benchmarks = {key: Benchmark(**{"data": key} | each) for key, each in stored["benchmarks"].items()}
        rows = {key: Row(**each) for key, each in stored["rows"].items()}
        experiments = [
            Experiment(**each | {"claims": [Claim(**claim) for claim in each["claims"]]})
            for each in stored["experiments"]
        ]
        return cls(name, stored["title"], stored["citation"], stored["keys"], benchmarks, rows, experiments)

    def rows_on(self, benchmark: str) -> list[str]:
        """The rows that some experiment needs on this benchmark, in the order in which they run."""
        wanted = {row for each in self.experiments if benchmark in each.benchmarks for row in each.rows}
        return [row for row in self.rows if row in wanted]
