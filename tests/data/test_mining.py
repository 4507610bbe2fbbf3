import numpy as np
import pytest
import torch
from support import plain_trainer, tiny_backbone

from lookalike import Folder, MetricLearning
from lookalike.data.mining import HardBatches

LABELS = np.arange(120) // 10


def hard_batches(vectors, *place):
    groups = list(np.arange(120).reshape(12, 10))
    return HardBatches(LABELS, lambda ids: vectors[ids], groups, *place)


@pytest.mark.parametrize("seed", range(3))
def test_every_second_turn_starts_with_one_of_the_nearest_wrong_images(seed):
    vectors = torch.nn.functional.normalize(torch.randn(120, 8, generator=torch.Generator().manual_seed(seed))).numpy()
    turns = np.concatenate([draw.ids for draw in hard_batches(vectors, 12, seed, 0, 1, 3)]).reshape(-1, 3)
    assert (LABELS[turns] == LABELS[turns[:, :1]]).all()
    for anchor, negative in turns[:, 0].reshape(-1, 2):
        scores = np.where(LABELS[anchor] == LABELS, -np.inf, vectors @ vectors[anchor])
        assert negative in np.argsort(-scores)[:8]


def test_two_ranks_share_the_batches_of_one():
    vectors = np.random.default_rng(0).normal(size=(120, 8)).astype(np.float32)
    one, *two = (
        [draw.ids for draw in hard_batches(vectors, size, 0, *place, 2)]
        for size, *place in [(8, 0, 1), (4, 0, 2), (4, 1, 2)]
    )
    np.testing.assert_array_equal(one, np.concatenate(two, axis=1))


@pytest.mark.parametrize("workers", [0, 1])
def test_each_epoch_is_mined_by_the_model_as_it_is_then(photos, monkeypatch, workers):
    mined, mine = [], MetricLearning._descriptors_to_mine
    monkeypatch.setattr(MetricLearning, "_descriptors_to_mine", lambda *given: mined.append(mine(*given)) or mined[-1])
    data = Folder(photos, sampling="hard", batch_size=8, num_workers=workers)
    plain_trainer(max_epochs=3).fit(MetricLearning(tiny_backbone()), datamodule=data)
    assert len({vectors.tobytes() for vectors in mined}) == 3
