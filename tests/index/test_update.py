import json
import multiprocessing
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from support import crop, folder_data, save, write_photos

from lookalike import LookalikeError, PhotoIndex, update_index
from lookalike.index.storage import folder as store
from lookalike.index.storage.folder import IndexStore

pytestmark = pytest.mark.usefixtures("tiny_default_backbone", "lookalike")
FORK = multiprocessing.get_context("fork")


def counts(update):
    return update.total, update.added, update.changed, update.removed, update.encoded


def leftovers():
    names = {file.name for file in IndexStore(Path("index")).read().header.files}
    return set(os.listdir("index")) - {"index.json", "index.lock", "update.lock", *names}


def ranking(index):
    return [(hit.name, round(hit.score, 3)) for hit in PhotoIndex(index).search(crop("coffee", 99), 20)]


@pytest.mark.parametrize("settled_at", [10, 2000])
def test_an_update_encodes_only_new_and_changed_photos(own_photos, monkeypatch, settled_at):
    monkeypatch.setattr("lookalike.index.encoding.choice.SETTLED_AT", settled_at)
    assert counts(update_index(own_photos, "index")) == (48, 48, 0, 0, 48)
    assert counts(update_index(own_photos, "index")) == (48, 0, 0, 0, 0)

    write_photos(own_photos, 2, ["coffee"], first=20)
    changed, times = own_photos / "rocket/00.jpg", os.stat(own_photos / "rocket/00.jpg")
    os.utime(save(crop("rocket", 50), changed), ns=(times.st_atime_ns, times.st_mtime_ns))
    (own_photos / "rocket/01.jpg").unlink()
    (own_photos / "rocket/02.jpg").rename(own_photos / "renamed.jpg")
    (own_photos / "empty.jpg").touch()
    (own_photos / "cut.jpg").write_bytes(changed.read_bytes()[:900])
    update = update_index(own_photos, "index")
    assert counts(update) == (49, 3, 1, 2, 3)
    assert list(update.skipped) == ["cut.jpg", "empty.jpg"]
    index = PhotoIndex("index")
    assert all(index.search(path, 1)[0].path == path for path in own_photos.glob("*/*.jpg"))
    assert not leftovers()


@pytest.mark.parametrize("count", [1, 2, 20])
def test_a_tiny_index_works_says_what_was_done_and_grows_into_a_fresh_one(tmp_path, count):
    photos = write_photos(tmp_path / "photos", count, ["astronaut"])
    assert "not whitened" in update_index(photos, "index").notes[0]
    assert PhotoIndex("index").search(crop("astronaut", count - 1, (90, 75)))[0].name == f"astronaut/{count - 1:02}.jpg"
    assert update_index(write_photos(photos, 20, ["coffee", "rocket"]), "index").encoded == 40
    update_index(photos, "fresh")
    assert ranking("index") == ranking("fresh")


def test_the_photos_may_move_alone_or_with_the_index(own_photos, tmp_path):
    update_index(own_photos, "index")
    Path("a").mkdir()
    own_photos.rename("a/photos")
    assert counts(update_index("a/photos", Path("index").rename("a/index"))) == (48, 0, 0, 0, 0)
    Path("a").rename("b")
    assert PhotoIndex("b/index").search(crop("coffee", 0))[0].path.is_relative_to(tmp_path / "b/photos")


def test_an_unmounted_drive_drops_nothing(own_photos):
    (own_photos / "list.csv").write_text("path\ncoffee/00.jpg\ncoffee/01.jpg\n")
    update_index(own_photos / "list.csv", "index")
    shutil.rmtree(own_photos / "coffee")
    Path("empty").mkdir()
    for source in (own_photos / "list.csv", "empty", "missing", own_photos):
        with pytest.raises(LookalikeError, match="mounted"):
            update_index(source, "index")
    assert len(PhotoIndex("index")) == 2
    assert counts(update_index(own_photos, "index", force=True)) == (36, 36, 0, 2, 36)


def test_another_checkpoint_encodes_everything_again_and_is_then_kept(lookalike, photos):
    lookalike.train("run", *folder_data(photos))
    update_index(photos, "index")
    assert update_index(photos, "index", checkpoint="run/model.ckpt").encoded == 48
    assert update_index(photos, "index", checkpoint="run/model.ckpt").encoded == 0
    shutil.rmtree("run")
    assert update_index(photos, "index").encoded == 0
    assert lookalike("info", "index", "--json").json_lines()[0]["model"] == "hdsh"


def test_twenty_kills_at_random_moments_lose_nothing(own_photos):
    random = np.random.default_rng(0)
    update_index(own_photos, "index")
    write_photos(own_photos, 4, first=20)
    started = time.monotonic()
    update_index(own_photos, "index")
    duration, size, killed = time.monotonic() - started, 64, 0
    for attempt in range(200):
        write_photos(own_photos, 1, first=30 + attempt)
        writer = FORK.Process(target=update_index, args=(own_photos, "index"))
        writer.start()
        writer.join(random.uniform(0, 1.5 * duration))
        writer.kill()
        writer.join()
        assert writer.exitcode in (0, -signal.SIGKILL)
        assert len(PhotoIndex("index")) in (size, 64 + 4 * (attempt + 1))
        size, killed = len(PhotoIndex("index")), killed + bool(writer.exitcode)
        if killed == 20:
            break
    assert killed == 20
    update_index(own_photos, "index", refit=True)
    update_index(own_photos, "fresh")
    assert ranking("index") == ranking("fresh")
    assert not leftovers()


def test_a_killed_first_run_goes_on_from_the_work_done(photos, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(IndexStore, "write_rows", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        writer = FORK.Process(target=update_index, args=(photos, "index"))
        writer.start()
        writer.join()
    with pytest.raises(LookalikeError, match="not finished"):
        PhotoIndex("index")
    assert counts(update_index(photos, "index")) == (48, 48, 0, 0, 0)


@pytest.mark.parametrize("largest_file", [3000, 100_000])
def test_a_full_disk_leaves_the_last_good_index(lookalike, own_photos, largest_file):
    update_index(own_photos, "index")
    before, limits = ranking("index"), resource.getrlimit(resource.RLIMIT_FSIZE)
    write_photos(own_photos, 4, first=20)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, limits[1]))
    try:
        message = lookalike.refuses("index", own_photos, "index")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "free space" in message
    assert ranking("index") == before
    assert update_index(own_photos, "index").total == 64


def test_a_second_writer_is_refused_while_searching_goes_on(lookalike, photos):
    update_index(photos, "index")
    with IndexStore(Path("index")).updating():
        assert "Another process" in lookalike.refuses("index", photos, "index")
        assert len(PhotoIndex("index")) == 48


def test_opening_an_index_while_an_update_replaces_its_files(own_photos, monkeypatch):
    update_index(own_photos, "index")
    catalogue = store.Catalogue

    def update_first(*arguments, **options):
        monkeypatch.setattr(store, "Catalogue", catalogue)
        update_index(write_photos(own_photos, 1, first=20), "index", refit=True)
        return catalogue(*arguments, **options)

    monkeypatch.setattr(store, "Catalogue", update_first)
    assert len(PhotoIndex("index")) == 52


@pytest.mark.parametrize("content", ["notes.txt", "index.json"])
def test_a_folder_that_is_no_index_is_left_alone(lookalike, photos, content):
    Path("mine").mkdir()
    Path("mine", content).write_text("{}")
    for target in ("mine", f"mine/{content}"):
        assert "not a Lookalike index" in lookalike.refuses("index", photos, target)
    assert os.listdir("mine") == [content]


@pytest.mark.parametrize("pattern", ["index.json", "photos-*", "signatures-*", "head-*", "encoder-*"])
@pytest.mark.parametrize("damage", ["cut", "gone"])
def test_a_damaged_index_is_named_as_such(lookalike, photos, pattern, damage):
    update_index(photos, "index")
    (file,) = Path("index").glob(pattern)
    file.unlink() if damage == "gone" else os.truncate(file, file.stat().st_size // 2)
    assert "is damaged" in lookalike.refuses("search", "index", photos / "coffee/00.jpg")
    assert "is damaged" in lookalike.refuses("index", photos, "index")


def test_a_newer_index_is_named_as_such(lookalike, photos):
    update_index(photos, "index")
    header = Path("index/index.json")
    header.write_text(json.dumps(json.loads(header.read_text()) | {"format_version": 99}))
    assert "Upgrade" in lookalike.refuses("index", photos, "index")
