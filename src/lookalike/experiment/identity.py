"""What makes two runs the same run: their settings, their images and weights, and their code."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lookalike.experiment.code import code_change
from lookalike.experiment.config import brought_up_to_date
from lookalike.experiment.reports.tables import flattened

_CHANGES_NO_RESULT = (
    *("output_dir", "resume", "logger.", "choices.", "model.cache"),
    *("data.num_workers", "data.encoding_batch_size", "trainer.timeout_minutes"),
)


@dataclass(frozen=True)
class Identity:
    """A digest is None where it is not known, as for a run of a release that did not record it.

    Attributes:
        inputs: a digest of what the config only points to: the images' names and roles, and a checkpoint to score.
        content: a digest of the images and the weights themselves.
        code: as `provenance.code`.
    """

    config: Mapping[str, Any]
    inputs: str | None = None
    content: str | None = None
    code: Mapping[str, Any] | None = None

    def changed_keys(self, stored: "Identity") -> dict[str, tuple[Any, Any]]:
        """The stored and the present value of each key that differs and can change a result."""
        before, now = flattened(brought_up_to_date(stored.config, self.config)), flattened(self.config)
        keys = sorted(key for key in before | now if not key.startswith(_CHANGES_NO_RESULT))
        return {key: (before.get(key), now.get(key)) for key in keys if before.get(key) != now.get(key)}

    def conflict(self, stored: "Identity", place: object, may_change: tuple[str, ...] = ()) -> str | None:
        """Why this run is not the one stored in `place`, as a sentence. None if it is."""
        for key, (before, now) in self.changed_keys(stored).items():
            if not key.startswith(may_change):
                return f"{place} holds a run with {key}={before}, not {now}."
        if stored.inputs != self.inputs or stored.content not in (None, self.content):
            return f"The images or the weights have changed since the run in {place}."
        if stored.code and self.code and (change := code_change(stored.code, self.code)):
            return f"The run in {place} is of other code: {change}."
        return None
