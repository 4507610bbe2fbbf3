"""What earlier releases stored still opens, whole. `store.py` makes the sample of a new format."""

import json
import shutil
from pathlib import Path

import pytest
from formats.store import hits, in_float32
from support import crop, folder_data, metrics, save

from lookalike import update_index
from lookalike.collection import snapshot
from lookalike.encoders import checkpoint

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
