"""Checksums, backups, and the identity of a fit."""

import json
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import crop, save, write_photos

from lookalike import LookalikeError, LookalikeWarning, PhotoIndex, load, update_index
from lookalike.export import fits
from lookalike.index.storage import backup as copies
from lookalike.index.storage.folder import IndexStore

pytestmark = pytest.mark.usefixtures("tiny_default_backbone", "lookalike")
QUERY = crop("coffee", 99)


def hits(index):
    return [(hit.id, hit.score, hit.fields) for hit in PhotoIndex(index).search(QUERY, 100)]


@pytest.fixture
def index(photos, lookalike, tiny_default_backbone):
    update_index(shutil.copytree(photos, "photos"), "index")
    PhotoIndex("index").add(save(crop("rocket", 70), Path("sent.jpg")), fields={"price": 7}, id="sent")
    return PhotoIndex("index")


def test_any_flipped_bit_is_found_and_changes_no_hit(index, lookalike):
    random, before = np.random.default_rng(0), hits("index")
    assert "is whole: 49 photos" in lookalike("check", "index").out
    for file in [file for file in Path("index").rglob("*") if file.is_file() and file.stat().st_size] * 3:
        whole, flipped = file.read_bytes(), bytearray(file.read_bytes())
        place = random.choice(
            [
                at
                for at in random.integers(len(whole), size=99)
                if file.suffix != ".json" or (chr(whole[at]).isalnum() and at > 60)
            ]
        )
        flipped[place] ^= 1 << random.integers(5)
        file.write_bytes(flipped)
        assert "is damaged" in lookalike.refuses("check", "index"), file
        if file.name.startswith(("encoder", "calibration")) or file.parent.name == "pictures":  # no search reads them
            assert hits("index") == before
        else:
            with pytest.raises(LookalikeError, match="is damaged"):
                hits("index")
        file.write_bytes(whole)


def test_a_backup_restores_a_damaged_index_and_a_damaged_backup_restores_nothing(index, lookalike):
    lookalike("backup", "index", "backup")
    before = hits("index")
    index.remove("sent")
    update_index("photos", "index", bytes=8)
    later = hits("index")
    shutil.copytree("backup", "damaged")
    os.truncate(next(Path("damaged").glob("photos-*")), 9)
    for arguments, cause in [
        (("restore", "damaged", "index"), "damaged is damaged"),
        (("restore", "backup", "photos"), "not a Lookalike index"),
        (("restore", "photos", "index"), "not a Lookalike index"),
        (("restore", "index", "backup"), "is a backup"),
        (("backup", "index", "backup"), "exists"),
        (("backup", "index", "index/inside"), "inside"),
    ]:
        assert cause in lookalike.refuses(*arguments)
    assert hits("index") == later
    Path("index/index.json").write_text("")
    lookalike("restore", "backup", "index")
    lookalike("check", "index")
    assert hits("index") == hits("backup") == before


def test_a_damaged_upload_costs_that_picture_and_not_the_backup(index, lookalike):
    os.truncate(next(Path("index/pictures").iterdir()), 9)
    assert "given for sent is damaged" in lookalike("backup", "index", "backup").err
    assert hits("backup") == hits("index")


@pytest.mark.parametrize("command", [("restore", "backup", "index"), ("index", "photos", "index", "--forget-edits")])
def test_what_a_command_gives_up_is_named_and_set_aside_until_it_is_removed(index, lookalike, command):
    lookalike("backup", "index", "backup")
    index.add(later := save(crop("rocket", 71), Path("later.jpg")), "launch", {"price": 9}, id="later")
    assert "later" in lookalike(*command).err
    (kept,) = [
        about
        for file in Path("index/set-aside").glob("*.json")
        if (about := json.loads(file.read_text()))["id"] == "later"
    ]
    assert (kept["label"], kept["fields"]) == (["launch"], {"price": ["9"]})
    picture = Path("index/set-aside", kept["picture"])
    assert picture.read_bytes() == later.read_bytes()
    index.remove(index.add(picture, id="later"))
    assert not picture.exists()


def test_a_backup_begins_again_if_an_update_takes_its_files_away(index, monkeypatch):
    copy_file = copies._copy_file

    def update_first(*arguments):
        monkeypatch.setattr(copies, "_copy_file", copy_file)
        update_index("photos", "index", bytes=8)
        copy_file(*arguments)

    monkeypatch.setattr(copies, "_copy_file", update_first)
    copies.backup(Path("index"), Path("backup"))
    assert hits("backup") == hits("index")


def test_a_reader_writes_nothing_also_after_a_writer_was_killed(index, monkeypatch):
    before = hits("index")
    with monkeypatch.context() as patch:
        patch.setattr(IndexStore, "commit", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            index.remove("sent")
    files = {file: file.stat().st_mtime_ns for file in [Path("index"), *Path("index").rglob("*")]}
    assert hits("index") == before
    assert files == {file: file.stat().st_mtime_ns for file in [Path("index"), *Path("index").rglob("*")]}
    index.set_fields("sent", {"price": 7})
    assert hits("index") == before


def test_saved_rows_and_scores_hold_until_the_fit_changes_and_are_then_not_taken_in_silence(index):
    np.save("row.npy", load("index").encode(QUERY))
    index.export("all.npy")
    saved = [np.load("row.npy"), np.load("all.npy")[0], np.array(json.loads(json.dumps(np.load("row.npy").tolist())))]
    least, fit = json.loads(json.dumps(index.suggest_min_score().min_score)), index.fit
    assert json.loads(Path("all.fit.json").read_text())["fit"] == load("index").fit == fit
    update_index(write_photos(Path("photos"), 1, first=20), "index")
    index.reload()
    with warnings.catch_warnings(action="error"):
        assert index.search_many(saved, min_score=least)[1]  # an indexed photo's row finds itself
        index.search(saved[0].astype(np.float16), fit=fit)
    with pytest.warns(LookalikeWarning, match="which fit"):
        index.search(saved[0].astype(np.float16))

    assert f"and was {fit}" in " ".join(update_index(write_photos(Path("photos"), 3, first=30), "index").notes)
    index.reload()
    for row, given in [*((row, None) for row in saved), (QUERY, fit)]:
        with pytest.raises(LookalikeError, match=f"is of the fit {fit}"):
            index.search(row, fit=given)
    with pytest.warns(LookalikeWarning, match="another fit"):
        index.search(QUERY, min_score=least)


@pytest.mark.parametrize("dim", [6, 8, 47, 256])
def test_a_mark_hardly_moves_a_row_and_no_other_row_has_one(dim):
    rows = np.random.default_rng(dim).normal(size=(200, dim)).astype(np.float32)
    rows[0, 0], exponents = 0, np.linspace(1, 4, 200)
    marked = fits.marked_rows(rows, "0a1b2c3d", exponents)
    np.testing.assert_allclose(marked, rows, rtol=1.3e-4 if dim < 60 else 2e-7, atol=1e-11)
    assert {fits.mark_of_row(row).fit for row in marked} == {"0a1b2c3d"}
    assert [fits.mark_of_row(row).exponent for row in marked] == pytest.approx(exponents, abs=0.006)
    assert {fits.mark_of_row(row) for row in rows} == {None}


def test_a_picture_of_another_kind_scores_lower_in_the_same_order_but_still_finds_itself():
    update_index(write_photos(Path("photos"), 60, ["coffee"]), "index")
    index, noise = PhotoIndex("index"), save(crop("astronaut", 1).point(lambda shade: 255 - shade), Path("odd.png"))
    index.add(noise)
    for query, is_novel in [(noise, True), ("photos/coffee/00.jpg", False)]:
        row = load("index").encode(query)[0]
        shown, plain = index.search(query, 5), index.search(3 * row.astype(float), 5, fit=index.fit)
        assert ([hit.id for hit in shown], shown[0].score) == ([hit.id for hit in plain], pytest.approx(1, abs=1e-3))
        assert shown[1].score == pytest.approx(plain[1].score ** (4 if is_novel else 1), abs=1e-3)
        assert index.search(row, 5)[1].score == pytest.approx(shown[1].score, abs=1e-3)
