"""One run, as a report on several runs sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lookalike.checkpoint.provenance import method_name
from lookalike.experiment.reports.settings import LOSS_DEFAULTS, NO_SETTING
from lookalike.experiment.reports.tables import flattened
from lookalike.files import json_digest

_SHORT_DIGEST = 7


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
        code = _code_settings(trained.get("code") or self.metrics["provenance"].get("code"))
        if "config" not in trained:
            return {**self.config, **code}
        own = {key: value for key, value in self.config.items() if key != "checkpoint" and value is not None}
        training = flattened(trained["config"])
        names = {
            key: f"training.{key}" if key.startswith(("data.", "trainer.", "choices.data")) else key for key in training
        }
        kept = {
            names[key]: value
            for key, value in training.items()
            if not NO_SETTING.fullmatch(key) and "rerank" not in key
        }
        return kept | own | code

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


def _code_settings(code: Mapping[str, Any] | None) -> dict[str, str]:
    """Runs of other code never share a row. Earlier releases kept no record of it."""
    if not code:
        return {}
    digests = {f"code.{name}": digest for name, digest in {"lookalike": code["source"], **code["modules"]}.items()}
    digests |= {LOSS_DEFAULTS: json_digest(code["loss"])} if code["loss"] else {}
    return {key: digest[:_SHORT_DIGEST] for key, digest in digests.items()}
