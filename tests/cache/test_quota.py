import os

import pytest
import torch

from lookalike.cache.features import FeatureCache
from lookalike.cache.folder import feature_segments
from lookalike.data.records import Records
from lookalike.files import file_digest
from lookalike.nn.backbones import create_backbone
from lookalike.nn.encoder import Extractor
from lookalike.nn.readouts import LastLayers, Pooled
from lookalike.training.features import reserve_cache

COUNT = 1024
pytestmark = pytest.mark.usefixtures("cold_cache")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Two sets of files that differ in content. No test decodes them."""
    folder = tmp_path_factory.mktemp("files")
    for number in range(2 * COUNT):
        (folder / str(number)).write_text(str(number))
    return [Records.of(folder, list(map(str, range(first, first + COUNT)))) for first in (0, COUNT)]


@pytest.fixture(scope="module")
def backbone():
    return create_backbone("test_resnet", "random", 16)


def source_for(backbone, readout=None):
    return FeatureCache(Extractor(backbone, readout or LastLayers()), torch.device("cpu"))


def one_pass(source, records, order=range(COUNT)):
    """The share of the images that were found, and the note."""
    text, _ = reserve_cache(source, records)
    hits = 0
    for start in range(0, COUNT, 64):
        batch = list(map(records.source, order[start : start + 64]))
        missing = [image for image, row in zip(batch, source.known.get(batch), strict=True) if row is None]
        hits += len(batch) - len(missing)
        if missing:
            digests = [file_digest(image.content) for image in missing]
            source.extract(torch.zeros(len(missing), 3, 16, 16), missing, digests)
    source.known.get([])  # waits for the last batch
    for segment in feature_segments():  # as if some time went by
        os.utime(segment.path, (segment.last_used - 10,) * 2)
    return hits / COUNT, text


def limit_to(share, backbone, monkeypatch):
    needed = COUNT * source_for(backbone).known.bytes_per_image
    monkeypatch.setenv("LOOKALIKE_CACHE_GB", str(share * needed / 1e9))
    return needed


def test_a_cache_of_80_percent_serves_80_percent_in_any_order_and_gives_way_to_new_data(data, backbone, monkeypatch):
    needed = limit_to(0.8, backbone, monkeypatch)
    for records in data:
        share, text = one_pass(source_for(backbone), records)
        assert share == 0
        assert f"take {needed / 1e6:.1f} MB" in text
        assert "Raise LOOKALIKE_CACHE_GB" in text
        for order in (range(COUNT), range(COUNT)[::-1]):
            assert one_pass(source_for(backbone), records, order)[0] == pytest.approx(0.8, abs=0.01)
        assert sum(segment.size for segment in feature_segments()) <= 0.8 * needed


@pytest.mark.parametrize(("room", "spare_found"), [(1.1, 0), (10, 1)])
def test_spare_poolings_are_stored_only_where_they_fit(data, backbone, monkeypatch, room, spare_found):
    limit_to(room, backbone, monkeypatch)
    one_pass(source_for(backbone), data[0])
    assert one_pass(source_for(backbone), data[0]) == (1, None)
    assert one_pass(source_for(backbone, Pooled("gem")), data[0])[0] == spare_found
