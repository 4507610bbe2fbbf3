"""Drives that are away, wrong tables, files that change, and other slips."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import crop, save, write_photos

from lookalike import LookalikeError, PhotoIndex, update_index
from lookalike.index.info import describe
from lookalike.index.update import command as update

pytestmark = pytest.mark.usefixtures("tiny_default_backbone", "lookalike")


def write_table(names, path="photos/list.csv"):
    Path(path).write_text("\n".join(["path", *map(str, names)]))
    return path


def scores(index):
    return {hit.name: hit.score for hit in PhotoIndex(index).search(crop("coffee", 99), 100)}


@pytest.fixture
def linked():
    write_photos(Path("drive"), 3, ["coffee"])
    write_photos(Path("photos"), 2, ["rocket"])
    Path("photos/archive").symlink_to("../drive")
    return [*(f"archive/coffee/0{n}.jpg" for n in range(3)), "rocket/00.jpg", "rocket/01.jpg"]


@pytest.mark.parametrize("as_table", [False, True])
@pytest.mark.parametrize("mount_point_stays", [False, True])
def test_photos_on_a_drive_that_is_away_stay_unless_forced(linked, as_table, mount_point_stays):
    source = write_table(linked) if as_table else "photos"
    update_index(source, "index")
    Path("drive").rename("away")
    if mount_point_stays:
        Path("drive").mkdir()
    Path("photos/rocket/01.jpg").unlink()
    done = update_index(source, "index")
    assert (done.total, done.removed) == (4, 1)
    assert any("archive cannot be reached" in note and "3 photos" in note for note in done.notes)
    assert {hit.label for hit in PhotoIndex("index").search(crop("coffee", 0))} == (
        {None} if as_table else {"archive/coffee", "rocket"}
    )
    (checkpoint,) = Path("index").glob("encoder-*")
    with pytest.raises(LookalikeError, match="archive cannot be reached"):
        update_index(source, "index", checkpoint=checkpoint)
    assert update_index(source, "index", force=True).total == 1


def test_a_closed_folder_and_a_loop_are_skipped_and_listed(linked, monkeypatch):
    update_index("photos", "index")
    Path("photos/latest").symlink_to("latest")

    def closed(function):
        def refuse(path, *arguments, **options):
            if "rocket" in str(path) and (function is os_scandir or str(path).endswith(".jpg")):
                raise PermissionError(13, "Permission denied")
            return function(path, *arguments, **options)

        return refuse

    os_scandir = os.scandir
    monkeypatch.setattr(os, "scandir", closed(os.scandir))
    monkeypatch.setattr(os, "stat", closed(os.stat))
    done = update_index("photos", "index")
    assert (done.total, list(done.skipped), done.skipped["rocket"]) == (5, ["latest", "rocket"], "permission denied")


@pytest.mark.parametrize("settled_at", [10, 2000])
def test_a_wrong_table_warns_and_the_right_one_brings_all_back_unencoded(photos, monkeypatch, settled_at):
    monkeypatch.setattr("lookalike.index.encoding.choice.SETTLED_AT", settled_at)
    shutil.copytree(photos, "photos")
    names = [path.relative_to(photos) for path in photos.glob("*/*")]
    update_index(write_table(names), "index")
    before = scores("index")
    assert any("46 of the index's 48" in note for note in update_index(write_table(names[:2]), "index").notes)
    assert update_index(write_table(names[1:3]), "index").total == 2
    done = update_index(write_table(names), "index")
    assert (done.added, done.encoded, scores("index")) == (46, 0, before)
    assert not any("Warning" in note for note in update_index(write_table(names[1:]), "index").notes)

    monkeypatch.setattr("lookalike.index.update.plan.DAYS_KEPT", -1)
    update_index(write_table(names[1:]), "index")
    assert update_index(write_table(names), "index").encoded == 1


def test_a_photo_that_changes_before_it_is_decoded_is_stored_under_what_was_decoded(monkeypatch):
    first = save(crop("coffee", 0), Path("photos/a.jpg"))
    for name in ("b.jpg", "c.jpg"):
        shutil.copy(first, f"photos/{name}")
    scan = update.scan

    def scan_and_change(*arguments, **options):
        found = scan(*arguments, **options)
        save(crop("rocket", 0), first)
        return found

    with monkeypatch.context() as patch:
        patch.setattr(update, "scan", scan_and_change)
        update_index("photos", "index")
    update_index("photos", "fresh")
    assert scores("index") == pytest.approx(scores("fresh"), abs=1e-4)
    assert update_index("photos", "index").encoded == 0


def test_a_photo_keeps_all_its_labels(lookalike):
    write_photos(Path(), 3, ["coffee"])
    rows = [
        "path,label",
        'coffee/00.jpg,"cup|red, hot"',
        "coffee/00.jpg,spoon",
        "coffee/01.jpg,cup",
        "coffee/02.jpg,tea",
    ]
    Path("list.csv").write_text("\n".join(rows))
    lookalike("index", "list.csv", "index", "--label-separator", "|")
    first, second = PhotoIndex("index").search("coffee/00.jpg", one_per_label=True)
    assert (first.label, first.labels, second.labels) == (
        "cup, red, hot, spoon",
        ("cup", "red, hot", "spoon"),
        ("tea",),
    )
    (answer,) = lookalike("search", "index", "coffee/00.jpg", "--json").json_lines()
    assert [hit.get("labels") for hit in answer["hits"]] == [["cup", "red, hot", "spoon"], None, None]
    assert describe(Path("index"))["labels"] == 4


def test_each_slip_is_named(lookalike, linked):
    update_index("photos", "index")
    index, photo = PhotoIndex("index"), "photos/rocket/00.jpg"
    for query, box, cause in [
        ([photo, photo], None, "call search with each"),
        (np.zeros((9, 9, 3)), None, "ndarray"),
        (photo, (1, 2, 3), "box="),
        (photo, (0, 0, 9, float("nan")), "box="),
        ("~nobody here.jpg", None, "no such file"),
    ]:
        with pytest.raises(LookalikeError, match=cause):
            index.search(query, box=box)
    with pytest.raises(LookalikeError, match="one path"):
        update_index([photo], "other")
    assert "is one photo" in lookalike.refuses("index", photo, "other")
    assert "new name" not in lookalike.refuses("search", "photos", photo)
    save(crop("coffee", 0), Path("drawings/a.psd"), format="PNG")
    assert "1 .psd" in lookalike.refuses("index", "drawings", "other")
    assert not Path("other").exists()


def test_info_tells_photos_tables_and_indexes_apart(lookalike, own_photos):
    (own_photos / "index.json").write_text("{}")
    assert "Largest classes: astronaut (12)" in lookalike("info", own_photos).out
    table = write_table(["coffee/00.jpg", "coffee/01.jpg"], own_photos / "list.csv")
    assert lookalike("info", table, "--json").json_lines()[0]["images"] == 2


def changed_header(**changes):
    header = json.loads(Path("index/index.json").read_text())
    Path("index/index.json").write_text(json.dumps(header | {"current": header["current"] | changes}))


DAMAGE = {
    "a file outside": lambda: changed_header(catalogue="../photos-12345678.sqlite"),
    "no encoder": lambda: changed_header(encoder=7),
    "no signatures": lambda: changed_header(signatures=None),
    "endless nesting": lambda: Path("index/index.json").write_text("[" * 100_000),
}


def test_an_index_that_holds_nonsense_is_called_damaged(linked):
    update_index("photos", "whole")
    for damage in DAMAGE.values():
        shutil.copytree("whole", "index", dirs_exist_ok=True)
        damage()
        with pytest.raises(LookalikeError, match="is damaged"):
            scores("index")
