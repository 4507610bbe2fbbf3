from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from lookalike.data.records import Records
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.truth import ScoringRules
from lookalike.evaluation.measures import Outcome, summarise
from lookalike.evaluation.scoring import Evaluation
from lookalike.experiment.reports.classes import class_scores, worst_classes, write_class_files
from lookalike.search import Codes, Descriptors, Gallery, Placement
from lookalike.search.ranking import Ranking


def evaluate(signatures, label_sets, query, gallery):
    records = Records.of_label_sets(Path(), [f"{number}.jpg" for number in range(len(label_sets))], label_sets)
    task = RetrievalSet("", records, query=np.array(query), gallery=np.array(gallery)).test
    return Evaluation(task, Ranking(Gallery(signatures[task.gallery]), signatures[task.queries])), records


def outcome(ranks, num_positives):
    ranks = np.array(ranks, int)
    return Outcome(Placement(ranks, ranks, ranks * 0 + 1), num_positives, 2000)


def test_values_worked_by_hand():
    outcomes = [outcome([1, 2, 4], 3), outcome([999], 1), outcome([], 2), outcome([], 0)]
    figures = summarise(outcomes, ScoringRules(hit_depths=(1, 2, 999, 1000)), None, ties=False).metrics
    assert [3 * figures[f"hit_at_{depth}"] for depth in (1, 2, 999, 1000)] == [0, 1, 1, 2]
    assert 3 * figures["r_precision"] == pytest.approx(2 / 3)
    assert 3 * figures["map_at_r"] == pytest.approx((1 / 2 + 2 / 3) / 3)
    total = (1 / 2 + 2 / 3 + 3 / 5) / 3 + 1 / 1000
    assert (figures["map"], figures["map_all_queries"]) == pytest.approx((total / 3, total / 4))


@pytest.mark.parametrize("search_each_other", [True, False])
def test_real_photos_score_as_in_pytorch_metric_learning(real_data, search_each_other):
    from pytorch_metric_learning.distances import CosineSimilarity
    from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
    from pytorch_metric_learning.utils.inference import CustomKNN

    folders = sorted(real_data.glob("caltech101/*/*/"))[:12]
    paths = [path for size, folder in enumerate(folders) for path in sorted(folder.iterdir())[: 2 * size + 1]]
    pixels = np.array([np.asarray(Image.open(path).convert("RGB").resize((6, 6))).ravel() for path in paths])
    vectors = torch.nn.functional.normalize(torch.from_numpy(pixels - pixels.mean(axis=0)).float())
    labels = torch.tensor([folders.index(path.parent) for path in paths])
    ids = np.arange(len(paths))
    query, gallery = (ids, ids) if search_each_other else (ids[::3], ids[ids % 3 > 0])

    names = {"map_at_r": "mean_average_precision_at_r", "r_precision": "r_precision", "hit_at_1": "precision_at_1"}
    calculator = AccuracyCalculator(tuple(names.values()), knn_func=CustomKNN(CosineSimilarity()))
    expected = calculator.get_accuracy(
        vectors[query], labels[query], vectors[gallery], labels[gallery], search_each_other
    )
    evaluation, _ = evaluate(Descriptors(vectors.numpy()), [[path.parent.name] for path in paths], query, gallery)
    assert {theirs: evaluation.summary.metrics[ours] for ours, theirs in names.items()} == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize("num_bits", [2, 9, 12, 70])
def test_precision_within_radius_2_agrees_with_brute_force_on_several_labels(num_bits):
    random = np.random.default_rng(num_bits)
    labels = random.random((400, 4)) < 0.3
    bits = random.random((400, num_bits)) < (0.5 if num_bits < 20 else 0.03)
    precisions = []
    for query in range(300):
        gallery = np.setdiff1d(range(100, 400), [query])
        relevant = (labels[gallery] & labels[query]).any(axis=1)
        near = (bits[gallery] != bits[query]).sum(axis=1) <= 2
        if relevant.any():
            precisions.append(relevant[near].mean() if near.any() else 0)
    label_sets = [list(map(str, np.flatnonzero(row))) for row in labels]
    evaluation, _ = evaluate(Codes.from_margins(bits), label_sets, range(300), range(100, 400))
    assert evaluation.summary.metrics["precision_within_radius_2"] == pytest.approx(np.mean(precisions))


@pytest.mark.parametrize("of_all", [[], ["photo"]], ids=["one label", "several labels"])
def test_each_class_has_its_figure_and_its_confusions(of_all, tmp_path):
    # Each query lies on one gallery image. With `of_all`, an image that no one finds makes the labels multi-hot.
    gallery, queries = ["cat", "dog", "fox", "owl"], [("cat", 1), ("dog", 0), ("dog", 1), ("fox", 1), ("owl", 3)]
    labels = [[name] for name in gallery] + [[name] for name, _ in queries] + [["zebra", *of_all]]
    vectors = np.eye(4, dtype=np.float32)[[0, 1, 2, 3, *(place for _, place in queries), 0]]
    vectors[4:9] += np.float32([0.3, 0.2, 0.1, 0])
    evaluation, records = evaluate(Descriptors(vectors), labels, range(4, 9), range(4))
    unseen = "" if of_all else ", unseen"
    scores = class_scores(evaluation, records)
    strips = worst_classes(scores, records)
    assert [strip.heading for strip in strips] == [
        f"fox: mAP 0.333 over 1 query{unseen}",
        f"cat: mAP 0.500 over 1 query{unseen}",
        f"dog: mAP 0.750 over 2 queries{unseen}",
    ]
    assert strips[2].text == "Of its first hits, 50% are right, 50% are cat."
    assert [tile.name for tile in (strips[2].query, *strips[2].hits)] == ["5.jpg", "0.jpg"]
    write_class_files(tmp_path, scores)
    assert (tmp_path / "confusions.csv").read_text().splitlines()[1:] == [
        "fox,dog,1,1.0",
        "cat,dog,1,1.0",
        "dog,cat,1,0.5",
    ]
    assert (tmp_path / "classes.csv").read_text().splitlines()[-1] == f"owl,1,{'' if of_all else 0},1.0,1.0,"
    # The five queries find their one positive at ranks 2, 2, 1, 3 and 1.
    assert evaluation.summary.precisions_at_depths[:3] == pytest.approx([2 / 5, 4 / 10, 5 / 25])
