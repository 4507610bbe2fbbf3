"""A run's folder, and the rules for using it again."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from lookalike.errors import LookalikeError
from lookalike.experiment.identity import Identity
from lookalike.experiment.reports.summary import RunSummary
from lookalike.experiment.reports.tables import flattened
from lookalike.files import remove_partial_files, write_json, write_text

MAY_CHANGE_ON_RESUME = ("trainer.", "save_rankings")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.status = path / "status.json"
        self.model = path / "model.ckpt"
        self.last = path / "last.ckpt"
        self.metrics = path / "metrics.json"
        self.queries = path / "queries.csv"
        self.rankings = path / "rankings.csv"
        self.report = path / "report.html"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise LookalikeError(
                f"Another run is at work in {self.path}. Wait, or choose another output_dir."
            ) from None
        with lock:
            remove_partial_files(self.path)
            yield

    def read_status(self) -> dict[str, Any]:
        """`state` is running, finished, failed or stopped. A run that was killed outright stays running."""
        return _read_json(self.status) if self.status.exists() else {"state": None}

    def read_config(self) -> dict[str, Any]:
        return dict(yaml.safe_load(self.config.read_text("utf-8")))

    def read_metrics(self) -> dict[str, Any]:
        return _read_json(self.metrics)

    def identity(self) -> Identity:
        status = self.read_status()
        return Identity(self.read_config(), status.get("inputs"), status.get("content"), status.get("code"))

    def check_reuse(self, run: Identity) -> bool:
        """Whether this very run has finished here. Refuses to let another one take over the folder's results."""
        state = self.read_status()["state"]
        if state is None:
            if clash := next((f for f in (self.config, self.model, self.metrics, self.report) if f.exists()), None):
                raise LookalikeError(f"{clash} exists, and is not this run's. Choose another output_dir.")
            return False
        if not self.holds_results:
            return False
        stored = self.identity()
        if conflict := run.conflict(stored, self.path, MAY_CHANGE_ON_RESUME if run.config.get("resume") else ()):
            could_resume = run.conflict(stored, self.path, MAY_CHANGE_ON_RESUME) is None
            other_way = ", or go on from it with resume=true" if could_resume else ""
            raise LookalikeError(f"{conflict} Choose another output_dir{other_way}.")
        is_finished = state == "finished" and not run.changed_keys(stored)
        if is_finished and stored.code is None and run.code and run.code["modules"]:
            raise LookalikeError(
                f"The run in {self.path} may be of other code: its release kept no record of "
                f"{', '.join(run.code['modules'])}. Choose another output_dir."
            )
        return is_finished

    @property
    def holds_results(self) -> bool:
        return self.last.exists() or self.metrics.exists()

    @contextmanager
    def running(self, run: Identity) -> Iterator[None]:
        """Keeps status.json true. Lightning ends a terminated run with exit status 0, so that cannot tell."""
        status = {"state": "running", "inputs": run.inputs, "content": run.content, "code": run.code}
        write_json(self.status, status)
        write_text(self.config, yaml.safe_dump(dict(run.config), sort_keys=False, allow_unicode=True))
        try:
            yield
            status["state"] = "finished"
        except Exception as error:
            status |= {"state": "failed", "error": f"{error}".strip().rpartition("\n")[2] or repr(error)}
            raise
        except BaseException:
            status["state"] = "stopped"
            raise
        finally:
            write_json(self.status, status)

    def summary(self, name: str, is_finishing: bool = False) -> RunSummary:
        status, config = self.read_status(), flattened(self.read_config())
        changed_at = self.status.stat().st_mtime
        if status["state"] != "finished" and not is_finishing:
            return RunSummary(name, status["state"], config, status.get("error"), changed_at=changed_at)
        rows = []
        if self.queries.exists():
            with self.queries.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
                rows = [row for row in csv.DictReader(file) if row["ap"]]
        by_query, unseen = (
            [float(row["ap"]) for row in rows],
            [float(row["ap"]) for row in rows if row.get("seen") == "0"],
        )
        return RunSummary(name, "finished", config, None, self.read_metrics(), by_query, unseen, changed_at)


def find_runs(folder: Path, finishing: Path | None = None, prefix: str = "") -> list[RunSummary]:
    """The runs below a folder, in natural order: 16 before 128. One that is `finishing` has written its results."""
    runs = [RunFolder(status.parent) for status in folder.glob("*/**/status.json")]
    names = {run.path.relative_to(folder).as_posix(): run for run in runs if run.config.exists()}
    return [names[name].summary(prefix + name, names[name].path == finishing) for name in sorted(names, key=_natural)]


def _natural(name: str) -> str:
    return re.sub(r"(?<![.\d])\d+", lambda digits: digits[0].zfill(12), name)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise LookalikeError(f"{path} is damaged. Delete that run's folder, and run it again.") from error
