import errno
import os
import pickle
import random
from pathlib import Path

import pytest

from lookalike.cache.folder import remembered
from lookalike.cache.store import Store, segments
from lookalike.errors import LookalikeWarning


def test_writers_that_take_turns_read_each_other_as_a_dict_would(tmp_path):
    rng, expected = random.Random(0), {}
    stores = [Store(tmp_path, segment_bytes=2000) for _ in range(3)]
    keys = [f"key {number}" for number in range(600)]
    for _ in range(60):
        new = {key: rng.randbytes(rng.randrange(60)) for key in rng.sample(keys, 20) if key not in expected}
        rng.choice(stores).put(list(new), list(new.values()))
        expected |= new
        asked = rng.choices(keys, k=50)
        assert rng.choice(stores).get(asked) == [expected.get(key) for key in asked]
    assert pickle.loads(pickle.dumps(stores[0])).get(keys) == [expected.get(key) for key in keys]
    assert sum(segment.num_entries for segment in segments([tmp_path])) == len(expected)


@pytest.mark.parametrize("ending", ["index", "values"])
def test_a_file_cut_or_changed_at_any_byte_gives_misses_and_never_a_wrong_value(tmp_path, ending):
    keys, values = ["a", "b", "c"], [b"first", b"second", b"third"]
    Store(tmp_path, 1000).put(keys, values)
    (file,) = tmp_path.glob(f"*.{ending}")
    whole = file.read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 255]) + whole[place + 1 :]):
            file.write_bytes(damaged)
            found = Store(tmp_path, 1000).get(keys)
            assert None in found
            assert all(value in (None, right) for value, right in zip(found, values, strict=True))
    reader = Store(tmp_path, 1000)
    assert reader.get(keys) == [*values[:2], None]
    Store(tmp_path, 1000).put(keys[2:], values[2:])
    assert reader.get(keys) == Store(tmp_path, 1000).get(keys) == values


def test_a_writer_goes_on_after_its_segment_was_removed(tmp_path):
    store = Store(tmp_path, 1000)
    store.put(["a"], [b"1"])
    assert store.get(["a"]) == [b"1"]
    segments([tmp_path])[0].remove()
    store.put(["b"], [b"2"])
    assert store.get(["a", "b"]) == [None, b"2"]


def test_a_full_disk_costs_only_the_work(tmp_path, cold_cache, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (file := tmp_path / "file").touch()
    with monkeypatch.context() as patch, pytest.warns(LookalikeWarning, match="No space left"):
        patch.setattr(Path, "open", full)
        assert remembered(file, "question", lambda _: "first") == "first"
    assert [remembered(file, "question", lambda _, text=text: text) for text in ("second", "third")] == ["second"] * 2


def test_a_value_is_found_though_another_thread_has_just_read_the_new_entries(tmp_path, monkeypatch):
    Store(tmp_path, 1000).put(["a", "b"], [b"1", b"2"])
    store = Store(tmp_path, 1000)
    refresh = store._refresh

    def after_another_thread():
        refresh()
        return refresh()

    monkeypatch.setattr(store, "_refresh", after_another_thread)
    assert store.get(["b", "c"]) == [b"2", None]
