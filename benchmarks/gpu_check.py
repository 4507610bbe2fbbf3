"""Runs every method on CUDA in three precisions, and compares its mAP with the CPU's. `make gpu-check` calls this.

    python benchmarks/gpu_check.py
    python tests/pretend_gpu.py benchmarks/gpu_check.py --pretend --only hdsh spoc

It uses the demo's photographs and a small network with random weights, so nothing is downloaded.
"""

import argparse
import contextlib
import io
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import torch
import training
from measuring import show

from lookalike.cli.main import dispatch
from lookalike.experiment.config import CONFIG_MODULE

PRECISIONS = ("32", "bf16-mixed", "16-mixed")
# Rounding moves a codebook's centres and a code's bits, and on 120 queries that shows.
TOLERANCE = 0.05
COMMON = (
    *("data=demo", "backbone.name=test_efficientnet", "backbone.weights=random", "backbone.image_size=64"),
    *("trainer.max_epochs=1", "trainer.enable_progress_bar=false", "data.num_workers=0"),
)
TUNED = ("model=hdsh", "model.trainable_stages=all", "model.frozen_batch_norm=false")


def cases() -> dict[str, Sequence[str]]:
    """SIFT runs on the CPU in any case."""
    models = sorted(file.stem for file in Path(str(files(CONFIG_MODULE)), "model").glob("*.yaml"))
    plain = {name: [f"model={name}"] for name in models if not name.startswith(("_", "sift"))}
    plain["last stage"] = ["model=multi_similarity", "model.trainable_stages=1"]
    return plain | {"bytes": ["model=hdsh", "model.bytes=16"], "qam": ["model=gem", "rerank=qam", "rerank.shortlist=5"]}


class Check:
    def __init__(self, scratch: Path) -> None:
        self.scratch, self.failures = scratch, 0

    def mean_ap(self, device: str, precision: str, overrides: Sequence[str]) -> float:
        """NaN for a run that fails. Each device has its own cache, or one would take the other's features."""
        os.environ["LOOKALIKE_CACHE"] = str(self.scratch / device)
        folder, log = Path(tempfile.mkdtemp(dir=self.scratch)), io.StringIO()
        place = f"trainer.accelerator={device}", f"trainer.precision={precision}", f"output_dir={folder}"
        try:
            with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
                dispatch(["train", *COMMON, *overrides, *place])
            return float(json.loads((folder / "metrics.json").read_text())["map"])
        except Exception:
            print(log.getvalue(), traceback.format_exc(), file=sys.stderr)
            return float("nan")

    def compare(
        self, name: str, overrides: Sequence[str], on_gpu: Sequence[str] = (), only: Sequence[str] = PRECISIONS
    ) -> None:
        expected = self.mean_ap("cpu", "32", overrides)
        found = [self.mean_ap("cuda", precision, [*overrides, *on_gpu]) for precision in only]
        agrees = all(abs(each - expected) <= TOLERANCE for each in found)
        self.failures += not agrees
        figures = "".join(f"{each:>12.4f}" for each in (expected, *found))
        print(f"{name:<20}{figures:<48}{'' if agrees else '  DIFFERS'}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[*cases(), "tuned", "speed"], metavar="CASE")
    parser.add_argument("--pretend", action="store_true", help="no loader workers, and small images")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device. benchmarks/training.py also runs on a CPU.")
    chosen = options.only or [*cases(), "tuned", "speed"]
    print(f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(f"{'mAP':<20}" + "".join(f"{name:>12}" for name in ("CPU", *PRECISIONS)))
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(Path(scratch))
        for name, overrides in cases().items():
            if name in chosen:
                check.compare(name, overrides)
        if "tuned" in chosen:
            check.compare("tuned", TUNED, on_gpu=[] if options.pretend else ["data.num_workers=2"])
        if torch.cuda.device_count() > 1:
            two = ["trainer.devices=2", "data.batch_size=16"]
            check.compare("spoc, NCCL", ["model=spoc"], two, only=["32"])
            check.compare("tuned, NCCL", TUNED, [*two, "trainer.sync_batchnorm=true"], only=["32"])
        else:
            print("NCCL and synchronised batch norm are not checked: they need two GPUs.")
    if "speed" in chosen:
        show(training.measure(large=not options.pretend), as_json=False)
    print(f"{check.failures} rows differ from the CPU by more than {TOLERANCE}, or failed.")
    return int(check.failures > 0)


if __name__ == "__main__":
    sys.exit(main())
