"""The page that `lookalike search --html` writes."""

from collections.abc import Sequence
from pathlib import Path

from lookalike.images.decode import LARGE_THUMBNAIL_SIZE, Box, ImageSource, thumbnail
from lookalike.index.hits import Hit, as_json
from lookalike.pages import write_page


def write_contact_sheet(
    path: Path, answers: Sequence[tuple[str, bool, Box | None, Sequence[Hit]]], no_match: str
) -> None:
    """Each answer has its query, whether that is a text, its box, and its hits."""
    sheets = [
        {
            "query": query,
            "is_text": is_text,
            "picture": None if is_text else thumbnail(ImageSource(Path(query), box=box), LARGE_THUMBNAIL_SIZE),
            "hits": [(as_json(hit), thumbnail(ImageSource(Path(hit.path)), LARGE_THUMBNAIL_SIZE)) for hit in hits],
        }
        for query, is_text, box, hits in answers
    ]
    write_page(path, "hits.html", {"sheets": sheets, "no_match": no_match})
