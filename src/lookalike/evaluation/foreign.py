"""Scoring work from other tools: their signatures, or their rankings."""

import posixpath
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Self

import numpy as np

from lookalike.data.datasets.benchmark import endings
from lookalike.data.records import Records
from lookalike.data.sources.text_files import read_lines
from lookalike.data.truth import Task
from lookalike.errors import LookalikeError
from lookalike.evaluation.measures import Outcome, Summary, summarise
from lookalike.evaluation.scoring import judgements
from lookalike.images.formats import IMAGE_SUFFIXES
from lookalike.search import Codes, Descriptors, Placement, Signatures


def read_names(path: Path) -> list[str]:
    """One name a line. Like a file's own name, it need not be UTF-8."""
    names = [_spelt(line) for _, line in read_lines(path, errors="surrogateescape")]
    if twice := next((name for name, count in Counter(names).items() if count > 1), None):
        raise LookalikeError(f"{path} names {twice} twice. Give each image one line.")
    return names


@dataclass(frozen=True)
class NamedSignatures:
    names: Sequence[str]
    signatures: Signatures

    @classmethod
    def read(cls, path: Path, names_path: Path | None) -> Self:
        try:
            array = np.array(np.lib.format.open_memmap(path, "r"))  # a header cannot claim more than the file holds
        except (ValueError, EOFError, OverflowError, TypeError, SyntaxError, TokenError) as error:
            raise LookalikeError(f"{path} is not a NumPy array of numbers. Save it with numpy.save.") from error
        names_path = names_path or path.with_suffix(".txt")
        names = read_names(names_path)
        if array.ndim != 2 or len(array) != len(names) or not array.size:
            raise LookalikeError(
                f"{path} has the shape {array.shape}, and {names_path} has {len(names):,} names. "
                "Give one row for each name."
            )
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise LookalikeError(f"{path} holds values that are not finite numbers. Check the tool that made it.")
        return cls(names, _as_signatures(array))

    def of(self, records: Records, ids: np.ndarray) -> Signatures:
        """The rows of these images: by the whole name, or else by the longest end of it that only one row has."""
        rows: dict[str, int | None] = {}
        for row, name in enumerate(self.names):
            for ending in endings(name):
                rows[ending] = None if ending in rows else row
        rows |= {name: row for row, name in enumerate(self.names)}
        found: dict[int, str] = {}
        chosen = []
        for name in map(records.name, ids.tolist()):
            match = next((rows[ending] for ending in endings(_spelt(name)) if ending in rows), None)
            if match is None or found.setdefault(match, name) != name:
                raise LookalikeError(f"No one signature is named {name}. Give names relative to the data's folder.")
            chosen.append(match)
        return self.signatures[chosen]


def score_result_file(path: Path, task: Task, records: Records) -> Summary:
    """A Holidays result file: each line is a query, and then pairs of a rank from 0 and a name.

    A gap in the ranks stands for negatives, and a positive that is not listed was not found.
    """
    rankings = dict(_read_rankings(path))

    def short(image: int) -> str:
        return Path(records.name(image)).stem

    def outcomes() -> Iterator[Outcome]:
        for query, (positives, ignored) in zip(
            task.queries, judgements(task, next(iter(task.truths.values()))), strict=True
        ):
            if (ranking := rankings.get(short(query))) is None:
                raise LookalikeError(f"{path} has no line for the query {records.name(query)}. Every query needs one.")
            found, dropped = ([ranking[short(i)] for i in ids if short(i) in ranking] for ids in (positives, ignored))
            ranks = np.array(found + dropped, np.int64)
            placement = Placement(ranks, ranks, np.ones_like(ranks)).without(np.arange(len(ranks)) >= len(found))
            yield Outcome(placement, len(positives), len(task.gallery) - len(ignored))

    return summarise(outcomes(), task.rules, task.seen, ties=False)


def _read_rankings(path: Path) -> Iterator[tuple[str, dict[str, int]]]:
    queries = set()
    for number, line in read_lines(path):
        query, *rest = (Path(word.lower()).stem for word in line.split())
        ranks, names = {int(rank): None for rank in rest[::2] if rank.isdecimal() and len(rank) < 10}, rest[1::2]
        if not len(rest) == 2 * len(ranks) == 2 * len({*names}) or query in queries:
            raise LookalikeError(
                f"{path}, line {number} is not a new query followed by pairs of a rank and a name, each used once."
            )
        queries.add(query)
        yield query, dict(zip(names, ranks, strict=True))


def _as_signatures(array: np.ndarray) -> Signatures:
    """Two values make a code with one bit a column; other bytes a packed code; the rest, descriptors."""
    if np.isin(array, (0, 1)).all() or np.isin(array, (-1, 1)).all():
        return Codes.from_margins(array)
    if array.dtype == np.uint8:
        return Codes(np.ascontiguousarray(array), 8 * array.shape[1])
    vectors = array.astype(np.float64)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.finfo(float).tiny)
    return Descriptors(np.ascontiguousarray(vectors, np.float32))


def _spelt(name: str) -> str:
    """A name without an image's ending gets .jpg, as the landmark sets' lists have none."""
    name = unicodedata.normalize("NFC", name).strip().strip('"').replace("\\", "/")
    return posixpath.normpath(name if name.lower().endswith(IMAGE_SUFFIXES) else f"{name}.jpg")
