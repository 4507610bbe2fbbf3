"""The commands around a user's photo index."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from lookalike.cli.options import (
    Allow,
    AsJson,
    Backbone,
    Checkpoint,
    Device,
    LabelSeparator,
    Precision,
)
from lookalike.errors import LookalikeError, require_number
from lookalike.terminal import note, say, show_table

DUPLICATE_SIMILARITY = 0.7

_SOURCES = "A folder, a table or shards, on disk or at an address such as s3://."

app = typer.Typer()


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
