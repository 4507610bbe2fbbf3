import os
import shutil

import pytest
from support import crop, save

from lookalike import Manifest
from lookalike.data import splits as copies
from lookalike.data.datasets.own_photos import Folder
from lookalike.data.sources.folder import list_folder
from lookalike.data.sources.mirror import on_disk
from lookalike.data.sources.source import open_source
from lookalike.errors import LookalikeError
from lookalike.index.info import describe


@pytest.fixture
def make(tmp_path):
    def make(*folders, count=1):
        for number, folder in enumerate(folders * count):
            save(crop("coffee", number, (16, 16)), tmp_path / folder / f"{number}.png")
        return tmp_path

    return make


def read_folder(folder):
    return on_disk(open_source(folder))


def roles(folder):
    return {os.path.dirname(photo.name): "+".join(sorted(photo.roles)) for photo in read_folder(folder).entries}


@pytest.mark.parametrize(
    "layout",
    [
        {"Train": "train", "valid": "val", "TEST": "gallery+query"},
        {"train": "train", "query": "query", "database": "gallery"},
        {"train": "train", "test": "query", "database": "gallery"},
        {"training_set": "train", "dev": "val", "Test Set": "gallery+query"},
        {"train2017": "train", "val2017": "val"},
        {"seg_train": "train", "seg_test": "gallery+query"},
        {"train": "train", "eval": "gallery+query"},
        {"train": "train", "eval": "val", "testing": "gallery+query"},
    ],
)
@pytest.mark.parametrize("shape", ["{split}/{label}", "archive/{split}/{label}", "{label}/{split}"])
def test_usual_names_give_the_split(make, layout, shape):
    expected = {shape.format(split=split, label=label): layout[split] for split in layout for label in ("cat", "dog")}
    folder = make(*expected)
    assert roles(folder) == expected
    assert list(read_folder(folder).records().class_names) == ["cat", "dog"]


@pytest.mark.parametrize(
    "classes",
    [
        ["men/shoes", "women/shoes"],
        ["bus", "car", "train"],
        ["bus", "test", "train"],
        ["steam_train/old", "test_tube/old"],
        ["land/bus", "land/train", "space/probe"],
    ],
)
def test_classes_are_not_taken_for_splits(make, classes):
    dataset = Folder(path=make(*classes)).dataset
    assert list(dataset.records.class_names) == classes
    assert "drawn, with data.split_seed=0" in dataset.overview[1]


def test_the_overview_says_how_the_data_was_read(make):
    folder = make("train/cat", "train/cat", "train/dog", "val/cat", "test/cat", "test/owl", count=2)
    save(crop("rocket", 0), folder / "preview.jpg")
    for name in ("train/cat/empty.jpg", "a.psd", "b.PSD", "notes.txt"):
        (folder / name).touch()
    assert describe(folder)["overview"] == [
        "Read 12 images in 3 classes, 1 of them tested but not trained on.",
        "The split is given by the folders test, train and val: 6 train, 2 val, 4 test, which search each other.",
        "Skipped 1 (train/cat/empty.jpg): it is empty.",
        "Passed over 3 other files: 2 .psd and 1 .txt.",
        "Left out 1 photo beside the splits: preview.jpg.",
        "Smallest classes: dog (2), owl (2), cat (8).",
        "Largest classes: cat (8), dog (2), owl (2).",
    ]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["train/cat", "test/cat", "spare/cat"], "spare cannot be placed"),
        (["cat/train", "cat/test", "owl"], "owl cannot be placed"),
        (["train/Cat", "test/cat"], "Cat and cat differ by letter case"),
    ],
)
def test_a_doubtful_layout_stops_training_but_not_an_index(make, folders, message):
    folder = make(*folders)
    with pytest.raises(LookalikeError, match=message):
        Folder(path=folder).read()
    assert len(read_folder(folder).entries) == len(folders)


def test_byte_copies_overlap_the_test_set_as_equal_paths_do(make):
    folder = make("train/cat", "val/cat", "query/cat", "gallery/cat", count=3)
    clean = Folder(path=folder).dataset
    assert not clean.overlaps_test(clean.train)
    assert not any("Copies" in line for line in clean.overview)
    for source, target in {
        "train/cat/0": "gallery/cat/a",
        "train/cat/4": "val/cat/b",
        "query/cat/2": "gallery/cat/c",
    }.items():
        shutil.copy(folder / f"{source}.png", folder / f"{target}.png")
    leaky = Folder(path=folder).dataset
    assert leaky.overlaps_test(leaky.train)
    assert not leaky.overlaps_test(leaky.train[1:])
    assert [line.split(": ")[1] for line in leaky.overview[2:]] == [
        "1 of the val images have the bytes of training images, such as val/cat/b.png.",
        "1 of the queries have the bytes of gallery images, such as query/cat/2.png.",
        "1 of the images to train or fit on have the bytes of test images, such as train/cat/0.png.",
    ]


def test_only_files_that_look_alike_are_digested(tmp_path, monkeypatch):
    contents = {"a": b"1" * 9000, "b": b"1" * 8999 + b"2", "c": b"1" * 9000, "d": b"3" * 9000, "e": b"1"}
    for name, content in contents.items():
        (tmp_path / f"{name}.jpg").write_bytes(content)
    digested, records = [], read_folder(tmp_path).records()
    monkeypatch.setattr(copies, "file_digest", lambda path: digested.append(path.stem) or path.read_text()[-1])
    ids = records.labels.argsort(kind="stable")
    assert copies.copies_among(records, ids[1:], ids[:1]).tolist() == [2]
    assert sorted(digested) == ["a", "b", "c"]


@pytest.mark.parametrize("remember", [False, True])
def test_what_cannot_be_followed_is_reported_until_it_is_back(make, monkeypatch, remember):
    root = make("photos/new", "photos/locked", "away")
    links = {"archive": "../drive", "one.png": "../drive/2.png", "latest": "latest", "new/up": ".."}
    for name, target in links.items():
        (root / "photos" / name).symlink_to(target)
    os.mkfifo(root / "photos/pipe.jpg")

    def scandir(folder, real=os.scandir):  # permissions would not stop root
        if folder.name == "locked":
            raise PermissionError(13, "Permission denied")
        return real(folder)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        listing = list_folder(root / "photos", remember=remember)
    assert listing.images == ["new/0.png"]
    assert listing.unreachable == ["archive", "locked", "one.png"]
    assert list(listing.skipped) == ["archive", "latest", "locked", "new/up", "one.png"]
    assert listing.skipped["archive"] == "it is a link to ../drive, which is not there"
    (root / "away").rename(root / "drive")
    assert list_folder(root / "photos", remember=remember).images == [
        "archive/2.png",
        "locked/1.png",
        "new/0.png",
        "one.png",
    ]


def test_a_name_is_one_in_any_unicode_form_and_bins_are_passed_over(tmp_path):
    composed, apart = "K\u00e4se", "Ka\u0308se"
    for number, folder in enumerate(
        [composed, apart, "milk", "@Recycle/milk", "#snapshot/1/milk", "@Recently-Snapshot"]
    ):
        save(crop("coffee", number), tmp_path / folder / f"{number}.jpg")
    assert Folder(tmp_path).class_names == [composed, "milk"]
    (tmp_path / "photos.csv").write_text(f"path,label\n{composed}/1.jpg,cheese\n")
    assert Manifest(tmp_path / "photos.csv").dataset.records.name(0) == f"{apart}/1.jpg"
