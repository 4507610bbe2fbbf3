"""A figure is given only where it means something, and a run is the same only with the same pictures and weights."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from support import CLASSES, QUICK, TINY, crop, folder_data, metrics, read_csv, save, tiny_backbone, write_photos

from lookalike import Folder
from lookalike.experiment.trainer import make_trainer, outside_launcher
from lookalike.training.data_images import TRAINED_ON_TEST


def test_a_test_set_of_one_class_gets_no_figure(lookalike):
    write_photos(Path("photos/train"), 4)
    write_photos(Path("photos/test"), 4, CLASSES[:1], first=10)
    result = lookalike.train("run", *folder_data("photos"), "model=sum")
    assert "map" not in result
    assert any("another class" in note for note in result["notes"])


@pytest.mark.parametrize("seed", range(3))
def test_drawn_splits_keep_copies_together(own_photos, seed):
    for photo in list(own_photos.glob("*/0*.jpg")):
        shutil.copy(photo, photo.with_stem(f"copy of {photo.stem}"))
    data = Folder(own_photos, split_seed=seed, val_fraction=0.3).dataset
    roles = [set(data.records.digests[role].tolist()) for role in (data.train, data.val, data.query)]
    assert all(roles) and sum(map(len, roles)) == len(set().union(*roles)) == 48
    assert len(data.train) + len(data.val) + len(data.query) == 88


@pytest.mark.parametrize("change", ["pixels", "photos to fit on", "weights"])
def test_a_run_with_other_content_is_another_run(lookalike, own_photos, change):
    write_photos(Path("others"), 2, first=50)
    torch.save(weights := tiny_backbone().network.state_dict(), "weights.pth")
    keys = "model=sum", "data.fit_path=others", "backbone.weights=weights.pth", "output_dir=run"
    lookalike(*(command := ("train", *TINY, *QUICK, *folder_data(own_photos), *keys)))
    if change == "weights":
        torch.save({name: tensor * 2 for name, tensor in weights.items()}, "weights.pth")
    else:
        save(crop("coffee", 77), own_photos / "coffee/00.jpg" if change == "pixels" else Path("others/new.jpg"))
    assert "have changed" in lookalike.refuses(*command)


def test_a_model_knows_its_training_photos_under_any_name(lookalike, own_photos):
    lookalike.train("run", *folder_data(own_photos))
    before = Folder(own_photos).dataset
    trained = {(own_photos / before.records.name(image)).read_bytes() for image in before.train_rows}
    for photo in list(write_photos(own_photos, 4, first=20).glob("*/*.jpg")):
        photo.rename(photo.with_stem(f"new {photo.stem}"))
    lookalike("eval", "checkpoint=run/model.ckpt", *folder_data(own_photos), "output_dir=grown")
    assert trained.isdisjoint((own_photos / row["query"]).read_bytes() for row in read_csv("grown/queries.csv"))
    assert metrics("grown")["marks"] == [] and "leaves out" in metrics("grown")["notes"][0]

    rows = [f"{photo.relative_to(own_photos)},{photo.parent.name},test" for photo in own_photos.glob("*/*.jpg")]
    (own_photos / "all.csv").write_text("\n".join(["path,label,split", *rows]))
    lookalike("eval", "checkpoint=run/model.ckpt", "data=manifest", f"data.path={own_photos}/all.csv", "output_dir=all")
    assert metrics("all")["marks"] == [TRAINED_ON_TEST]


def test_batches_that_can_teach_nothing_are_named(lookalike, photos):
    command = "train", *TINY, *QUICK, *folder_data(photos), "model=supcon", "data.batch_size=4", "output_dir=run"
    assert (
        "data.samples_per_class" in lookalike.attempt(*command, "data.samples_per_class=4").err.partition("error:")[2]
    )
    assert "two images of one class" in str(lookalike.train("a", *command[1:-1], "data.samples_per_class=1")["notes"])
    assert "learning rate is 0" in str(lookalike.train("b", *folder_data(photos), "model=csq", "model.learning_rate=0"))


def test_a_resumed_schedule_follows_the_new_length_and_the_last_epoch_competes(lookalike, photos):
    keys = *folder_data(photos), "model=csq", "scheduler=step", "data.val_fraction=0.4"
    lookalike.train("run", *keys, "trainer.max_epochs=1")
    longer = "resume=true", "trainer.max_epochs=5", "trainer.check_val_every_n_epoch=2", "output_dir=run"
    assert "val/map" in lookalike("train", *TINY, *QUICK, *keys, *longer).err.rpartition("epoch 5/5")[2].splitlines()[0]
    rates = [row["lr-AdamW/head"] for row in read_csv("run/csv/version_1/metrics.csv")]
    assert [float(rate) for rate in rates if rate] == pytest.approx([0.01, 0.001, 0.0001, 0.0001])


@pytest.mark.parametrize("writes", [1, 4, 9])
def test_ctrl_c_during_a_save_is_just_that_and_leaves_the_earlier_checkpoint(tmp_path, monkeypatch, writes):
    class Interrupted:
        def __init__(self, file):
            self.file, self.flush, self.left = file, file.flush, writes

        def write(self, content):
            self.left -= 1
            if self.left == 0:
                raise KeyboardInterrupt
            return self.file.write(content)

    saver, path = make_trainer({"accelerator": "cpu"}).strategy.checkpoint_io, tmp_path / "last.ckpt"
    saver.save_checkpoint({"epoch": 1}, path)
    monkeypatch.setattr(torch, "save", lambda content, file, save=torch.save: save(content, Interrupted(file)))
    with pytest.raises(KeyboardInterrupt):
        saver.save_checkpoint({"epoch": 2, "weights": torch.ones(1000)}, path)
    assert (torch.load(path), os.listdir(tmp_path)) == ({"epoch": 1}, ["last.ckpt"])


def test_a_batch_script_without_srun_is_one_process(monkeypatch):
    for name, value in {"NTASKS": "4", "PROCID": "0", "JOB_NAME": "train.sh", "SUBMIT_DIR": "."}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert outside_launcher() is None
