"""Figures as text, and tables for spreadsheets and Markdown. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lookalike.files import replacing

TITLES = {
    "map": "mAP",
    "map_all_queries": "mAP, all queries",
    "map_seen": "mAP seen",
    "map_unseen": "mAP unseen",
    "map_easy": "mAP easy",
    "map_medium": "mAP medium",
    "map_hard": "mAP hard",
    "map_tie_aware": "mAP tie-aware",
    "ns_score": "N-S score",
    "text_map": "mAP by text",
    "text_hit_at_1": "hit at 1 by text",
    "chance": "chance",
    "precision_at_1": "precision at 1",
    "map_at_r": "MAP@R",
    "val_map": "val mAP",
    "untrained_val_map": "val mAP, untrained",
    "best_epoch": "epoch kept",
    "blend": "trained weights' share",
    "bytes_per_image": "bytes",
    "search_ms": "ms a query",
}
SPEEDS = {
    "train_images_per_second": "images a second in training",
    "data_wait_share": "share spent waiting for data",
    "teacher_images_per_second": "images a second of the teacher",
    "peak_memory_gb": "peak memory in GB",
}
MORE_TITLES = {"candidate_share": "share of the gallery ranked", "true_matches": "true matches"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def figure_text(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}" if value < 10 else f"{value:,.1f}"


def headline(metrics: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The few figures that sum up a run. Seen and unseen appear only where a run has both."""
    split = "map_seen" in metrics and "map_unseen" in metrics
    names = [name for name in TITLES | SPEEDS if name in metrics and (split or name not in ("map_seen", "map_unseen"))]
    texts = {name: figure_text(metrics[name]) for name in names}
    if metrics.get("best_epoch") == 0:
        texts["best_epoch"] = "0 (untrained)"
    return [((TITLES | SPEEDS)[name], text) for name, text in texts.items()]


def flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"model": {"dim": 8}} becomes {"model.dim": 8}."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def inert_path(path: str) -> str:
    """The same file, spelt so that a spreadsheet does not take it for a formula."""
    return f"./{path}" if path.startswith(_FORMULA_STARTS) else path


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", errors="surrogateescape", newline="")
        table = csv.writer(text)
        table.writerow(header)
        table.writerows([_inert(cell) for cell in row] for row in rows)
        text.detach()


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(markdown_text, header), ["---"] * len(header), *(map(markdown_text, row) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*<>\[\]|&]|(?<![^\W_])_", r"\\\g<0>", " ".join(text.split()))


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
