"""Adding and removing photos, and what an update makes of that."""

import multiprocessing
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import crop, save, write_photos

from lookalike import LookalikeError, PhotoIndex, update_index
from lookalike.index.info import describe
from lookalike.index.storage.folder import IndexStore

pytestmark = pytest.mark.usefixtures("tiny_default_backbone", "lookalike")
FORK = multiprocessing.get_context("fork")


@pytest.fixture(params=[10, 2000], ids=["settled", "unsettled"])
def index(request, photos, lookalike, tiny_default_backbone, monkeypatch):
    monkeypatch.setattr("lookalike.index.encoding.choice.SETTLED_AT", request.param)
    update_index(shutil.copytree(photos, "photos"), "index")
    return PhotoIndex("index")


def contents(index=None):
    hits = (PhotoIndex("index") if index is None else index).search(crop("coffee", 99), 1000)
    return {hit.name: (hit.label, hit.fields) for hit in hits}


def signature_files():
    return {file.name: (file.stat().st_mtime_ns, file.stat().st_size) for file in Path("index").glob("signatures-*")}


def test_a_change_shows_at_once_here_and_after_reload_elsewhere(index):
    other, new = PhotoIndex("index"), save(crop("rocket", 70), Path("elsewhere/new.jpg"))
    before = contents(other)
    name = index.add(new, "launch", {"sku": 7})
    index.remove("coffee/00.jpg")
    (hit,) = index.search(new, 1)
    assert (hit.name, hit.path, hit.label, hit.fields) == (name, new.resolve(), "launch", {"sku": "7"})
    assert hit.score == pytest.approx(1, abs=1e-3)
    assert (len(index), "coffee/00.jpg" in contents(index), Path("photos/coffee/00.jpg").exists()) == (48, False, True)
    assert contents(other) == before
    other.reload()
    assert contents(other) == contents(index) == contents()


def test_an_open_index_outlasts_an_update(index):
    before = index.search(crop("coffee", 99), 100)
    shutil.rmtree("photos/coffee")
    update_index("photos", "index", bytes=8)
    assert index.search(crop("coffee", 99), 100) == before
    assert len(index.search(crop("coffee", 99), 100, where={"label": "coffee"})) == 12


def test_an_update_keeps_the_edits_and_says_so_until_told_to_forget_them(index, lookalike):
    outside = index.add(save(crop("rocket", 70), Path("elsewhere/new.jpg")), ["a", "b"])
    assert index.add(save(crop("rocket", 71), Path("photos/rocket/new.jpg")), fields={"sku": "1"}) == "rocket/new.jpg"
    index.add("photos/rocket/00.jpg", "mine")
    index.remove(Path("photos/coffee/00.jpg"))
    expected = contents() | {"rocket/new.jpg": ("rocket", {"sku": "1"})}
    for options in ({}, {}, {"bytes": 8}):
        notes = " ".join(update_index("photos", "index", **options).notes)
        assert contents() == expected
        assert "removed from the index: coffee/00.jpg" in notes
        assert outside in notes
    assert (describe(Path("index"))["added_by_hand"], describe(Path("index"))["removed_by_hand"]) == (3, 1)

    lookalike("index", "photos", "index", "--forget-edits")
    update_index("photos", "fresh")
    assert contents() == contents(PhotoIndex("fresh"))


def test_of_a_changed_file_and_a_given_picture_the_later_stays(index):
    def shown():
        return {hit.id: hit.picture for hit in PhotoIndex("index").search(crop("coffee", 99), 1000)}["coffee/00.jpg"]

    save(crop("coffee", 70), Path("photos/coffee/00.jpg"))
    index.add(save(crop("rocket", 71), Path("sent.jpg")).read_bytes(), id="coffee/00.jpg")
    given = shown()
    update_index("photos", "index")
    assert shown() == given
    save(crop("coffee", 72), Path("photos/coffee/00.jpg"))
    assert "follows its source for coffee/00.jpg" in " ".join(update_index("photos", "index").notes)
    assert shown() != given
    assert [file.read_bytes() for file in Path("index/set-aside").glob("*.jpeg")] == [Path("sent.jpg").read_bytes()]


def test_a_removed_photo_comes_back_as_an_update_advises(index):
    index.remove("coffee/00.jpg")
    assert "Add one again" in " ".join(update_index("photos", "index").notes)
    index.add("photos/coffee/00.jpg")
    assert "coffee/00.jpg" in contents()
    update_index("photos", "index")
    assert contents()["coffee/00.jpg"][0] == "coffee"


def test_edits_follow_their_files_when_those_move(index):
    index.add("photos/rocket/00.jpg", "mine", {"sku": "1"})
    index.remove("coffee/00.jpg")
    index.remove(index.add(shutil.copy("photos/chelsea/00.jpg", "photos/twin.jpg")))
    os.remove("photos/twin.jpg")
    for name in ("rocket", "coffee", "chelsea"):
        os.rename(f"photos/{name}/00.jpg", f"photos/{name}/moved.jpg")
    for _ in range(2):
        assert "removed from the index: coffee/moved.jpg" in " ".join(update_index("photos", "index").notes)
        moved = {name: about for name, about in contents().items() if "moved" in name}
        assert moved == {"rocket/moved.jpg": ("mine", {"sku": "1"}), "chelsea/moved.jpg": ("chelsea", {})}


def test_a_photo_from_elsewhere_stays_when_its_file_goes_unless_forced(index):
    for file in ("elsewhere/new.jpg", "photos/new.jpg"):
        index.add(save(crop("rocket", len(file)), Path(file)))
        os.remove(file)
    done = update_index("photos", "index")
    assert (done.total, done.removed, done.skipped) == (49, 1, {})
    assert "new.jpg cannot be reached" in " ".join(done.notes)
    assert update_index("photos", "index", force=True).total == 48


def test_a_photo_from_elsewhere_does_not_hide_that_the_folder_is_a_wrong_one(index):
    index.add(save(crop("rocket", 70), Path("elsewhere/new.jpg")))
    with pytest.raises(LookalikeError, match="None of the 49"):
        update_index(write_photos(Path("wrong"), 1, first=80), "index")


def test_adding_again_replaces_only_what_is_given(index):
    path = Path("photos/rocket/00.jpg")
    index.add(path, fields={"sku": "1", "Size": "S"})
    index.add(save(crop("chelsea", 70), path), fields={"size": "L", "sku": None})
    for _ in range(2):
        index.reload()
        (hit,) = index.search(path, 1)
        assert (len(index), hit.name, hit.label, hit.fields) == (48, "rocket/00.jpg", "rocket", {"size": "L"})
        update_index("photos", "index")
    index.remove(hit.path)
    index.add(path)
    assert update_index("photos", "index").total == 48


def test_an_index_may_be_emptied_and_filled_again(index):
    for name in contents():
        index.remove(name)
    assert (len(index), index.search(crop("coffee", 0)), update_index("photos", "index").total) == (0, [], 0)
    index.add("photos/coffee/00.jpg")
    assert list(contents()) == ["coffee/00.jpg"]


def test_each_slip_is_named_and_changes_nothing(index):
    Path("notes.jpg").write_text("no picture")
    before, photo = contents(), "photos/coffee/00.jpg"
    for call, cause in [
        (lambda: index.add("gone.jpg"), "gone.jpg cannot be read: no such file"),
        (lambda: index.add("notes.jpg"), "not an image"),
        (lambda: index.add("photos"), "is a directory"),
        (lambda: index.add([photo]), "one path"),
        (lambda: index.add(photo, fields=["sku"]), "fields must map"),
        (lambda: index.add(photo, fields={"Label": "x"}), "label="),
        (lambda: index.add(photo, fields={"sku": {"a": 1}}), "text or a number"),
        (lambda: index.remove("coffee/77.jpg"), "no photo called"),
    ]:
        with pytest.raises(LookalikeError, match=cause):
            call()
    assert contents() == before


def test_an_update_with_nothing_to_do_writes_no_signature_and_reads_no_model(index, monkeypatch):
    before = signature_files()
    monkeypatch.setattr("lookalike.checkpoint.file.read_checkpoint", None)
    update_index("photos", "index")
    update_index(shutil.copytree("photos", "copied"), "index")
    assert signature_files() == before


def test_rows_that_nothing_needs_are_shed(photos, monkeypatch):
    monkeypatch.setattr("lookalike.index.storage.snapshot._JOURNAL_ROWS", (0, 0))
    update_index(shutil.copytree(photos, "photos/a"), "index")
    for name in ("chelsea", "coffee", "astronaut"):
        Path("photos/a", name).rename(f"photos/a/{name} again")
    assert (update_index("photos/a", "index").encoded, IndexStore(Path("index")).read().num_rows) == (0, 48)
    assert all(PhotoIndex("index").search(path, 1)[0].path == path.resolve() for path in Path().glob("photos/*/c*/*"))

    monkeypatch.setattr("lookalike.index.update.plan.DAYS_KEPT", -1)
    shutil.rmtree("photos/a/coffee again")
    for num_rows in (48, 36):  # first they may come back
        assert (update_index("photos/a", "index").total, IndexStore(Path("index")).read().num_rows) == (36, num_rows)


def test_threads_add_and_search_through_one_object(index):
    paths = [save(crop("rocket", 70 + number), Path(f"photos/new/{number}.jpg")) for number in range(8)]

    def add_and_find(path):
        return index.add(path) == index.search(path, 1)[0].name

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(add_and_find, paths))
    assert len(index) == len(PhotoIndex("index")) == 56


def keep_changing(attempt, log):
    """Writes down each change once its call has returned."""
    index = PhotoIndex("index")
    for step in range(1000):
        name = f"{attempt}-{step}.jpg"
        if step % 3 == 0:
            index.add(save(crop("rocket", 1000 * attempt + step), Path("photos", name)), fields={"step": step})
            os.write(log, f"+{name}\n".encode())
        elif step % 3 == 1:
            os.write(log, f"?{attempt}-{step - 1}.jpg\n".encode())
            index.remove(f"{attempt}-{step - 1}.jpg")
            os.write(log, f"-{attempt}-{step - 1}.jpg\n".encode())
        else:
            save(crop("coffee", 1000 * attempt + step), Path("photos", name))
            update_index("photos", "index")
            os.write(log, f"+{name}\n".encode())


@pytest.mark.usefixtures("index")
def test_twenty_kills_lose_no_change_that_had_returned():
    random, log = np.random.default_rng(0), os.open("log", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
    for attempt in range(20):
        writer, size = FORK.Process(target=keep_changing, args=(attempt, log)), os.path.getsize("log")
        started = time.monotonic()
        writer.start()
        while os.path.getsize("log") == size and writer.is_alive():
            time.sleep(0.001)
        writer.join(random.choice([0.05, 0.3, 3]) * random.uniform(0, time.monotonic() - started))
        while attempt == 10 and "+10-2.jpg" not in Path("log").read_text() and writer.is_alive():
            time.sleep(0.01)  # one gets through a whole update
        writer.kill()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL
        last, present = {line[1:]: line[0] for line in Path("log").read_text().split()}, contents()
        assert all((name in present) == (sign == "+") for name, sign in last.items() if sign != "?")
    assert {"+", "-"} <= set(last.values())
    update_index("photos", "index")
    index = PhotoIndex("index")
    for name in contents():
        assert index.search(Path("photos", name), 1)[0].score == pytest.approx(1, abs=1e-3)
