"""Runs' hits for the same queries. Each run keeps those of a sample of queries, the same for all runs on a split."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from lookalike.data.records import Records, shuffle_keys
from lookalike.evaluation.scoring import Evaluation
from lookalike.experiment.reports.comparison import Comparison, Variant
from lookalike.experiment.reports.examples import Strip, Tile, judged_hits
from lookalike.images.decode import ImageSource, thumbnail

HITS_FILE = "hits.json"

_QUERIES_KEPT = 200
_QUERIES_SHOWN, _QUERIES_EACH_WAY = 6, 2
_MOST_ROWS = 24


class SideBySide(NamedTuple):
    """The page shows the first two `rows` until its reader chooses others. Each query has a strip for each row."""

    rows: Sequence[str]
    queries: Sequence[Sequence[Strip]]


def sampled_hits(evaluation: Evaluation, records: Records) -> dict[str, Any]:
    """What `HITS_FILE` holds. Each query's list starts with the query itself."""
    precisions, queries = evaluation.summary.average_precisions, evaluation.task.queries
    rows = np.argsort(shuffle_keys(records.names[queries]), kind="stable")
    rows = rows[np.isfinite(precisions[rows])][:_QUERIES_KEPT]

    def entry(image: int, figure: float, verdict: str) -> list[Any]:
        view = records.boxes.get(image), records.clockwise_turns.get(image, 0)
        return [records.name(image), records.label(image), round(float(figure), 4), verdict, *view]

    lists = [
        [entry(int(queries[row]), precisions[row], ""), *(entry(*hit) for hit in hits)]
        for row, hits in zip(rows, judged_hits(evaluation, rows), strict=True)
    ]
    return {"root": str(records.root.resolve()), "as_viewed": records.as_viewed, "queries": lists}


def side_by_side(comparison: Comparison, folder: Path) -> SideBySide | None:
    variants = _in_order(comparison, folder)
    if len(variants) < 2:
        return None
    stored = [json.loads(_file(variant, folder).read_bytes()) for variant in variants]
    precisions = np.array([[query[2] for query, *_ in each["queries"]] for each in stored])
    picture = cache(thumbnail)  # rows share many hits, and the page holds each picture once
    queries = [
        [
            _strip(variant.title, each, each["queries"][row], picture)
            for variant, each in zip(variants, stored, strict=True)
        ]
        for row in _telling_queries(precisions)
    ]
    return SideBySide([variant.title for variant in variants], queries) if queries else None


def _in_order(comparison: Comparison, folder: Path) -> list[Variant]:
    """The best row, then the reference or the best row of another method, and then the others."""
    figure = "val_map" if comparison.best else "map"
    having = [each for each in comparison.variants if each.has(figure) and _file(each, folder).exists()]
    ranked = sorted(having, key=lambda variant: -variant.mean(figure))
    rivals = [each for each in ranked[1:] if each in (comparison.references or ())]
    rivals += [each for each in ranked[1:] if each.runs[0].method != ranked[0].runs[0].method]
    return list(dict.fromkeys([*ranked[:1], *rivals[:1], *ranked]))[:_MOST_ROWS]


def _telling_queries(precisions: np.ndarray) -> list[int]:
    """From AP as (rows, queries): where each of the first two rows is farthest ahead, and where all differ most."""
    by_lead = np.argsort(precisions[1] - precisions[0], kind="stable")
    ranges = np.ptp(precisions, axis=0)
    wanted = [*by_lead[:_QUERIES_EACH_WAY], *by_lead[-_QUERIES_EACH_WAY:], *np.argsort(-ranges, kind="stable")]
    return [int(row) for row in dict.fromkeys(wanted) if ranges[row]][:_QUERIES_SHOWN]


def _file(variant: Variant, folder: Path) -> Path:
    return folder / variant.chosen_run.name / HITS_FILE


def _strip(
    heading: str,
    stored: Mapping[str, Any],
    entries: Sequence[Sequence[Any]],
    picture: Callable[[ImageSource], Image.Image | None],
) -> Strip:
    tiles = []
    for name, label, figure, verdict, box, turns in entries:
        source = ImageSource(Path(stored["root"], name), stored["as_viewed"], box and tuple(box), turns)
        tiles.append(Tile(picture(source), name, label, [f"{'' if verdict else 'AP '}{figure:.3f}"], verdict))
    return Strip(heading, tiles[0], tiles[1:])
