"""What users see when they mistype."""

import pytest
from support import ROOT, TINY, finish, folder_data, start


@pytest.mark.parametrize(
    ("typed", "fix"),
    [
        ("model.numbits=3", "Did you mean model.num_bits?"),
        ("modle=spoc", "Did you mean model?"),
        ("model=spock", "Did you mean spoc?"),
        ("backbone=convnext_tiny", "backbone.name=convnext_tiny"),
        ("backbone.name=resnet81", "Did you mean resnet"),
        ("backbone.weights=gone.pth", "no such file"),
        ("backbone.image_size=100000", "from 16 to 4096"),
        ("model.num_bits=many", "whole number"),
        ("model.num_bits=16,32", "Add -m"),
        ("model.scoring=products", "Did you mean product?"),
        ("model.trainable_stages=9", "has 5 stages"),
        ("model.threshold=2", "from 0 to 1"),
        ("+model.colour=red", "colour"),
        ("trainer.max_epoch=3", "Did you mean max_epochs?"),
        ("trainer.accelerator=abacus", "abacus"),
        ("trainer.precision=64", "bf16-mixed"),
        ("trainer.limit_val_batches=1", "part of the gallery"),
        ("data.path=nowhere", "does not exist"),
        ("data.val_fraction=10", "from 0 to 0.9"),
        ("save_rankings=some", "whole number"),
        ("resume=gone.ckpt", "does not exist"),
        ("photos/", "key=value"),
        ("model.augment=randaug", "true or false"),
        ("trainer.strategy=fsdp", "ddp"),
        ("model.loss=dpsh", "model.loss._target_"),
        ("scheduler.warm_up=0.1", "warm_up"),
        ("data.samples_per_class=5", "multiple"),
    ],
)
def test_a_mistake_in_training_names_the_fix(lookalike, photos, typed, fix):
    assert fix in lookalike.refuses("train", *TINY, *folder_data(photos), "output_dir=run", typed)


def test_batch_norm_on_the_code_refuses_a_batch_of_one(lookalike, photos):
    assert "data.batch_size" in lookalike.refuses(
        "train", *TINY, *folder_data(photos), "model=orthohash", "data.batch_size=1"
    )


def test_a_wrong_checkpoint_names_the_fix(lookalike, photos):
    assert "checkpoint" in lookalike.refuses("eval")
    assert "model.ckpt" in lookalike.refuses("eval", f"checkpoint={photos}")
    assert "not a Lookalike checkpoint" in lookalike.refuses("eval", f"checkpoint={photos}/coffee/00.jpg")
    assert "from the checkpoint" in lookalike.refuses("eval", "checkpoint=a.ckpt", "model.damping=false")


@pytest.mark.parametrize("command", [["-m", "lookalike"], [ROOT / "train.py"], [ROOT / "eval.py"]])
def test_help_shows_examples_without_importing_torch(tmp_path, command):
    output = finish(start("-X", "importtime", *command, "--help", cwd=tmp_path))
    assert "output_dir=runs/" in output
    assert "lookalike.terminal" in output
    assert " torch\n" not in output


def test_a_wrong_flag_exits_with_2_and_the_shell_can_complete_one(lookalike, monkeypatch):
    assert lookalike.attempt("search", "index", "a.jpg", "--jsn").status == 2
    assert "search" in lookalike().out
    for name, value in {
        "_LOOKALIKE_COMPLETE": "complete_bash",
        "COMP_WORDS": "lookalike search --min",
        "COMP_CWORD": "2",
    }.items():
        monkeypatch.setenv(name, value)
    assert lookalike().out.split() == ["--min-score"]
