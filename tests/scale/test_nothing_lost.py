"""Every row of a source is used or reported, and an embedded row is never lost or encoded twice."""

import datetime
import io
import json
import os
import shutil
import tarfile
import uuid
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as parquet
import pytest
from support import CLASSES, crop, names_in, save, write_lines

from lookalike import LookalikeError, embed, update_index
from lookalike.data.sources.addresses import as_sent, name_of_address
from lookalike.data.sources.rows import Rows
from lookalike.data.sources.source import open_source
from lookalike.files import file_digest
from lookalike.index.embed import on_ray
from lookalike.index.embed.on_ray import plan_workers
from lookalike.index.embed.worker import Done, Part


def write_shard(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as shard:
        for name, content in members:
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            shard.addfile(entry, io.BytesIO(content))
    return path


def write_form(form, rows, root):
    """Returns the source. Each row has a `path`, a `label` and a `split`."""
    root.mkdir()
    by_split = {split: [row for row in rows if row["split"] == split] for split in {row["split"] for row in rows}}
    if form == "csv":
        (root / "all.csv").write_text("\n".join([",".join(rows[0]), *(",".join(row.values()) for row in rows)]))
        return root / "all.csv"
    if form == "partitions":
        parquet.write_to_dataset(pa.Table.from_pylist(rows), root, partition_cols=["split", "label"])
        return root
    for split, some in by_split.items():
        plain = [{"path": row["path"], "label": row["label"]} for row in some]
        contents = [Path(row["path"]).read_bytes() for row in some]
        if form == "lines":
            write_lines(root / f"shop_{split}.jsonl", plain)
        elif form in ("hub bytes", "hub paths"):
            images = [
                {"bytes": content if form == "hub bytes" else None, "path": row["path"]}
                for row, content in zip(some, contents, strict=True)
            ]
            kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
            table = pa.table({"image": pa.array(images, kind), "label": [row["label"] for row in some]})
            parquet.write_table(table, root / f"{split}-00000-of-00001-9ab3.parquet")
        elif form == "folder":
            for number, row in enumerate(some):
                (root / split / row["label"]).mkdir(parents=True, exist_ok=True)
                shutil.copy(row["path"], root / split / row["label"] / f"{number}.jpg")
        else:  # keys restart in each shard, and have dots
            members = [(f"14.{number:02}.30.jpg", content) for number, content in enumerate(contents)]
            members += [(f"14.{number:02}.30.cls", row["label"].encode()) for number, row in enumerate(some)]
            write_shard(root / split / "0000.tar", members)
    return root / "*/*.tar" if form == "shard pattern" else root


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "form", ["folder", "csv", "lines", "partitions", "hub bytes", "hub paths", "shards", "shard pattern"]
)
def test_one_collection_in_every_form_has_the_same_pictures_labels_and_splits(photos, tmp_path, form, seed):
    random, roles = (
        np.random.default_rng(seed),
        {"train": {"train"}, "validation": {"val"}, "test": {"query", "gallery"}},
    )
    names = random.permutation(names_in(photos))[: random.integers(6, 30)]
    rows = [
        {"path": str(photos / name), "label": str(random.choice(["crab", "sea lion"])), "split": [*roles][at % 3]}
        for at, name in enumerate(names)
    ]
    source = open_source(write_form(form, rows, tmp_path / "source"))
    expected = {file_digest(Path(row["path"])): ((row["label"],), roles[row["split"]]) for row in rows}
    for found in (source.whole(), Rows.concatenate(list(source.items()))):
        digests = [digest for _, digest in source.pictures.open(found.names)]
        assert dict(zip(digests, zip(found.labels, found.roles, strict=True), strict=True)) == expected
        assert len({key or name for key, name in zip(found.keys, found.names, strict=True)}) == len(rows)
        assert not found.notes.problems


def test_a_sample_keeps_its_key_and_class_and_its_other_pictures_are_counted(tmp_path):
    members = [("7.left.jpg", b"a"), ("7.right.jpg", b"b"), ("7.cls", b"3"), ("7.json", b'{"id": 9, "label": "x"}')]
    listed = open_source(write_shard(tmp_path / "a.tar", members)).whole()
    assert (listed.keys, listed.labels, listed.columns["source_id"].to_pylist()) == (["7"], [("3",)], [9])
    assert "Passed over 1 picture, such as 7.right.jpg" in listed.notes.remarks[0]


def test_a_file_beside_splits_that_names_none_stops_a_training(photos, tmp_path):
    for name in ("train", "test", "extra"):
        write_lines(tmp_path / f"{name}.jsonl", [{"path": str(photos / f"coffee/0{len(name)}.jpg"), "parent_id": 1}])
    assert "the split extra.jsonl is not" in open_source(tmp_path).whole().notes.problems[0]


@pytest.mark.usefixtures("without_onnx")
def test_parquet_columns_come_out_of_embed_as_they_went_in(lookalike, photos, model):
    count = 40
    columns = {
        "id": [f"{number:02}" for number in range(count)],
        "nothing": pa.nulls(count),
        "opens": [datetime.time(9, number) for number in range(count)],
        "lasts": pa.array(range(count), pa.duration("ns")),
        "sizes": pa.array([[("S", number)] for number in range(count)], pa.map_(pa.string(), pa.int8())),
        "uuid": pa.array([uuid.UUID(int=number).bytes for number in range(count)], pa.uuid()),
        "md5": [bytes([number]) * 16 for number in range(count)],
        "offers": [[{"on": datetime.date(2026, 1, 1), "price": Decimal(f"{number}.50")}] for number in range(count)],
        "note": [" padded ", "", None, "two"] * 10,
        "tags": [["a", "b"], [], None, ["c"]] * 10,
    }
    table = pa.table(columns | {"path": [str(photos / name) for name in names_in(photos)[:count]]})
    parquet.write_table(table, "shop.parquet", row_group_size=7)
    assert embed("shop.parquet", "rows", checkpoint=model).total == count
    assert parquet.read_table("rows").sort_by("id").select(table.column_names).equals(table)
    assert update_index("rows", "index").total == count


@pytest.mark.parametrize("method", ["gem", "itq"])
def test_new_prices_and_columns_need_no_encoding_and_leave_one_schema(lookalike, photos, method):
    lookalike.train("run", f"model={method}", "data=folder", f"data.path={photos}")
    rows = [{"id": name, "path": str(photos / name), "price": 10} for name in names_in(photos)]
    embed(write_lines(Path("shop.jsonl"), rows), "rows", checkpoint="run")
    before = parquet.read_table("rows").sort_by("id")
    rows[40:] = [row | {"price": 9.5, "colour": "red"} for row in rows[40:]]
    done = embed(write_lines(Path("shop.jsonl"), rows), "rows")
    assert (done.total, done.encoded) == (48, 0)
    assert len({parquet.read_schema(file).to_string() for file in pyarrow.dataset.dataset("rows").files}) == 1
    after = parquet.read_table("rows").sort_by("id")
    assert after.select(["price", "colour"]).to_pylist() == [
        {"price": row["price"], "colour": row.get("colour")} for row in rows
    ]
    kept = {"embedding", "signature", "picture"} & {*before.column_names}
    assert after.select(kept).equals(before.select(kept))


def test_rows_stay_while_their_drive_is_away(lookalike, own_photos, model):
    table = write_lines(Path("shop.jsonl"), [{"path": str(own_photos / name)} for name in names_in(own_photos)])
    (own_photos / "coffee").rename("drive")
    (own_photos / "coffee").symlink_to(Path("drive").absolute())
    sources = {"of table": table, "of folder": own_photos}
    for folder, source in sources.items():
        embed(source, folder, checkpoint=model)
    Path("drive").rename("away")
    for folder, source in sources.items():
        done = embed(source, folder)
        assert (done.total, done.removed) == (48, 0)
        assert "coffee cannot be reached. The folder keeps its 12 rows." in done.notes[0]
    own_photos.rename("all away")
    assert "is left as it is" in lookalike.refuses("embed", table, "of table")
    assert len(parquet.read_table("of table")) == 48


def test_a_damaged_or_missing_part_is_found(lookalike, photos, model):
    embed(photos, "rows", checkpoint=model)
    part = min(Path("rows").glob("*.parquet"))
    chunk, content = parquet.read_metadata(part).row_group(0).column(1), bytearray(part.read_bytes())
    content[chunk.data_page_offset + chunk.total_compressed_size // 2] ^= 1
    part.write_bytes(content)
    assert f"{part.name} is cut off or damaged" in lookalike.refuses("index", "rows", "index")
    part.unlink()
    assert f"has lost {part.name}" in lookalike.refuses("index", "rows", "index")
    assert embed(photos, "rows").encoded == 16


def test_addresses_are_fetched_as_given_and_told_apart_and_no_query_is_stored(lookalike, web, model):
    queries = [f"/coffee/00.jpg?sku={number}&pass=hush%2F{number}" for number in range(3)]
    queries.append("/coffee/01.jpg?X-Amz-Credential=hush%2Fs3&X-Amz-Signature=hush")
    table = write_lines(Path("shop.jsonl"), [{"url": web.address + query} for query in queries])
    save(crop(CLASSES[0], 1), web.root / "é a.jpg")
    table.write_text(table.read_text() + json.dumps({"url": f"{web.address}/é a.jpg"}))
    assert embed(table, "rows", checkpoint=model, allow=web.address).total == 5
    assert set(web.fetched) == {*queries, "/%C3%A9%20a.jpg"}
    assert "hush" not in str(parquet.read_table("rows").to_pylist())


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("a.jpg?X-Amz-Date=1&X-Amz-Signature=2", "a.jpg?X-Amz-Date=3&X-Amz-Signature=4", True),
        ("a.jpg?w=9&__token__=1", "a.jpg?w=9&__token__=2", True),
        ("a.jpg?x-oss-process=crop_1", "a.jpg?x-oss-process=crop_2", False),
        ("image?key=1", "image?key=2", False),
        ("image?token=1", "image?token=2", False),
    ],
)
def test_only_a_signature_leaves_a_picture_its_name(one, other, is_same):
    assert (name_of_address(f"https://cdn.example/{one}") == name_of_address(f"https://cdn.example/{other}")) == is_same
    assert as_sent(f"https://cdn.example/{one}") == f"https://cdn.example/{one}"


def test_a_changed_picture_in_a_web_folder_is_fetched_again(lookalike, web, model):
    assert embed(f"{web.address}/coffee", "rows", checkpoint=model).total == 12
    save(crop("rocket", 99), web.root / "coffee/00.jpg")
    assert embed(f"{web.address}/coffee", "rows").encoded == 1


@pytest.mark.usefixtures("without_onnx")
def test_prices_that_stay_text_are_named(lookalike, photos, model):
    rows = [
        {"path": str(photos / name), "price": price}
        for name, price in zip(names_in(photos), [5, 7.5, 9, "1,400"], strict=False)
    ]
    said = update_index(write_lines(Path("shop.jsonl"), rows), "index", checkpoint=model).notes
    assert "text for 1 photo, such as 1,400" in " ".join(said)


def test_rays_workers_fit_every_node_that_has_a_gpu():
    nodes = [{"CPU": 64}, {"CPU": 8, "GPU": 2}, {"CPU": 16, "GPU": 1}]
    assert plan_workers(nodes, None) == (3, {"num_gpus": 1, "num_cpus": 4})
    assert plan_workers(nodes, "cpu") == (88, {"num_cpus": 1})
    with pytest.raises(LookalikeError, match="no core"):
        plan_workers([{"memory": 1}], None)
    with pytest.raises(LookalikeError, match="has a GPU"):
        plan_workers(nodes[:1], "cuda")


def test_ray_places_its_worker_beside_a_head_without_a_gpu(lookalike, photos, model, monkeypatch):
    import ray
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # or Ray looks for its nodes outside the loopback
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    small = {"object_store_memory": 2**27, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 2, **small})
    try:
        cluster.add_node(num_cpus=1, num_gpus=1, **small)
        ray.init(cluster.address, _node_ip_address="127.0.0.1")
        done = embed(photos, "rows", checkpoint=model, ray="auto")
    finally:
        ray.shutdown()
        cluster.shutdown()
    assert done.total == 48


def test_ray_gives_up_a_part_that_keeps_killing_its_worker(monkeypatch):
    def run(parts, _):
        if parts[0].seen == [7]:
            os._exit(1)
        yield Done(1, 1, {}, "float32")

    monkeypatch.setattr(on_ray, "available_cores", lambda: 1)
    parts = [Part(Rows.of([f"{number}.jpg"]), [number], {}) for number in (6, 7, 8)]
    runner = SimpleNamespace(network=SimpleNamespace(encoder=None, graph=None, graph_precision=""), fit="")
    done = list(on_ray.run_on_ray("local", SimpleNamespace(run=run), parts, runner, "cpu"))
    assert sum(each.num_rows for each in done) == 2
    assert [str(error.reason) for each in done for error in each.failures.values()] == [
        "the part that it is in has killed 3 workers"
    ]
