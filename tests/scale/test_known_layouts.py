"""The layouts that other tools document. Where such a tool is at hand, it says what a layout means."""

import io
import json
import tarfile
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from support import CLASSES, crop, save, write_lines
from torchvision.datasets import ImageFolder

from lookalike import Folder, PhotoIndex, update_index
from lookalike.data.sources.source import open_source

pytestmark = pytest.mark.usefixtures("lookalike")


def write(*names):
    for number, name in enumerate(names):
        save(crop(CLASSES[number % 4], number), Path(name))


def by_name(source):
    """Each image's labels and roles."""
    rows = open_source(source).whole()
    return {name: (labels, {*roles}) for name, labels, roles in zip(rows.names, rows.labels, rows.roles, strict=True)}


@pytest.mark.parametrize(
    ("train", "query", "gallery", "name"),
    [
        ("bounding_box_train", "query", "bounding_box_test", "{}_c{}s1_001051_00.jpg"),  # Market-1501
        ("bounding_box_train", "query", "bounding_box_test", "{}_c{}_f0046985.jpg"),  # DukeMTMC-reID
        ("image_train", "image_query", "image_test", "{}_c00{}_00030600_0.jpg"),  # VeRi-776
    ],
)
def test_re_identification(train, query, gallery, name):
    people = {train: ["0002", "0002", "0007", "0007"], query: ["0001"], gallery: ["0001", "0000", "-1"]}
    write(*(f"data/{split}/{name.format(id, at)}" for split, ids in people.items() for at, id in enumerate(ids, 1)))
    Path("data", query, "Thumbs.db").write_bytes(b"\xd0\xcf")
    Path("data/readme.txt").write_text("For research only.")
    if "s1" in name:  # hand-drawn boxes, which take no part, and a name with its suffix twice
        write("data/gt_bbox/0001_c1s1_001051_00.jpg")
        next(Path("data", gallery).glob("0001*")).rename(f"data/{gallery}/0001_c2s1_000301_00.jpg.jpg")
    dataset = Folder(path="data", val_fraction=0).dataset
    assert list(dataset.records.class_names) == ["0001", "0002", "0007"]
    assert (len(dataset.train), len(dataset.query), len(dataset.gallery)) == (4, 1, 2)


@pytest.mark.parametrize("output_format", ["files", "webdataset", "parquet"])
def test_img2dataset(output_format, model):
    """Its second address has failed, and has a row all the same."""
    crop("coffee", 0).save(picture := io.BytesIO(), "JPEG")
    common = {"caption": "a cup", "url": "https://shop.example/a.jpg", "exif": "{}"}
    rows = [
        common | {"key": "000000000", "status": "success", "error_message": None, "width": 96},
        common | {"key": "000000001", "status": "failed_to_download", "error_message": "HTTP Error 404", "width": None},
    ]
    members = {"jpg": picture.getvalue(), "txt": b"a cup", "json": json.dumps(rows[0], indent=4).encode()}
    (folder := Path("fetched")).mkdir()
    (folder / "00000_stats.json").write_text('{"count": 2, "successes": 1}')
    if output_format == "files":
        (folder / "00000").mkdir()
        for suffix, content in members.items():
            (folder / f"00000/000000000.{suffix}").write_bytes(content)
    elif output_format == "webdataset":
        with tarfile.open(folder / "00000.tar", "w") as shard:
            for suffix, content in members.items():
                (member := tarfile.TarInfo(f"000000000.{suffix}")).size = len(content)
                shard.addfile(member, io.BytesIO(content))
    else:
        rows = [rows[0] | {"jpg": members["jpg"]}, rows[1] | {"jpg": None}]
    parquet.write_table(pa.Table.from_pylist(rows), folder / "00000.parquet")

    update = update_index(folder, "index", checkpoint=model)
    (hit,) = PhotoIndex("index").search(crop("coffee", 0))
    assert (hit.label, hit.fields["caption"], hit.fields["key"]) == (None, "a cup", "000000000")
    said = {"files": "1 row with no photo", "webdataset": "1 .parquet", "parquet": "00000.parquet#000000001"}
    assert said[output_format] in " ".join([*update.notes, *update.skipped])
    assert ".json" in " ".join(update.notes)


def test_torchvisions_folders():
    write(*(f"data/{split}/{name}" for split in ("train", "val") for name in ("ant/1.JPEG", "ant/2.png", "bee/1.bmp")))
    for split in ("train", "val"):
        theirs = ImageFolder(f"data/{split}")
        expected = {Path(path).relative_to("data").as_posix(): theirs.classes[label] for path, label in theirs.samples}
        found = by_name("data").items()
        assert {name: label for name, ((label,), roles) in found if roles == {split}} == expected


@pytest.mark.parametrize(
    "names",
    [
        ["train/cat/1.jpg", "train/dog/2.jpg", "test/cat/3.jpg", "validation/dog/4.jpg"],
        ["data/training/cat/1.jpg", "data/training/dog/2.jpg", "data/eval/cat/3.jpg", "data/dev/dog/4.jpg"],
    ],
)
@pytest.mark.parametrize("described", [False, True])
def test_hugging_faces_image_folders(names, described, tmp_path):
    write(*(f"set/{name}" for name in names))
    for split in {Path("set", name).parents[1] for name in names} if described else ():
        files = [file.relative_to(split).as_posix() for file in split.glob("*/*.jpg")]
        write_lines(split / "metadata.jsonl", [{"file_name": file, "label": f"kind {file[-5]}"} for file in files])
    roles, expected = {"train": {"train"}, "validation": {"val"}, "test": {"query", "gallery"}}, {}
    for split, rows in datasets.load_dataset(str(tmp_path / "set"), cache_dir=str(tmp_path / "cache")).items():
        for row in rows.cast_column("image", datasets.Image(decode=False)):
            label = row["label"] if described else rows.features["label"].int2str(row["label"])
            expected[Path(row["image"]["path"]).relative_to(tmp_path / "set").as_posix()] = (label,), roles[split]
    assert by_name("set") == expected


def test_hugging_faces_parquet_files_with_class_labels():
    write("1.jpg", "2.jpg")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["cat", "dog"]))
    images = [{"bytes": Path(name).read_bytes(), "path": f"gone/{name}"} for name in ("1.jpg", "2.jpg")]
    for split in ("train", "test"):
        rows = datasets.Dataset.from_dict({"image": images, "label": [1, 0]}, features)
        rows.to_parquet(f"set/data/{split}-00000-of-00001.parquet")
    Path("set/README.md").write_text("# Pets")
    found = by_name("set")
    assert found["data/train-00000-of-00001.parquet#000000000"] == (("1",), {"train"})
    assert found["data/test-00000-of-00001.parquet#000000001"] == (("0",), {"query", "gallery"})
