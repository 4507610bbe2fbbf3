"""The page that `lookalike search --html` writes."""

from collections.abc import Sequence
from pathlib import Path

from lookalike.collection.hits import Hit, as_json
from lookalike.data.images import Box, ImageSource
from lookalike.reports.pages import write_page
from lookalike.reports.pictures import LARGE_THUMBNAIL_SIZE, thumbnail


def write_contact_sheet(
    path: Path, answers: Sequence[tuple[str, Sequence[Hit]]], crop: Box | None, no_match: str
) -> None:
    sheets = [
        {
            "query": query,
            "picture": thumbnail(ImageSource(Path(query), box=crop), LARGE_THUMBNAIL_SIZE),
            "hits": [(as_json(hit), thumbnail(ImageSource(hit.path), LARGE_THUMBNAIL_SIZE)) for hit in hits],
        }
        for query, hits in answers
    ]
    write_page(path, "hits.html", {"sheets": sheets, "no_match": no_match})
