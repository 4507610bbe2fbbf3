"""The commands around a user's photo index."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from lookalike.cli.options import (
    Allow,
    AsJson,
    Backbone,
    Checkpoint,
    Crops,
    Device,
    Html,
    LabelSeparator,
    Precision,
    require_page,
)
from lookalike.errors import LookalikeError, require_count, require_number
from lookalike.terminal import note, say, show_table

if TYPE_CHECKING:
    from lookalike.index.hits import Hit


DUPLICATE_SIMILARITY = 0.7

_SOURCES = "A folder, a table or shards, on disk or at an address such as s3://."

app = typer.Typer()


def _score(text: str) -> float | str:
    return text if text == "auto" else float(text)


@app.command(epilog="Example: lookalike index photos/ photos.index")
def index(
    photos: Annotated[str, Argument(help=f"{_SOURCES} Or an index, or a folder that `embed` wrote.")],
    index: Path,
    checkpoint: Checkpoint = None,
    backbone: Backbone = None,
    bytes: Annotated[int | None, Option(help="Store each photo in so many, by a quantiser fitted on them.")] = None,
    refit: Annotated[bool, Option("--refit", help="Fit the quantiser anew, on the photos as they are now.")] = False,
    precision: Precision = None,
    recall: Annotated[
        float | None, Option(help="Such as 0.99: search only as much as finds this share of the hits.")
    ] = None,
    device: Device = None,
    devices: Annotated[int | None, Option(help="Encode in so many processes, each with a device of its own.")] = None,
    force: Annotated[bool, Option("--force", help="Drop photos that are out of reach, even all of them.")] = False,
    forget_edits: Annotated[
        bool, Option("--forget-edits", help="Undo add, set_fields and remove. What you gave is set aside.")
    ] = False,
    label_separator: LabelSeparator = None,
    allow: Allow = None,
) -> None:
    """Make or update an index of photos."""
    from lookalike.index.update.command import update_index

    own: Any = device
    if devices is not None or "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun sets it
        from lookalike.cli.index_processes import launch

        if (own := launch(device, devices)).rank:
            own.assist()
            return
    update = update_index(
        photos,
        index,
        checkpoint=checkpoint,
        backbone=backbone,
        force=force,
        bytes=bytes,
        refit=refit,
        precision=precision,
        recall=recall,
        forget_edits=forget_edits,
        label_separator=label_separator,
        allow=allow or (),
        device=own,
    )
    _show_skipped(update.skipped)
    for text in update.notes:
        note(text)
    say(
        f"{index} holds {update.total:,} photos: {update.added:,} added, {update.changed:,} changed, "
        f"{update.removed:,} removed, {update.encoded:,} encoded, {len(update.skipped):,} skipped."
    )


@app.command(epilog="Example: lookalike embed s3://shop/catalogue.parquet embeddings")
def embed(
    source: Annotated[str, Argument(help=_SOURCES)],
    folder: Annotated[str, Argument(help="For the Parquet files.")],
    checkpoint: Checkpoint = None,
    backbone: Backbone = None,
    precision: Precision = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster. `local` starts one.")] = None,
    device: Device = None,
    label_separator: LabelSeparator = None,
    allow: Allow = None,
) -> None:
    """Write photos' embeddings as Parquet files."""
    from lookalike.index.embed import command

    how: dict[str, Any] = {"checkpoint": checkpoint, "backbone": backbone, "ray": ray, "device": device}
    done = command.embed(source, folder, label_separator=label_separator, allow=allow or (), precision=precision, **how)
    _show_skipped(done.skipped)
    for text in done.notes:
        note(text)
    counts = f"{done.encoded:,} encoded, {done.removed:,} removed, {len(done.skipped):,} skipped"
    say(f"{folder} holds {done.total:,} rows: {counts}.")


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
            print(
                json.dumps(
                    {
                        "query": query,
                        **({"crop": box} if len(boxes) > 1 else {}),
                        "hits": list(map(answer.as_json, hits)),
                    }
                )
            )
        elif hits:
            _show_hits(query, hits, offset)
        else:
            say(f"\n{query}\n{_no_match(where, min_score, offset)}")
    if html and answers:
        from lookalike.index.contact_sheet import write_contact_sheet

        write_contact_sheet(html, answers, _no_match(where, min_score, offset))
        note(f"Contact sheet: {html}")
    raise typer.Exit(int(len(answers) < len(asked)))


@app.command(epilog="Example: lookalike duplicates photos.index")
def duplicates(
    index: Path,
    similarity: Annotated[float, Option(help="From 0 to 1. Lower finds more.")] = DUPLICATE_SIMILARITY,
    as_json: AsJson = False,
) -> None:
    """List copies of the same picture. Deletes nothing."""
    require_number("--similarity", similarity, least=0.01, most=1)

    from lookalike.duplicates.groups import find_duplicates
    from lookalike.index.storage.folder import IndexStore

    snapshot = IndexStore(index).read_finished()
    if not snapshot.photos.is_dir():
        raise LookalikeError(
            f"The photos are no longer in {snapshot.photos}. Run `lookalike index` on their new place."
        )
    items = defaultdict(list)
    for item in snapshot.each(snapshot.present()):
        items[snapshot.path_of(item)].append(item)
    found = find_duplicates(sorted(items), similarity)
    _show_skipped(found.skipped)
    grouped = {path for group in found.groups for path in group}
    groups = [*found.groups, *([path] for path in sorted(items) if len(items[path]) > 1 and path not in grouped)]
    for number, group in enumerate(groups, 1):
        copies = [(path, item) for path in group for item in items[path]]
        if as_json:
            print(json.dumps([str(path) for path, _ in copies]))
            continue
        say(f"Group {number}{': their labels differ' * (len({item.labels for _, item in copies}) > 1)}")
        for path, item in copies:
            size = ["({} x {})".format(*found.sizes[path])] if path in found.sizes else []
            about = [
                *([f"id {item.key}"] if item.key else []),
                *([f"label {', '.join(item.labels)}"] if item.labels else []),
            ]
            say("  ".join(["", str(path), *size, *about]))
    note(f"Groups of copies: {len(groups):,}, each with its largest picture first. Nothing was deleted.")


@app.command(epilog="Example: lookalike export model.ckpt model.onnx")
def export(
    source: Annotated[Path, Argument(help="A checkpoint or an index.")],
    file: Annotated[str, Argument(help="FILE.onnx for the model. For an index: FILE.npy, FILE.parquet or a folder.")],
    precision: Annotated[
        Literal["auto", "int8", "float32"], Option(help="Of FILE.onnx. auto takes an index's own.")
    ] = "float32",
) -> None:
    """Write a model as ONNX, or an index's signatures for other programs."""
    if file.lower().endswith(".onnx"):
        from lookalike.export.fits import fit_of
        from lookalike.export.onnx import export_checkpoint
        from lookalike.index.model import checkpoint_file, digest_of
        from lookalike.index.storage.folder import IndexStore

        if precision == "auto" and not (store := IndexStore(source)).exists():
            raise LookalikeError("--precision auto is measured on photos. Export an index of yours, or give int8.")
        chosen = (store.read_finished().header.encoder.precision or "float32") if precision == "auto" else precision
        difference = export_checkpoint(checkpoint_file(source), fit_of(digest_of(source)), Path(file), chosen)
        if chosen == "int8":
            say(f"Wrote {file}, in int8. It takes one image at a time.")
        else:
            say(f"Wrote {file}. On three photos, its outputs are within {difference:.0e} of torch's.")
    elif precision != "float32":
        raise LookalikeError("--precision is for FILE.onnx. Leave it out.")
    elif source.is_file():
        raise LookalikeError(f"{file} must end in .onnx, to hold a checkpoint. Signatures are exported from an index.")
    else:
        from lookalike.index.api import PhotoIndex

        beside = PhotoIndex(source).export(file)[1:]
        say(f"Wrote {', '.join([file, *map(str, beside)])}.")


@app.command(epilog="Example: lookalike info runs/a/model.ckpt")
def info(
    path: Annotated[Path | None, Argument(help="An index, a checkpoint, a folder of photos or a table.")] = None,
    as_json: AsJson = False,
    clear_cache: Annotated[bool, Option("--clear-cache", help="Empty the cache.")] = False,
    label_separator: LabelSeparator = None,
) -> None:
    """Describe an index, a checkpoint, photos or the cache."""
    from lookalike.cache import folder as cache

    if clear_cache:
        cache.clear()
        note("The cache is empty now.")
    if path is None:
        about: dict[str, Any] = cache.describe()
    else:
        from lookalike.index.info import describe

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


def _no_match(where: Sequence[str], min_score: float | str | None, offset: int) -> str:
    if offset:
        return f"No more hits after the first {offset:,}."
    score = (
        [] if min_score is None else ["is surely of the same thing" if min_score == "auto" else f"scores {min_score:g}"]
    )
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
