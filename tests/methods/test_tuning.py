"""Fine-tuning: the recipe, the blend, averages and adapters."""

from pathlib import Path

import peft
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EMAWeightAveraging, ModelCheckpoint
from support import folder_data, metrics, plain_trainer, read_csv, tiny_backbone
from torch.utils.data import DataLoader

from lookalike import CSQ, HDSH, Folder, MetricLearning, create_backbone
from lookalike.checkpoint.file import read_checkpoint
from lookalike.losses import MultiSimilarityMiner
from lookalike.training.trial import best_index

pytestmark = pytest.mark.usefixtures("lookalike")


def fitted(model, data, *callbacks, ckpt_path=None, **settings):
    trainer = plain_trainer(*callbacks, **{"limit_train_batches": 3} | settings)
    trainer.fit(model, data, ckpt_path=ckpt_path)
    trainer.save_checkpoint("model.ckpt")
    return trainer


def moved(backbone):
    """How far each tensor is from where it began."""
    start = tiny_backbone().state_dict()
    assert start.keys() == backbone.state_dict().keys()
    return {name: now - start[name] for name, now in backbone.state_dict().items() if not now.equal(start[name])}


def saved_backbone(path="model.ckpt"):
    return read_checkpoint(Path(path)).encoder.extractor.backbone


def test_the_recipe(photos):
    class Lengths(pl.Callback):
        def on_before_zero_grad(self, trainer, model, optimizer):
            if gradients := [weight.grad for weight in model.parameters() if weight.grad is not None]:
                lengths.append(float(torch.nn.utils.get_total_norm(gradients)))

    def loud(embeddings, labels):
        return 1e4 * embeddings.square().mean()

    lengths, backbone = [], tiny_backbone()
    model = CSQ(backbone, trainable_stages=2, blend=1, backbone_learning_rate=0.01, layer_decay=0.5, scheduler=None)
    model.loss = loud
    groups = fitted(model, Folder(photos), Lengths()).optimizers[0].param_groups
    assert all(group["weight_decay"] == 1e-4 * (weight.ndim > 1) for group in groups for weight in group["params"])
    rates = {weight: group["lr"] for group in groups for weight in group["params"]}
    assert [rates[stage[0].conv1.weight] for stage in (backbone.network.layer3, backbone.network.layer4)] == [
        0.005,
        0.01,
    ]
    assert [min(lengths), max(lengths)] == pytest.approx([1, 1], abs=1e-3)
    assert moved(backbone) and not any("running" in name for name in moved(backbone))

    fitted(CSQ(backbone := tiny_backbone(), trainable_stages=1, blend=1, frozen_batch_norm=False), Folder(photos))
    assert any("running" in name for name in moved(backbone))


@pytest.mark.parametrize("options", [{"trainable_stages": 1}, {"trainable_stages": 2, "lora_rank": 2}])
def test_every_checkpoint_and_figure_is_of_the_blend_and_training_resumes_from_the_unblended(photos, options):
    def run(blend, folder, **resuming):
        pl.seed_everything(0)
        model = HDSH(tiny_backbone(), bytes=8, blend=blend, **options)
        trainer = fitted(model, data, ModelCheckpoint(folder, "{epoch}", save_top_k=-1), **resuming)
        return moved(model.backbone), float(trainer.callback_metrics["val/map"])

    data = Folder(photos, val_fraction=0.4)
    (whole, _), (half, validated) = run(1, "whole"), run(0.5, "half")
    assert whole
    for name in whole:
        assert float(half[name].norm()) == pytest.approx(float(whole[name].norm()) / 2, rel=0.1)
    for path in ("model.ckpt", "half/epoch=1.ckpt"):
        torch.testing.assert_close(moved(saved_backbone(path)), half)
        (again,) = plain_trainer().validate(HDSH.load_from_checkpoint(path), data, verbose=False)
        assert again["val/map"] == pytest.approx(validated, abs=1e-6)
    torch.testing.assert_close(run(0.5, "resumed", ckpt_path="half/epoch=0.ckpt")[0], half)


@pytest.mark.parametrize(
    ("seen", "unseen", "place"),
    [([5, 7, 8], [5, 6, 6], 2), ([5, 7, 9], [5, 5, 4.9], 1), ([5, 7, 9], [5, 4, 3], 0), ([5, 5, 5], [5, 5, 5], 2)],
)
def test_the_best_blend_harms_neither_kind_of_class(seen, unseen, place):
    assert best_index({"seen": seen, "unseen": unseen}) == place


def test_a_loss_within_the_noise_does_not_forbid_a_gain():
    assert best_index({"seen": [0.86, 0.85, 0.84], "unseen": [0.6, 0.7, 0.8]}) == 1


def test_the_choice_is_the_same_under_any_trainer_and_its_curves_are_shown(lookalike, eight_classes):
    keys = "model=multi_similarity", "model.trainable_stages=1", "trainer.limit_train_batches=3"
    result = lookalike.train("run", *folder_data(eight_classes), *keys)
    curves = result["provenance"]["blend_curves"]
    assert len(set(curves["map_unseen"])) > 1
    logged = [row for row in read_csv("run/csv/version_0/metrics.csv") if row["blend/share"]]
    assert [float(row["blend/map_unseen"]) for row in logged] == pytest.approx(curves["map_unseen"])
    page = Path("run/report.html").read_text()
    assert all(text in page for text in ("chose the blend", "images a second in training", "peak memory"))
    assert 0 < result["data_wait_share"] < 1

    pl.seed_everything(0)
    fitted(
        model := MetricLearning(create_backbone("test_resnet", "random", 64), trainable_stages=1), Folder(eight_classes)
    )
    assert model.provenance["blend"] == result["blend"]
    assert model.provenance["blend_curves"]["map_unseen"] == pytest.approx(curves["map_unseen"], abs=1e-4)


@pytest.mark.parametrize("own_loader", [False, True])
def test_training_that_only_harms_leaves_the_pretrained_weights(eight_classes, own_loader):
    def scramble(embeddings, labels):
        similar = (labels[:, None] == labels).float()
        return ((similar / similar.sum() - (1 - similar) / (1 - similar).sum()) * (embeddings @ embeddings.T)).sum()

    data = Folder(eight_classes, val_fraction=0.3)
    if own_loader:
        images, labels = next(iter(Folder(eight_classes, batch_size=64).predict_dataloader()))
        data = DataLoader(list(zip(images[:, :, ::4, ::4], labels, strict=True)), 32, shuffle=True)
    pl.seed_everything(0)
    model = MetricLearning(tiny_backbone(), loss=scramble, trainable_stages=4, backbone_learning_rate=1)
    fitted(model, data)
    assert (model.provenance["blend"], moved(saved_backbone())) == (0, {})


def test_frozen_stages_run_once_and_the_cache_changes_no_result(photos, cold_cache):
    def run(**options):
        pl.seed_everything(0)
        model = MetricLearning(tiny_backbone(), trainable_stages=1, blend=1, **options)
        fitted(model, Folder(photos))
        return model.run_log.images_encoded, moved(model.backbone)

    (first, weights), (second, _), (_, uncached) = run(), run(), run(cache=False)
    assert (first, second) == (24, 0)
    torch.testing.assert_close(uncached, weights, atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{}, {"trainable_stages": 1, "blend": 0.5}])
def test_with_a_running_average_the_saved_model_is_the_one_that_was_validated(lookalike, photos, options):
    def run(*callbacks):
        pl.seed_everything(0)
        model = CSQ(tiny_backbone(), **options)
        return model, fitted(model, data, *callbacks)

    data = Folder(photos, val_fraction=0.4)
    plain, _ = run()
    model, trainer = run(EMAWeightAveraging(decay=0.9))
    assert not torch.allclose(model.encoder.head.hasher.weight, plain.encoder.head.hasher.weight, atol=1e-3)
    validated = float(trainer.callback_metrics["val/map"])
    for scorer, scored in [(trainer, model), (plain_trainer(), CSQ.load_from_checkpoint("model.ckpt"))]:
        assert scorer.validate(scored, data, verbose=False)[0]["val/map"] == pytest.approx(validated, abs=1e-6)

    common = *folder_data(photos), "data.val_fraction=0.4"
    average = "+callbacks.ema._target_=pytorch_lightning.callbacks.EMAWeightAveraging", "+callbacks.ema.decay=0.9"
    result = lookalike.train("run", *common, "model=csq", *average, *(f"model.{k}={v}" for k, v in options.items()))
    lookalike("eval", "checkpoint=run/model.ckpt", *common, "trainer.precision=32", "output_dir=again")
    assert [metrics("again")[name] for name in ("map", "val_map")] == pytest.approx([result["map"], result["val_map"]])


@pytest.mark.parametrize("kind", ["peft", "flags"])
def test_a_users_own_adapters_learn_and_nothing_else_does(photos, kind):
    backbone = tiny_backbone()
    if kind == "peft":
        peft.inject_adapter_in_model(peft.LoraConfig(r=2, target_modules=["layer3.0.downsample.1"]), backbone.network)
    else:
        backbone.network.layer3[0].downsample[1].requires_grad_(True)
    fitted(CSQ(backbone, blend=1), Folder(photos))
    assert list(moved(saved_backbone())) == ["network.layer3.0.downsample.1.weight"]


def test_multi_similarity_mines_but_where_stages_learn_without_a_head(photos):
    def mines(**options):
        fitted(model := MetricLearning(tiny_backbone(), blend=1, **options), Folder(photos), max_epochs=1)
        return model.criterion.miner is not None

    assert mines()
    assert mines(trainable_stages=1, refit_head=False)
    assert mines(trainable_stages=1, miner=MultiSimilarityMiner(0.1))
    assert not mines(trainable_stages=1)
