"""What processes share out among them. Three forked ones run all the checks at once, over gloo."""

import multiprocessing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as distributed

from lookalike import processes
from lookalike.data.records import Records
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sources import checking
from lookalike.errors import LookalikeError
from lookalike.evaluation.callback import SignatureScores, reranked
from lookalike.reranking.neighbours import QueryExpansion
from lookalike.search import Codes, Descriptors, Gallery

RANKS = 3
ENCODER = SimpleNamespace(head=SimpleNamespace(class_names=()))
CASES = [(7, "floats"), (7, "codes"), (2, "codes"), (7, "expanded"), (2, "expanded")]


def scores(num_queries, kind, rank=0, ranks=1):
    """The last process gets no image, and the first two queries have nothing to find or are all there are."""
    values = np.random.default_rng(0).normal(size=(num_queries + 11, 6)).astype(np.float32)
    ids = np.arange(len(values))
    labels = ["lonely" if number < 2 < num_queries else str(number % 3) for number in ids]
    records = Records.of(Path(), list(map(str, ids)), labels)
    task = RetrievalSet("", records, query=ids[:num_queries], gallery=ids[num_queries:]).test
    metric, own = SignatureScores(task, None), ids[rank :: max(ranks - 1, 1)]
    for batch in np.array_split(own, 3) if rank < 2 else ():
        metric.update(batch, Codes.from_margins(values[batch]) if kind == "codes" else Descriptors(values[batch]))
    summary = metric.compute(
        partial(reranked, QueryExpansion(num_hits=2), ENCODER, records) if kind == "expanded" else None
    ).summary
    return summary.metrics, summary.average_precisions, summary.precisions, summary.precisions_at_depths


def work(rank, folder, paths):
    distributed.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=RANKS)
    processes._BYTES_AT_ONCE, decode, locate = 50, checking._decode, Gallery.locate
    found = {"decoded": [], "located": []}
    checking._decode = lambda path: found["decoded"].append(path) or decode(path)
    Gallery.locate = lambda self, queries, *rest: found["located"].append(len(queries)) or locate(self, queries, *rest)
    found["scores"] = [scores(*case, rank, RANKS) for case in CASES]
    with checking.checking_together():
        found["unreadable"] = checking.unreadable_files(paths)
    try:
        with checking.checking_together():
            checking.unreadable_files(paths) if rank != 1 else (folder / "absent").read_bytes()
    except (LookalikeError, OSError) as error:
        found["error"] = str(error)
    torch.save(found, folder / f"{rank}.pt")


@pytest.fixture(scope="module")
def found(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    paths = sorted(photos.glob("*/*.jpg"))[:20]
    paths[3] = paths[18] = folder / "absent.jpg"
    alone = [scores(*case) for case in CASES]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOOKALIKE_CACHE", str(folder))
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=work, args=(rank, folder, paths), daemon=True) for rank in range(RANKS)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(300)
    return alone, paths, [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(RANKS)]


def test_each_process_scores_a_share_of_the_queries_and_all_get_the_figures_of_one(found):
    alone, _, by_rank = found
    for rank in by_rank:
        np.testing.assert_equal(rank["scores"], alone)
    assert [rank["located"][:3] for rank in by_rank] == [[2, 2, 0], [2, 2, 1], [3, 3, 1]]


def test_each_process_checks_a_share_of_the_photos_and_all_learn_of_a_failure(found):
    _, paths, by_rank = found
    shares = [set(paths[:6]), set(paths[6:13]), set(paths[13:])]
    assert [set(rank["decoded"]) for rank in by_rank] == shares
    assert [list(rank["unreadable"]) for rank in by_rank] == [[3, 18]] * RANKS
    assert ["Process 1 cannot read" in rank["error"] for rank in by_rank] == [True, False, True]
