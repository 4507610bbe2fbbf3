"""Lightning's loggers, writing into a run's folder, and what a run gives them besides its curves."""

from collections.abc import Mapping
from typing import Any

from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger

from lookalike.errors import LookalikeError
from lookalike.experiment.reports.run_report import RunReport
from lookalike.experiment.reports.tables import SPEEDS, flattened


def csv_logger(save_dir: str) -> Logger:
    return CSVLogger(save_dir, name="csv")


def tensorboard_logger(save_dir: str) -> Logger:
    try:
        return TensorBoardLogger(save_dir, name="tensorboard", version="", default_hp_metric=False)
    except ModuleNotFoundError:
        raise LookalikeError("logger=tensorboard needs TensorBoard: pip install tensorboard") from None


def flat_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys as they are typed, to filter by: `model.num_bits`, and `model_name` for `model=`."""
    flat = flattened({key: value for key, value in config.items() if key != "choices"})
    names = {f"{group}_name": choice for group, choice in config["choices"].items()}
    return names | {key: value for key, value in flat.items() if key.count(".") > 1 or not key.endswith("_target_")}


def final_metrics(report: RunReport) -> dict[str, float]:
    rows = {f"{name}/map": figure for name, figure in report.metrics.get("rows", {}).items() if figure is not None}
    return rows | {
        f"val/{name.replace('val_', '', 1)}" if "val_" in name else f"test/{name}": value
        for name, value in report.figures.items()
        if name not in SPEEDS
    }
