import itertools
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from lookalike.data.records import Records
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.truth import ScoringRules
from lookalike.evaluation.callback import SignatureScores
from lookalike.evaluation.measures import Outcome, summarise
from lookalike.search import Codes, Descriptors, Placement, Rule


def figures(signatures, labels, query, gallery, train=(), chunk=1000, rules=None):
    records = Records.of(Path(), [f"{number:04}.jpg" for number in range(len(labels))], list(map(str, labels)))
    roles = {"query": np.array(query), "gallery": np.array(gallery), "train": np.array(train, int)}
    metric = SignatureScores(RetrievalSet("", records, rules=rules or ScoringRules(), **roles).test, Rule())
    ids = np.random.default_rng(chunk).permutation(len(labels))
    for start in range(0, len(ids), chunk):
        metric.update(ids[start : start + chunk], signatures[ids[start : start + chunk]])
    return metric.compute().summary.metrics


def descriptors(rows):
    return Descriptors(np.array(rows, np.float32))


@pytest.mark.parametrize("offset", [0, 2, 100])
def test_scores_at_or_below_zero_are_scores_like_any_other(offset):
    result = figures(descriptors([[1], [offset - 1], [offset - 2], [offset - 3]]), "aaba", [0], [1, 2, 3])
    assert [result[name] for name in ("map", "map_trapezoid", "precision_at_1", "recall_at_1")] == pytest.approx(
        [5 / 6, 19 / 24, 1, 0.5]
    )


@pytest.mark.parametrize("labels", sorted(set(itertools.permutations("aabb"))))
def test_tie_aware_ap_is_the_same_in_any_gallery_order(labels):
    result = figures(Codes.from_margins(np.ones((5, 12))), ["a", *labels], [0], [1, 2, 3, 4])
    assert result["map_tie_aware"] == result["chance"] == pytest.approx(49 / 72)


def test_one_code_for_all_scores_about_chance_on_a_gallery_sorted_by_class():
    labels, everything = np.repeat(range(5), 200), range(1000)
    result = figures(Codes.from_margins(np.ones((1000, 48))), labels, range(200), everything)
    assert result["map"] == pytest.approx(result["chance"], abs=0.03)
    assert result["map"] < 0.25


@pytest.mark.parametrize("chunk", [1, 7, 1000])
def test_any_chunk_size_agrees_with_scikit_learn_and_no_query_finds_itself(chunk):
    random = np.random.default_rng(0)
    labels = random.integers(4, size=60)
    vectors = random.normal(size=(60, 8)) + np.eye(8)[labels]
    others = ~np.eye(60, dtype=bool)
    expected = [
        average_precision_score((labels == labels[q])[others[q]], (vectors @ vectors[q])[others[q]]) for q in range(60)
    ]
    assert figures(descriptors(vectors), labels, range(60), range(60), chunk=chunk)["map"] == pytest.approx(
        np.mean(expected)
    )


def test_seen_unseen_and_hopeless_queries():
    # Class a only trains and is in the gallery: that must not shift the others' numbers.
    labels = ["a", "b", "b", "c", "d", "a", "b", "c"]
    vectors = [[0, 0], [0, 0], [1, 0], [0, 1], [1, 1], [0, 9], [9, 0], [0, 5]]
    result = figures(descriptors(vectors), labels, query=[2, 3, 4], gallery=[5, 6, 7], train=[0, 1])
    assert (result["map_seen"], result["map_unseen"], result["map"]) == (1, 0.5, 0.75)
    assert (result["num_queries"], result["queries_without_positives"]) == (2, 1)


@pytest.mark.parametrize("rules", [ScoringRules(), ScoringRules(ap="trapezoid"), ScoringRules(ap="at_k", cutoff=3)])
def test_chance_is_the_mean_over_all_rankings(rules):
    rankings = [np.array(ranks) for ranks in itertools.combinations(range(7), 3)]
    outcomes = [Outcome(Placement(ranks, ranks, ranks * 0 + 1), 3, 7) for ranks in rankings]
    result = summarise(outcomes, rules, None, ties=False).metrics
    assert result["chance"] == pytest.approx(result["map"])


def test_the_precision_recall_curve_ends_at_zero_if_a_positive_is_never_found():
    ranks = np.array([0, 3])
    curve = summarise(
        [Outcome(Placement(ranks, ranks, ranks * 0 + 1), 4, 9)], ScoringRules(), None, ties=False
    ).precisions
    assert curve.tolist() == [1] * 5 + [0.5] * 5 + [0] * 10
