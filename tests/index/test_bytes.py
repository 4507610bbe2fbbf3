"""An index that fits a quantiser on its own photos."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import CLASSES, crop, folder_data, save, write_photos

from lookalike import LookalikeError, PhotoIndex, update_index
from lookalike.index.info import describe
from lookalike.index.storage.folder import IndexStore

pytestmark = pytest.mark.usefixtures("tiny_default_backbone", "lookalike")


def codes(index="index"):
    snapshot = IndexStore(Path(index)).read()
    return {photo.name: bytes(snapshot.signatures[[photo.number]].codes) for photo in snapshot.each(snapshot.present())}


def finds_each_photo(folder, index="index"):
    opened = PhotoIndex(index)
    return np.mean([opened.search(path.read_bytes(), 1)[0].path == path for path in folder.glob("*/0[0-3].jpg")]) > 0.8


def test_later_photos_use_the_same_quantiser_until_they_drift_and_it_is_fitted_anew(lookalike, tmp_path):
    photos = write_photos(tmp_path / "photos", 30, CLASSES[:2])
    assert "fitted on only 60 photos" in lookalike("index", photos, "index", "--bytes", 9).err
    before = codes()
    assert set(map(len, before.values())) == {9}
    assert finds_each_photo(photos)

    assert update_index(write_photos(photos, 10, CLASSES[:2], first=30), "index").encoded == 20
    assert codes().items() > before.items()
    about = describe(Path("index"))
    assert (about["bytes_per_image"], about["fitted_on"], about["added_since"], about.get("advice")) == (
        9,
        60,
        20,
        None,
    )

    assert "drifted" in update_index(write_photos(photos, 40, ["rocket"]), "index", bytes=9).notes[0]
    assert "drifted" in lookalike("info", "index").out
    assert "120 encoded" in lookalike("index", photos, "index", "--refit").out
    update_index(photos, "fresh", bytes=9)
    assert (codes(), describe(Path("index"))["added_since"]) == (codes("fresh"), 0)

    lookalike("export", "index", "codes.npy")
    assert np.load("codes.npy").shape == (120, 9)


@pytest.mark.parametrize("count", [1, 2, 20])
def test_too_few_photos_get_a_note_and_grow_into_a_fresh_index(tmp_path, count):
    photos = write_photos(tmp_path / "photos", count, ["astronaut"])
    assert "too small" in update_index(photos, "index", bytes=8).notes[-1]
    assert finds_each_photo(photos)
    assert update_index(write_photos(photos, 32, ["coffee"]), "index").encoded == 32
    update_index(photos, "fresh", bytes=8)
    assert codes() == codes("fresh")


def test_forty_copies_of_one_photo_can_be_indexed(tmp_path):
    for number in range(40):
        save(crop("coffee", 0), tmp_path / f"photos/{number}.png")
    update_index("photos", "index", bytes=8)
    assert np.isfinite([hit.score for hit in PhotoIndex("index").search(crop("rocket", 0), 40)]).sum() == 40


def test_an_index_of_floats_is_compressed_and_takes_another_size(photos):
    update_index(photos, "index")
    assert update_index(photos, "index", bytes=16).encoded == 0  # a small one still has its features
    assert update_index(photos, "index", bytes=8).encoded == 48
    assert describe(Path("index"))["bytes_per_image"] == 8
    with pytest.raises(LookalikeError, match="from 8 to"):
        update_index(photos, "index", bytes=4)


def test_beyond_its_sample_it_encodes_each_photo_once_and_goes_on_after_a_stop(photos, monkeypatch):
    monkeypatch.setattr("lookalike.index.encoding.choice.MOST_TO_QUANTISE_ON", 35)
    with monkeypatch.context() as patch:
        patch.setattr(IndexStore, "write_rows", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            update_index(photos, "index", bytes=8)
    shutil.copytree("index", "other size")
    assert update_index(photos, "index", bytes=8).encoded == 0
    assert update_index(photos, "other size", bytes=12).encoded == 13
    assert update_index(photos, "fresh", bytes=8).encoded == 48
    assert codes() == codes("fresh")


@pytest.mark.parametrize("model", ["hdsh", "vlad"])
def test_a_checkpoint_is_compressed_and_its_encoder_is_a_checkpoint_in_turn(lookalike, photos, model):
    options = ["model.num_centres=4", "model.local_dim=8"] if model == "vlad" else []
    lookalike.train("run", *folder_data(photos), f"model={model}", *options)
    with pytest.raises(LookalikeError, match="no quantiser"):
        update_index(photos, "index", checkpoint="run/model.ckpt", refit=True)
    update_index(photos, "index", checkpoint="run/model.ckpt", bytes=16)
    assert update_index(photos, "index", checkpoint="run/model.ckpt").encoded == 0
    hits = PhotoIndex("index").search(crop("coffee", 99), 5)
    assert describe(Path("index"))["bytes_per_image"] == 16
    if model == "hdsh":
        assert [hit.code_similarity + hit.class_similarity for hit in hits] == pytest.approx(
            [hit.score for hit in hits]
        )
        assert hits[0].predicted_class == "coffee"

    (quantised,) = Path("index").glob("encoder-*")
    update_index(photos, "second", checkpoint=quantised)
    assert [hit.name for hit in PhotoIndex("second").search(crop("coffee", 99), 5)] == [hit.name for hit in hits]
    assert "fitted_on" not in describe(Path("second"))
    update_index(photos, "second", refit=True)
    assert (describe(Path("second"))["fitted_on"], codes("second")) == (48, codes())
