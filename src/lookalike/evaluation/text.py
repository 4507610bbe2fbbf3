"""Scoring text queries: the class names, or a table of captions."""

import posixpath
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from lookalike.data.records import Records, id_array
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sources.spelling import tidy
from lookalike.data.sources.table import Table
from lookalike.data.truth import Judgement, ScoringRules, Task
from lookalike.errors import LookalikeError
from lookalike.evaluation.scoring import Evaluation
from lookalike.nn.encoder import Encoder
from lookalike.nn.heads.text import text_tower
from lookalike.search import Gallery, Signatures
from lookalike.search.codebook import text_queries
from lookalike.search.ranking import Ranking

CLASSES = "classes"

_CAPTION, _PATH, _LABEL = ("caption", "text", "query"), ("path", "file", "filename", "image"), ("label", "class")
_FIGURES = ("map", "precision_at_1", "hit_at_1", "hit_at_5", "hit_at_10", "num_queries")
_TEXTS_AT_ONCE = 64


class TextTask(NamedTuple):
    """`positives` are ids of the `gallery`, for each text that has any."""

    gallery: np.ndarray
    positives: dict[str, np.ndarray]


def read_text_task(dataset: RetrievalSet, queries: str, template: str) -> TextTask:
    """The gallery is the data's own, or all of its photos where it gives no split."""
    records = dataset.records
    has_gallery = len(dataset.gallery) and not dataset.test_is_drawn
    gallery = records.shuffled(dataset.gallery if has_gallery else np.setdiff1d(np.arange(len(records)), dataset.fit))
    by_label, found = defaultdict(list), defaultdict(list)
    for image in gallery.tolist():
        for label in records.label_set(image):
            by_label[label].append(image)
    if queries != CLASSES:
        found = _captions(Path(queries).expanduser(), records, gallery, by_label)
    elif not isinstance(template, str) or "{}" not in template:
        raise LookalikeError("text_template needs {} for the class's name, as in \"text_template='a photo of a {}'\".")
    else:
        for label, images in by_label.items():
            found[template.replace("{}", label.rpartition("/")[2].replace("_", " "))] += images
    if not (positives := {text: np.unique(images) for text, images in found.items() if images}):
        raise LookalikeError(
            f"text_queries={queries} has no text that fits a photo of the gallery. Check its labels and paths."
        )
    return TextTask(gallery, positives)


@torch.no_grad()
def text_metrics(encoder: Encoder, task: TextTask, signatures: Signatures) -> dict[str, float]:
    """`signatures` are those of the task's gallery."""
    tower, head = text_tower(encoder), encoder.head
    vectors = torch.cat([tower(tokens) for tokens in tower.tokens(list(task.positives)).split(_TEXTS_AT_ONCE)])
    queries = text_queries(vectors.numpy(), signatures, lambda: head.codebook())  # type: ignore[operator]
    ids = task.gallery.max() + 1 + np.arange(len(queries))
    truth: Any = {
        query: Judgement(images, id_array())
        for query, images in zip(ids.tolist(), task.positives.values(), strict=True)
    }
    scored = Evaluation(Task(ids, task.gallery, {"": truth}, ScoringRules()), Ranking(Gallery(signatures), queries))
    return {f"text_{name}": scored.summary.metrics[name] for name in _FIGURES if name in scored.summary.metrics}


def _captions(
    path: Path, records: Records, gallery: np.ndarray, by_label: dict[str, list[int]]
) -> defaultdict[str, list[int]]:
    """Rows with one caption are one query. A photo that the data has outside its gallery is passed over."""
    table = Table.read(path, [_CAPTION, (*_PATH, *_LABEL)])
    captions, paths, labels = (table.cells(next(iter(table.find(*names)), None)) for names in (_CAPTION, _PATH, _LABEL))
    by_name: dict[str, list[int]] = {tidy(records.name(image)): [] for image in range(len(records))}
    for image in gallery.tolist():
        by_name[tidy(records.name(image))].append(image)
    classes = {tidy(label).casefold(): by_label.get(label, []) for label in records.class_names}
    found = defaultdict[str, list[int]](list)
    for row, caption, name, label in zip(table.rows, captions, paths, labels, strict=True):
        images = (
            by_name.get(tidy(posixpath.normpath(name.replace("\\", "/"))))
            if name
            else classes.get(tidy(label).casefold())
        )
        if not caption or images is None:
            cause = f"the data has no photo or label {name or label}" if caption else "it has no caption"
            raise LookalikeError(
                f"{path}, row {row}: {cause}. Give a caption, and a path as the data names it, or a label."
            )
        found[tidy(caption)] += images
    return found
