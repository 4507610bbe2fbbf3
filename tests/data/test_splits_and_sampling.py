from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from lookalike.data.records import Records
from lookalike.data.sampling import Shard, TrainingBatches
from lookalike.data.splits import hold_out, train_and_test


def records(sizes, order=1):
    names = [f"{label}/{number}.jpg" for label, size in enumerate(sizes) for number in range(size)][::order]
    return Records.of(Path(), names, [name.split("/")[0] for name in names])


def names_tested(table, seed):
    return {table.name(image) for image in train_and_test(table, seed)[1]}


def test_a_split_follows_the_seed_and_not_the_order_of_files():
    assert names_tested(records([20, 30]), 0) == names_tested(records([20, 30], order=-1), 0)
    assert names_tested(records([20, 30]), 0) != names_tested(records([20, 30]), 1)


def test_every_tested_image_has_another_to_find_and_every_class_trains():
    table = records([1, 2, 3, 10])
    train, test = train_and_test(table, 0)
    assert Counter(table.labels[test].tolist()) == {2: 2, 3: 5}
    assert Counter(table.labels[train].tolist()) == {0: 1, 1: 2, 2: 1, 3: 5}


def test_small_classes_give_their_share_of_validation_but_keep_an_image():
    table = records([1] * 5 + [3] * 100)
    val = hold_out(table, np.arange(len(table)), 0.1, 0, seed=0)
    assert len(val) in (30, 31)
    assert len(set(np.delete(table.labels, val))) == 105
    assert len(hold_out(table, np.arange(len(table)), 0, 0, seed=0)) == 0


def test_whole_classes_can_be_held_out():
    table = records([10] * 10)
    counts = Counter(table.labels[hold_out(table, np.arange(100), 0.1, 0.2, seed=0)].tolist())
    assert sorted(counts.values()) == [1] * 8 + [10] * 2


@pytest.mark.parametrize("count", [1, 2, 7, 11, 25])
@pytest.mark.parametrize("world_size", [1, 2, 3])
def test_shards_hold_each_image_once_in_equally_many_steps(count, world_size):
    shards = [list(Shard(np.arange(count), 4, rank, world_size)) for rank in range(world_size)]
    assert len({len(shard) for shard in shards}) == 1
    assert sorted(np.concatenate([batch for shard in shards for batch in shard])) == list(range(count))


def test_balanced_batches_differ_by_rank_and_epoch_and_stay_balanced():
    groups = np.split(np.arange(331), [1, 31])

    def epoch(number, rank):
        sampler = TrainingBatches(groups, 6, seed=0, rank=rank, world_size=2)
        sampler.set_epoch(number)
        return np.array([draw.ids for draw in sampler])

    assert epoch(0, 0).shape == epoch(0, 1).shape == (28, 6)
    assert (epoch(0, 0) == epoch(0, 0)).all()
    assert (epoch(0, 0) != epoch(0, 1)).any()
    assert (epoch(0, 0) != epoch(1, 0)).any()
    assert np.bincount(np.searchsorted([1, 31], epoch(1, 1).ravel(), side="right")).tolist() == [56, 56, 56]


def test_plain_batches_see_each_image_once_an_epoch():
    assert sorted(np.concatenate([ids for ids, _ in TrainingBatches([np.arange(120)], 6, seed=0)])) == list(range(120))
