"""Views, teachers, and the two methods that need no labels."""

import shutil

import pytest
import torch
from support import folder_data, metrics, plain_trainer, tiny_backbone
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from lookalike import (
    HDSH,
    BiHalf,
    CIBHash,
    DeepHashing,
    Folder,
    GeM,
    LookalikeError,
    Manifest,
    MetricLearning,
    create_backbone,
)
from lookalike.methods.bihalf import BiHalfLoss
from lookalike.methods.cibhash import CIBHashLoss
from lookalike.nn.losses.distillation import distillation_loss


def gradient(loss, inputs):
    return torch.autograd.grad(loss, inputs)[0]


@pytest.fixture
def unlabelled(photos, tmp_path):
    (folder := tmp_path / "unlabelled").mkdir()
    for photo in photos.glob("*/*.jpg"):
        shutil.copy(photo, folder / f"{photo.parent.name}-{photo.name}")
    return folder


def test_cibhash_has_the_value_and_the_gradient_of_the_papers_formula():
    logits = torch.randn(10, 12, generator=torch.Generator().manual_seed(0), requires_grad=True)
    on = logits.sigmoid()
    codes, expected = on + (logits.sign() - on).detach(), 0
    for row in range(10):
        twin, others = (row + 5) % 10, [other for other in range(10) if other % 5 != row % 5]
        contrast = cross_entropy(cosine_similarity(codes[[row]], codes[[twin, *others]]) / 0.3, torch.tensor(0))
        p, q = on[row], on[twin].detach()
        expected = expected + (contrast + 0.5 * (p * (p / q).log() + (1 - p) * ((1 - p) / (1 - q)).log()).sum()) / 10
    ours = sum(CIBHashLoss(0.3, 0.5)(logits, torch.arange(10) % 5).values())
    torch.testing.assert_close((ours, gradient(ours, logits)), (expected, gradient(expected, logits)))


def test_bihalf_halves_each_bit_and_adds_the_papers_term_to_the_gradient():
    random = torch.Generator().manual_seed(0)
    units, features = (torch.randn(8, 6, generator=random) + 3).requires_grad_(), torch.randn(8, 5, generator=random)
    bits = torch.where(units > units.median(dim=0).values, 1.0, -1.0).requires_grad_()
    gaps = [cosine_similarity(rows[:, None], rows[None], dim=2) for rows in (bits, features)]
    expected = gradient((gaps[0] - gaps[1]).square().mean(), bits) + 6 * (units - bits) / 48
    torch.testing.assert_close(gradient(sum(BiHalfLoss(6)(units, None, features).values()), units), expected)


def test_distillation_is_zero_for_the_teachers_own_cosines_at_any_size():
    teacher = torch.randn(6, 3, generator=torch.Generator().manual_seed(0))
    assert distillation_loss(torch.cat([teacher, teacher], dim=1), teacher) == pytest.approx(0, abs=1e-5)
    assert distillation_loss(teacher.flip(0), teacher) > 0.5


@pytest.mark.parametrize("method", [CIBHash, BiHalf])
def test_no_label_is_read(photos, tmp_path, method):
    """The same rows give the same weights with their labels, with wrong ones and with none."""
    weights = []
    for label in (lambda photo: photo.parent.name, lambda photo: photo.stem, lambda photo: ""):
        rows = [f"{photo},{label(photo)},train" for photo in sorted(photos.glob("*/0[0-3].jpg"))]
        (table := tmp_path / f"{len(weights)}.csv").write_text("\n".join(["path,label,split", *rows]))
        torch.manual_seed(0)
        model = method(tiny_backbone())
        plain_trainer(max_epochs=1, limit_train_batches=2).fit(model, datamodule=Manifest(table, val_fraction=0))
        weights.append(model.encoder.head.state_dict())
    torch.testing.assert_close(weights[0], weights[1])
    torch.testing.assert_close(weights[0], weights[2])


class Watching(DeepHashing):
    def training_step(self, batch, batch_idx):
        images, labels = batch
        self.seen = images, labels, batch.features, self(images)
        return self.encoder.head(batch.features).square().mean()


@pytest.mark.parametrize("source", ["cached", "views", "own loader", "own views", "dict"])
def test_the_batch_of_a_subclass_has_images_that_give_its_features(photos, source):
    pixels = torch.rand(6, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    loaders = {
        "own loader": DataLoader(TensorDataset(pixels), 6),
        "own views": DataLoader([((image, image.flip(2)),) for image in pixels], 6),
        "dict": DataLoader([{"pixel_values": image, "name": "a"} for image in pixels], 6),
    }
    model = Watching(tiny_backbone(), views=1 if source == "cached" else 2, use_labels=False, learning_rate=0)
    data = {"train_dataloaders": loaders[source]} if source in loaders else {"datamodule": Folder(photos, batch_size=6)}
    plain_trainer(max_epochs=1, limit_train_batches=1).fit(model, **data)
    images, labels, features, embeddings = model.seen
    assert images.shape == (6 * model.views, 3, 64, 64)
    assert 0 <= images.min() < images.max() <= 1
    torch.testing.assert_close(model.encoder.head(features), embeddings, atol=1e-3, rtol=1e-3)
    assert labels.bincount().max() == model.views
    assert torch.equal(labels[:6], labels[-6:])
    assert torch.equal(images[:6], images[-6:]) == (model.views == 1)


class Asking(nn.Module):
    def __init__(self, in_features):
        super().__init__()
        self.in_features, self.decoder = in_features, nn.LazyLinear(in_features)

    def forward(self, embeddings, labels, features, images):
        self.shapes = features.shape[1:], images.shape[1:]
        return (self.decoder(embeddings) - features).square().mean()


@pytest.mark.parametrize("method", [DeepHashing, HDSH, MetricLearning])
def test_a_loss_gets_in_features_pooled_features_and_images_and_its_lazy_layers_learn(photos, method):
    model = method(tiny_backbone(), loss=Asking, **({"pooling": GeM()} if method is MetricLearning else {}))
    (trainer := plain_trainer(max_epochs=1, limit_train_batches=2)).fit(model, datamodule=Folder(photos))
    loss = model.criterion.loss
    assert loss.shapes == ((loss.in_features,), (3, 64, 64))
    assert trainer.optimizers[0].state[loss.decoder.weight]["exp_avg"].any()


@pytest.mark.parametrize("method", [MetricLearning, DeepHashing])
def test_a_student_comes_to_rank_as_its_teacher_without_labels(unlabelled, method):
    torch.manual_seed(1)
    teacher, gaps = create_backbone("test_convnext", "random", 64), []

    class Student(method):
        def training_step(self, batch, batch_idx):
            gaps.append(float(distillation_loss(self.own_head(batch.features), batch.teacher).detach()))
            return super().training_step(batch, batch_idx)

    model = Student(tiny_backbone(), teacher=teacher, learning_rate=0.01)
    plain_trainer(max_epochs=6).fit(model, datamodule=Folder(unlabelled))
    assert sum(gaps[-5:]) < 0.7 * sum(gaps[:5])
    assert not any("convnext" in name or "teacher" in name for name in model.state_dict())
    plain_trainer(max_epochs=1).fit(Student(tiny_backbone(), teacher=teacher), DataLoader(torch.rand(8, 3, 64, 64), 4))


@pytest.mark.usefixtures("cold_cache")
def test_a_teachers_output_is_cached_and_its_pictures_are_known(lookalike, photos, tmp_path):
    rows = [f"{photo},{photo.parent.name},train" for photo in sorted(photos.glob("*/*.jpg"))]
    (tmp_path / "all.csv").write_text("\n".join(["path,label,split", *rows]))
    lookalike.train("teacher", "model=multi_similarity", "backbone.image_size=48", "data=manifest", "data.path=all.csv")
    student = "model=hdsh", "model.teacher=teacher/model.ckpt", *folder_data(photos)
    lookalike.train("first", *student)
    assert metrics("first")["images_encoded"] == 48
    assert metrics("first")["marks"] == ["Trained on the labels of images that it then retrieves"]
    assert lookalike.train("second", *student, "model.teacher_weight=8")["images_encoded"] == 0
    assert metrics("second")["curves"][0]["train/teacher"] > metrics("first")["curves"][0]["train/teacher"] > 0


def test_what_needs_labels_says_so(unlabelled):
    for model in (DeepHashing(tiny_backbone(), use_labels=False), HDSH(tiny_backbone(), teacher=tiny_backbone())):
        with pytest.raises(LookalikeError, match="needs labels"):
            plain_trainer().fit(model, datamodule=Folder(unlabelled))
