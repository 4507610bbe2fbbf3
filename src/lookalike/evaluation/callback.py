"""The Lightning callback that scores any module's validation and test steps."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities import CombinedLoader
from torch.utils.data import DistributedSampler, RandomSampler, SequentialSampler

from lookalike.cache.rows import finish_writing
from lookalike.data.records import Records
from lookalike.data.sampling import Shard
from lookalike.data.truth import Task
from lookalike.errors import LookalikeError, LookalikeWarning
from lookalike.evaluation.metric import CPU, RetrievalScores, as_signatures, evaluate_by_labels, rank, with_map
from lookalike.evaluation.scoring import Evaluation
from lookalike.nn.encoder import Encoder
from lookalike.processes import joined_arrays
from lookalike.ranks import from_all_ranks, own_share
from lookalike.reranking.base import Context, Reranker
from lookalike.search import Rule, Signatures
from lookalike.search.ranking import Ranking
from lookalike.search.results import TopK

MONITOR = "val/map"
_ROLES = ("query", "gallery")  # the keys of a dict of two loaders that are scored together


class SignatureScores:
    """Takes the signatures of a task's images, in any order and on any process. Without a task, labels decide."""

    def __init__(self, task: Task | None, rule: Rule | None, device: torch.device = CPU) -> None:
        self.task = task
        self.rule = rule
        self.device = device
        self._queries, self._gallery = map(_Role, (task.queries, task.gallery) if task else (None, None))
        self._labels: list[np.ndarray] = []
        self._roles: list[np.ndarray] = []

    def update(
        self, ids: np.ndarray, signatures: Signatures, labels: np.ndarray | None = None, role: str | None = None
    ) -> None:
        """Without a task, `role` may make these images only queries, or only the gallery."""
        self._queries.add(ids, signatures)
        if self.task:  # what only a query needs can be a hundred times the rest
            self._gallery.add(ids, signatures.stored())
        elif labels is not None:
            self._labels.append(labels)
            self._roles.append(np.tile([role in (None, each) for each in _ROLES], (len(labels), 1)))

    def compute(self, rerank: Callable[[Task, Ranking], Ranking] | None = None) -> Evaluation:
        """Once, and on every process."""
        queries, rows = self._queries.gather()
        if self.task is None:
            labels, (is_query, is_gallery) = joined_arrays(self._labels)[rows], joined_arrays(self._roles)[rows].T
            return evaluate_by_labels(queries, labels, is_query, is_gallery, self.rule, self.device, shared=True)
        ranking = rank(queries, self._gallery.gather()[0], self.rule, self.device)
        return Evaluation(self.task, rerank(self.task, ranking) if rerank else ranking, shared=True)


class _Role:
    """The signatures of the `wanted` images, or of all that come."""

    def __init__(self, wanted: np.ndarray | None) -> None:
        self._wanted = wanted
        self._is_wanted = None if wanted is None else np.append(np.bincount(wanted) > 0, False)
        self._ids: list[np.ndarray] = []
        self._parts: list[Signatures] = []

    def add(self, ids: np.ndarray, signatures: Signatures) -> None:
        chosen = np.ones(len(ids), bool) if self._is_wanted is None else self._is_wanted.take(ids, mode="clip")
        if chosen.any():
            self._ids.append(ids[chosen])
            self._parts.append(signatures[chosen])

    def gather(self) -> tuple[Signatures, np.ndarray]:
        """Each image once, in the order wanted, and the rows that they had among all that came."""
        ids, rows = np.unique(joined_arrays([np.empty(0, np.int64), *self._ids]), return_index=True)
        if self._wanted is not None:
            if len(missing := np.setdiff1d(self._wanted, ids)):
                raise LookalikeError(f"{len(missing)} images were not encoded, and a ranking needs them all.")
            rows = rows[np.searchsorted(ids, self._wanted)]
        signatures, self._parts = _joined(self._parts), []
        return signatures[rows], rows


def reranked(reranker: Reranker, encoder: Encoder, records: Records, task: Task, ranking: Ranking) -> Ranking:
    """Each process re-ranks its share of the queries."""
    rows = own_share(len(task.queries))
    queries = [records.source(query) for query in task.queries[rows].tolist()]
    head: Any = encoder.head
    context = Context(
        queries,
        lambda position: records.source(int(task.gallery[position])),
        lambda: encoder,
        cache(lambda: head.codebook()),
        len(head.class_names),
        may_cache=True,
    )
    own = reranker(ranking.of_queries(rows), context)
    assert own.shortlist is not None and own.regions is not None
    positions, scores, regions = (joined_arrays([part]) for part in (*own.shortlist, own.regions))
    return Ranking(ranking.gallery, ranking.queries, TopK(positions, scores), regions)


def _joined(parts: Sequence[Signatures]) -> Signatures:
    empty = next(each for each in from_all_ranks(parts[0][:0] if parts else None) if each is not None)
    return replace(empty, **{name: joined_arrays([getattr(part, name) for part in parts]) for name in empty.arrays()})  # type: ignore[arg-type]


class RetrievalEvaluation(Callback):
    """Scores what a module's validation and test steps return, and logs it as `val/map`, `test/map` and so on.

    Lookalike's methods need nothing more. A module of your own returns `{"embeddings": ..., "labels": ...}` from
    those steps, perhaps with `is_query` and `is_gallery`, as `RetrievalScores.update` takes them. With one of
    Lookalike's DataModules, the data's own queries, gallery and definition of AP are used.

    The images of one loader search each other, and each loader of a list gets figures of its own. To search one
    loader's images with another's, give `{"query": queries, "gallery": gallery}`.

    Args:
        rerank: a second look at each ranking, outside `fit`, for Lookalike's methods and DataModules.

    Attributes:
        figures: what the last validation or test logged.

    Example:
        ```python
        trainer = pl.Trainer(callbacks=[RetrievalEvaluation(), EarlyStopping("val/map", mode="max")])
        ```
    """

    def __init__(self, rerank: Reranker | None = None) -> None:
        self.rerank = rerank
        self.figures: dict[str, float] = {}
        self.evaluation: Evaluation | None = None
        self._passes: list[_Pass] = []
        self._loaders: list[_Loader] = []

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.rerank and isinstance(getattr(pl_module, "encoder", None), Encoder):  # before any training
            self.rerank.check(pl_module)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        limits = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
        combined = loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders, "sequential")
        given = combined.iterables
        is_pair = isinstance(given, Mapping) and given.keys() == set(_ROLES)
        roles = list(given) if is_pair else [None] * len(limits)
        self._loaders = [_Loader(trainer, *each) for each in zip(combined.flattened, limits, roles, strict=True)]
        self._passes = (
            [_Pass(trainer, self._loaders)] if is_pair else [_Pass(trainer, [each]) for each in self._loaders]
        )

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        one = self._passes[dataloader_idx if len(self._passes) > 1 else 0]
        one.add(self._loaders[dataloader_idx], outputs, batch_idx)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        finish_writing()
        passes, self._passes, self._loaders = self._passes, [], []
        if trainer.sanity_checking:
            return
        self.figures, stage = {}, "test" if trainer.testing else "val"
        for number, one in enumerate(passes):
            figures, self.evaluation = one.score(None if trainer.state.fn == "fit" else self.rerank)
            if not trainer.testing:
                names = ("map", "map_seen", "map_unseen") if "map_unseen" in figures else ("map",)
                figures = {name: figures[name] for name in (*names, "precision_at_1") if name in figures}
            suffix = f"/dataloader_idx_{number}" if len(passes) > 1 else ""
            self.figures |= {f"{stage}/{name}{suffix}": float(value) for name, value in figures.items()}
        # Every process has the same figures. Lightning only asks for their mean.
        pl_module.log_dict(self.figures, sync_dist=True, add_dataloader_idx=False)

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end


class _Loader:
    """Tells which images each of a loader's batches holds."""

    def __init__(self, trainer: Trainer, loader: Any, limit: float, role: str | None) -> None:
        self.loader, self.role, self.sampler = loader, role, getattr(loader, "sampler", None)
        self.is_cut = hasattr(self.sampler, "__len__") and limit < len(loader)
        self._trainer, self._count = trainer, 0

    def ids(self, step: int, count: int) -> np.ndarray:
        """Equal for an image and its repeats, on whichever process. Queries get even ones, and their gallery odd."""
        ids = self._positions(step, count)
        return ids if self.role is None else 2 * ids + _ROLES.index(self.role)

    def _positions(self, step: int, count: int) -> np.ndarray:
        sampler, trainer = self.sampler, self._trainer
        if isinstance(sampler, Shard):
            if count != len(ids := sampler.batch(step)):
                raise LookalikeError(f"A step returned {count} embeddings for {len(ids)} images. Give one for each.")
            return ids
        places = np.arange(self._count, self._count + count)
        self._count += count
        if type(sampler) in (SequentialSampler, RandomSampler):  # every process has all images: the first one's count
            return places
        places = places * trainer.world_size + trainer.global_rank
        repeats = isinstance(sampler, DistributedSampler) and trainer.world_size > 1
        return places % len(sampler.dataset) if repeats else places  # type: ignore[union-attr, arg-type]


class _Pass:
    """Collects what is scored together: one loader's images, or those of a query loader and its gallery."""

    def __init__(self, trainer: Trainer, loaders: Sequence[_Loader]) -> None:
        self._trainer, self._loader, self._module = trainer, loaders[0].loader, trainer.lightning_module
        self._is_cut, sampler = any(loader.is_cut for loader in loaders), loaders[0].sampler
        task = sampler.task if isinstance(sampler, Shard) and len(loaders) == 1 and not self._is_cut else None
        self._signatures = SignatureScores(task, getattr(self._module, "rule", None), self._module.device)
        self._embeddings = RetrievalScores().to(self._module.device)
        self._by_signatures = task is not None or hasattr(self._module, "prepare_inputs")

    def add(self, loader: _Loader, outputs: Any, step: int) -> None:
        if isinstance(loader.sampler, Shard) and not len(loader.sampler.batch(step)):
            return
        rows = outputs.get("signatures", outputs.get("embeddings")) if isinstance(outputs, Mapping) else None
        if rows is None or (outputs.get("labels") is None and self._signatures.task is None):
            raise self._nothing_to_score(outputs)
        ids = loader.ids(step, len(rows))
        if self._by_signatures:
            labels = None if self._signatures.task else torch.as_tensor(outputs["labels"]).cpu().numpy()
            self._signatures.update(ids, rows if "signatures" in outputs else as_signatures(rows), labels, loader.role)
        else:
            is_query, is_gallery = outputs.get("is_query"), outputs.get("is_gallery")
            if loader.role:
                is_query, is_gallery = loader.role == "query", loader.role == "gallery"
            self._embeddings.update(rows, outputs["labels"], is_query, is_gallery, torch.from_numpy(ids))

    def score(self, reranker: Reranker | None) -> tuple[dict[str, float], Evaluation | None]:
        if self._is_cut and not self._trainer.fast_dev_run:  # type: ignore[attr-defined]
            warnings.warn(
                "The Trainer limits the batches, so only those images search each other. "
                "The figures cannot be compared with those of the whole gallery.",
                LookalikeWarning,
                stacklevel=2,
            )
        if reranker and not (self._signatures.task and hasattr(self._module, "prepare_inputs")):
            raise LookalikeError("Re-ranking needs one of Lookalike's methods and DataModules, and all its batches.")
        if not self._by_signatures:
            return {name: float(value) for name, value in self._embeddings.compute().items()}, None
        rerank = partial(reranked, reranker, self._module.encoder, self._loader.dataset.records) if reranker else None  # type: ignore[arg-type]
        evaluation = self._signatures.compute(rerank)
        return with_map(evaluation), evaluation

    def _nothing_to_score(self, outputs: Any) -> LookalikeError:
        step = f"{type(self._module).__name__}.{'test' if self._trainer.testing else 'validation'}_step"
        if isinstance(outputs, Mapping) and "signatures" in outputs:
            return LookalikeError("RetrievalEvaluation has nothing to score by: let the loader give (images, labels).")
        given = f"the keys {list(outputs)}" if isinstance(outputs, Mapping) else type(outputs).__name__
        return LookalikeError(
            f"RetrievalEvaluation has nothing to score: {step} returned {given}. It must return "
            '{"embeddings": a (batch, size) tensor, "labels": a (batch,) or (batch, classes) tensor}.'
        )
