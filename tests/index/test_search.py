import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import crop, folder_data, read_csv, save

from lookalike import PhotoIndex, update_index


@pytest.fixture
def hdsh_index(lookalike, photos):
    lookalike.train("run", *folder_data(photos), "model.num_bits=12")
    lookalike("index", photos, "index", "--checkpoint", "run/model.ckpt")
    return PhotoIndex("index")


@pytest.mark.parametrize("model", ["hdsh", "spoc"])
@pytest.mark.usefixtures("in_float32")
def test_search_and_eval_rank_alike(lookalike, own_photos, model):
    lookalike.train("run", *folder_data(own_photos), f"model={model}")
    names = [str(path.relative_to(own_photos)) for path in own_photos.glob("*/*.jpg")]
    (own_photos / "all.csv").write_text(
        "\n".join(["path,label,split", *(f"{name},{name[:-7]},test" for name in names)])
    )
    data = "data=manifest", f"data.path={own_photos / 'all.csv'}"
    lookalike("eval", "checkpoint=run/model.ckpt", *data, "save_rankings=10", "output_dir=scored")
    lookalike("index", own_photos, "index", "--checkpoint", "run/model.ckpt")
    answers = lookalike("search", "index", *(own_photos / name for name in names), "-k", 11, "--json").json_lines()
    rows = read_csv("scored/rankings.csv")
    for name, answer in zip(names, answers, strict=True):
        itself, *others = answer["hits"]
        assert itself["path"] == answer["query"]
        assert [hit["name"] for hit in others] == [row["path"] for row in rows if row["query"] == name]


def test_a_query_can_be_a_path_bytes_or_a_pil_image(hdsh_index, tmp_path):
    path = save(crop("coffee", 99), tmp_path / "query.png")
    assert (
        hdsh_index.search(path)
        == hdsh_index.search(str(path))
        == hdsh_index.search(path.read_bytes())
        == hdsh_index.search(Image.open(path))
    )


def test_hdshs_hits_carry_both_parts_of_the_score(hdsh_index, photos):
    hits = hdsh_index.search(photos / "coffee/00.jpg", k=1000)
    assert len(hits) == len({hit.path for hit in hits}) == 48
    assert (hits[0].label, hits[0].code_similarity) == ("coffee", 1)
    assert np.mean([hit.predicted_class == hit.label for hit in hits]) > 0.7
    assert all((hit.score > hit.code_similarity) == (hit.class_similarity > 0) for hit in hits)


def test_an_indexed_photo_has_its_stored_code_in_any_precision(lookalike, photos):
    lookalike.train("run", *folder_data(photos), "model=lsh", "model.num_bits=256")
    update_index(photos, "index", checkpoint="run/model.ckpt", precision="int8")
    assert update_index(photos, "index", precision="float32").encoded == 0
    index, paths = PhotoIndex("index"), sorted(photos.glob("*/*"))
    assert [(hit.path, hit.score) for (hit,) in index.search_many(paths, 1)] == [(path, 1) for path in paths]
    assert min(hit.score for (hit,) in index.search_many(map(Image.open, paths), 1)) < 1


def test_one_hit_for_each_label(hdsh_index):
    query, best = crop("coffee", 99), {}
    for hit in hdsh_index.search(query, 48):
        best.setdefault(hit.label, hit)
    assert hdsh_index.search(query, 10, one_per_label=True) == list(best.values())
    assert hdsh_index.search(query, 2, one_per_label=True) == list(best.values())[:2]


@pytest.mark.usefixtures("tiny_default_backbone")
def test_a_crop_box_searches_for_that_part_and_a_bad_query_stops_no_other(lookalike, photos, tmp_path):
    canvas = crop("rocket", 0, (300, 200))
    canvas.paste(Image.open(photos / "chelsea/03.jpg"), (100, 50))
    lookalike("index", photos, "index")
    outcome = lookalike.attempt(
        "search", "index", "gone.jpg", save(canvas, tmp_path / "a.png"), "--crop", "100,50,196,130", "--json"
    )
    assert (outcome.status, outcome.json_lines()[0]["hits"][0]["name"]) == (1, "chelsea/03.jpg")
    assert "gone.jpg cannot be read" in outcome.err


@pytest.mark.skipif(sys.platform == "darwin", reason="faiss crashes beside torch there")
def test_faiss_reads_the_exported_codes(lookalike, photos):
    faiss = pytest.importorskip("faiss")
    lookalike.train("run", *folder_data(photos), "model=itq", "model.num_bits=48")
    update_index(photos, "index", checkpoint="run/model.ckpt")
    lookalike("export", "index", "codes.npy")
    codes, names, flat = (np.load("codes.npy"), Path("codes.txt").read_text().splitlines(), faiss.IndexBinaryFlat(48))
    flat.add(codes)
    (distances,), (rows,) = flat.search(codes[:1], 48)
    ours = {hit.name: round(48 * (1 - hit.score)) for hit in PhotoIndex("index").search(photos / names[0], 48)}
    assert ours == {names[row]: distance for row, distance in zip(rows, distances, strict=True)}
    assert "exists" in lookalike.refuses("export", "index", "codes.npy")
