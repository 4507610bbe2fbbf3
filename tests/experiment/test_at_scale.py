import os
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from pytorch_lightning.plugins import TorchSyncBatchNorm
from support import QUICK, ROOT, TINY, finish, folder_data, metrics, start, state, warm_python
from torch._subclasses import FakeTensorMode

from lookalike import Folder, SyncBatchNormRepair, create_backbone
from lookalike.checkpoint.file import read_checkpoint
from lookalike.experiment.trainer import make_trainer
from lookalike.nn.functional.pooling import pool_adaptively


@pytest.mark.parametrize("frozen", [True, False])
def test_synchronised_batch_norm_gives_the_same_features(frozen):
    backbone, images = create_backbone("test_efficientnet", "random", 32), 255 * torch.rand(4, 3, 32, 32)
    backbone.unfreeze(1, frozen_batch_norm=frozen)
    before, kinds, repair = backbone(images).layers, list(map(type, backbone.modules())), SyncBatchNormRepair()
    repair.setup(None, backbone, "fit")
    TorchSyncBatchNorm().apply(backbone.train())
    repair.on_fit_start(None, backbone)
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in backbone.modules()) != frozen
    torch.testing.assert_close(backbone.eval()(images).layers, before, rtol=0, atol=0)
    state_while_synced = backbone.double().state_dict()  # as a move to a device does, this makes new buffers
    repair.on_fit_end(None, TorchSyncBatchNorm().revert(backbone))
    torch.testing.assert_close(backbone.state_dict(), state_while_synced)
    assert list(map(type, backbone.modules())) == kinds


def test_the_trainers_own_keys(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    trainer = make_trainer({"accelerator": "cpu", "devices": 2, "timeout_minutes": 90})
    assert trainer.strategy._timeout == timedelta(minutes=90)
    assert torch.backends.cudnn.benchmark
    assert not torch.backends.cudnn.allow_tf32


def test_cudnn_is_not_tuned_anew_for_each_shape(lookalike, photos):
    lookalike.train("run", *folder_data(photos), "model=sum", "backbone.resize=keep")
    assert not torch.backends.cudnn.benchmark


def test_a_compiled_backbone_is_called_and_stored_as_any_other(lookalike, photos, monkeypatch):
    batches = []
    monkeypatch.setattr(torch, "compile", lambda call: lambda images: batches.append(len(images)) or call(images))
    result = lookalike.train("run", *folder_data(photos), "model=sum", "model.cache=false", "trainer.compile=true")
    assert sum(batches) >= result["gallery_size"]
    read_checkpoint(Path("run/model.ckpt"))


def test_a_finished_run_keeps_one_copy_of_a_frozen_backbone(lookalike, photos):
    command = "train", *TINY, *QUICK, *folder_data(photos), "trainer.max_epochs=1", "output_dir=run"
    lookalike(*command)
    assert not any("backbone" in name for name in torch.load("run/last.ckpt")["state_dict"])
    last, model = (read_checkpoint(Path("run", name)).encoder.state_dict() for name in ("last.ckpt", "model.ckpt"))
    torch.testing.assert_close(last, model)
    shutil.copy("run/last.ckpt", "alone.ckpt")
    assert "Put the two files into one folder" in lookalike.attempt(*command, "resume=alone.ckpt", "output_dir=b").err
    assert "epoch 2/2" in lookalike(*command, "trainer.max_epochs=2", "resume=true").err


def test_adaptive_pooling_leaves_a_macs_gpu():
    devices = []
    with FakeTensorMode():
        pooled = pool_adaptively(lambda maps: devices.append(maps.device.type) or maps, torch.ones(7, device="mps"))
    assert (devices, pooled.device.type) == (["cpu"], "mps")


def test_other_photos_may_lie_on_another_drive(photos, monkeypatch):
    def as_on_windows(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    monkeypatch.setattr(os.path, "relpath", as_on_windows)
    dataset = Folder(path=photos, fit_path=photos / "coffee").dataset
    assert dataset.records.source(dataset.fit[0]).content == photos.resolve() / "coffee/00.jpg"


# SLURM's commands, for one node. A job is pre-empted once it has a checkpoint, and only the first time.
SLURM = {
    "sbatch": """
        cp "$1" submitted.sh
        export SLURM_JOB_ID=7 SLURM_NTASKS=1 SLURM_NODEID=0 SLURM_PROCID=0 SLURM_LOCALID=0
        (bash submitted.sh; [ -e requeued ] && SLURM_RESTART_COUNT=1 bash submitted.sh) >slurm.log 2>&1 &
        echo Submitted batch job 7
    """,
    "srun": """
        while [ "$1" != "{python}" ]; do shift; done
        preempt() { kill -TERM $1; sleep 2; kill -USR2 $1; }
        [ -e requeued ] || (until [ -e sweep/run/last.ckpt ] || ! kill -0 $$; do sleep 0.1; done; preempt $$) &
        exec "$@"
    """,
    "scontrol": '[ "$*" = "requeue 7" ] && touch requeued',
    "sacct": "",
}


def test_the_slurm_recipe_asks_for_what_it_needs_and_resumes_when_requeued(photos, tmp_path):
    for name, script in SLURM.items():
        (tmp_path / name).write_text("#!/bin/bash\n" + script.replace("{python}", warm_python()))
        (tmp_path / name).chmod(0o755)
    run = *TINY, *QUICK, *folder_data(photos), "trainer=slurm", "trainer.devices=1", "trainer.max_epochs=12"
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    finish(start(ROOT / "train.py", *run, "output_dir=sweep", cwd=tmp_path, PATH=path))
    asked = (tmp_path / "submitted.sh").read_text()
    for line in ("cpus-per-task=10", "mem-per-gpu=32G", "time=1440", "ntasks-per-node=1", "gpus-per-node=1"):
        assert f"#SBATCH --{line}\n" in asked
    log = (tmp_path / "slurm.log").read_text()
    assert "Resuming from" in log
    assert log.count("epoch 1/12") == log.count("epoch 12/12") == 1
    assert state(tmp_path / "sweep/run") == "finished"
    assert metrics(tmp_path / "sweep/run")["epochs_trained"] == 12
