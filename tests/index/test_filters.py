"""Columns, filters, `min_score`, and several queries at once."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import CLASSES, crop, folder_data, save, write_photos

from lookalike import LookalikeError, PhotoIndex, load, update_index
from lookalike.images.decode import ImageSource
from lookalike.index.filters import parse_conditions
from lookalike.index.hits import Options
from lookalike.index.identify.own_trials import QuantisingLoss

pytestmark = pytest.mark.usefixtures("tiny_default_backbone", "lookalike")
QUERY = crop("coffee", 99)


def write_shop(shelves=3):
    names = sorted(path.relative_to("photos").as_posix() for path in Path("photos").glob("*/*.jpg"))
    rows = [[name, name[:-7], f"{row:03}", row % shelves or ""] for row, name in enumerate(names)]
    with open("photos/shop.csv", "w", newline="") as file:
        csv.writer(file).writerows([["path", "label", "SKU", "Shelf No"], *rows])
    return "photos/shop.csv"


@pytest.fixture
def shop(photos, lookalike, tiny_default_backbone):
    shutil.copytree(photos, "photos")
    update_index(write_shop(), "index")
    return PhotoIndex("index")


@pytest.mark.parametrize("model", [None, ("model=hdsh", "model.num_bits=8"), ("model=hdsh", "model.bytes=8")])
def test_a_filter_gives_the_whole_ranking_less_the_photos_that_do_not_match(shop, lookalike, photos, model):
    if model:
        lookalike.train("run", *folder_data(photos), *model)
        update_index(write_shop(), "index", checkpoint="run/model.ckpt")
        shop.reload()
    shop.remove("coffee/01.jpg")
    shop.add("photos/coffee/04.jpg", fields={"shelf_no": 2})
    shop.add("photos/coffee/04.jpg", fields={"Shelf No": 1})
    ranking = shop.search(QUERY, 100)
    for where, matches in [
        ({"shelf_no": 1}, lambda hit: hit.fields.get("Shelf No") == "1"),
        ({"Shelf No": "2", "label": "rocket"}, lambda hit: (hit.fields.get("Shelf No"), hit.label) == ("2", "rocket")),
        ({"sku": ["003", "040", "999"]}, lambda hit: hit.fields["SKU"] in ("003", "040")),
        ({"sku": 3}, lambda hit: False),
        ({}, lambda hit: True),
    ]:
        for k in (1, 3, 100):
            assert shop.search(QUERY, k, where=where) == list(filter(matches, ranking))[:k]
    assert {hit.label for hit in shop.search("photos/coffee/00.jpg", where={"label": "rocket"})} == {"rocket"}


def test_a_label_matches_however_its_accents_are_composed(lookalike):
    save(QUERY, Path("photos/cafe\u0301/a.jpg"))
    update_index("photos", "index")
    assert len(PhotoIndex("index").search(QUERY, where={"label": "caf\xe9"})) == 1


def test_a_changed_cell_is_taken_up_without_encoding(shop):
    assert update_index(write_shop(shelves=2), "index").encoded == 0
    assert len(shop.search(QUERY, 100, where={"Shelf No": 2})) == 16
    shop.reload()
    assert [len(shop.search(QUERY, 100, where={"Shelf No": shelf})) for shelf in (1, 2)] == [24, 0]


def test_the_command_shows_and_filters_by_columns(shop, lookalike):
    search = "search", "index", save(QUERY, Path("query.png"))
    (answer,) = lookalike(*search, "--where", "sku=004", "--where", "SKU=005", "--json").json_lines()
    assert sorted(hit["fields"]["SKU"] for hit in answer["hits"]) == ["004", "005"]
    assert "Shelf No" in lookalike(*search).out
    assert "No match: no photo has sku=x and scores 2" in lookalike(*search, "--where=sku=x", "--min-score=2").out
    assert lookalike(*search, "--min-score=2", "--json", "--html", "none.html").json_lines()[0]["hits"] == []
    assert "No match" in Path("none.html").read_text()
    assert "Did you mean label?" in lookalike.refuses(*search, "--where", "lable=coffee")
    assert "COLUMN=VALUE" in lookalike.refuses(*search, "--where", "coffee")
    assert "empty value" in lookalike.refuses(*search, "--where", "sku=")
    assert "min_score=nan" in lookalike.refuses(*search, "--min-score", "nan")


def test_min_score_cuts_the_ranking(shop):
    ranking = shop.search(QUERY, 48)
    assert shop.search(QUERY, 48, min_score=ranking[4].score) == ranking[:5]
    assert shop.search(QUERY, 4, min_score=ranking[0].score, one_per_label=True) == ranking[:1]
    assert shop.search(QUERY, min_score=np.float32(1.01)) == []


@pytest.mark.parametrize("options", [{}, {"bytes": 8}])
@pytest.mark.usefixtures("in_float32")
def test_the_suggested_min_score_has_the_rates_that_searching_gives(lookalike, options):
    write_photos(Path("photos"), 26)
    shutil.copy("photos/coffee/00.jpg", "photos/coffee/copy.jpg")
    update_index("photos", "index", **options)
    index, kept, turned_away = PhotoIndex("index"), [], []
    suggestion, ratio = index.suggest_min_score(), QuantisingLoss.in_index(index._searcher.snapshot).score_ratio
    for path in Path("photos").glob("*/*"):
        (item,) = index._searcher.snapshot.named([f"{path.parent.name}/{path.name}"])
        query = item if options else ImageSource(path)  # a short signature asks as it is stored
        (hits,) = index._searcher.search([query], Options(200, min_score=suggestion.min_score / ratio))
        kept.append(any(hit.path.read_bytes() != path.read_bytes() for hit in hits))
        turned_away.append(all(hit.label == path.parent.name for hit in hits))
    assert 0.8 < np.mean(kept) < 1 and np.mean(turned_away) >= 0.95
    assert (suggestion.keeps, suggestion.turns_away, suggestion.photos) == (np.mean(kept), np.mean(turned_away), 105)
    assert lookalike("info", "index", "--json").json_lines()[0]["min_score"] == suggestion.min_score


def test_a_trained_models_suggestion_keeps_queries_that_it_was_not_trained_on(lookalike):
    write_photos(Path("photos"), 12)
    lookalike.train("run", *folder_data("photos"), "model=hdsh", "model.bytes=16")
    update_index("photos", "index", checkpoint="run/model.ckpt")
    index = PhotoIndex("index")
    suggestion = index.suggest_min_score()
    assert suggestion.turns_away > 0.85
    assert all(index.search_many([crop(name, 99) for name in CLASSES], min_score=suggestion.min_score))


def test_too_few_photos_get_no_suggestion(lookalike):
    update_index(write_photos(Path("photos"), 2), "index")
    assert "needs 20" in lookalike("info", "index").out
    with pytest.raises(LookalikeError, match="needs 20"):
        PhotoIndex("index").suggest_min_score()


def test_search_many_answers_as_search_does_for_pictures_and_rows(shop):
    queries = [QUERY, "photos/rocket/00.jpg", Path("photos/chelsea/00.jpg").read_bytes()]
    expected = [shop.search(query, 5, where={"Shelf No": 1}) for query in queries]
    assert shop.search_many(iter(queries), 5, where={"Shelf No": 1}) == expected
    rows = load("index").encode(queries)
    for given in (rows, [queries[0], 3 * rows[1].astype(float), rows[2:]]):
        for hits, wanted in zip(shop.search_many(given, 5, where={"Shelf No": 1}, fit=shop.fit), expected, strict=True):
            assert [hit.score for hit in hits] == pytest.approx([hit.score for hit in wanted], abs=0.02)
    assert shop.search_many([]) == []
    for call, cause in [
        (lambda: shop.search_many("photos/rocket/00.jpg"), "a list"),
        (lambda: shop.search_many([QUERY, b"no picture"]), r"queries\[1\] cannot be read"),
        (lambda: shop.search(rows[0, :5]), "row of 47 floats"),
        (lambda: shop.search(0 * rows[0]), "all zeros"),
        (lambda: shop.search(rows[0], box=(0, 0, 9, 9)), "no pixels"),
        (lambda: shop.search(rows[0], rerank="qam"), "not its row"),
    ]:
        with pytest.raises(LookalikeError, match=cause):
            call()


@pytest.mark.parametrize("rerank", ["aqe", "qam"])
def test_reranking_sees_only_the_photos_that_are_left(shop, rerank):
    for number in range(12):
        shop.remove(f"coffee/{number:02}.jpg")
    hits = shop.search(QUERY, 100, rerank=rerank)
    assert (len(hits), {hit.label for hit in hits}) == (36, {"astronaut", "chelsea", "rocket"})


def test_numbers_flags_and_dates_compare_by_value():
    rows = [
        ("42.0", "TRUE", "007", "2026-01-31"),
        ("42", "false", "7", "2026-02-01"),
        ('"7,70"', "yes", "12E3", "2025-12-31"),
        ("-1e-05", "0", "12000", ""),
        ("n/a", "", "x", "2026-10-01"),
    ]
    write_photos(Path("photos"), 5, ["coffee"])
    lines = [",".join([f"coffee/0{number}.jpg", *row]) for number, row in enumerate(rows)]
    Path("photos/shop.csv").write_text("\n".join(["path,size,sold,code,day", *lines]))
    update_index("photos/shop.csv", "index")
    index = PhotoIndex("index")
    for where, typed, expected in [
        ({"size": 42}, ["size=42.00"], "01"),
        ({"size": 7.7}, ["size=7.70"], "2"),
        ({"size": {"gt": 0, "lte": 7.7}}, ["size>0", "size<=7.7"], "2"),
        ({"size": {"lt": 42}}, ["size<42"], "23"),
        ({"size": {"gte": 42}, "sold": True}, ["size>=42", "sold=true"], "0"),
        ({"sold": np.False_}, ["sold=False"], "13"),
        ({"sold": {"not": True}}, ["sold!=TRUE"], "134"),
        ({"code": [7, 12000]}, ["code=7", "code=12000"], "13"),
        ({"code": "007"}, ["code=007"], "0"),
        ({"day": {"gte": "2026-01-01", "lt": "2026-02-01"}}, ["day>=2026-01-01", "day<2026-02-01"], "0"),
        ({"id": ["coffee/04.jpg"]}, ["id=coffee/04.jpg"], "4"),
    ]:
        for given in (where, parse_conditions(typed)):
            assert "".join(sorted(hit.name[-5] for hit in index.search(QUERY, where=given))) == expected, given
    assert len(index.search(QUERY, group_by="size")) == 4
    for where, cause in [
        ({"day": {"lt": 3}}, "holds text"),
        ({"size": {"lt": "x"}}, "holds numbers"),
        ({"size": {"<": 3}}, "lte"),
    ]:
        with pytest.raises(LookalikeError, match=cause):
            index.search(QUERY, where=where)


@pytest.mark.parametrize("options", [{}, {"bytes": 8}])
def test_after_changes_pages_and_groups_are_those_of_a_gallery_built_anew_which_it_does_without(
    shop, options, monkeypatch
):
    monkeypatch.setattr("lookalike.index.edits.ERASED_AT_ONCE", 0)
    update_index(write_shop(), "index", **options)
    shop.reload()
    random, wheres = np.random.default_rng(0), [None, {"Shelf No": 1}, {"Shelf No": {"not": 2}}]
    galleries = [shop._searcher.view(where)._base.gallery for where in wheres]
    for step in range(12):
        chosen = random.choice(shop.search(QUERY, 100))
        [
            lambda hit: shop.remove(hit.id),
            lambda hit: shop.set_fields(hit.id, {"Shelf No": int(random.integers(3))}),
            lambda hit: shop.add(shutil.copy(hit.path, f"photos/{hit.picture}{len(shop)}.jpg"), fields={"Shelf No": 1}),
        ][step % 3](chosen)
        fresh = PhotoIndex("index")
        for where in wheres:
            ranking = fresh.search(QUERY, 100, where=where)
            assert shop.search(QUERY, 100, where=where) == ranking
            assert shop.search(QUERY, 4, where=where, offset=3) == ranking[3:7]
            shelves = [hit.fields.get("Shelf No", hit.id) for hit in ranking]
            groups = [hit for at, hit in enumerate(ranking) if shelves[at] not in shelves[:at]]
            assert shop.search(QUERY, 3, where=where, offset=1, group_by="shelf_no") == groups[1:4]
    assert [shop._searcher.view(where)._base.gallery for where in wheres] == galleries
