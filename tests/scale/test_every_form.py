"""One collection gives the same items from every form of source, through a run, an index, `embed`, and back."""

import csv
import datetime
import io
import json
import tarfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from support import CLASSES, crop, save, write_lines

from lookalike import Folder, Manifest, PhotoIndex, embed, update_index
from lookalike.files import file_digest

pytestmark = pytest.mark.usefixtures("lookalike")
COLUMNS = ("label", "split", "sku", "stock", "weight", "fresh")


def collection(seed):
    """Rows, whose photos lie in `photos/SPLIT/LABEL`. One of them cannot be read."""
    random, rows = np.random.default_rng(seed), []
    for number in range(24):
        label, split = ["tea cup", "Müsli", "007"][number % 3], ["train", "test"][number // 3 % 2]
        name = random.choice(["{}", "14.03.{}", "a b#{}", "é{}"]).format(number)
        path = f"{split}/{label}/{name}.jpg"
        save(crop(CLASSES[number % 3], 100 * seed + number, (40, 40)), Path("photos", path))
        values = f"0{random.integers(99)}", int(random.integers(9)), random.integers(9) + 0.5, bool(random.integers(2))
        row = dict(zip(COLUMNS, (label, split, *values), strict=True))
        rows.append({"path": path} | row | ({"stock": None} if random.random() < 0.2 else {}))
    Path("photos", rows[0]["path"]).write_bytes(b"no picture")
    return rows


def without(row, *names):
    return {name: value for name, value in row.items() if name not in names}


def as_csv(rows):
    with open("photos/list.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return "photos/list.csv"


def as_hugging_face_folder(rows):
    write_lines(
        Path("photos/metadata.jsonl"),
        [{"file_name": row["path"]} | without(row, "path", "label", "split") for row in rows],
    )
    return "photos"


def as_parquet(rows):
    parquet.write_table(pa.Table.from_pylist(rows), "photos/list.parquet", row_group_size=5)
    return "photos/list.parquet"


def with_bytes(rows):
    return [{"image": Path("photos", row["path"]).read_bytes()} | without(row, "path") for row in rows]


def as_partitions(rows):
    parquet.write_to_dataset(pa.Table.from_pylist(with_bytes(rows)), "parts", partition_cols=["split", "stock"])
    return "parts"


def as_split_files(rows):
    Path("data").mkdir()
    for split in ("train", "test"):
        own = [without(row, "split") for row in with_bytes(rows) if row["split"] == split]
        parquet.write_table(pa.Table.from_pylist(own), f"data/{split}-00000-of-00001.parquet")
    return "data"


def as_shards(rows):
    Path("shards").mkdir()
    for split in ("train", "test"):
        with tarfile.open(f"shards/{split}-000.tar", "w") as shard:
            for row in (row for row in rows if row["split"] == split):
                notes = {"cls": row["label"], "json": json.dumps(without(row, "path", "label", "split"))}
                members = {"jpg": Path("photos", row["path"]).read_bytes()} | {
                    kind: text.encode() for kind, text in notes.items()
                }
                for kind, content in members.items():
                    member = tarfile.TarInfo(f"{Path(row['path']).stem}.{kind}")
                    member.size = len(content)
                    shard.addfile(member, io.BytesIO(content))
    return "shards"


FORMS = {
    "folder": as_hugging_face_folder,
    "csv": as_csv,
    "json lines": lambda rows: write_lines(Path("photos/list.jsonl"), rows),
    "parquet": as_parquet,
    "partitions": as_partitions,
    "split files": as_split_files,
    "shards": as_shards,
}


def digest(path):
    return file_digest(Path(path))[:32]


def stored(place):
    return {row["picture"]: {name: row[name] for name in COLUMNS} for row in parquet.read_table(place).to_pylist()}


def trained(dataset):
    records, splits = dataset.records, {"train": [*dataset.train, *dataset.val], "test": dataset.query}
    return {
        digest(records.root / records.name(image)): (records.class_names[records.labels[image]], split)
        for split, images in splits.items()
        for image in images
    }


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_items_and_accounts_for_the_rest(form, seed, model):
    rows = collection(seed)
    source, expected = (
        FORMS[form](rows),
        {digest(Path("photos", row["path"])): without(row, "path") for row in rows[1:]},
    )
    roles = {picture: (row["label"], row["split"]) for picture, row in expected.items()}
    dataset = (Folder if form == "folder" else Manifest)(path=str(source)).dataset
    assert (trained(dataset), len(dataset.skipped)) == (roles, 1)

    for done in (update_index(source, "index", checkpoint=model), embed(source, "rows", checkpoint=model)):
        assert (done.total, list(done.skipped.values())) == (23, ["it is not an image in a known format"])
    assert update_index("rows", "back").encoded == 0
    for name in ("index", "back"):
        PhotoIndex(name).export(f"{name}.parquet")
    for place in ("rows", "index.parquet", "back.parquet"):
        assert json.dumps(stored(place), sort_keys=True) == json.dumps(expected, sort_keys=True)  # 1 is not 1.0
    assert [update_index(source, "index").encoded, embed(source, "rows").encoded] == [0, 0]


def test_any_type_comes_out_of_an_export_as_it_went_in(model):
    paths = [row["path"] for row in collection(0)[1:4]]
    columns = {
        "small": pa.array([1, None, -3], pa.int8()),
        "huge": pa.array([2**64 - 1, 0, 1], pa.uint64()),
        "share": pa.array([0.1, 1e-30, None], pa.float32()),
        "price": pa.array([Decimal("7.50"), None, Decimal("0.00")], pa.decimal128(6, 2)),
        "seen": pa.array([0, 10**18 + 1, None], pa.timestamp("ns", "Europe/Berlin")),
        "day": [datetime.date(2026, 3, 1), None, datetime.date(1900, 1, 1)],
        "note": [" padded ", "", None],
        "tags": [["a, b", ""], [], None],
        "size": [{"width": 1, "unit": "cm"}, None, {"width": None, "unit": "m"}],
        "hash": [b"\0\xff", b"", None],
    }
    parquet.write_table(table := pa.table({"path": paths, **columns}).sort_by("path"), "photos/list.parquet")
    update_index("photos/list.parquet", "index", checkpoint=model)
    PhotoIndex("index").export("exported")
    embed("photos/list.parquet", "rows", checkpoint=model)
    for place in ("exported", "rows"):
        assert (
            parquet.read_table(place)
            .sort_by("path")
            .select(table.column_names)
            .equals(parquet.read_table("photos/list.parquet"))
        )


def test_an_index_is_a_source_with_its_uploads_and_edits(model):
    update_index(as_csv(rows := collection(0)), "index", checkpoint=model)
    index, sent = PhotoIndex("index"), save(crop("rocket", 0), Path("sent.jpg"))
    index.add(sent, "new", {"stock": 3}, id="N-1")
    index.set_fields(rows[1]["path"], {}, label="mended")
    assert index.remove_where({"label": "007"}).count == 8
    found = trained(Manifest(path="index").dataset)
    assert (len(found), found[digest(sent)]) == (16, ("new", "train"))
    assert found[digest(Path("photos", rows[1]["path"]))][0] == "mended"

    embed("index", "rows", checkpoint=model)
    assert stored("rows")[digest(sent)]["stock"] == 3
    update_index("index", "other", checkpoint=model)
    Path("index").rename("gone")
    (hit,) = PhotoIndex("other").search(sent, 1)
    assert (hit.id, hit.label, hit.path.read_bytes()) == ("N-1", "new", sent.read_bytes())
