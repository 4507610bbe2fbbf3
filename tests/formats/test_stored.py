"""What earlier releases stored still opens, whole. `store.py` makes the sample of a new format."""

import json
import multiprocessing
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from formats.store import hits, in_float32
from support import crop, folder_data, metrics, save

from lookalike import LookalikeError, PhotoIndex, update_index
from lookalike.checkpoint import file as checkpoint
from lookalike.index.storage import folder as snapshot
from lookalike.index.storage.backup import backup
from lookalike.index.storage.catalogue import Catalogue
from lookalike.index.storage.folder import IndexStore

VERSIONS = range(1, max(snapshot.FORMAT_VERSION, checkpoint.FORMAT_VERSION) + 1)


@pytest.fixture(params=VERSIONS)
def stored_hits(request, lookalike):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{request.param}.zip"))
    with in_float32():
        yield json.loads(Path("hits.json").read_text())


def test_a_stored_index_gives_the_hits_that_it_gave_then(stored_hits):
    for model, expected in stored_hits.items():
        assert hits(model) == [pytest.approx(hit, abs=2e-3) for hit in expected], model


@pytest.mark.usefixtures("stored_hits")
def test_a_stored_index_is_updated_without_encoding_it_again():
    save(crop("coffee", 99), Path("photos/coffee/new.jpg"))
    update = update_index("photos", "hdsh")
    assert (update.total, update.encoded) == (41, 1)


@pytest.mark.usefixtures("stored_hits")
def test_a_stored_checkpoint_scores_as_it_did_then(lookalike):
    lookalike("eval", "checkpoint=model.ckpt", *folder_data("photos"), "output_dir=again")
    assert metrics("again")["map"] == pytest.approx(metrics(".")["map"], abs=2e-3)


@pytest.fixture
def format_1(lookalike):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"))
    with in_float32():
        yield json.loads(Path("hits.json").read_text())


def version(index):
    return json.loads(Path(index, "index.json").read_text())["format_version"]


def described(index):
    return {hit.id: (hit.score, hit.labels, hit.fields) for hit in PhotoIndex(index).search(crop("coffee", 99), 100)}


@pytest.mark.parametrize(
    ("earlier", "models"),
    [(1, ["hdsh", "vlad"]), (2, ["csq", "compressed", "hdsh-bytes", "vlad"]), (3, ["csq", "compressed", "hdsh-bytes"])],
)
def test_an_earlier_format_is_only_read_by_a_search_and_migrates_whole(lookalike, earlier, models):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{earlier}.zip"))
    for model in models:
        with in_float32():
            before = described(model)
            backup(Path(model), Path(f"{model} copy"))
            assert (version(model), described(f"{model} copy")) == (earlier, before)
            assert update_index("photos", model).encoded == 0
            after = described(model)
        assert (version(model), list(Path(model).glob("photos-*.npz"))) == (snapshot.FORMAT_VERSION, [])
        assert {id: about[1:] for id, about in after.items()} == {id: about[1:] for id, about in before.items()}
        assert [after[id][0] for id in before] == pytest.approx([about[0] for about in before.values()], abs=2e-3)


def test_the_edits_of_format_2_follow_their_pictures(lookalike):
    shutil.unpack_archive(Path(__file__).with_name("format-2.zip"))
    os.rename("photos/coffee", "photos/tea")
    assert update_index("photos", "csq").total == 39
    assert described("csq")["tea/01.jpg"][1:] == (("cup",), {"sku": "7"})
    assert "tea/02.jpg" not in described("csq")


@pytest.mark.parametrize("earlier", [1, 2])
@pytest.mark.parametrize("step", ["finish", "commit", "remove_leftovers"])
def test_an_index_stays_readable_if_its_migration_is_killed(lookalike, monkeypatch, earlier, step):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{earlier}.zip"))
    index, expected = PhotoIndex("hdsh"), hits("hdsh")
    with monkeypatch.context() as patch:
        patch.setattr(Catalogue if step == "finish" else IndexStore, step, lambda *_, **__: os.kill(os.getpid(), 9))
        writer = multiprocessing.get_context("fork").Process(target=index.remove, args=[expected[0]["name"]])
        writer.start()
        writer.join()
    assert (writer.exitcode, version("hdsh"), hits("hdsh")) == (
        -9,
        snapshot.FORMAT_VERSION if "leftovers" in step else earlier,
        expected,
    )
    index.remove(expected[0]["name"])
    assert hits("hdsh")[:4] == expected[1:]


@pytest.mark.usefixtures("format_1")
def test_format_1_that_holds_nonsense_is_called_damaged():
    (file,) = Path("gem").glob("photos-*")
    whole = dict(np.load(file))
    for change in (
        {"names": np.arange(40)},
        {"stamps": np.arange(40)},
        {"digests": np.zeros_like(whole["digests"])},
        {"features": whole["vectors"][:2]},
        {"vectors": whole["vectors"] * np.nan},
        {name: array[:0] for name, array in whole.items()},
    ):
        np.savez(file, **whole | change)
        with pytest.raises(LookalikeError, match="is damaged"):
            hits("gem")
