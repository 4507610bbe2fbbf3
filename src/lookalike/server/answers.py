"""The work behind the requests that read. It runs off the event loop."""

import io
import random
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from fastapi import HTTPException

from lookalike.errors import LookalikeError
from lookalike.images.decode import ImageSource, parse_box, thumbnail
from lookalike.index.hits import Hit, as_hit, as_json
from lookalike.index.identify import answers as identifying
from lookalike.index.identify.calibration import TooFewPhotos
from lookalike.index.items import Item, Status
from lookalike.index.search import Query, Searcher
from lookalike.pages import render
from lookalike.search import Signatures
from lookalike.server import limits, schemas
from lookalike.server.access import is_path_of_this_machine

_CANDIDATES_BESIDE_HITS = 3


@dataclass(frozen=True)
class Answers:
    """From one state of the index, for one caller."""

    searcher: Searcher
    shows_paths: bool

    def search(self, queries: Sequence[tuple[str, Query]], asked: schemas.Search) -> list[dict[str, Any]]:
        """An answer for each query and box."""
        names, parts = zip(*_cropped(queries, asked), strict=True)
        options, encoded = asked.options, list(self.searcher.encode(parts))
        found, doubts = self.searcher.search(parts, options, encoded), list(self.searcher.doubts(parts, options))
        more = {"fit": self.searcher.snapshot.header.encoder.fit, **({"notes": doubts} if doubts else {})}
        judged = [
            self._judged(name, each) if asked.judge and not isinstance(part, str) else {}
            for name, part, each in zip(names, parts, encoded, strict=True)
        ]
        return [
            {"query": name, "hits": [self._shown(hit, asked.cards) for hit in hits], **judgement, **more}
            for name, hits, judgement in zip(names, found, judged, strict=True)
        ]

    def identify(self, queries: Sequence[tuple[str, Query]], asked: schemas.Identify) -> list[dict[str, Any]]:
        names, parts = zip(*_cropped(queries, asked), strict=True)
        return list(map(self._identified, names, self.searcher.identify(parts, asked.k, asked.fit)))

    def _identified(self, name: str, answer: identifying.Identification) -> dict[str, Any]:
        shown = identifying.as_json(answer, lambda hit: self._shown(hit, with_card=False))
        return {"query": name, **shown, "fit": self.searcher.snapshot.header.encoder.fit}

    def _judged(self, name: str, query: Signatures) -> dict[str, Any]:
        judge, view = self.searcher.judge, self.searcher.view()
        with suppress(identifying.NoLabels):
            answer = judge.identify(view, query, _CANDIDATES_BESIDE_HITS)
            return {"is_match": answer.label is not None, "identification": self._identified(name, answer)}
        with suppress(TooFewPhotos):
            return {"is_match": judge.is_match(view, query)}
        return {"is_match": None}

    def search_from(self, id: str, asked: schemas.Search) -> list[dict[str, Any]]:
        if asked.text is not None:
            raise LookalikeError("A search is from a photo or from a text. Send a text to /search.")
        item, snapshot = self._at_hand(id), self.searcher.snapshot
        query, name = self.searcher.like(item), self.item(item)["name"]
        if asked.crop or asked.part:
            if not (path := snapshot.path_of(item)).is_file():
                raise HTTPException(404, f"The server has no file of {name} to take a part from. Search for all of it.")
            query = ImageSource(path.read_bytes(), name=name)
        return self.search([(name, query)], asked)

    def sample(self, asked: schemas.Sample) -> list[dict[str, Any]]:
        numbers = self.searcher.view(asked.conditions).positions
        chosen = numbers[random.sample(range(len(numbers)), min(asked.count, len(numbers)))]
        return [self.item(item, asked.cards) for item in self.searcher.snapshot.numbered(chosen)]

    def item(self, item: Item, with_card: bool = False) -> dict[str, Any]:
        return self._shown(as_hit(self.searcher.snapshot, item, 0), with_card, has_score=False)

    def jpeg(self, id: str, size: int) -> bytes:
        """Always drawn anew, so neither a file's other bytes nor its metadata leave the machine."""
        if (picture := thumbnail(ImageSource(self.searcher.snapshot.path_of(self._at_hand(id))), size)) is None:
            raise HTTPException(404, "This photo's file cannot be read on the server.")
        return as_jpeg(picture)

    def find(self, id: str) -> list[Item]:
        """By their id, or by their picture."""
        snapshot = self.searcher.snapshot
        try:
            found = snapshot.with_ids([id]) or (snapshot.showing([bytes.fromhex(id)]) if is_picture(id) else [])
        except UnicodeError:
            found = []
        if not (items := [item for item in found if item.status == Status.PRESENT]):
            raise HTTPException(404, "No photo of the index has this id. Take one from a hit.")
        return items

    def own_id(self, id: str) -> str:
        """An id that is a path of this machine was shown as the item's picture."""
        if is_picture(id) and not self.searcher.snapshot.with_ids([id]):
            hidden = [item.id for item in self.searcher.snapshot.showing([bytes.fromhex(id)])]
            return next(filter(is_path_of_this_machine, hidden), id)
        return id

    def _at_hand(self, id: str) -> Item:
        """Of several copies, one whose file is there."""
        items = self.find(id)
        return next((item for item in items if self.searcher.snapshot.path_of(item).is_file()), items[0])

    def _shown(self, hit: Hit, with_card: bool, has_score: bool = True) -> dict[str, Any]:
        shown = as_json(hit)
        if not has_score:
            del shown["score"]
        if not self.shows_paths:
            del shown["path"]
            if is_path_of_this_machine(hit.name):
                shown |= {"name": PurePath(hit.name).name, "id": hit.picture if hit.id == hit.name else hit.id}
        return shown | {"card": render("card.html", {"hit": shown})} if with_card else shown


def sent_picture(name: str, content: bytes) -> ImageSource:
    return ImageSource(content, name="The body" if name == "body" else name, most_pixels=limits.MOST_PIXELS)


def preview(content: bytes, size: int) -> bytes:
    (picture := sent_picture("body", content).load(size)).thumbnail((size, size))
    return as_jpeg(picture)


def as_jpeg(picture: Any) -> bytes:
    picture.save(content := io.BytesIO(), "JPEG", quality=88)
    return content.getvalue()


def _cropped(queries: Sequence[tuple[str, Query]], asked: schemas.Parts) -> list[tuple[str, Query]]:
    if not (boxes := asked.crop or asked.part):
        return list(queries)
    if (asked.crop and asked.part) or not all(isinstance(query, ImageSource) for _, query in queries):
        raise LookalikeError("Give either crop or part, and only with a picture.")
    if len(queries) * len(boxes) > limits.MOST_QUERIES:
        raise LookalikeError(f"The pictures times the boxes are over {limits.MOST_QUERIES}. Send fewer at a time.")
    how = [{"box": parse_box(box), "box_in_shares": not asked.crop} for box in boxes]
    return [(name, replace(query, **each)) for name, query in queries for each in how]  # type: ignore[type-var, arg-type]


def is_picture(id: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{32}", id))
