"""No key is ignored in silence."""

import dataclasses
from pathlib import Path
from types import SimpleNamespace

import hydra
import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from support import QUICK, ROOT, TINY, folder_data, metrics, read_csv, state, tiny_backbone

from lookalike import HDSH, LookalikeError
from lookalike.checkpoint.file import read_checkpoint
from lookalike.experiment.build import build, build_data, build_model, factory
from lookalike.experiment.config import CONFIG_MODULE, offer_defaults
from lookalike.experiment.reports.tables import flattened
from lookalike.experiment.trainer import make_trainer
from lookalike.parts import call
from lookalike.training.images import Classes

GROUPS = ("model", "data", "backbone", "optimizer", "scheduler", "augmentation", "trainer", "rerank")
# Any word is a possible path or separator; the readers' own tests cover those that lead nowhere.
FREE_TEXT = (
    "path",
    "fit_path",
    "distractors",
    "hierarchy",
    "rotations",
    "label_separator",
    "name",
    "teacher",
    "_target_",
)
CHECKED_BY_READING = ("query_groups", "unseen_classes", "subset", "image_column", "label_column")


def keys_of(group):
    """Each key of each config file of the group, once for each class that it reaches."""
    offer_defaults()
    seen = set()
    with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        for file in sorted(ROOT.glob(f"conf/{group}/[!_]*.yaml")):
            config = OmegaConf.to_container(hydra.compose("train", [f"{group}={file.stem}"]), resolve=False)
            for key in flattened(config[group]):
                if (
                    key.rpartition(".")[2] not in (*FREE_TEXT, *CHECKED_BY_READING)
                    and (config[group].get("_target_"), key) not in seen
                ):
                    seen.add((config[group].get("_target_"), key))
                    yield config, key


def use(config, group, backbone, images):
    """As far as a run goes before it looks at an image."""
    if group == "model":
        build_model(config | {"seed": 0, "backbone": {"_target_": "torch.nn.Identity"}}).build(backbone, images)
        backbone.freeze()
    elif group == "data":
        build_data(config)
    elif group == "trainer":
        make_trainer(config["trainer"] | ({"accelerator": "cpu"} if config["trainer"]["accelerator"] == "gpu" else {}))
    elif group in ("backbone", "rerank"):
        build(config[group])
    else:
        weights = [torch.nn.Parameter(torch.ones(1))]
        arguments = {"optimizer": [weights], "scheduler": [torch.optim.SGD(weights), 10], "augmentation": [32, 2]}
        call(factory(config, group), *arguments[group])


@pytest.mark.parametrize("group", GROUPS)
def test_every_key_of_every_config_refuses_a_word_that_it_does_not_know(group):
    backbone, images = (
        tiny_backbone(),
        SimpleNamespace(classes=Classes("abc", np.arange(3), False, 9), has_unlabelled=False),
    )
    accepted, count = [], 0
    for config, key in keys_of(group):
        changed, count = OmegaConf.create({name: config[name] for name in GROUPS if config.get(name)}), count + 1
        OmegaConf.update(changed, f"{group}.{key}", "nonsense")
        try:
            use(OmegaConf.to_container(changed), group, backbone, images)
            accepted.append(f"{config[group].get('_target_')}: {key}")
        except LookalikeError as error:
            if "nonsense" not in str(error) and key.rpartition(".")[2] not in str(error):
                accepted.append(f"{config[group].get('_target_')}: {key} is not named in: {error}")
    assert count
    assert accepted == [], "\n".join(accepted)


def test_no_config_file_repeats_a_default_of_its_class():
    offer_defaults()
    with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        composed = hydra.compose("train").model
    assert {key.name for key in dataclasses.fields(HDSH)} >= {*composed} - {"_target_"} > {"num_bits", "damping"}
    assert "num_bits" not in (ROOT / "conf/model/hdsh.yaml").read_text()


@pytest.mark.parametrize(
    ("typed", "idle"),
    [
        (["model=spoc", "model.learning_rate=0.1", "optimizer=sgd", "model.hashing=lsh"], 3),
        (["model.backbone_learning_rate=0.1", "model.dim=8", "data.allow_partial=true", "trainer.logger=false"], 4),
        (["model=csq", "model.learning_rate=0.1", "optimizer=sgd", "scheduler=step", "model.num_bits=8"], 0),
    ],
)
def test_a_typed_key_without_effect_gets_a_note(lookalike, photos, typed, idle):
    shown = lookalike("train", *TINY, *folder_data(photos), *typed, "output_dir=run").err
    notes = [note for note in metrics("run")["notes"] if "has no effect" in note]
    assert len(notes) == idle
    assert all(note in shown and any(word.startswith(note.split()[0]) for word in typed) for note in notes)


def test_each_group_takes_any_target_and_the_learning_rate_is_logged(lookalike, photos, cold_cache):
    parts = (
        *("optimizer._target_=torch.optim.RMSprop", "optimizer.lr=0.004"),
        *("scheduler._target_=torch.optim.lr_scheduler.StepLR", "scheduler.step_size=1"),
        "augmentation._target_=torchvision.transforms.v2.RandomVerticalFlip",
    )
    result = lookalike.train("run", *folder_data(photos), "model=csq", *parts, "trainer.limit_train_batches=1")
    rates = [row["lr-RMSprop/head"] for row in read_csv("run/csv/version_0/metrics.csv")]
    assert [float(rate) for rate in rates if rate] == pytest.approx([0.004, 0.0004])
    assert result["images_encoded"] > 48 + 2 * 20  # augmented images do not come from the cache


@pytest.mark.parametrize(("choice", "augments"), [("none", False), ("randaugment", True)])
def test_the_augmentation_is_chosen_whatever_the_stages(lookalike, photos, choice, augments):
    def weights(run, *typed):
        lookalike.train(run, *folder_data(photos), "model=csq", "trainer.limit_train_batches=2", *typed)
        return read_checkpoint(Path(run, "last.ckpt")).encoder.head.hasher.weight

    stages = f"model.trainable_stages={int(not augments)}"
    assert (
        torch.equal(weights("a", stages, f"augmentation={choice}"), weights("b", stages, "model.augment=false"))
        != augments
    )


def test_a_diverged_run_fails_and_names_its_rates_and_no_command_takes_such_weights(lookalike, photos):
    command = "train", *TINY, *QUICK, *folder_data(photos), "model.trainable_stages=all", "output_dir=run"
    message = lookalike.refuses(*command, "model.backbone_learning_rate=1e30")
    assert "diverged" in message
    assert "1e+30 for the backbone" in message
    assert state("run") == "failed"
    assert not Path("run/model.ckpt").exists()

    lookalike.train("good", *folder_data(photos))
    content = torch.load("good/model.ckpt")
    content["state_dict"]["encoder.head.hasher.bias"][0] = torch.nan
    torch.save(content, "nan.ckpt")
    assert "not finite" in lookalike.refuses("index", photos, "index", "--checkpoint", "nan.ckpt")
    assert "not finite" in lookalike.refuses("eval", "checkpoint=nan.ckpt")


def test_a_missing_import_and_a_damaged_last_checkpoint_get_advice_that_helps(lookalike, photos, monkeypatch):
    Path("needy.py").write_text("import no_such_package\nclass Loss: ...\n")
    monkeypatch.syspath_prepend(".")
    command = "train", *TINY, *QUICK, *folder_data(photos), "output_dir=run"
    assert "no_such_package'. Install" in lookalike.refuses(*command, "model.loss._target_=needy.Loss")
    assert "PYTHONPATH" in lookalike.refuses(*command, "model.loss._target_=elsewhere.Loss")
    assert "Check the name" in lookalike.refuses(*command, "model.loss._target_=torch.nn.NoLoss")
    lookalike(*command)
    Path("run/last.ckpt").write_bytes(b"PK")
    Path("run/model.ckpt.1.partial").touch()
    assert "Delete it" in lookalike.refuses(*command, "resume=true", "trainer.max_epochs=3")
    assert not Path("run/model.ckpt.1.partial").exists()


def test_the_papers_hdsh_has_none_of_our_additions(lookalike, photos):
    typed = "experiment=hdsh_paper", "model.trainable_stages=0", "trainer.max_epochs=4"
    result = lookalike.train("run", *folder_data(photos), *typed)
    head = read_checkpoint(Path("run/model.ckpt")).encoder.head
    assert not head.class_input.damping.any()
    assert not head.hash_input.damping.any()
    assert not head.cosine_classifier
    with torch.no_grad():
        assert head.signatures(torch.rand(2, sum(head.hash_input.layers.sizes))).bit_weights is None
    assert result["provenance"]["loss"] == "LinearClassifierLoss"
    assert result["map"] > 2 * result["chance"]
