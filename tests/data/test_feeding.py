from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional

from lookalike import Folder
from lookalike.data.loading import Draws, Inputs
from lookalike.images import preprocess
from lookalike.images.augment import LightAugmentation
from lookalike.images.preprocess import Preprocessing

INPUTS = Inputs(Preprocessing(28), draws=Draws(), caches_pixels=True, augment=True)


def test_a_batch_is_cropped_flipped_and_jittered_as_torchvision_does_it():
    images = torch.randint(60, 160, (1, 3, 32, 32), generator=torch.Generator().manual_seed(0))
    right_half_mirrored = torch.tensor([[-0.5, 0, 0.5, 0, 0.5, -0.5, 1.1, 0.9, 1.05]])
    found = LightAugmentation(16, functional.InterpolationMode.BILINEAR).on_batch(images, right_half_mirrored)
    expected = functional.adjust_brightness(images[:, :, :16, 16:].flip(3) / 255, 1.1)
    expected = functional.adjust_contrast(functional.adjust_saturation(expected, 1.05), 0.9)
    torch.testing.assert_close(found, 255 * expected, atol=0.05, rtol=0)


def test_crops_stay_inside_the_picture_and_cover_the_stated_shares():
    width, _, x, _, height, y = LightAugmentation.draw(5000, seed=0)[:, :6].T
    assert max((width.abs() + x.abs()).max(), (height + y.abs()).max()) <= 1 + 1e-6
    assert [float(end) for end in (width.abs() * height).aminmax()] == pytest.approx([0.35, 1], abs=0.02)
    assert (width < 0).float().mean() == pytest.approx(0.5, abs=0.03)


def test_each_picture_is_decoded_once_and_the_store_changes_no_pixel(photos, cold_cache, monkeypatch):
    def epoch(inputs):
        return torch.cat([batch.pixels() for batch in data.loading.training(data.dataset, inputs)])

    data, decoded, decode = Folder(photos, batch_size=4), [], preprocess.decode
    monkeypatch.setattr(preprocess, "decode", lambda *given, **options: decoded.append(1) or decode(*given, **options))
    first, second = epoch(INPUTS), epoch(INPUTS)
    assert len(decoded) == len(data.dataset.train) < len(first)
    assert first.equal(second) and first.equal(epoch(replace(INPUTS, caches_pixels=False)))
    assert not first.equal(epoch(replace(INPUTS, draws=Draws(first_epoch=1))))


def test_batches_suit_the_device(photos):
    data, inputs = Folder(photos), Inputs(Preprocessing(224), draws=Draws())
    large = replace(data.dataset, train=np.tile(data.dataset.train, 400))
    on_gpu = replace(data.loading, on_gpu=True)

    def sizes(loading, dataset, inputs):
        passes = loading.training(dataset, inputs), loading.one_pass(dataset.records, dataset.train, inputs)
        return passes[0].sampler.shape[2], passes[1].sampler.batch_size

    assert sizes(data.loading, large, inputs) == (32, 32)
    assert sizes(on_gpu, large, inputs) == (128, 256)
    by_pairs = replace(inputs, draws=Draws(many_classes=True))
    assert [sizes(data.loading, dataset, by_pairs)[0] for dataset in (data.dataset, large)] == [22, 64]
    assert sizes(on_gpu, large, Inputs(Preprocessing(448), draws=Draws())) == (32, 64)
    assert sizes(replace(on_gpu, batch_size=8), large, inputs) == (8, 256)
