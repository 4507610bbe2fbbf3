"""The Metric and the callback, with nothing else of ours."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from sklearn.metrics import average_precision_score
from support import plain_trainer
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MetricCollection

from lookalike import Folder, LookalikeError, LookalikeWarning, RetrievalScores
from lookalike.data.truth import by_label
from lookalike.relevance import relevant

RANDOM = torch.Generator().manual_seed(0)
LABELS = torch.randint(4, (60,), generator=RANDOM)
ROWS = torch.rand(60, 5, generator=RANDOM) < 0.3
VECTORS = (torch.randn(60, 8, generator=RANDOM) + torch.eye(8)[LABELS]) * (0.1 + torch.rand(60, 1, generator=RANDOM))


def by_scikit_learn(labels, queries=range(60), gallery=range(60)):
    cosines = torch.cosine_similarity(VECTORS[:, None], VECTORS, dim=2)
    shared = labels[:, None] == labels if labels.ndim == 1 else (labels[:, None] & labels).any(dim=2)
    pairs = [(shared[q, others], cosines[q, others]) for q in queries for others in [[g for g in gallery if g != q]]]
    return np.mean([average_precision_score(*pair) for pair in pairs if pair[0].any()])


class Returns(pl.LightningModule):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return self.step(*batch)

    test_step = validation_step


@pytest.mark.parametrize("labels", [LABELS, ROWS], ids=["classes", "several labels"])
def test_floats_rank_by_cosine_in_batches_of_any_size(labels):
    scores = MetricCollection({"retrieval": RetrievalScores()})
    for rows in torch.arange(60).split(7):
        scores.update(VECTORS[rows], labels[rows])
    assert scores.compute()["map"].item() == pytest.approx(by_scikit_learn(labels))


@pytest.mark.parametrize("labels", [torch.cat([LABELS[:58], torch.tensor([-1, -1])]), ROWS])
def test_the_ground_truth_is_the_relevance_that_losses_see(labels):
    truth = by_label(labels.numpy(), np.arange(60))
    assert [sorted(truth[query].positives) for query in range(60)] == [
        row.nonzero()[:, 0].tolist() for row in relevant(labels, labels)
    ]


def test_queries_and_gallery_forward_and_reset():
    scores, places = RetrievalScores(), torch.arange(60)
    of_batch = scores(VECTORS[:40], LABELS[:40], is_query=places[:40] < 20, is_gallery=places[:40] >= 10)
    assert of_batch["map"].item() == pytest.approx(by_scikit_learn(LABELS, range(20), range(10, 40)))
    scores.update(VECTORS[40:], LABELS[40:], is_query=False, is_gallery=True)
    assert scores.compute()["map"].item() == pytest.approx(by_scikit_learn(LABELS, range(20), range(10, 60)))
    scores.reset()
    scores.update(VECTORS[:2], torch.tensor([0, 1]))
    with pytest.warns(LookalikeWarning, match="No query"):
        assert scores.compute()["map"].isnan()


def test_one_code_for_all_scores_about_chance_on_sorted_labels():
    result = RetrievalScores()(torch.ones(600, 16, dtype=torch.bool), torch.arange(600) // 120)
    assert result["map"].item() == pytest.approx(result["chance"].item(), abs=0.02)
    assert result["map_tie_aware"].item() == pytest.approx(result["chance"].item())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((VECTORS, LABELS[:5]), "shape"),
        ((VECTORS, LABELS, LABELS > 0), "both is_query and is_gallery"),
        ((VECTORS / 0, LABELS), "not finite"),
        ((VECTORS.mul(9).long(), LABELS), "as floats"),
    ],
)
def test_bad_input_names_the_cause(arguments, cause):
    with pytest.raises(LookalikeError, match=cause):
        RetrievalScores()(*arguments)


def test_the_callback_scores_any_module_on_any_loaders():
    module = Returns(lambda vectors, labels: {"embeddings": vectors, "labels": labels})
    loaders = [DataLoader(TensorDataset(VECTORS, labels), batch_size=7) for labels in (LABELS, ROWS)]
    assert plain_trainer().test(module, loaders[0], verbose=False)[0]["test/map"] == pytest.approx(
        by_scikit_learn(LABELS)
    )
    both = plain_trainer().validate(module, loaders, verbose=False)[1]
    assert both["val/map/dataloader_idx_1"] == pytest.approx(by_scikit_learn(ROWS))
    with pytest.warns(LookalikeWarning, match="limits the batches"):
        plain_trainer(limit_test_batches=3).test(module, loaders[0], verbose=False)


def test_with_our_data_an_own_module_is_scored_on_that_datas_queries(photos):
    module = Returns(lambda images, labels: {"embeddings": images.mean(dim=(2, 3)), "labels": labels})
    (result,) = plain_trainer().validate(module, Folder(photos, val_fraction=0.25), verbose=False)
    (tested,) = plain_trainer().test(module, Folder(photos), verbose=False)
    assert (tested["test/num_queries"], tested["test/gallery_size"]) == (24, 24)
    assert min(result["val/map"], tested["test/map"]) > 0.4


@pytest.mark.parametrize("step", [lambda x, y: None, lambda x, y: x.sum(), lambda x, y: {"embeddings": x}])
def test_with_nothing_to_score_it_says_what_a_step_must_return(step):
    with pytest.raises(LookalikeError, match=r'Returns.validation_step returned.*"embeddings".*"labels"'):
        plain_trainer().validate(Returns(step), DataLoader(TensorDataset(VECTORS, LABELS)))
