"""Scores worked out on paper: they tie the reference, and so the engine, to the formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lookalike.errors import LookalikeError
from lookalike.search import Codes, Gallery, Rule

# Weights 3, 2, 1, 0. R with itself is 1/4 + 1/16.
QUERY = Codes.from_margins(
    np.array([[0.9, 0.6, -0.3, 0.1]]), weighted=True, classes=[[0, 1]], probabilities=[[0.5, 0.25]], confidence=[0.5]
)
IMAGES = Codes.from_margins(
    np.array([[1, 1, -1, 1], [-1, 1, -1, 1], [1, 1, 1, -1]]),
    classes=[[2, 1], [0, 2], [1, 0]],
    probabilities=[[0.5, 1 / 32], [1, 0], [0.5, 0.25]],
)
H, HW, R = [1, 3 / 4, 1 / 2], [1, 1 / 2, 5 / 6], [0, 1 / 2, 1 / 4]  # the first image's 1/128 is below 0.01


@pytest.mark.parametrize(
    ("scoring", "expected"),
    [
        ("hash", H),
        ("product", [-1, 3 / 8, 1 / 8]),
        ("filter", [-1, 3 / 4, 1 / 2]),
        ("class", [-1, 1 / 2, 1 / 4]),
        ("adaptive", [1, 1 / 2 + 5**0.5 / 16, 5 / 6 + 1 / 8]),
    ],
)
def test_scores(scoring, expected):
    positions, scores = Gallery(IMAGES, Rule(scoring)).search(QUERY, 3)
    assert_allclose(scores[0][positions[0].argsort()], expected)


def test_explain_gives_both_parts():
    assert_allclose(Gallery(IMAGES, Rule("product")).explain(QUERY, np.arange(3)), [H, R])
    assert_allclose(Gallery(IMAGES, Rule("adaptive")).explain(QUERY, np.array([2, 1, 0])), [HW[::-1], R[::-1]])


def test_a_hierarchy_lets_related_classes_count():
    similarity = np.array([[1, 0, 0.5], [0, 1, 0], [0.5, 0, 1]])
    positions, scores = Gallery(IMAGES, Rule("class", class_similarity=similarity)).search(QUERY, 3)
    assert positions.tolist() == [[1, 2, 0]]
    assert scores.tolist() == [[1 / 2, 1 / 4, 1 / 8]]


def test_a_photo_finds_itself_ahead_of_a_more_typical_one():
    margins = np.ones((2, 64))
    margins[0, 0] = -1
    codes = Codes.from_margins(
        margins, weighted=True, classes=[[0], [0]], probabilities=[[1], [0.6]], confidence=[1, 0.6]
    )
    assert Gallery(codes, Rule("adaptive")).search(codes[1:], 1).positions.tolist() == [[1]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scoring": "prodct"}, "model.scoring=prodct.*Did you mean product"),
        ({"threshold": 1.5}, "model.threshold=1.5"),
        ({"threshold": float("nan")}, "model.threshold=nan"),
        ({"class_similarity": np.ones((2, 3))}, "square"),
        ({"class_similarity": -np.eye(2)}, "from 0 to 1"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(LookalikeError, match=message):
        Rule(**settings)


def test_a_rule_refuses_codes_without_what_it_reads():
    with pytest.raises(LookalikeError, match=r"model\.scoring=hash"):
        Gallery(Codes(IMAGES.bits, 4), Rule("product"))
    with pytest.raises(LookalikeError, match="confidence"):
        Gallery(IMAGES, Rule("adaptive")).search(QUERY.stored(), 1)
