"""What a large index does otherwise: it maps its files, stores its gallery, and may have cells."""

import runpy
from pathlib import Path

import numpy as np
import pyarrow.parquet as parquet
import pytest
from support import CLASSES, ROOT, crop, folder_data, write_photos

from lookalike import LookalikeError, PhotoIndex, embed, update_index
from lookalike.index.info import describe
from lookalike.index.storage.folder import IndexStore

write_embeddings = runpy.run_path(str(ROOT / "benchmarks/embedding_folders.py"))["write_embeddings"]
pytestmark = pytest.mark.usefixtures("tiny_default_backbone", "lookalike")


@pytest.fixture(autouse=True)
def _everything_is_large(monkeypatch):
    monkeypatch.setattr("lookalike.search.gallery.LARGE", 10)
    monkeypatch.setattr("lookalike.index.storage.mapping.LEAST_MAPPED_BYTES", 1)
    monkeypatch.setattr("lookalike.index.storage.folder.FEWEST_FOR_CELLS", 10)
    monkeypatch.setattr("lookalike.index.views.NARROW", 100)


@pytest.fixture
def rows(photos, lookalike, tiny_default_backbone):
    embed(photos, "few")  # the order of its files follows from the photos' times
    real, random = np.stack(parquet.read_table("few").sort_by("id")["embedding"].to_numpy()), np.random.default_rng(0)
    vectors = random.choice(real, 6000) + random.normal(0, 0.1, (6000, real.shape[1]))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    write_embeddings(Path("few"), Path("rows"), len(vectors), vectors.__getitem__)
    return vectors


def ids(hits):
    return [int(hit.id) for hit in hits]


@pytest.fixture(scope="module")
def many_photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("many"), count=600)


@pytest.mark.parametrize("num_bytes", [None, 8])
def test_the_recall_of_cells_holds_for_other_photos(many_photos, num_bytes):
    update_index(many_photos, "index", recall=0.99, bytes=num_bytes)
    index, about = PhotoIndex("index"), describe(Path("index"))
    assert about["recall"] >= 0.985 and about["cells_searched"] < about["cells"] / 2
    queries = [crop(name, seed) for name in CLASSES for seed in range(1000, 1100)]
    pairs = zip(index.search_many(queries), index.search_many(queries, exact=True), strict=True)
    found = np.mean([np.isin([hit.score for hit in true], [hit.score for hit in hits]) for hits, true in pairs])
    assert found >= about["recall"] - 0.01


@pytest.mark.parametrize("num_bytes", [None, 8])
def test_cells_serve_filters_groups_pages_and_new_photos(rows, num_bytes):
    update_index("rows", "index", recall=0.95, bytes=num_bytes)
    index, query = PhotoIndex("index"), crop("coffee", 50)
    for options in (
        {"where": {"price": {"lt": 3}}},
        {"where": {"price": 7}},
        {"one_per_label": True},
        {"offset": 5900},
    ):
        assert len(set(ids(index.search(query, 50, **options)))) == 50
    index.add(_png(query), id="-1")
    assert ids(index.search(_png(query), 1)) == [-1]
    update_index("rows", "index", recall=1)
    assert "recall" not in describe(Path("index"))


def _png(picture):
    picture.save("new.png")
    return Path("new.png").read_bytes()


def test_a_stored_gallery_gives_exact_hits_through_edits_and_finds_damage(rows):
    update_index("rows", "index")
    index, true = PhotoIndex("index"), np.argsort(-(rows.astype(float) @ rows[7]))
    assert ids(index.search(rows[7], 300, fit=index.fit)) == true[:300].tolist()
    for gone in (3, 250):  # a few are passed over, and many make a narrower gallery
        assert not index.remove_where({"id": [f"{number:09}" for number in true[:gone]]}).is_erased
        assert ids(index.search(rows[7], 5, fit=index.fit)) == true[gone : gone + 5].tolist()
    (item,) = (snapshot := IndexStore(Path("index")).read()).with_ids([f"{true[250]:09}"])
    with Path("index", snapshot.header.signatures.name).open("r+b") as file:
        file.seek(item.number * snapshot.header.layout.record_size)
        file.write(b"1234")
    for opened in (lambda: index, lambda: PhotoIndex("index")):
        with pytest.raises(LookalikeError, match="is damaged"):
            opened().search(rows[7], 5, fit=index.fit)


def test_a_long_journal_is_folded_in_without_the_source(rows):
    update_index("rows", "index")
    Path("rows").rename("gone")
    PhotoIndex("index").set_fields_many({f"{number:09}": {"price": -1} for number in range(1500)})
    assert IndexStore(Path("index")).read().header.journal.size == 0
    assert len(PhotoIndex("index").search(crop("coffee", 0), 2000, where={"price": -1})) == 1500


@pytest.mark.parametrize("keys", [["model.num_bits=64"], ["model.bytes=8"]])
def test_hdshs_stored_gallery_ranks_as_one_that_is_built_on_opening(lookalike, photos, keys, monkeypatch):
    lookalike.train("run", *folder_data(photos), *keys)
    update_index(photos, "stored", checkpoint="run")
    monkeypatch.setattr("lookalike.search.gallery.LARGE", 10**6)
    update_index(photos, "built", checkpoint="run")
    assert IndexStore(Path("stored")).read().records.gallery_arrays
    for options in ({}, {"where": {"label": "rocket"}}):
        stored, built = (PhotoIndex(name).search(crop("coffee", 99), 30, **options) for name in ("stored", "built"))
        assert stored == built
