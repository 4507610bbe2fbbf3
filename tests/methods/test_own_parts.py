"""A user's own loader, backbone, head, pooling and loss."""

import sys
from pathlib import Path

import pytest
import torch
from pytorch_metric_learning import losses, miners
from support import folder_data, metrics, plain_trainer, tiny_backbone
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from lookalike import (
    CSQ,
    HDSH,
    DeepHashing,
    Folder,
    GeM,
    LookalikeError,
    LookalikeWarning,
    MetricLearning,
    PhotoIndex,
    SPoC,
    register,
    update_index,
)
from lookalike.nn import registry
from lookalike.nn.functional import pooling
from lookalike.nn.heads.hdsh import HdshHead


@pytest.fixture(autouse=True)
def _nothing_registered(lookalike, monkeypatch):
    monkeypatch.setattr(registry, "_parts", {})
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def pictures(photos):
    images, labels = zip(*ImageFolder(photos, v2.Compose([v2.Resize((64, 64)), v2.PILToTensor()])), strict=True)
    return torch.stack(images), torch.tensor(labels)


def loader(*tensors, **options):
    return DataLoader(TensorDataset(*tensors), batch_size=16, **options)


def fitted(model, *data, **settings):
    trainer = plain_trainer(**{"limit_train_batches": 3} | settings)
    trainer.fit(model, *data)
    trainer.save_checkpoint("model.ckpt")
    return trainer


class Small(nn.Module):
    def __init__(self, width=12):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, width, 5, 4), nn.Conv2d(width, width, 3, 2)

    def forward(self, images):
        return self.last(self.first(images).relu()).relu()


@pytest.mark.parametrize("method", [HDSH, SPoC])
def test_an_own_loader_gives_one_result_in_any_form_of_pixels(pictures, method):
    images, labels = pictures
    forms = [images, images / 255, images.float(), tiny_backbone().preprocessing.normalise(images)]
    results = []
    for form in forms:
        torch.manual_seed(0)
        model = method(backbone=tiny_backbone())
        data, others = (loader(form[half::2], 10 * labels[half::2] + 3) for half in (0, 1))
        results.append(fitted(model, data).test(model, others, verbose=False)[0]["test/map"])
        assert any("taken to be" in note for note in model.notes) == form.is_floating_point()
    assert results == pytest.approx([results[0]] * 4, abs=2e-3)
    assert results[0] > 0.45


def test_only_the_images_that_an_own_sampler_draws_are_fitted_on(pictures):
    model = HDSH(backbone=tiny_backbone())
    fitted(model, loader(*pictures, sampler=SubsetRandomSampler(range(12, 36))))
    assert model.encoder.head.class_names == ["1", "2"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda images, labels: (images.permute(0, 2, 3, 1), labels), "images of the shape"),
        (lambda images, labels: (images, labels + 0.5), "labels of the shape"),
        (lambda images, labels: (images,), "needs labels"),
        (lambda images, labels: (images, labels - 1), "has no label"),
    ],
)
def test_a_wrong_batch_names_the_cause(pictures, change, cause):
    with pytest.raises(LookalikeError, match=cause):
        fitted(CSQ(backbone=tiny_backbone()), loader(*change(*pictures)))


@pytest.mark.parametrize("ending", [[], [nn.AdaptiveAvgPool2d(1), nn.Flatten()]], ids=["map", "vector"])
@pytest.mark.parametrize("method", [HDSH, SPoC])
@pytest.mark.usefixtures("in_float32")
def test_torchs_own_layers_are_a_backbone_that_reopens_alone(pictures, photos, method, ending):
    network = nn.Sequential(nn.Conv2d(3, 12, 5, 4), nn.BatchNorm2d(12), nn.ReLU(), *ending)
    model = method(backbone=network)
    fitted(model, loader(*pictures))
    update_index(photos, "index", checkpoint="model.ckpt")
    assert PhotoIndex("index").search(photos / "coffee/00.jpg")[0].name == "coffee/00.jpg"
    torch.testing.assert_close(method.load_from_checkpoint("model.ckpt")(pictures[0]), model.eval()(pictures[0]))


def test_any_module_trains_as_a_backbone_and_takes_its_weights_back(pictures):
    network = Small()
    model, before = CSQ(backbone=network, trainable_stages=1), [part.clone() for part in network.parameters()]
    with pytest.warns(LookalikeWarning, match=r"register\(Small\)"):
        fitted(model, loader(*pictures))
    assert list(map(torch.equal, before, network.parameters())) == [True, True, False, False]
    with pytest.raises(LookalikeError, match="Small"):
        CSQ.load_from_checkpoint("model.ckpt")
    loaded = CSQ.load_from_checkpoint("model.ckpt", backbone=Small())
    torch.testing.assert_close(loaded(pictures[0]), model.eval()(pictures[0]))


def test_a_subclass_of_a_head_reopens_once_it_is_registered(lookalike, photos):
    class Doubled(HdshHead):
        def forward(self, features):
            return 2 * super().forward(features)

    model = HDSH(backbone=tiny_backbone(), head=Doubled)
    with pytest.warns(LookalikeWarning, match="Doubled"):
        (tested,) = fitted(model, Folder(photos)).test(model, Folder(photos), verbose=False)
    command = "eval", "checkpoint=model.ckpt", *folder_data(photos), "trainer.precision=32"
    message = lookalike.refuses(*command, "output_dir=a")
    assert "lookalike.register(Doubled)" in message
    assert "damaged" not in message
    register(Doubled)
    lookalike(*command, "output_dir=b")
    assert metrics("b")["map"] == pytest.approx(tested["test/map"])


@pytest.mark.parametrize("way", ["variable", "entry point"])
def test_a_command_finds_a_class_through_a_variable_or_an_entry_point(lookalike, photos, monkeypatch, way):
    module = f"heads_by_{way[:5]}"
    Path(f"{module}.py").write_text(
        "import lookalike, torch\n@lookalike.register\nclass Wide(torch.nn.Sequential):\n"
        "    def __init__(self, in_features, out_features, hidden=9):\n"
        "        super().__init__(torch.nn.Linear(in_features, hidden), torch.nn.Linear(hidden, out_features))\n"
    )
    monkeypatch.syspath_prepend(".")
    lookalike.train(
        "run", *folder_data(photos), "model=csq", f"model.head._target_={module}.Wide", "model.head.hidden=5"
    )
    registry._parts.clear()  # as in a new process
    monkeypatch.delitem(sys.modules, module)
    assert "LOOKALIKE_PARTS" in lookalike.refuses("index", photos, "index", "--checkpoint", "run/model.ckpt")
    if way == "variable":
        monkeypatch.setenv("LOOKALIKE_PARTS", module)
    else:
        Path("heads-1.dist-info").mkdir()
        Path("heads-1.dist-info/METADATA").write_text("Name: heads\nVersion: 1\n")
        Path("heads-1.dist-info/entry_points.txt").write_text(f"[lookalike.parts]\nwide = {module}:Wide\n")
    registry._load_plugins.cache_clear()
    assert "48 added" in lookalike("index", photos, "index", "--checkpoint", "run/model.ckpt").out


def test_a_head_that_would_come_back_as_another_is_refused_before_training(photos):
    @register
    class Forgetful(nn.Linear):
        def __init__(self, in_features, out_features):
            super().__init__(in_features, out_features)
            self.shift = torch.randn(out_features)  # not a buffer

        def forward(self, features):
            return super().forward(features) + self.shift

    trainer = plain_trainer()
    with pytest.raises(LookalikeError, match="other embeddings"):
        trainer.fit(DeepHashing(backbone=tiny_backbone(), head=Forgetful), Folder(photos))
    assert trainer.global_step == 0
    with pytest.raises(LookalikeError, match="should give 64 numbers"):
        trainer.fit(DeepHashing(backbone=tiny_backbone(), head=nn.Linear(3, 64)), Folder(photos))


def test_a_pooling_can_be_passed_registered_or_learnt_and_a_broken_one_breaks_no_other(photos, monkeypatch, cold_cache):
    def median(maps):
        return maps.flatten(2).median(dim=2).values

    def embeddings(model):
        return torch.cat(fitted(model, Folder(photos)).predict(model, Folder(photos)))

    monkeypatch.setattr(pooling, "broken_pool", lambda maps: 1 / 0, raising=False)
    with pytest.warns(LookalikeWarning, match="median"):
        passed = embeddings(SPoC(backbone=tiny_backbone(), pooling=median))
    register(median)
    torch.testing.assert_close(embeddings(SPoC(backbone=tiny_backbone(), pooling="median")), passed)
    embeddings(MetricLearning(backbone=tiny_backbone(), pooling=(gem := GeM(3.0))))
    assert gem.exponent != 3
    (loaded,) = (part for part in MetricLearning.load_from_checkpoint("model.ckpt").modules() if isinstance(part, GeM))
    assert loaded.exponent == gem.exponent


def test_the_librarys_losses_and_miners_train_unchanged_with_their_parameters(photos):
    loss = losses.ProxyAnchorLoss(4, 16)
    before = loss.proxies.detach().clone()
    fitted(MetricLearning(backbone=tiny_backbone(), dim=16, loss=loss), Folder(photos))
    assert not torch.equal(loss.proxies, before)
    assert MetricLearning.load_from_checkpoint("model.ckpt").hparams.dim == 16

    miner, batches = miners.BatchHardMiner(), []
    miner.register_forward_hook(lambda _, inputs, mined: batches.append(inputs[1].tolist()))
    fitted(
        MetricLearning(backbone=tiny_backbone(), loss=losses.TripletMarginLoss(), miner=miner),
        Folder(photos, batch_size=8),
    )
    assert len(batches) == 6
    assert all(len({*batch[:4]}) == len({*batch[4:]}) == 1 for batch in batches)  # four of a class, unasked


def test_several_labels_reach_pair_losses_and_are_refused_by_name_for_the_others(pictures):
    images, labels = pictures
    rows = torch.cat([nn.functional.one_hot(labels), (labels < 2)[:, None]], dim=1)
    for model in (HDSH(backbone=tiny_backbone()), MetricLearning(backbone=tiny_backbone())):
        (tested,) = fitted(model, loader(images, rows, shuffle=True)).test(model, loader(images, rows), verbose=False)
        assert tested["test/map"] > tested["test/chance"] + 0.2
    with pytest.raises(LookalikeError, match="ArcFaceLoss takes one class"):
        fitted(MetricLearning(backbone=tiny_backbone(), loss=losses.ArcFaceLoss), loader(images, rows))


def test_a_loss_can_ask_for_ids(photos, pictures):
    class Bank(nn.Module):
        def __init__(self, num_images):
            super().__init__()
            self.register_buffer("labels", torch.full((num_images,), -1))

        def forward(self, embeddings, labels, ids):
            assert ((self.labels[ids] == labels) | (self.labels[ids] < 0)).all()
            self.labels[ids] = labels
            return embeddings.square().mean()

    model = DeepHashing(backbone=tiny_backbone(), loss=Bank)
    fitted(model, Folder(photos, val_fraction=0))
    assert model.criterion.loss.labels.bincount().tolist() == [6] * 4
    fitted(DeepHashing(backbone=tiny_backbone(), loss=Bank), loader(*pictures, torch.arange(48), shuffle=True))
    with pytest.raises(LookalikeError, match=r"\(images, labels, ids\)"):
        fitted(DeepHashing(backbone=tiny_backbone(), loss=Bank), loader(*pictures))


def test_a_loaded_model_trains_on_towards_the_same_centres(photos):
    first = CSQ(backbone=tiny_backbone(), num_bits=12)
    fitted(first, Folder(photos))
    fitted(second := CSQ.load_from_checkpoint("model.ckpt"), Folder(photos))
    assert torch.equal(second.criterion.loss.centres, first.criterion.loss.centres)


def test_a_loaders_range_is_settled_once_and_kept(pictures):
    images, labels = pictures
    normalise, grey = tiny_backbone().preprocessing.normalise, torch.full((1, 3, 64, 64), 150).byte()
    trainer = fitted(model := SPoC(tiny_backbone()), loader(normalise(images), labels))
    expected = model.eval()(grey)
    torch.testing.assert_close(SPoC.load_from_checkpoint("model.ckpt")(normalise(grey)), expected, atol=1e-3, rtol=0)
    alone, _ = trainer.predict(model, DataLoader(TensorDataset(normalise(torch.cat([grey, images[:1]])))))
    torch.testing.assert_close(alone, expected, atol=1e-3, rtol=0)
