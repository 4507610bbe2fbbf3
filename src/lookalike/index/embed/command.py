"""Bringing a folder of embeddings in line with its source. Each row has a stamp, so a run does only the rest."""

import heapq
import io
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import FileLock, Timeout

from lookalike.checkpoint.file import Checkpoint, read_checkpoint, write_checkpoint
from lookalike.data.sources.containers import EMBEDDED, ENCODER
from lookalike.data.sources.embedded import About
from lookalike.data.sources.pictures import Absent
from lookalike.data.sources.remote import reaching
from lookalike.data.sources.source import Source, open_source
from lookalike.data.sources.stream import Stream, stamps_of
from lookalike.data.sources.table import plain
from lookalike.errors import LookalikeError
from lookalike.export.fits import fit_of
from lookalike.files import as_path, bytes_digest
from lookalike.images.decode import UnreadableImage
from lookalike.index.embed.folder import Output
from lookalike.index.embed.on_ray import run_on_ray
from lookalike.index.embed.stored_rows import is_among, paths_of, prune, stored_stamps
from lookalike.index.embed.worker import Done, Job, Part
from lookalike.index.items import ID, LABEL
from lookalike.index.model import digest_of
from lookalike.index.storage.catalogue import tie
from lookalike.index.update.devices import Devices
from lookalike.index.update.encoding import SETTLED_AT, Encoding, Given, is_on
from lookalike.index.update.plan import Found
from lookalike.index.update.scan import as_found
from lookalike.spool import Spool
from lookalike.terminal import counted, progress_bar
from lookalike.threads import batches

_FEWEST_PARTS, _PART_SIZES = 16, (16, 4096)

_LOCK = "_lock"


@dataclass(frozen=True)
class Embedding:
    """What `embed` did.

    Attributes:
        total: the rows that the folder holds now.
        skipped: the reason, by path. These are tried again next time.
    """

    total: int
    encoded: int
    removed: int
    skipped: Mapping[str, str]
    notes: Sequence[str]


def embed(
    source: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    backbone: str | None = None,
    ray: str | None = None,
    allow: Iterable[str] | str = (),
    label_separator: str | None = None,
    device: str | None = None,
) -> Embedding:
    """Write a row for each of a source's photos into Parquet files. Called again, it does what is still to do.

    Args:
        source: a folder, a table or WebDataset shards, on disk or behind an address such as `s3://`.
        folder: a new one, or one that this wrote. It may be behind an address.
        checkpoint: a trained model, or an index. Without one, the default encoder is fitted on a sample of the photos.
        backbone: in the default encoder's place, by its name.
        ray: the address of a Ray cluster, or "local" to start one.
        allow: the kinds of address that a table's cells may name, such as "s3".

    Example:
        ```python
        print(embed("photos", "embeddings").total)
        ```
    """
    output, photos = Output.at(folder), open_source(source, label_separator, allow)
    if photos.embedded:
        raise LookalikeError(f"{photos.title} holds embeddings already. Give the source of the photos.")
    model = None if checkpoint is None else as_path("checkpoint", checkpoint)
    devices = Devices.named("cpu" if ray else device)
    with reaching(output.place.root), _locked(output), tempfile.TemporaryDirectory() as scratch:
        about = _earlier(output, photos)
        earlier = stored_stamps(output)
        stamps = np.sort(np.concatenate([np.empty(0, np.int64), *earlier.values()]))
        stream, todo = Stream(photos), Spool[tuple[Found, int]](Path(scratch))
        is_listed, failures = _look(stream, stamps, todo)
        if len(stamps) and not len(todo) and not is_listed.any():
            raise LookalikeError(
                f"None of the photos of {photos.title} can be read, so {output.place.root} is left as it is. "
                "Check that their drive is mounted."
            )
        if about:
            stored, remarks = _stored_encoder(output, about, model, backbone, Path(scratch)), list[str]()
        else:
            stored, about, remarks = _new_encoder(output, photos, todo, model, backbone, devices)
        if len(todo) or not is_listed.all():
            output.write(EMBEDDED, replace(about, is_finished=False).to_json())
        stale, types = stamps[~is_listed], _other_columns(photos, stream)
        changing = [name for name, own in earlier.items() if is_among(own, stale).any()]
        job = Job(replace(photos.pictures, signed={}), output, types, about.fit, changing)
        parts = _cut(todo, photos)
        results = (
            run_on_ray(ray, job, parts, stored.encoder, device)
            if ray and len(todo)
            else job.run(parts, stored.encoder, devices)
        )
        done = _followed(results, len(todo))
        stale_names = (name for part in changing for name in paths_of(output, part, stale))
        hidden = stream.obstacles(name for name in stale_names if photos.types is None or name in failures)
        unknown = {name for name, error in failures.items() if not isinstance(error, Absent)}
        total, removed = prune(output, stale, {*hidden, *unknown, *done.out_of_reach}, types)
        skipped = stream.skipped | {name: error.reason for name, error in failures.items()} | done.failures
        if not total:
            raise LookalikeError("None of the photos can be read. One, {}: {}.".format(*max(skipped.items())))
        output.finish(about)
    for place, count in sorted(Counter(hidden.values()).items()):
        remarks.append(f"{place} cannot be reached. The folder keeps its {counted(count, 'row')}.")
    return Embedding(total, done.num_encoded, removed, dict(sorted(skipped.items())), [*remarks, *stream.remarks])


@contextmanager
def _locked(output: Output) -> Iterator[None]:
    """Behind an address there is no lock. Two runs there do work twice, and the last to end drops the doubles."""
    names = [name for name in output.names() if name != _LOCK and not name.startswith(".")]
    if names and EMBEDDED not in names and names != [ENCODER]:
        raise LookalikeError(f"{output.place.root} holds other files, and is left as it is. Give a new folder.")
    if isinstance(root := output.place.root, Path):
        root.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(root / _LOCK).acquire(1) if isinstance(root, Path) else nullcontext()
    except Timeout:
        raise LookalikeError(f"Another process is writing {root}. Wait for it to finish.") from None
    with lock:
        for name in output.names():
            if name.startswith((".part-", f".{ENCODER}", f".{EMBEDDED}")):  # what a kill has left
                output.remove(name)
        yield


def _earlier(output: Output, photos: Source) -> About | None:
    about = About.read(output.place) if EMBEDDED in output.names() else None
    if about and about.source != _whole_name(photos.title):
        raise LookalikeError(
            f"{output.place.root} holds the embeddings of {about.source}. Give that source, or a new folder."
        )
    return about


def _whole_name(place: str | Path) -> str:
    return place if isinstance(place, str) and "://" in place else str(Path(place).resolve())


def _look(
    stream: Stream, stamps: np.ndarray, todo: Spool[tuple[Found, int]]
) -> tuple[np.ndarray, dict[str, UnreadableImage]]:
    """Fills `todo` with files and their rows. Returns which of the sorted `stamps` are still there, and what failed."""
    is_listed, failures = np.zeros(len(stamps) + 1, bool), dict[str, UnreadableImage]()
    with progress_bar() as bar:
        task = bar.add_task("Listing", total=None)
        for photos in stream:
            pairs = list(zip(photos, stamps_of(photos, stream.source.pictures), strict=True))
            failures |= {photo.name: stamp for photo, stamp in pairs if isinstance(stamp, UnreadableImage)}
            files = [(as_found(photo, stamp), photo.row) for photo, stamp in pairs if isinstance(stamp, int)]
            seen = np.array([file.seen for file, _ in files], np.int64)
            is_done = is_among(seen, stamps)
            is_listed[stamps.searchsorted(seen[is_done])] = True
            todo.extend([file for file, done in zip(files, is_done.tolist(), strict=True) if not done])
            bar.advance(task, len(photos))
    return is_listed[stamps.searchsorted(stamps)], failures


def _stored_encoder(
    output: Output, about: About, model: Path | None, backbone: str | None, scratch: Path
) -> Checkpoint:
    with output.place.open_file(ENCODER) as file:
        (scratch / ENCODER).write_bytes(file.read())
    stored = read_checkpoint(scratch / ENCODER)
    if (model and digest_of(model) != about.encoder) or (backbone and not is_on(stored, backbone)):
        raise LookalikeError(f"{output.place.root} is of another encoder, with the fit {about.fit}. Give a new folder.")
    return stored


def _new_encoder(
    output: Output,
    photos: Source,
    todo: Spool[tuple[Found, int]],
    model: Path | None,
    backbone: str | None,
    devices: Devices,
) -> tuple[Checkpoint, About, list[str]]:
    encoding, remarks = (
        Encoding.choose(None, Given.of(model) if model else None, backbone, None, False, devices),
        list[str](),
    )
    if encoding.is_provisional:
        names, sample = sorted(heapq.nsmallest(SETTLED_AT, (file.name for file, _ in todo), key=tie)), []
        with progress_bar() as bar:
            for part in bar.track(list(batches(names, photos.pictures.at_once)), description="Fitting on a sample"):
                sources = [opened[0] for opened in photos.pictures.open(part) if isinstance(opened, tuple)]
                encoded = devices.encode(encoding.checkpoint.encoder, sources, True) if sources else ()
                sample += [record for batch in encoded for record in batch.records]
        if not sample:
            raise LookalikeError(f"None of the photos of {photos.title} can be read. `lookalike index` says why.")
        encoding, remarks = encoding.fitted(sorted(sample), len(sample))
    write_checkpoint(content := io.BytesIO(), encoding.checkpoint.encoder, encoding.checkpoint.provenance)
    output.write(ENCODER, content.getvalue())
    digest = digest_of(model) if model else bytes_digest(content.getvalue())
    about = About(
        _whole_name(photos.title), _whole_name(photos.pictures.root), digest, fit_of(digest), encoding.precision
    )
    output.write(EMBEDDED, about.to_json())
    return encoding.checkpoint, about, remarks


def _other_columns(photos: Source, stream: Stream) -> dict[str, Any]:
    """With their types. A label's column stays, and is also there as `label`."""
    if photos.types is None:
        return {LABEL: None}
    types = {
        LABEL if plain(name) == LABEL else name: kind
        for name, kind in photos.types.items()
        if plain(name) in stream.columns and plain(name) != ID
    }
    kind = types.get(LABEL)
    is_kept = kind is not None and (
        pa.types.is_integer(kind) or (pa.types.is_list(kind) and not pa.types.is_nested(kind.value_type))
    )
    return types | ({LABEL: kind if is_kept else None} if LABEL in stream.columns else {})


def _cut(todo: Spool[tuple[Found, int]], photos: Source) -> Iterator[Part]:
    for some in batches(todo, int(np.clip(len(todo) // _FEWEST_PARTS, *_PART_SIZES))):
        files, rows = zip(*some, strict=True)
        signed = {file.name: photos.pictures.signed[file.name] for file in files if file.name in photos.pictures.signed}
        yield Part(files, signed, photos.values_of(rows) if photos.values_of else None)


def _followed(results: Iterable[Done], total: int) -> Done:
    """Shows the progress, and returns the sum of the results."""
    rows, encoded, failures, out_of_reach = 0, 0, dict[str, str](), list[str]()
    with progress_bar() as bar:
        task = bar.add_task("Embedding", total=total)
        for done in results:
            rows, encoded = rows + done.num_rows, encoded + done.num_encoded
            failures.update(done.failures)
            out_of_reach += done.out_of_reach
            bar.update(task, completed=rows + len(failures))
    return Done(rows, encoded, failures, out_of_reach)
