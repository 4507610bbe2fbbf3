"""`lookalike search`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from lookalike.cli.options import (
    AsJson,
    Crops,
    Html,
    require_page,
)
from lookalike.errors import LookalikeError, require_count
from lookalike.terminal import note, say, show_table

if TYPE_CHECKING:
    from lookalike.index.hits import Hit


app = typer.Typer()


def _score(text: str) -> float | str:
    return text if text == "auto" else float(text)


@app.command(epilog="Example: lookalike search photos.index query.jpg -k 5")
def search(
    index: Path,
    queries: Annotated[list[str] | None, Argument(help="Image files. One that cannot be read stops no other.")] = None,
    text: Annotated[list[str] | None, Option(help="Search for these words. Repeat it for several.")] = None,
    k: Annotated[int, Option("-k", help="Hits for each query.")] = 10,
    as_json: AsJson = False,
    html: Html = None,
    crop: Crops = None,
    one_per_label: Annotated[bool, Option("--one-per-label", help="Only each label's best photo.")] = False,
    rerank: Annotated[
        str | None, Option(help="geometric, geometric_qe, alpha_qe, aqe, diffusion, qam or qam_channels.")
    ] = None,
    where: Annotated[list[str] | None, Option(metavar="COLUMN=VALUE", help="Or != < <= > >=. Repeat it.")] = None,
    group_by: Annotated[str | None, Option(metavar="COLUMN", help="Only the best photo for each value.")] = None,
    offset: Annotated[int, Option(help="Pass over so many hits.")] = 0,
    min_score: Annotated[
        Any, Option(parser=_score, metavar="SCORE", help="No hits below this. auto lets the index judge.")
    ] = None,
    exact: Annotated[bool, Option("--exact", help="Search all of an index that was made with --recall.")] = False,
) -> None:
    """Find the photos most like a query."""
    where, boxes = where or [], list[Any](crop or [None])
    asked = [
        *((query, False, box) for query in queries or () for box in boxes),
        *((words, True, None) for words in text or ()),
    ]
    if not asked:
        raise typer.BadParameter('Give an image file, or --text "some words".')
    if crop and text:
        raise LookalikeError("--crop takes a part of a picture. Leave it out with --text.")
    require_count("k", k)
    require_page(html)

    from lookalike.images.decode import UnreadableImage
    from lookalike.index import hits as answer
    from lookalike.index.api import PhotoIndex
    from lookalike.index.filters import parse_conditions

    options: dict[str, Any] = {"where": parse_conditions(where), "min_score": min_score, "rerank": rerank}
    options |= {"one_per_label": one_per_label, "group_by": group_by, "offset": offset, "exact": exact}
    photos, answers = PhotoIndex(index), []
    for query, is_text, box in asked:
        try:
            hits = photos.search_text(query, k, **options) if is_text else photos.search(query, k, box=box, **options)
        except UnreadableImage as error:
            note(f"error: {error}")
            continue
        answers.append((query, is_text, box, hits))
        if as_json:
            part = {"crop": box} if len(boxes) > 1 else {}
            print(json.dumps({"query": query, **part, "hits": list(map(answer.as_json, hits))}))
        elif hits:
            _show_hits(query, hits, offset)
        else:
            say(f"\n{query}\n{_no_match(where, min_score, offset)}")
    if html and answers:
        from lookalike.index.contact_sheet import write_contact_sheet

        write_contact_sheet(html, answers, _no_match(where, min_score, offset))
        note(f"Contact sheet: {html}")
    raise typer.Exit(int(len(answers) < len(asked)))


def _no_match(where: Sequence[str], min_score: float | str | None, offset: int) -> str:
    if offset:
        return f"No more hits after the first {offset:,}."
    enough = "is surely of the same thing" if isinstance(min_score, str) else f"scores {min_score or 0:g}"
    score = [] if min_score is None else [enough]
    wanted = [*(f"has {condition}" for condition in where), *score]
    return f"No match: no photo {' and '.join(wanted)}." if wanted else "No match: the index is empty."


def _show_hits(query: str, hits: Sequence["Hit"], offset: int) -> None:
    header = ["rank", "score", "photo", "label"]
    rows = [[str(rank), f"{hit.score:.4f}", hit.name, hit.label or ""] for rank, hit in enumerate(hits, offset + 1)]
    if hits[0].code_similarity is not None:
        header += ["code", "class", "predicted"]
        for row, hit in zip(rows, hits, strict=True):
            row += [f"{hit.code_similarity:.3f}", f"{hit.class_similarity:.3f}", hit.predicted_class or ""]
    columns = list(dict.fromkeys(column for hit in hits for column in hit.fields))
    header += columns
    for row, hit in zip(rows, hits, strict=True):
        row += [hit.fields.get(column, "") for column in columns]
    say(f"\n{query}")
    show_table(header, rows)
