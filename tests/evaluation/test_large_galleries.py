from pathlib import Path

import numpy as np
import torch

from lookalike.data.records import Records
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.evaluation import device_gallery
from lookalike.search import Descriptors, Gallery


def test_sorting_on_a_device_places_targets_as_the_engine_does(monkeypatch):
    monkeypatch.setattr(device_gallery, "_SCORES_AT_ONCE", 1000)
    monkeypatch.setattr(device_gallery, "_NUMBERS_AT_ONCE", 256)
    rng = np.random.default_rng(0)
    for values in (rng.normal(size=(300, 4)), rng.integers(-1, 2, (300, 4))):  # the latter tie, also at zero
        gallery = Descriptors(values.astype(np.float32))
        targets = [rng.choice(300, size, replace=False) for size in (0, 0, 0, 300, 1, 17, 0, 5)]
        on_device = device_gallery.DeviceGallery(gallery, torch.device("cpu"), threads=1)
        np.testing.assert_equal(*(list(each.locate(gallery[:8], targets)) for each in (on_device, Gallery(gallery))))


def test_a_bounded_validation_keeps_its_queries_classes_whole_and_says_so():
    ids = np.arange(3000)
    records = Records.of(Path(), list(map(str, ids)), [str(number // 3) for number in ids])
    whole = RetrievalSet("", records, train=ids[ids % 3 > 0], val=ids[::3])
    assert whole.with_validation_of(3000) is whole
    bounded = whole.with_validation_of(500)
    task = bounded.validation
    assert (len(task.queries), len(set(task.gallery))) == (50, 500)
    assert {len(task.truths[""][query].positives) for query in task.queries} == {3}
    assert "searches 500 of its 3,000 images, with 50 queries" in bounded.notes[0]
    assert bounded.split_digest == whole.split_digest
    assert bounded.validation_digest != whole.validation_digest
