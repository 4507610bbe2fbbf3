"""The methods under a Trainer that knows nothing of Lookalike."""

import math
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from support import folder_data, metrics, plain_trainer, read_csv, tiny_backbone

import lookalike as library
from lookalike import CSQ, HDSH, DeepHashing, Folder, LookalikeError, SPoC
from lookalike.images.augment import LightAugmentation
from lookalike.training.optim import step_schedule

pytestmark = pytest.mark.usefixtures("lookalike")

CODEBOOK = {"num_centres": 4, "local_dim": 8}
METHODS = {name: {} for name in ("HDSH", "SPoC", "OrthoHash", "MetricLearning", "LearntMultilayer", "ITQ", "RMac")}
METHODS |= {"CSQ": {"trainable_stages": 1}, "VLAD": CODEBOOK, "BagOfFeatures": {"num_centres": 16}}


@pytest.mark.parametrize("name", METHODS)
def test_fit_test_save_and_load_agree_with_eval(lookalike, photos, name):
    method, data, trainer = getattr(library, name), Folder(path=photos), plain_trainer(limit_train_batches=3)
    model = method(backbone=tiny_backbone(), **METHODS[name])
    trainer.fit(model, datamodule=data)
    (tested,) = trainer.test(model, datamodule=data, verbose=False)
    trainer.save_checkpoint("model.ckpt")
    lookalike("eval", "checkpoint=model.ckpt", *folder_data(photos), "trainer.precision=32", "output_dir=again")
    assert tested["test/map"] == pytest.approx(metrics("again")["map"], abs=1e-6)

    loaded = method.load_from_checkpoint("model.ckpt")
    assert loaded.hparams.items() >= METHODS[name].items()
    images, _ = next(iter(Folder(path=photos, batch_size=2).predict_dataloader()))
    torch.testing.assert_close(loaded(images), model.eval()(images))


@pytest.mark.parametrize("method", [HDSH, SPoC])
def test_lightnings_own_callbacks_and_entry_points(photos, method):
    data, model = Folder(path=photos, val_fraction=0.3, batch_size=7), method(backbone=tiny_backbone())
    plain_trainer(fast_dev_run=True).fit(method(backbone=tiny_backbone()), datamodule=data)
    best, stop = ModelCheckpoint(".", monitor="val/map", mode="max"), EarlyStopping("val/map", 1, 1, mode="max")
    trainer = plain_trainer(best, stop, LearningRateMonitor(), max_epochs=9, logger=CSVLogger("."), log_every_n_steps=1)
    trainer.fit(model, datamodule=data)
    assert trainer.current_epoch == (2 if method is HDSH else 1)
    assert any(name.startswith("lr-") for name in read_csv("lightning_logs/version_0/metrics.csv")[0])

    fresh = method(backbone=tiny_backbone())
    (validated,) = plain_trainer().validate(fresh, datamodule=data, ckpt_path=best.best_model_path, verbose=False)
    assert validated["val/map"] == pytest.approx(float(best.best_model_score))
    resumed = plain_trainer(max_epochs=3)
    resumed.fit(method(backbone=tiny_backbone()), datamodule=data, ckpt_path=best.best_model_path)
    assert resumed.global_step > trainer.global_step

    # Some are in the cache and some are not, and the order must not show it.
    from_cache = torch.cat(trainer.predict(model, datamodule=data))
    model.cache = False
    torch.testing.assert_close(from_cache, torch.cat(trainer.predict(model, datamodule=data)), atol=1e-4, rtol=0)
    assert len(from_cache) == 48


def test_trainable_stages_really_train_and_the_others_do_not(photos):
    backbone = tiny_backbone()
    before = {name: value.clone() for name, value in backbone.state_dict().items()}
    plain_trainer(max_steps=3).fit(HDSH(backbone=backbone, trainable_stages=1, blend=1), datamodule=Folder(path=photos))
    changed = {name for name, value in backbone.state_dict().items() if not torch.equal(value, before[name])}
    assert {name.split(".")[1] for name in changed} == {"layer4"}
    assert any(name.endswith("conv1.weight") for name in changed)


@pytest.mark.parametrize(("precision", "dtype"), [("32-true", torch.float32), ("bf16-mixed", torch.bfloat16)])
def test_the_trainers_precision_is_obeyed(photos, precision, dtype):
    backbone, seen = tiny_backbone(), set()
    backbone.network.layer1.register_forward_hook(lambda _, x, y: seen.add(y.dtype) if len(y) > 1 else None)
    plain_trainer(max_steps=1, precision=precision).fit(CSQ(backbone=backbone, cache=False), datamodule=Folder(photos))
    assert seen == {dtype}
    with pytest.raises(LookalikeError, match="bf16-mixed"):
        plain_trainer(precision="bf16-true").fit(CSQ(backbone=backbone), datamodule=Folder(photos))


@pytest.mark.parametrize(
    ("parts", "rates"),
    [
        ({"scheduler": None}, [0.01] * 4),
        ({"scheduler": step_schedule}, [0.01, 0.01, 0.001, 0.0001]),
        ({"scheduler": partial(torch.optim.lr_scheduler.StepLR, step_size=1, gamma=0.5)}, [0.01, 0.01, 0.005, 0.005]),
        (
            {"optimizer": partial(torch.optim.SGD, lr=0.5)},
            [0.25 * (1 + math.cos(math.pi / 8)), 0.25 * (1 + 0.5**0.5), 0.25, 0.25 * (1 - 0.5**0.5)],
        ),
    ],
)
def test_the_optimiser_and_the_schedule_are_passed_in(photos, parts, rates):
    model, seen = DeepHashing(backbone=tiny_backbone(), **parts), []
    model.on_before_optimizer_step = lambda optimizer: seen.append(optimizer.param_groups[0]["lr"])
    plain_trainer(limit_train_batches=2).fit(model, datamodule=Folder(photos))
    assert seen == pytest.approx(rates)


def test_a_cosine_without_an_end_is_refused_and_so_is_an_unfitted_model(photos):
    with pytest.raises(LookalikeError, match="max_steps"):
        plain_trainer(max_epochs=-1).fit(CSQ(backbone=tiny_backbone()), datamodule=Folder(photos))
    with pytest.raises(LookalikeError, match=r"trainer\.fit first"):
        plain_trainer().test(SPoC(backbone=tiny_backbone()), Folder(photos).test_dataloader())


def test_loaders_work_with_no_model_and_leave_the_random_stream_alone(photos):
    data = Folder(path=photos, batch_size=8, samples_per_class=4, augmentation=partial(LightAugmentation))
    batches = iter(data.train_dataloader())
    before = torch.get_rng_state()
    images, labels = next(batches)
    assert torch.equal(torch.get_rng_state(), before)
    assert (images.shape, images.dtype) == ((8, 3, 224, 224), torch.float32)
    assert labels.unique(return_counts=True)[1].tolist() == [4, 4]
    torch.testing.assert_close(next(iter(data.train_dataloader()))[0], images)


def test_importing_changes_no_limit_of_pillows_and_no_warning_filter():
    script = (
        "import warnings, PIL.Image as P; limit = P.MAX_IMAGE_PIXELS; import lookalike.images.decode\n"
        "assert P.MAX_IMAGE_PIXELS == limit and 'Bomb' not in str(warnings.filters)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False, cwd=Path.cwd()).returncode == 0
