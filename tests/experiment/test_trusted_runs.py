"""A run knows its code, resumes only itself, and can start from an earlier model."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import CLASSES, QUICK, TINY, folder_data, metrics, plain_trainer, read_csv, write_photos

import lookalike as package
from lookalike import HDSH, Folder

LOSS = """
import torch
from my_scale import SCALE

class Mine(torch.nn.Module):
    def __init__(self, num_classes, num_bits, margin=0.25):
        super().__init__()
        self.proxies = torch.nn.Parameter(torch.randn(num_classes, num_bits))

    def forward(self, embeddings, labels):
        return torch.nn.functional.cross_entropy(embeddings.tanh() @ self.proxies.T * SCALE, labels)
"""
MINE = "model=deep_hashing", "model.loss._target_=my_loss.Mine"


@pytest.fixture
def write_loss(tmp_path, monkeypatch):
    """Writes the user's two modules, and forgets the loaded ones, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    loaded = []  # kept alive, so that a new module never has the id of an old one

    def forget():
        loaded.extend(sys.modules.pop(name, None) for name in ("my_loss", "my_scale"))

    def write(scale):
        (tmp_path / "my_loss.py").write_text(LOSS)
        (tmp_path / "my_scale.py").write_text(f"SCALE = {scale}\n")
        forget()

    yield write
    forget()


def test_a_run_records_its_code(lookalike, photos, write_loss):
    write_loss(0.25)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "my_loss.py", "my_scale.py"], ["commit", "-qm", "A loss"]):
        subprocess.run([*git, *command], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    code = lookalike.train("clean", *MINE, *folder_data(photos))["provenance"]["code"]
    assert (code["commit"], code["clean"], code["version"]) == (commit, True, package.__version__)
    assert list(code["modules"]) == ["my_loss", "my_scale"]
    assert code["loss"]["arguments"] == {"margin": 0.25}
    write_loss(4)
    edited = lookalike.train("edited", *MINE, *folder_data(photos))["provenance"]["code"]
    assert (edited["commit"], edited["clean"]) == (commit, False)
    assert [edited["modules"][name] == digest for name, digest in code["modules"].items()] == [True, False]


def test_runs_of_other_code_are_not_finished_already_and_share_no_row(lookalike, photos, write_loss):
    sweep = "train", "-m", *MINE, *TINY, *QUICK, *folder_data(photos), "output_dir=sweep"
    write_loss(0.25)
    lookalike(*sweep, "seed=0,1")
    assert lookalike(*sweep, "seed=0,1").err.count("finished already") == 2
    write_loss(-4)
    outcome = lookalike.attempt(*sweep, "seed=0,1,2")
    assert (outcome.status, outcome.err.count("my_scale has changed")) == (1, 2)
    rows = read_csv("sweep/report.csv")
    assert [(row["run"].partition("=")[0], row["seeds"]) for row in rows] == [
        ("code.my_scale", "2"),
        ("code.my_scale", "1"),
    ]


def test_a_key_of_one_methods_loss_does_nothing_for_another(lookalike, photos, write_loss):
    write_loss(0.25)
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/mine.yaml").write_text("defaults: [deep_hashing, _self_]\nloss:\n  _target_: my_loss.Mine\n")
    keys = "model=csq,mine", "model.loss.margin=0.1,0.3", *TINY, *QUICK, *folder_data(photos), "output_dir=sweep"
    assert "model.loss.margin has no effect" in lookalike("train", "--config-dir", "conf", "-m", *keys).err
    assert [(row["run"], row["seeds"]) for row in read_csv("sweep/report.csv")] == [
        ("model=csq", "1"),
        ("model=mine model.loss.margin=0.1", "1"),
        ("model=mine model.loss.margin=0.3", "1"),
    ]


TUNED = "model=hdsh", "model.trainable_stages=1", "model.blend=1", "data.val_fraction=0"


def test_resume_takes_only_the_same_run(lookalike, photos, other_photos):
    lookalike.train("first", *TUNED, *folder_data(photos))
    resume = "train", *TINY, *QUICK, *TUNED, "resume=first/last.ckpt", "output_dir=next"
    three = write_photos(Path("three"), 6, CLASSES[:3])
    for keys in (folder_data(other_photos), folder_data(three), (*folder_data(photos), "trainer.max_epochs=1")):
        outcome = lookalike.attempt(*resume, *keys)
        assert outcome.status == 1
        assert "model.start_from" in outcome.err
        assert "Traceback" not in outcome.err
    moved = shutil.copytree(photos, Path("moved", photos.name))
    assert "Resuming" in lookalike(*resume, *folder_data(moved), "trainer.max_epochs=3").err


def test_start_from_keeps_what_fits_and_says_so(lookalike, photos, other_photos):
    lookalike.train("first", *TUNED, *folder_data(photos))
    first = HDSH.load_from_checkpoint("first/model.ckpt").encoder
    start = "train", *TUNED, *QUICK, "model.start_from=first", "trainer.max_epochs=0"

    three = write_photos(Path("three"), 6, CLASSES[:3])
    said = lookalike(*start, *folder_data(three), "output_dir=three_classes").err
    assert "Kept from first: the backbone and the hash head. Started anew: the class head" in said
    other = HDSH.load_from_checkpoint("three_classes/model.ckpt").encoder
    torch.testing.assert_close(other.extractor.state_dict(), first.extractor.state_dict())
    assert metrics("three_classes")["provenance"]["images"]["train"] < 18

    lookalike(*start, *folder_data(other_photos), "output_dir=same_classes")
    torch.testing.assert_close(
        HDSH.load_from_checkpoint("same_classes/model.ckpt").encoder.state_dict(), first.state_dict()
    )

    outcome = lookalike("train", "model=spoc", "model.start_from=first", *folder_data(three), "output_dir=spoc")
    assert "Kept from first: the backbone." in outcome.err


def test_start_from_works_under_a_plain_trainer(lookalike, photos, eight_classes):
    lookalike.train("first", *TUNED, *folder_data(photos))
    first = HDSH.load_from_checkpoint("first/model.ckpt").encoder.extractor.state_dict()
    model = HDSH(start_from="first/model.ckpt", num_bits=16)
    plain_trainer().fit(model, datamodule=Folder(eight_classes))
    torch.testing.assert_close(model.encoder.extractor.state_dict(), first)
    assert any("Started anew: the hash head" in note for note in model.notes)
