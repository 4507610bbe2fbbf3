import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import QUICK, ROOT, TINY, folder_data, metrics, read_csv, state
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lookalike.experiment.callbacks import History


@pytest.fixture
def sweep(photos):
    return "train", "-m", *TINY, *QUICK, *folder_data(photos), "output_dir=sweep"


def folders():
    return sorted(status.parent.name for status in Path("sweep").glob("*/status.json"))


def wandb_leet(command, run_file, *options):
    return subprocess.run(
        [sys.executable, "-m", "wandb", "leet", command, str(run_file), *options],
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def wandb_records(run_file):
    return [json.loads(line) for line in wandb_leet("inspect", run_file, "--json").splitlines()]


def test_a_failed_job_is_marked_and_the_rest_go_on(lookalike, sweep):
    outcome = lookalike.attempt(*sweep, "model.num_bits=16,0,32")
    assert outcome.status == 1
    assert {name: state(f"sweep/{name}") for name in folders()} == {
        "num_bits-0": "failed",
        "num_bits-16": "finished",
        "num_bits-32": "finished",
    }
    assert re.search(r"num_bits-0\s+failed\s+model.num_bits=0", outcome.out)
    assert [row["state"] for row in read_csv("sweep/report.csv")] == ["finished", "finished", "failed"]
    lookalike(*sweep, "model.num_bits=16,32")  # an earlier sweep's failure is not this one's


def test_a_sweep_again_skips_finished_jobs_and_resumes_the_stopped_one(lookalike, sweep, monkeypatch):
    def stop_in_second_job(self, trainer, model):
        if model.num_bits == 32 and trainer.current_epoch == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(History, "on_train_epoch_start", stop_in_second_job)
        assert lookalike.attempt(*sweep, "model.num_bits=16,32,48").status == 130
    first, second, third = lookalike(*sweep, "model.num_bits=16,32,48").err.split("Job ")[1:]
    assert [re.findall(r"epoch (\d)/", job) for job in (first, second, third)] == [[], ["2"], ["1", "2"]]

    before = metrics("sweep/num_bits-16")
    outcome = lookalike.attempt(*sweep, "model.num_bits=16,32,48", "model.threshold=0.1")
    assert outcome.status == 1
    assert "model.threshold=0.01, not 0.1" in outcome.err
    assert metrics("sweep/num_bits-16") == before


def test_the_report_averages_seeds_and_keeps_other_splits_apart(lookalike, sweep):
    lookalike(*sweep, "model=itq", "model.num_bits=8,16", "seed=0,1", "data.split_seed=0,1")
    rows = read_csv("sweep/report.csv")
    assert [(row["run"], row["seeds"]) for row in rows] == [("model.num_bits=8", "2"), ("model.num_bits=16", "2")] * 2
    assert len({row["data"] for row in rows}) == 2
    maps = [metrics(f"sweep/num_bits-8_seed-{seed}_split_seed-0")["map"] for seed in (0, 1)]
    assert float(rows[0]["map"]) == pytest.approx(sum(maps) / 2)
    assert float(rows[0]["map_std"]) == pytest.approx(abs(maps[0] - maps[1]) / 2**0.5)
    Path("sweep/report.html").unlink()
    lookalike("report", "sweep")
    assert Path("sweep/report.html").read_text().count("image/svg+xml") == 6  # three plots for each split


def test_ready_made_sweeps(lookalike, sweep):
    lookalike(*sweep, "sweep=bits", "model=lsh")
    assert [metrics(f"sweep/{name}")["num_bits"] for name in folders()] == [128, 16, 256, 32, 64]
    shown = lookalike("train", "sweep=backbones", "--cfg", "hydra", "-p", "hydra.sweeper.params").out
    assert all((ROOT / f"conf/backbone/{name}.yaml").exists() for name in yaml.safe_load(shown)["backbone"].split(","))


def test_optuna_maximises_the_validation_figure(lookalike, sweep):
    lookalike(*sweep, "sweep=optuna", "hydra.sweeper.n_trials=3")
    assert len(folders()) == 3
    best = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())["best_value"]
    assert best == max(metrics(f"sweep/{name}")["val_map"] for name in folders())


def test_optuna_does_not_hide_failed_trials(lookalike, sweep):
    outcome = lookalike.attempt(*sweep, "sweep=optuna", "hydra.sweeper.n_trials=2", "model.max_classes=0")
    assert outcome.status == 1
    assert [state(f"sweep/{name}") for name in folders()] == ["failed"] * 2


def test_each_job_is_a_wandb_run_in_one_group_without_a_login(lookalike, sweep):
    outcome = lookalike(
        *sweep, "logger=wandb", "logger.log_model=true", "logger.log_images=true", "model.num_bits=16,32,48"
    )
    assert outcome.err.count("wandb sync") == 3
    files = sorted(Path("sweep").glob("*/wandb/offline-run-*/*.wandb"))
    runs = [next(record["run"] for record in wandb_records(file) if "run" in record) for file in files]
    assert len({run["run_id"] for run in runs}) == 3
    assert {run["run_group"] for run in runs} == {"sweep"}

    written = json.dumps(wandb_records(files[0]))
    for key in ("model.num_bits", "backbone_name", "train/loss", "val/map", "test/map", "test/bit_balance"):
        assert f'"{key}"' in written
    assert all(
        key in written
        for key in ("test/candidates_per_query", "test/queries.table", "test/precision_recall", "model.ckpt")
    )

    (file,) = Path("sweep/num_bits-48").glob("wandb/offline-run-*/files/media/table/sweep/table_*.json")
    table = json.loads(file.read_text())
    logged = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    expected = {8 + bits // 8: metrics(f"sweep/num_bits-{bits}")["map"] for bits in (16, 32, 48)}
    assert {row["bytes_per_image"]: row["map"] for row in logged} == expected
    assert "sweep/map_against_bytes" in json.dumps(wandb_records(files[2]))


def test_a_resumed_run_continues_its_wandb_run_and_a_users_photos_stay_home(lookalike, photos):
    command = *folder_data(photos), "logger=wandb"
    lookalike.train("run", *command)
    lookalike.train("run", *command, "resume=true", "trainer.max_epochs=3")
    first, second = sorted(Path("run").glob("wandb/offline-run-*/*.wandb"))
    assert first.name == second.name

    def steps(file):
        rows = [record["history"]["item"] for record in wandb_records(file) if "history" in record]
        return [row["trainer/global_step"] for row in rows]

    assert min(steps(second)) > max(steps(first))
    assert "test/queries.table" not in json.dumps(wandb_records(first))


def test_the_wandb_agents_command_runs(lookalike, photos, monkeypatch):
    agent = yaml.safe_load((ROOT / "wandb_sweep.yaml").read_text())
    monkeypatch.setenv("WANDB_RUN_ID", "abc123")
    chosen = [f"{key}={choice.get('min') or choice['values'][0]}" for key, choice in agent["parameters"].items()]
    lookalike("train", *agent["command"][3:-1], *chosen, *TINY, *QUICK, *folder_data(photos))
    (file,) = Path("runs/agent/abc123").glob("wandb/offline-run-*/run-abc123.wandb")
    assert agent["metric"]["name"] in wandb_leet("summary", file)


def test_tensorboard(lookalike, photos):
    result = lookalike.train("run", *folder_data(photos), "logger=tensorboard")
    events = EventAccumulator("run/tensorboard").Reload()
    assert len(events.Scalars("train/loss")) == 2
    assert events.Scalars("test/map")[0].value == pytest.approx(result["map"])


def test_optuna_is_refused_without_validation(lookalike, sweep):
    outcome = lookalike.attempt(*sweep, "sweep=optuna", "hydra.sweeper.n_trials=1", "data.val_fraction=0")
    assert (outcome.status, "no validation images" in outcome.err) == (1, True)


def test_the_checkpoints_of_several_seeds_are_one_row(lookalike, sweep, photos):
    lookalike(*sweep, "model=lsh", "seed=0,1")
    checkpoints = "checkpoint=sweep/seed-0/model.ckpt,sweep/seed-1/model.ckpt"
    lookalike("eval", "-m", checkpoints, *folder_data(photos), "output_dir=scored")
    assert [(row["method"], row["seeds"]) for row in read_csv("scored/report.csv")] == [("lsh", "2")]
