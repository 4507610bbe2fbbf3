"""Weights & Biases: one run for each job, and one group for each sweep."""

import os
import secrets
from collections.abc import Sequence
from pathlib import Path

import wandb
from pytorch_lightning.loggers import WandbLogger

from lookalike.errors import LookalikeError, first_line, require_switch
from lookalike.experiment.folder import RunFolder
from lookalike.experiment.loggers import final_metrics
from lookalike.experiment.reports.comparison import compare
from lookalike.experiment.reports.examples import Tile
from lookalike.experiment.reports.run_report import PRECISION_CURVES, RunReport
from lookalike.experiment.reports.summary import RunSummary
from lookalike.experiment.reports.sweep_plots import lines_by_length
from lookalike.files import write_text
from lookalike.terminal import note

_SWEEP_FIGURES = ("bytes_per_image", "map", "map_seen", "map_unseen", "precision_at_1", "val_map")


class WandbRunLogger(WandbLogger):
    """Starts its run at once and never prompts for a login. conf/logger/wandb.yaml explains the arguments."""

    def __init__(
        self,
        save_dir: str,
        resuming: bool,
        project: str,
        entity: str | None,
        group: str | None,
        offline: bool,
        log_images: bool | None,
        log_model: bool,
        is_public: bool = False,
    ) -> None:
        log_images = is_public if log_images is None else log_images
        for key, value in {"offline": offline, "log_images": log_images, "log_model": log_model}.items():
            require_switch(f"logger.{key}", value)
        self.folder, self.log_images, self.uploads_model = RunFolder(Path(save_dir)), log_images, log_model
        id_file = self.folder.path / "wandb_id.txt"
        if not (resuming and id_file.exists()):
            write_text(id_file, os.environ.get("WANDB_RUN_ID") or secrets.token_hex(5))  # a sweep agent sets it
        mode = os.environ.get("WANDB_MODE") or "online"
        try:
            if mode == "online" and (offline or not wandb.login(prompt=False, verify=False)):
                mode = "offline"
            self._run = wandb.init(
                project=project,
                entity=entity,
                group=None if group is None else str(group),
                name=self.folder.path.resolve().name,
                id=id_file.read_text(),
                resume="allow" if resuming else None,
                dir=self.folder.path.resolve(),  # W&B's service has a working folder of its own
                mode=mode,  # type: ignore[arg-type]
                settings=wandb.Settings(silent=True, console="off"),
            )
        except wandb.Error as error:
            raise LookalikeError(f"W&B did not start: {first_line(error)}. Try logger.offline=true.") from error
        if self._run.offline:
            note(f"W&B is offline. To upload this run: wandb login; wandb sync {self._run.settings.sync_dir}")
        elif self._run.url:
            note(f"W&B: {self._run.url}")
        self._run.define_metric("val/map", step_metric="trainer/global_step")
        self._run.define_metric("blend/map_*", step_metric="blend/share")
        super().__init__(experiment=self._run)

    def publish(self, report: RunReport, step: int, sweep: Sequence[RunSummary] = ()) -> None:
        """Each job logs its `sweep` as far as it has come, so the last one has it whole."""
        media = _sweep_media(sweep)
        for name, (title, x_name) in PRECISION_CURVES.items():
            if curve := report.metrics.get(name):
                points = [list(point) for point in zip(curve[x_name], curve["precision"], strict=True)]
                table = wandb.Table([x_name, "precision"], points)
                media[f"test/{name}"] = wandb.plot.line(table, x_name, "precision", title=title)
        if report.bit_shares:
            media["test/bit_shares"] = wandb.Histogram(report.bit_shares)
        if self.log_images and report.strips:
            depth = min(len(strip.hits) for strip in report.strips)
            rows = [[strip.heading, *map(_image, [strip.query, *strip.hits[:depth]])] for strip in report.strips]
            media["test/queries"] = wandb.Table(["kind", "query", *(f"hit {n + 1}" for n in range(depth))], rows)
        self._run.log({**final_metrics(report), **media, "trainer/global_step": step})
        self._run.summary["marks"] = report.metrics["marks"]
        if self.uploads_model and self.folder.model.exists():
            self._run.log_artifact(str(self.folder.model), name=f"model-{self._run.id}", type="model")

    def close(self, succeeded: bool) -> None:
        self._run.finish(exit_code=0 if succeeded else 1)


def _sweep_media(runs: Sequence[RunSummary]) -> dict[str, object]:
    rows, lines, comparisons = [], {}, compare(runs)
    for comparison in comparisons:
        scored = [variant for variant in comparison.variants if variant.has("bytes_per_image")]
        for variant in scored:
            figures = [variant.mean(name) if variant.has(name) else None for name in _SWEEP_FIGURES]
            rows.append([variant.title, variant.runs[0].data_name, len(variant.runs), *figures])
        for name, line in lines_by_length(scored, "bytes_per_image", "map").items():
            data = comparison.variants[0].runs[0].data_name
            lines[" ".join(filter(None, [name, data if len(comparisons) > 1 or not name else ""]))] = line
    if not lines:
        return {}
    xs, ys = [list(line.x) for line in lines.values()], [list(line.y) for line in lines.values()]
    return {
        "sweep/table": wandb.Table(["run", "data", "seeds", *_SWEEP_FIGURES], rows),
        "sweep/map_against_bytes": wandb.plot.line_series(xs, ys, list(lines), "mAP against bytes", "bytes"),
    }


def _image(tile: Tile) -> wandb.Image | None:
    caption = " ".join(filter(None, [tile.verdict, *tile.details, tile.label]))
    return None if tile.picture is None else wandb.Image(tile.picture, caption=caption, file_type="jpg")
