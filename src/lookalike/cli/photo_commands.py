"""The commands around a user's photo index."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lookalike import cache
from lookalike.errors import LookalikeError, require_count, require_number
from lookalike.terminal import note, say, show_table

if TYPE_CHECKING:
    from lookalike.collection import Hit
    from lookalike.data.images import Box


def index(photos: Path, index: Path, device: str | None, devices: int | None, **options: Any) -> None:
    from lookalike.cli.index_processes import launch
    from lookalike.collection import update_index

    if (own := launch(device, devices)).rank:
        own.assist()
        return
    update = update_index(photos, index, device=own, **options)
    _show_skipped(update.skipped)
    for text in update.notes:
        note(text)
    say(
        f"{index} holds {update.total:,} photos: {update.added:,} added, {update.changed:,} changed, "
        f"{update.removed:,} removed, {update.encoded:,} encoded, {len(update.skipped):,} skipped."
    )


def search(
    index: Path,
    queries: Sequence[str],
    k: int,
    as_json: bool,
    html: Path | None,
    crop: "Box | None",
    one_per_label: bool,
    rerank: str | None,
) -> int:
    """A query that cannot be read does not stop the others."""
    require_count("k", k)
    if html and (html.suffix.lower() not in (".html", ".htm") or not html.parent.is_dir()):
        raise LookalikeError(f"--html {html} must end in .html, and lie in a folder that exists.")

    from lookalike.collection import PhotoIndex
    from lookalike.data.images import UnreadableImage

    photos, answers = PhotoIndex(index), []
    for query in queries:
        try:
            hits = photos.search(query, k, box=crop, one_per_label=one_per_label, rerank=rerank)
        except UnreadableImage as error:
            note(f"error: {error}")
            continue
        answers.append((query, hits))
        if as_json:
            print(json.dumps({"query": query, "hits": list(map(_as_json, hits))}))
        else:
            _show_hits(query, hits)
    if html and answers:
        _write_contact_sheet(html, answers, crop)
        note(f"Contact sheet: {html}")
    return int(len(answers) < len(queries))


def duplicates(index: Path, similarity: float, as_json: bool) -> None:
    require_number("--similarity", similarity, least=0.01, most=1)

    from lookalike.collection.duplicates import find_duplicates
    from lookalike.collection.store import IndexStore

    snapshot = IndexStore(index).read_finished()
    if not snapshot.photos.is_dir():
        raise LookalikeError(
            f"The photos are no longer in {snapshot.photos}. Run `lookalike index` on their new place."
        )
    found = find_duplicates(map(snapshot.path, range(len(snapshot.catalogue))), similarity)
    _show_skipped(found.skipped)
    for number, group in enumerate(found.groups, 1):
        if as_json:
            print(json.dumps(list(map(str, group))))
        else:
            say("\n  ".join([f"Group {number}", *map(str, group)]))
    note(f"Groups of copies: {len(found.groups):,}, each with its largest file first. Nothing was deleted.")


def export(index: Path, file: Path) -> None:
    from lookalike.collection import PhotoIndex

    say(f"Wrote {', '.join(map(str, PhotoIndex(index).export(file)))}.")


def info(path: Path | None, as_json: bool, clear_cache: bool, label_separator: str | None) -> None:
    if clear_cache:
        cache.clear()
        note("The cache is empty now.")
    if path is None:
        about: dict[str, Any] = cache.describe()
    else:
        from lookalike.collection.info import describe

        about = describe(path, label_separator)
    if as_json:
        print(json.dumps(about))
    elif "overview" in about:
        for line in about["overview"]:
            say(line)
    else:
        advice = about.pop("advice", None)
        show_table(["", str(path or "cache")], [[name, str(value)] for name, value in about.items()])
        if advice:
            say(advice)


def _show_skipped(reasons: Mapping[str, str]) -> None:
    for name, reason in reasons.items():
        note(f"Skipped {name}: {reason}.")


def _as_json(hit: "Hit") -> dict[str, object]:
    labels = hit.labels  # type: ignore[attr-defined]
    fields = asdict(hit) | {"path": str(hit.path), "labels": labels if len(labels) > 1 else None}
    return {name: value for name, value in fields.items() if value is not None or name == "label"}


def _show_hits(query: str, hits: Sequence["Hit"]) -> None:
    header = ["rank", "score", "photo", "label"]
    rows = [[str(rank), f"{hit.score:.4f}", hit.name, hit.label or ""] for rank, hit in enumerate(hits, 1)]
    if hits[0].predicted_class is not None:
        header += ["code", "class", "predicted"]
        for row, hit in zip(rows, hits, strict=True):
            row += [f"{hit.code_similarity:.3f}", f"{hit.class_similarity:.3f}", hit.predicted_class or ""]
    say(f"\n{query}")
    show_table(header, rows)


def _write_contact_sheet(path: Path, answers: Sequence[tuple[str, Sequence["Hit"]]], crop: "Box | None") -> None:
    from lookalike.data.images import ImageSource
    from lookalike.reports.pages import write_page
    from lookalike.reports.pictures import Strip, Tile, thumbnail

    def tile(hit: "Hit") -> Tile:
        details = [f"score {hit.score:.3f}"]
        if hit.predicted_class is not None:
            details += [
                f"code {hit.code_similarity:.3f}",
                f"class {hit.class_similarity:.3f}",
                f"predicted: {hit.predicted_class}",
            ]
        return Tile(thumbnail(ImageSource(hit.path)), hit.name, hit.label, details)

    strips = [
        Strip(query, Tile(thumbnail(ImageSource(Path(query), box=crop)), query), list(map(tile, hits)))
        for query, hits in answers
    ]
    write_page(path, "hits.html", {"title": "Search results", "strips": strips})
