"""The work behind each request. It runs off the event loop."""

import io
import random
from typing import Any

from fastapi import HTTPException

from lookalike.collection.catalogue import Entry
from lookalike.collection.filters import parse_conditions
from lookalike.collection.hits import as_json
from lookalike.collection.searching import Searcher
from lookalike.data.images import ImageSource
from lookalike.reports.pictures import thumbnail
from lookalike.server import limits
from lookalike.server.schemas import Sample, Search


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
