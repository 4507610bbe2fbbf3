"""`identify`, `evaluate` and `audit`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import CLASSES, crop, naive_ap, save

from lookalike import LookalikeError, PhotoIndex, update_index
from lookalike.index.identify.confidence import Confidence, Trials, passed_by
from lookalike.index.identify.own_trials import QuantisingLoss
from lookalike.index.info import describe
from lookalike.inspection.evaluate import calibration_error
from lookalike.nn.quantisers import AdditiveQuantiser

pytestmark = pytest.mark.usefixtures("tiny_default_backbone", "lookalike")


def product(number, view):
    """A view of one part of a photograph."""
    whole, random = crop(CLASSES[number % 4], number, (120, 120)), np.random.default_rng([number, view])
    return whole.resize((64, 64), box=(*random.uniform(0, 8, 2), *random.uniform(112, 120, 2)))


def write(folder, numbers, views):
    for number in numbers:
        for view in views:
            save(product(number, view), Path(folder, f"p{number}", f"{view}.png"))
    return folder


@pytest.fixture
def index(lookalike, tiny_default_backbone):
    update_index(write("photos", range(12), range(6)), "index")
    return PhotoIndex("index")


@pytest.mark.parametrize("num_bytes", [None, 16])
def test_it_names_what_it_holds_and_a_product_from_the_moment_it_is_added(index, lookalike, num_bytes):
    update_index("photos", "index", bytes=num_bytes)
    index.reload()
    answers = index.identify_many([product(number, 9) for number in range(12)], k=3)
    assert [answer.candidates[0].label for answer in answers] == [f"p{number}" for number in range(12)]
    assert sum(answer.label is not None for answer in answers) >= 10
    for answer in answers:
        assert [each.hit.label for each in answer.candidates] == [each.label for each in answer.candidates]
        assert 1 > answer.confidence == answer.candidates[0].confidence > answer.candidates[2].confidence > 0
    strangers = [product(number, 0) for number in range(20, 40)]
    is_unknown = [answer.label is None for answer in index.identify_many(strangers)]
    assert sum(is_unknown) >= 16
    for rerank in (None, "aqe"):
        assert [not hits for hits in index.search_many(strangers, min_score="auto", rerank=rerank)] == is_unknown
    number = 20 + is_unknown.index(True)
    for view in (1, 2):
        index.add(save(product(number, view), Path(f"{view}.png")), "new", id=f"new-{view}")
    assert index.identify(product(number, 0)).candidates[0].label == "new"


@pytest.mark.parametrize("fall", [0, 0.5, 1.5], ids=["whitened", "gentle", "steep"])
def test_a_signatures_scores_are_put_on_the_scale_of_its_images(fall):
    random, deviations = np.random.default_rng(0), np.arange(1, 257) ** (-fall / 2)
    pairs = (random.normal(size=(4000, 256)) + random.normal(size=(2, 4000, 256))) * deviations
    first, second = torch.nn.functional.normalize(torch.from_numpy(pairs).float(), dim=2)
    quantiser = AdditiveQuantiser(256, 32)
    quantiser.fit(first)
    stored, asking = (quantiser.decode(quantiser.encode(each)) for each in (first, second))
    by_image, by_signature = (float((query * stored).sum(dim=1).mean()) for query in (second, asking))
    assert QuantisingLoss.of(quantiser.coder()).score_ratio == pytest.approx(by_image / by_signature, rel=0.1)


def test_each_box_gets_an_answer_and_an_index_without_labels_says_so(index, lookalike):
    (shelf := Image.new("RGB", (128, 64))).paste(product(1, 9))
    shelf.paste(product(2, 9), (64, 0))
    boxes = "--crop", "0,0,64,64", "--crop", "64,0,128,64"
    answers = lookalike("identify", "index", save(shelf, Path("shelf.png")), *boxes, "--json").json_lines()
    assert [(answer["label"], answer["crop"][0]) for answer in answers] == [("p1", 0), ("p2", 64)]
    assert "shelf.png (64,0,128,64): p2" in lookalike("identify", "index", "shelf.png", *boxes).out
    update_index("photos/p1", "plain")
    with pytest.raises(LookalikeError, match="fewer than two labels"):
        PhotoIndex("plain").identify(shelf)


def test_a_threshold_lets_in_the_stated_share_and_a_confidence_is_the_chance_of_being_right():
    random = np.random.default_rng(0)
    assert passed_by(np.arange(99.0), 0.05) == pytest.approx(94)
    assert calibration_error(np.array([0.95, 0.95, 0.15, 0.15]), np.array([1, 0, 0, 0])) == pytest.approx(0.3)

    def trials():
        scores, margins = random.uniform(0, 1, (2, 20_000))
        is_right = random.random(len(scores)) < 1 / (1 + np.exp(-8 * (scores + margins - 1)))
        return Trials(scores, margins, is_right, ~is_right & (random.random(len(scores)) < 0.5))

    confidence, later = Confidence.fitted(trials(), 0.1), trials()
    chances = confidence(later.scores, later.margins)
    assert confidence[:3] == pytest.approx((1, 8, 1), rel=0.05)
    assert (chances[later.is_unknown] >= confidence.threshold).mean() == pytest.approx(0.1, abs=0.015)


def test_evaluate_agrees_with_the_served_answers_calibrates_and_guards_a_roll_out(index, lookalike):
    queries = sorted(Path(write("queries", range(24), (7, 8))).glob("*/*"))
    known, unknown = ([path for path in queries if (int(path.parent.name[1:]) < 12) == kind] for kind in (True, False))
    (figures,) = lookalike("evaluate", "index", "queries", "--json", "--html", "page.html").json_lines()
    aps = [
        naive_ap([hit.name for hit in index.search(path, 72)], {f"{path.parent.name}/{view}.png" for view in range(6)})
        for path in known
    ]
    assert figures["map"] == pytest.approx(np.mean(aps))
    assert figures["accepted_right"] == pytest.approx(
        np.mean([index.identify(path).label == path.parent.name for path in known])
    )
    assert figures["false_accepts"] == pytest.approx(
        np.mean([index.identify(path).label is not None for path in unknown])
    )
    assert (figures["unknown_queries"], "<svg" in Path("page.html").read_text()) == (24, True)
    assert "the index holds 72 of the queries" in lookalike("evaluate", "index", "photos").err

    lookalike("evaluate", "index", "queries", "--calibrate", "--false-accepts", 0.3)
    index.reload()
    assert sum(index.identify(path).label is not None for path in unknown) == 6  # the 18th of 24, as 25 x 0.7 is 17.5
    update_index("photos", "index", bytes=16)
    assert (describe(Path("index"))["calibrated_on"], describe(Path("index"))["false_accepts"]) == (
        "its own photos",
        0.3,
    )

    shutil.copytree("index", "worse")
    PhotoIndex("worse").remove_where({"label": [f"p{number}" for number in range(6)]})
    assert [lookalike.attempt("evaluate", "index", other, "queries").status for other in ("index", "worse")] == [0, 1]


def test_audit_finds_what_was_planted_and_changes_nothing(index, lookalike):
    Path("photos/p1/0.png").rename("photos/p2/wrong.png")
    shutil.copy("photos/p3/0.png", "photos/p4/copy.png")
    write("photos/again", [5], range(10, 16))
    save(Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)), Path("photos/p6/noise.png"))
    update_index("photos", "index")
    before = Path("index/index.json").read_text()
    lines = lookalike("audit", "index", "--json", "--html", "audit.html").json_lines()
    found = {(line["kind"], line["id"], line["suggested"]) for line in lines}
    assert {
        ("wrong_label", "p2/wrong.png", "p1"),
        ("copy", "p4/copy.png", "p3"),
        ("outlier", "p6/noise.png", None),
    } <= found
    assert [{line["label"], line["suggested"]} for line in lines if line["kind"] == "same_labels"] == [
        {"p5", "again/p5"}
    ]
    assert [line["doubt"] for line in lines] == sorted((line["doubt"] for line in lines), reverse=True)
    assert Path("index/index.json").read_text() == before
    assert "p2/wrong.png" in Path("audit.html").read_text()
    assert "p2/wrong.png" in lookalike("audit", "photos").out
