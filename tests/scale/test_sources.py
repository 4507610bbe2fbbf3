"""Tables, shards and addresses give what the same photos give from a folder."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from support import crop, metrics, names_in, save, write_lines

from lookalike import PhotoIndex, embed, load, update_index
from lookalike.data.sources import remote


def rows_of(photos):
    return [
        {"id": name[:-4], "label": name.partition("/")[0], "price": number / 2, "new": number % 2 == 0}
        for number, name in enumerate(names_in(photos))
    ]


def write_source(kind, photos):
    rows = rows_of(photos)
    if kind == "shards":
        for number, some in enumerate((rows[:20], rows[20:])):
            with tarfile.open(photos / f"shard-{number:02}.tar", "w") as shard:
                for row in some:
                    note = write_lines(photos / "note", [{key: row[key] for key in ("label", "price", "new")}])
                    shard.add(note, f"{row['id']}.json")
                    shard.add(photos / f"{row['id']}.jpg", f"{row['id']}.jpg")
        return "shard-{00..01}.tar"
    for row in rows:
        content = (photos / (name := f"{row['id']}.jpg")).read_bytes()
        row |= {"bytes": {"image": content}, "struct": {"image": {"bytes": content, "path": name}}}.get(
            kind, {"path": name}
        )
    if kind == "lines":
        return write_lines(photos / "shop.jsonl", rows).name
    parquet.write_table(pa.Table.from_pylist(rows), photos / "shop.parquet", row_group_size=7)
    return "shop.parquet"


def assert_embeds_like_the_folder(source, photos, model, folder="rows"):
    assert embed(source, folder, checkpoint=model).total == 48
    found, expected = parquet.read_table(folder).sort_by("id"), rows_of(photos)
    assert found.select(list(expected[0])).to_pylist() == expected
    direct = load(model).encode([photos / name for name in names_in(photos)])
    np.testing.assert_allclose(np.stack(found["embedding"].to_numpy()), direct, atol=1e-4)
    assert embed(source, folder).encoded == 0


@pytest.mark.parametrize("kind", ["paths", "bytes", "struct", "lines", "shards"])
def test_each_kind_is_embedded_indexed_and_scored(lookalike, own_photos, model, kind):
    source = own_photos / write_source(kind, own_photos)
    assert_embeds_like_the_folder(source, own_photos, model)
    update_index(source, "index", checkpoint=model)
    hits = PhotoIndex("index").search(own_photos / "astronaut/02.jpg", where={"price": {"lt": 2}, "new": True})
    assert [hit.id for hit in hits] == ["astronaut/02", "astronaut/00"]
    assert update_index(source, "index").encoded == 0
    if kind in ("struct", "shards"):
        lookalike("eval", f"checkpoint={model}", "data=manifest", f"data.path='{source}'", "output_dir=scored")
        assert metrics("scored")["map"] > metrics("scored")["chance"]


@pytest.mark.parametrize("kind", ["bytes", "shards"])
def test_a_file_that_is_cut_off_is_named(lookalike, own_photos, model, kind):
    source = own_photos / write_source(kind, own_photos)
    cut = max(own_photos.glob("sh*.*"))
    cut.write_bytes(cut.read_bytes()[:30_000])
    assert f"{cut.name} is cut off" in lookalike.refuses("index", source, "index", "--checkpoint", model)


def test_a_bucket(lookalike, bucket, own_photos, model, monkeypatch):
    sources = [write_source(kind, own_photos) for kind in ("paths", "shards")]
    bucket.files.put(str(own_photos), "shop/photos", recursive=True)
    for number, source in enumerate(sources):
        assert_embeds_like_the_folder(f"s3://shop/photos/{source}", own_photos, model, f"rows-{number}")
    assert lookalike.train("run", "data=manifest", "data.path=s3://shop/photos/shop.parquet")["map"] > 0.25

    lookalike("embed", "s3://shop/photos", "s3://shop/rows", "--checkpoint", model)
    assert update_index("s3://shop/rows", "from rows", bytes=8).total == 48
    update_index("s3://shop/photos", "index", checkpoint=model)
    bucket.files.pipe_file("shop/photos/coffee/00.jpg", save(crop("rocket", 99), Path("new.jpg")).read_bytes())
    fetched, read = [], remote.Remote.read
    monkeypatch.setattr(remote.Remote, "read", lambda self, address: fetched.append(address) or read(self, address))
    update_index("s3://shop/photos", "index")
    assert fetched == ["s3://shop/photos/coffee/00.jpg"]
    assert PhotoIndex("index").search("new.jpg")[0].name == "coffee/00.jpg"

    assert not any(bucket.secret.encode() in file.read_bytes() for file in Path().rglob("*") if file.is_file())
    assert "No such file" in lookalike.refuses("index", "s3://shop/none.parquet", "other")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    remote._file_system.cache_clear()
    assert "check the credentials" in lookalike.refuses("index", "s3://shop/photos", "index")
    assert len(PhotoIndex("index")) == 48


def test_a_web_server_that_fails(lookalike, web, model, monkeypatch):
    rows = [{"url": f"{web.address}/{name}?signature=hush"} for name in names_in(web.root)]
    command = "embed", write_lines(Path("shop.jsonl"), rows), "rows", "--checkpoint", model
    said = lookalike.refuses(*command)
    assert "--allow http" in said
    assert web.fetched == []

    monkeypatch.setattr(remote, "MOST_PICTURE_BYTES", 50_000)
    shutil.copy(large := web.root / "coffee/03.jpg", "small.jpg")
    large.write_bytes(large.read_bytes() + bytes(50_000))
    elsewhere = {"Location": f"{web.address.replace('127.0.0.1', 'localhost')}/elsewhere"}
    answers = {"00": [(503, {})] * 2, "01": [(503, {})] * 3, "02": [(302, elsewhere)]}
    web.answers = {f"/coffee/{name}.jpg?signature=hush": each for name, each in answers.items()}
    outcome = lookalike(*command, "--allow", web.address)
    said += outcome.out + outcome.err
    assert len(parquet.read_table("rows")) == 45
    assert all(reason in said for reason in ("answered 503", "not allowed", "larger than the limit"))
    assert "/elsewhere" not in web.fetched

    shutil.copy("small.jpg", large)
    web.fetched.clear()
    lookalike(*command, "--allow", web.address)
    assert sorted(web.fetched) == [f"/coffee/0{number}.jpg?signature=hush" for number in (1, 2, 3)]
    assert len(parquet.read_table("rows")) == 48
    assert "hush" not in said + str(parquet.read_table("rows").to_pylist())


def test_a_table_on_the_web_reaches_its_own_host_and_no_local_file(lookalike, web, model):
    assert_embeds_like_the_folder(f"{web.address}/{write_source('paths', web.root)}", web.root, model)
    write_lines(web.root / "other.jsonl", [{"path": str(web.root / "coffee/00.jpg")}])
    assert "--allow file" in lookalike.refuses("index", f"{web.address}/other.jsonl", "index", "--checkpoint", model)
    assert "hush" not in lookalike.refuses("index", web.address.replace("//", "//me:hush@") + "/other.jsonl", "index")


@pytest.mark.parametrize(
    ("address", "is_allowed"),
    [
        ("s3://any/a.jpg", True),
        ("https://cdn.example/shop/a.jpg", True),
        ("https://cdn.example/shop/../a.jpg", False),
        ("https://cdn.example/shopping/a.jpg", False),
        ("http://cdn.example/shop/a.jpg", False),
        ("s3://any/a.zip::file:///a", False),
    ],
)
def test_what_is_allowed(address, is_allowed):
    assert remote.Remote(("s3", "https://cdn.example/shop")).allows(address) == is_allowed
