"""The commands around a user's photo index."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lookalike import cache
from lookalike.errors import LookalikeError, require_count, require_number
from lookalike.terminal import note, say, show_table

if TYPE_CHECKING:
    from lookalike.collection.hits import Hit
    from lookalike.data.images import Box


def index(photos: Path, index: Path, device: str | None, devices: int | None, **options: Any) -> None:
    from lookalike.cli.index_processes import launch
    from lookalike.collection.update import update_index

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
    where: Sequence[str],
    min_score: float | None,
) -> int:
    """A query that cannot be read does not stop the others."""
    require_count("k", k)
    if html and (html.suffix.lower() not in (".html", ".htm") or not html.parent.is_dir()):
        raise LookalikeError(f"--html {html} must end in .html, and lie in a folder that exists.")

    from lookalike.collection import hits as answer
    from lookalike.collection.filters import parse_conditions
    from lookalike.collection.index import PhotoIndex
    from lookalike.data.images import UnreadableImage

    conditions = parse_conditions(where)
    photos, answers = PhotoIndex(index), []
    for query in queries:
        try:
            hits = photos.search(
                query, k, box=crop, one_per_label=one_per_label, rerank=rerank, where=conditions, min_score=min_score
            )
        except UnreadableImage as error:
            note(f"error: {error}")
            continue
        answers.append((query, hits))
        if as_json:
            print(json.dumps({"query": query, "hits": list(map(answer.as_json, hits))}))
        elif hits:
            _show_hits(query, hits)
        else:
            say(f"\n{query}\n{_no_match(where, min_score)}")
    if html and answers:
        from lookalike.collection.contact_sheet import write_contact_sheet

        write_contact_sheet(html, answers, crop, _no_match(where, min_score))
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
    found = find_duplicates([snapshot.photos / photo.name for photo in snapshot.catalogue.photos()], similarity)
    _show_skipped(found.skipped)
    for number, group in enumerate(found.groups, 1):
        if as_json:
            print(json.dumps(list(map(str, group))))
        else:
            say("\n  ".join([f"Group {number}", *map(str, group)]))
    note(f"Groups of copies: {len(found.groups):,}, each with its largest file first. Nothing was deleted.")


def export(source: Path, file: Path) -> None:
    if file.suffix.lower() == ".onnx":
        from lookalike.collection.loading import checkpoint_file
        from lookalike.deploy.export import export_checkpoint

        difference = export_checkpoint(checkpoint_file(source), file)
        say(f"Wrote {file}. On three photos, its outputs are within {difference:.0e} of torch's.")
    elif source.is_file():
        raise LookalikeError(f"{file} must end in .onnx, to hold a checkpoint. Signatures are exported from an index.")
    else:
        from lookalike.collection.index import PhotoIndex

        say(f"Wrote {', '.join(map(str, PhotoIndex(source).export(file)))}.")


def serve(index: Path, **options: Any) -> None:
    try:
        from lookalike.server.run import serve
    except ModuleNotFoundError as error:
        raise LookalikeError(f"The server needs {error.name}. Run: pip install 'lookalike[serve]'") from error
    serve(index, **options)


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


def _no_match(where: Sequence[str], min_score: float | None) -> str:
    wanted = [*(f"has {condition}" for condition in where), *([] if min_score is None else [f"scores {min_score:g}"])]
    return f"No match: no photo {' and '.join(wanted)}." if wanted else "No match: the index is empty."


def _show_hits(query: str, hits: Sequence["Hit"]) -> None:
    header = ["rank", "score", "photo", "label"]
    rows = [[str(rank), f"{hit.score:.4f}", hit.name, hit.label or ""] for rank, hit in enumerate(hits, 1)]
    if hits[0].predicted_class is not None:
        header += ["code", "class", "predicted"]
        for row, hit in zip(rows, hits, strict=True):
            row += [f"{hit.code_similarity:.3f}", f"{hit.class_similarity:.3f}", hit.predicted_class or ""]
    columns = list(dict.fromkeys(column for hit in hits for column in hit.fields))
    header += columns
    for row, hit in zip(rows, hits, strict=True):
        row += [hit.fields.get(column, "") for column in columns]
    say(f"\n{query}")
    show_table(header, rows)
