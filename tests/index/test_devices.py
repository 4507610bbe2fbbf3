import multiprocessing
import os

import pytest
import torch
import torch.distributed as distributed
from support import write_photos

from lookalike import PhotoIndex, update_index
from lookalike.index.encoding.devices import Devices
from lookalike.index.info import describe_index

pytestmark = pytest.mark.usefixtures("lookalike", "tiny_default_backbone")


def one_of_two(rank, photos, meeting):
    distributed.init_process_group("gloo", meeting.as_uri(), rank=rank, world_size=2)
    devices = Devices(torch.device("cpu"), rank, 2)
    if rank:
        return devices.assist()
    update = update_index(photos, "two", device=devices)
    assert (update.encoded, list(update.skipped)) == (48, ["coffee/cut.jpg"])
    return None


def test_two_processes_make_the_index_that_one_makes(own_photos, tmp_path):
    (own_photos / "coffee/cut.jpg").write_bytes((own_photos / "coffee/00.jpg").read_bytes()[:900])
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=one_of_two, args=(rank, own_photos, tmp_path / "meeting")) for rank in (0, 1)]
    for rank in ranks:
        rank.start()
    update_index(own_photos, "one", device="cpu")
    for rank in ranks:
        rank.join(300)
    assert [rank.exitcode for rank in ranks] == [0, 0]
    one, two = (PhotoIndex(name).search(own_photos / "rocket/03.jpg", k=48) for name in ("one", "two"))
    assert {hit.name: hit.score for hit in two} == pytest.approx({hit.name: hit.score for hit in one}, abs=0.02)


def test_an_index_records_its_precision_and_says_when_it_gets_a_second(own_photos, tmp_path):
    def update(**options):
        notes = update_index(own_photos, "index", **options).notes
        about = describe_index(tmp_path / "index")
        return about["precision"], about["photos_encoded_in"], any("by rounding" in note for note in notes)

    assert update() == ("float32", "float32", False)
    assert update(precision="int8") == ("int8", "float32", False)
    write_photos(own_photos, 1, first=20)
    assert update() == ("int8", "float32, int8", True)


def test_the_photos_may_lie_on_another_drive(photos, monkeypatch):
    def as_on_windows(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", as_on_windows)
        update_index(photos, "index")
    assert PhotoIndex("index").search(photos / "rocket/03.jpg", k=1)[0].path == photos.resolve() / "rocket/03.jpg"


@pytest.mark.parametrize("flags", [("--device", "tpu"), ("--device", "cuda:99"), ("--devices", 0)])
def test_a_device_that_is_not_there_is_refused(lookalike, photos, flags):
    assert str(flags[1]) in lookalike.refuses("index", photos, "index", *flags)
