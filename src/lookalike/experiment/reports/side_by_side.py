"""Two runs' hits for one query. Each run keeps those of a sample of queries, the same for all runs on a split."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.data.records import Records, shuffle_keys
from lookalike.evaluation.scoring import Evaluation
from lookalike.experiment.reports.comparison import Comparison, Variant
from lookalike.experiment.reports.examples import Strip, Tile, judged_hits
from lookalike.images.decode import ImageSource, thumbnail

HITS_FILE = "hits.json"

_QUERIES_KEPT = 200
_QUERIES_EACH_WAY = 2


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


def side_by_side(comparison: Comparison, folder: Path) -> list[Strip]:
    """Of the two best rows, for the queries on which each is farthest ahead."""
    figure = "val_map" if comparison.best else "map"
    having = [each for each in comparison.variants if each.has(figure) and _file(each, folder).exists()]
    pair = sorted(having, key=lambda variant: -variant.mean(figure))[:2]
    stored = [json.loads(_file(variant, folder).read_bytes()) for variant in pair]
    if len(pair) < 2:
        return []
    first, second = ([query[2] for query, *_ in each["queries"]] for each in stored)
    leads = np.subtract(first, second)
    order = np.argsort(-leads, kind="stable")
    rows = [row for row in dict.fromkeys([*order[:_QUERIES_EACH_WAY], *order[-_QUERIES_EACH_WAY:]]) if leads[row]]
    return [
        _strip(variant.title, each, each["queries"][row])
        for row in rows
        for variant, each in zip(pair, stored, strict=True)
    ]


def _file(variant: Variant, folder: Path) -> Path:
    return folder / variant.runs[0].name / HITS_FILE


def _strip(heading: str, stored: Mapping[str, Any], entries: Sequence[Sequence[Any]]) -> Strip:
    tiles = []
    for name, label, figure, verdict, box, turns in entries:
        source = ImageSource(Path(stored["root"], name), stored["as_viewed"], box and tuple(box), turns)
        tiles.append(Tile(thumbnail(source), name, label, [f"{'' if verdict else 'AP '}{figure:.3f}"], verdict))
    return Strip(heading, tiles[0], tiles[1:])
