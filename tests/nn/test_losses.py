"""Each loss against a value worked by hand."""

from math import e, log, tanh

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import one_hot

from lookalike import losses
from lookalike.parts import completed

# Dot products: 2 with itself, 0 between the first two, -2 between the first and the last, 0 between the last two.
CODES = torch.tensor([[1.0, 1], [1, -1], [-1, -1]])
CLASSES = torch.tensor([0, 0, 1])
ROWS = torch.tensor([[1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1]]).bool()  # neighbours share a label


def softplus(x):
    return log(1 + e**x)


def test_dpsh():
    pairs = 3 * softplus(-1) + 4 * log(2) + 2 * softplus(-1)
    assert losses.DPSHLoss()(CODES, CLASSES) == pytest.approx(pairs / 9)
    # Twice the codes: dot products of 8, 0 and -8, and each value is 1 from its sign.
    assert losses.DPSHLoss(0.1)(2 * CODES, ROWS) == pytest.approx((5 * softplus(-4) + 4 * log(2)) / 9 + 0.1)


def test_hashnet_weighs_both_kinds_of_pair_alike_and_sharpens():
    def expected(beta):
        logit = 3 * tanh(beta) ** 2
        return (3 * softplus(-logit) + 2 * log(2)) / 5 + (2 * softplus(-logit) + 2 * log(2)) / 4

    loss = losses.HashNetLoss(scale=3, steps_per_stage=2)
    assert [float(loss(CODES, CLASSES)) for _ in range(5)] == pytest.approx(
        list(map(expected, [1, 1, 2**0.5, 2**0.5, 3**0.5]))
    )


def test_dtsh():
    # (anchor, positive, negative): 002, 012, 102, 112, 220 and 221
    gaps = [1 + 1, 0 + 1, 0 - 0, 1 - 0, 1 + 1, 1 - 0]
    assert losses.DTSHLoss(margin=5)(CODES, CLASSES) == pytest.approx(sum(softplus(5 - gap) for gap in gaps) / 6)
    assert losses.DTSHLoss()(CODES, CLASSES) == losses.DTSHLoss(margin=CODES.shape[1] / 2)(CODES, CLASSES)
    assert losses.DTSHLoss(5, 0.5)(3 * CODES[:2], CLASSES[:2]) == pytest.approx(0.5 * 4)  # no negative


def test_greedyhash_classifies_the_signs_and_passes_their_gradient_on():
    loss = losses.GreedyHashLoss(2, 2, quantisation_weight=0.1)
    loss.classifier.weight.data = torch.eye(2)
    values = torch.tensor([[3.0, -1.0]], requires_grad=True)
    (total := loss(values, torch.tensor([0]))).backward()
    assert total.item() == pytest.approx(softplus(-2) + 0.1 * 8 / 2)
    wrong = 1 / (1 + e**2)
    assert values.grad[0].tolist() == pytest.approx([-wrong + 0.1 * 3 * 4 / 2, wrong])
    assert loss(values.sign(), torch.tensor([[True, True]])).item() == pytest.approx((softplus(-2) + softplus(2)) / 2)


def test_hyp2():
    loss = losses.HyP2Loss(4, 2, threshold=0.1, pair_weight=0.5)
    loss.proxies.data = torch.tensor([[2.0, 0], [0, 1], [1, 0], [-1, 0]])
    embeddings, rows = torch.tensor([[1.0, 0], [3, 4]]), ROWS[[0, 2]]
    own, others = [1, 0, 0.6, -0.6], [1 - 0.1, 0, 0.6 - 0.1, 0.8 - 0.1]
    assert loss(embeddings, rows).item() == pytest.approx(1 - sum(own) / 4 + sum(others) / 4 + 0.5 * (0.6 - 0.1))


def test_csq_and_the_vote_of_several_centres():
    loss = losses.CSQLoss(3, 2, quantisation_weight=0.1)
    loss.centres = CODES
    assert loss(torch.zeros(3, 2), CLASSES) == pytest.approx(log(2) + 0.1)
    assert loss(torch.tensor([[1.0, -1]]), torch.ones(1, 3).bool()) == pytest.approx(
        softplus(-2) + 0.1 * (1 - tanh(1)) ** 2
    )


def test_orthohash_and_the_similarity_loss():
    loss = losses.OrthoHashLoss(2, 2, margin=0.2)
    loss.centres = CODES[:2]
    assert loss(CODES[:2], torch.tensor([0, 1])) == pytest.approx(softplus(-0.8 * 2**0.5))
    assert loss(CODES[:1], torch.ones(1, 2).bool()) == pytest.approx((softplus(-(2**0.5)) + softplus(2**0.5)) / 2)
    assert losses.SimilarityLoss()(CODES[:2], CLASSES[:2], torch.ones(2, 3)) == pytest.approx(0.5)


@pytest.mark.parametrize("name", sorted({*losses.__all__} - {"SimilarityLoss", "MultiSimilarityMiner"}))
@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=9), st.sampled_from([0, 1, 1000]))
def test_classes_and_their_one_hot_rows_give_one_finite_loss(name, classes, size):
    torch.manual_seed(0)
    loss = completed(getattr(losses, name), num_classes=5, num_bits=12, embedding_size=12).eval()
    embeddings, labels = (size * torch.randn(len(classes), 12)).requires_grad_(), torch.tensor(classes)
    value = loss(embeddings, labels)
    assert value.item() == pytest.approx(loss(embeddings, one_hot(labels, 5).bool()).item(), rel=1e-5)
    assert torch.autograd.grad(value, embeddings)[0].isfinite().all()


@pytest.mark.parametrize("seed", range(5))
def test_the_miner_keeps_the_pairs_that_the_librarys_does_and_takes_several_labels(seed):
    from pytorch_metric_learning.miners import MultiSimilarityMiner

    generator = torch.Generator().manual_seed(seed)
    classes = torch.randint(6, (20,), generator=generator)
    embeddings = torch.randn(20, 6, generator=generator) + 2 * torch.eye(6)[classes]

    def pairs(mined):
        return [set(zip(mined[start].tolist(), mined[start + 1].tolist(), strict=True)) for start in (0, 2)]

    expected = pairs(MultiSimilarityMiner()(embeddings, classes))
    assert 0 < len(expected[1]) < (classes[:, None] != classes).sum()
    assert pairs(losses.MultiSimilarityMiner()(embeddings, classes)) == expected
    assert pairs(losses.MultiSimilarityMiner()(embeddings, torch.eye(6)[classes])) == expected
