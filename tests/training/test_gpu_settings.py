"""What only matters on a GPU, as far as a CPU can show it."""

import multiprocessing
from functools import partial

import numpy as np
import pytest
import torch
from support import plain_trainer, tiny_backbone
from torch.utils.data import DataLoader

from lookalike import HDSH, Folder
from lookalike.cache.rows import CachedRows
from lookalike.data.loading import Inputs, Loading
from lookalike.images.preprocess import Preprocessing
from lookalike.nn.encoder import Extractor
from lookalike.nn.readouts import LastLayers
from lookalike.nn.trunk import Trunk


@pytest.mark.usefixtures("lookalike")
def test_fine_tuning_starts_one_loader_for_each_new_set_of_weights_and_leaves_no_worker(eight_classes, monkeypatch):
    started, start = [], DataLoader._get_iterator
    monkeypatch.setattr(DataLoader, "_get_iterator", lambda loader: started.append(loader) or start(loader))
    others = set(multiprocessing.active_children())
    model = HDSH(tiny_backbone(), bytes=8, trainable_stages=2)
    plain_trainer(limit_train_batches=2).fit(model, Folder(eight_classes, num_workers=3))
    # The two trainings and their statistics, two for each of the five blends, and two for each validation.
    assert len(started) <= 2 + 2 + 2 * 5 + 2 * 2
    assert sum(loader.persistent_workers for loader in started) == 2
    assert all(loader.num_workers <= len(loader) for loader in started)
    assert len(set(multiprocessing.active_children()) - others) <= 3  # `started` keeps both training loaders alive


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(("shape", "workers"), [((768,), 24), ((257, 384), 9)])
def test_workers_hold_a_gigabyte_of_batches_at_most(photos, shape, workers):
    inputs = Inputs(Preprocessing(224), CachedRows("rows", shape))
    loading = Loading(workers=24, limits_workers=True, on_gpu=True)
    loader = loading.one_pass(Folder(photos).dataset.records, np.zeros(100_000, int), inputs)
    batch_bytes = 256 * max(3 * 224 * 224, 4 * np.prod(shape))
    assert loader.num_workers == workers
    assert loader.num_workers * loader.prefetch_factor * batch_bytes <= 1e9


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_tf32_is_off_inside_the_backbone_however_it_was_set(request, precision):
    convolutions = torch.backends.cudnn.conv
    request.addfinalizer(partial(setattr, convolutions, "fp32_precision", convolutions.fp32_precision))
    convolutions.fp32_precision = precision
    extractor = Extractor(tiny_backbone(), LastLayers())
    extractor.precision = torch.float32
    with extractor.autocast(torch.device("cuda")):
        assert convolutions.fp32_precision == "ieee"
    assert convolutions.fp32_precision == precision


def test_the_trunk_is_compared_with_the_whole_at_one_precision():
    extractor = Extractor(tiny_backbone(), LastLayers())
    extractor.unfreeze(1)
    with torch.autocast("cpu", torch.bfloat16):  # a lower precision from outside, as TF32 is on a GPU
        assert Trunk.of(extractor) is not None
