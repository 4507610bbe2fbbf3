"""Each method gains from what it learns or fits, on images that it has not seen.

An image's pixels are its features. A few loud directions say nothing of its class, so an untrained model ranks badly.
"""

import hydra
import pytest
import torch
from omegaconf import OmegaConf
from support import ROOT, plain_trainer
from torch.utils.data import DataLoader, TensorDataset

from lookalike import ITQ, BiHalf, CIBHash, SPoC
from lookalike.experiment.build import build_model
from lookalike.experiment.config import CONFIG_MODULE, offer_defaults

CLASSES, GAIN = 6, 0.05


class Standstill(torch.optim.SGD):
    def step(self, closure):
        return closure()


@pytest.fixture(scope="module")
def loaders():
    random, labels = torch.Generator().manual_seed(0), torch.arange(360) % CLASSES
    means, loud = torch.randn(CLASSES, 768, generator=random), torch.randn(4, 768, generator=random)
    noise = 2 * torch.randn(360, 4, generator=random) @ loud + 0.5 * torch.randn(360, 768, generator=random)
    images = (116 + 6 * (means[labels] + noise)).clamp(0, 255).to(torch.uint8).view(-1, 3, 16, 16)
    return [
        DataLoader(TensorDataset(images[part], labels[part]), 48, shuffle=True)
        for part in (slice(240), slice(240, None))
    ]


def configs():
    offer_defaults()
    with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        for file in sorted(ROOT.glob("conf/model/[!_]*.yaml")):
            config = OmegaConf.to_container(hydra.compose("train", [f"model={file.stem}"]), resolve=False)
            if config["model"].get("use_labels") and config["model"].get("scoring") != "hash":
                yield pytest.param(config, id=file.stem)


def gain(config, loaders, optimizer=None):
    """Damping would find the loud directions without a step, and so would a cosine classifier's start."""
    plain = {"damping": False, "cosine_classifier": False, "num_stages": 1, "grid": 1, "trainable_stages": 0}
    plain["learning_rate"] = 0.001 if "grid" in config["model"] else 0.01
    keys = config["model"] | {key: value for key, value in plain.items() if key in config["model"]}
    scores = []
    for epochs in (0, 12):
        model = build_model(config | {"model": keys, "backbone": {"_target_": "torch.nn.Flatten"}})
        model.optimizer, model.fast_backbone = optimizer or model.optimizer, False
        trainer = plain_trainer(max_epochs=epochs)
        trainer.fit(model, loaders[0])
        scores.append(trainer.test(model, loaders[1], verbose=False)[0]["test/map"])
    return scores[1] - scores[0]


@pytest.mark.parametrize("config", list(configs()))
def test_a_method_that_learns_gains_by_its_steps_and_by_nothing_else(config, loaders):
    assert gain(config, loaders) > GAIN > gain(config, loaders, Standstill)


@pytest.mark.parametrize("method", [CIBHash, BiHalf])
def test_a_method_without_labels_gains_by_its_steps_and_by_nothing_else(method):
    """Here nothing is loud, but each view has noise of its own, which 16 random bits mostly code."""
    random, labels = torch.Generator().manual_seed(0), torch.arange(360) % CLASSES
    means = torch.randn(CLASSES, 768, generator=random)
    first, second = (
        (116 + 12 * (means[labels] + 2 * torch.randn(360, 768, generator=random))).byte().view(-1, 3, 16, 16)
        for _ in range(2)
    )
    views = [(pair,) for pair in zip(first, second, strict=True)] if method is CIBHash else first

    def score(**options):
        torch.manual_seed(0)
        model = method(torch.nn.Flatten(), num_bits=16, fast_backbone=False, **options)
        (trainer := plain_trainer(max_epochs=12)).fit(model, DataLoader(views[:240], 48, shuffle=True))
        return trainer.test(model, DataLoader(TensorDataset(first[240:], labels[240:]), 48), verbose=False)[0][
            "test/map"
        ]

    assert score() > score(optimizer=Standstill) + GAIN


@pytest.mark.parametrize(
    ("method", "fitted", "plain"),
    [(SPoC, {"dim": 9}, {"whiten": False}), (ITQ, {"damping": True}, {}), (ITQ, {"whiten": True, "dim": 9}, {})],
)
def test_what_a_method_fits_helps_on_other_images(loaders, method, fitted, plain):
    scores = []
    for options in (plain, fitted):
        (trainer := plain_trainer()).fit(model := method(torch.nn.Flatten(), **options), loaders[0])
        scores.append(trainer.test(model, loaders[1], verbose=False)[0]["test/map"])
    assert scores[1] > scores[0] + GAIN
