"""Where a run's figures go besides its folder. Only the first process has a tracker open."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger

from lookalike.errors import LookalikeError
from lookalike.reports.run_report import RunReport
from lookalike.reports.tables import flattened
from lookalike.runs.folder import RunFolder


@dataclass(kw_only=True)
class Tracker:
    def open(self, folder: RunFolder, config: Mapping[str, Any], resuming: bool) -> Logger:
        self.folder = folder
        self.logger = self.create_logger(resuming)
        self.logger.log_hyperparams(flat_config(config))
        return self.logger

    def create_logger(self, resuming: bool) -> Logger:
        raise NotImplementedError

    def publish(self, report: RunReport, step: int) -> None:
        self.logger.log_metrics(final_figures(report), step)

    def close(self, succeeded: bool) -> None:
        self.logger.finalize("success" if succeeded else "failed")


class CsvTracker(Tracker):
    def create_logger(self, resuming: bool) -> Logger:
        return CSVLogger(self.folder.path, name="csv")


class TensorBoardTracker(Tracker):
    def create_logger(self, resuming: bool) -> Logger:
        try:
            return TensorBoardLogger(self.folder.path, name="tensorboard", version="", default_hp_metric=False)
        except ModuleNotFoundError:
            raise LookalikeError("logger=tensorboard needs TensorBoard: pip install tensorboard") from None


def flat_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys as they are typed, to filter by: `model.num_bits`, and `model_name` for `model=`."""
    flat = flattened({key: value for key, value in config.items() if key != "choices"})
    names = {f"{group}_name": choice for group, choice in config["choices"].items()}
    return names | {key: value for key, value in flat.items() if not key.endswith("_target_")}


def final_figures(report: RunReport) -> dict[str, float]:
    return {
        name.replace("val_", "val/", 1) if name.startswith("val_") else f"test/{name}": value
        for name, value in report.figures.items()
    }
