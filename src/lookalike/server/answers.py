"""What each request takes and gives, and the work behind it, which runs off the event loop."""

import io
import random
from typing import Any

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field

from lookalike.images.decode import Box, ImageSource, parse_box, thumbnail
from lookalike.index.filters import parse_conditions
from lookalike.index.search import Options, Searcher, as_json
from lookalike.index.storage.catalogue import Entry
from lookalike.server import limits
from lookalike.server.limits import MOST_HITS


class Filtered(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a filter that is misspelt must not pass for none

    where: list[str] = Field([], description="COLUMN=VALUE, such as label=milk. Several of a column allow any.")


class Sample(Filtered):
    count: int = Field(12, ge=1, le=100)


class Search(Filtered):
    k: int = Field(10, ge=1, le=MOST_HITS, description="How many hits.")
    min_score: float | None = Field(None, allow_inf_nan=False, description="No hits below this score.")
    crop: str | None = Field(None, description="LEFT,TOP,RIGHT,BOTTOM: search for this part, in pixels.")

    @property
    def options(self) -> Options:
        return Options(self.k, parse_conditions(self.where), self.min_score)

    @property
    def box(self) -> Box | None:
        return None if self.crop is None else parse_box(self.crop)


class Photo(BaseModel):
    id: str = Field(description="Follows from the file's content, so it outlasts updates.")
    name: str
    label: str | None
    fields: dict[str, str] = {}


class Hit(Photo):
    path: str
    score: float
    labels: list[str] = Field([], description="Where it has several.")
    code_similarity: float | None = None
    class_similarity: float | None = None
    predicted_class: str | None = None


class Answer(BaseModel):
    query: str
    hits: list[Hit] = Field(description="Best first. None means no match.")


class Health(BaseModel):
    status: str = Field(description="ok, or stale while the index on disk cannot be read.")
    photos: int
    problem: str | None = None


class Problem(BaseModel):
    detail: str


def search_body(searcher: Searcher, body: bytes, asked: Search) -> dict[str, Any]:
    source = ImageSource(body, box=asked.box, name="The body", most_pixels=limits.MOST_PIXELS)
    return {"query": "body", "hits": _hits(searcher, source, asked)}


def search_photo(searcher: Searcher, photo_id: str, asked: Search) -> dict[str, Any]:
    name = _photo(searcher, photo_id).name
    return {"query": name, "hits": _hits(searcher, ImageSource(searcher.snapshot.photos / name, box=asked.box), asked)}


def sample(searcher: Searcher, asked: Sample) -> list[dict[str, Any]]:
    ids = searcher.gallery(parse_conditions(asked.where)).positions
    photos = searcher.snapshot.catalogue.entries(ids[random.sample(range(len(ids)), min(asked.count, len(ids)))])
    return [
        {"id": photo.digest.decode(), "name": photo.name, "label": photo.label, "fields": photo.fields}
        for photo in photos
    ]


def jpeg(searcher: Searcher, photo_id: str, size: int) -> bytes:
    """Always drawn anew, so neither a file's other bytes nor its metadata leave the machine."""
    name = _photo(searcher, photo_id).name
    if (picture := thumbnail(ImageSource(searcher.snapshot.photos / name), size)) is None:
        raise HTTPException(404, f"The file of {name} cannot be read. Run `lookalike index` again.")
    picture.save(content := io.BytesIO(), "JPEG", quality=88)
    return content.getvalue()


def _photo(searcher: Searcher, photo_id: str) -> Entry:
    copies = searcher.snapshot.catalogue.copies(photo_id.encode(errors="replace"))
    if not copies:
        raise HTTPException(404, "No photo of the index has this id. Take one from a hit.")
    return copies[0]


def _hits(searcher: Searcher, source: ImageSource, asked: Search) -> list[dict[str, Any]]:
    (hits,) = searcher.search([source], asked.options)
    photos = (searcher.snapshot.catalogue.named(hit.name) for hit in hits)
    return [as_json(hit) | {"id": photo and photo.digest.decode()} for hit, photo in zip(hits, photos, strict=True)]
