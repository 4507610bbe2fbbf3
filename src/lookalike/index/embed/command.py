"""Bringing a folder of embeddings in line with its source, by the index's own scan and encoding loop."""

import io
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lookalike.data.sources.containers import EMBEDDED, ENCODER
from lookalike.data.sources.embedded import About
from lookalike.data.sources.pictures import Absent, OutOfReach
from lookalike.data.sources.remote import reaching
from lookalike.data.sources.rows import Rows
from lookalike.data.sources.source import Source, open_source
from lookalike.errors import LookalikeError
from lookalike.export.fits import fit_of
from lookalike.files import as_path, bytes_digest
from lookalike.images.decode import UnreadableImage
from lookalike.index.embed.folder import Output
from lookalike.index.embed.stored_rows import StoredRows
from lookalike.index.embed.worker import Done, Job, Part
from lookalike.index.encoding.choice import SETTLED_AT, Asked, Encoding, Given
from lookalike.index.encoding.records import InMemory, Kept, Reader, RecordCache, opened_sample
from lookalike.index.update.scan import Scan, scan
from lookalike.terminal import counted, progress_bar

_FEWEST_PARTS, _PART_SIZES = 16, (16, 4096)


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
    precision: str | None = None,
    ray: str | None = None,
    allow: Iterable[str] | str = (),
    label_separator: str | None = None,
    device: str | None = None,
) -> Embedding:
    """Write a row for each of a source's photos into Parquet files. Called again, it does what is still to do.

    Args:
        source: a folder, a table, WebDataset shards or an index, on disk or behind an address such as `s3://`.
        folder: a new one, or one that this wrote. It may be behind an address.
        checkpoint: a trained model, or an index. Without one, the default encoder is fitted on a sample of the photos.
        backbone: in the default encoder's place, by its name.
        precision: as for `update_index`. None keeps the folder's own.
        ray: the address of a Ray cluster, or "local" to start one.
        allow: the kinds of address that a table's cells may name, such as "s3".

    Example:
        ```python
        print(embed("photos", "embeddings").total)
        ```
    """
    output, photos = Output.at(folder), open_source(source, label_separator, allow)
    if photos.embeddings:
        raise LookalikeError(f"{photos.title} holds embeddings already. Give the source of the photos.")
    model = None if checkpoint is None else Given.of(as_path("checkpoint", checkpoint))
    asked = Asked(model, backbone, precision=precision, device="cpu" if ray else device)
    with reaching(output.place.root), output.locked(), tempfile.TemporaryDirectory() as scratch:
        about, stamps = _earlier(output, photos, asked, Path(scratch)), StoredRows.stamps(output)
        found = scan(photos, seen := np.concatenate([np.empty(0, np.int64), *stamps.values()]), Path(scratch))
        if len(seen) and not found.num_changed and not found.is_unchanged.any():
            raise LookalikeError(
                f"None of the photos of {photos.title} can be read, so {output.place.root} is left as it is. "
                "Check that their drive is mounted."
            )
        stored, done, notes = StoredRows.of(output, stamps, found.is_unchanged), Done(0, 0, {}, ""), list[str]()
        if found.num_changed:
            about, done, notes = _encode(found, stored, about, asked, ray, device, Path(scratch))
        elif about and stored.is_stale:
            output.write(EMBEDDED, replace(about, is_finished=False).to_json())
        hidden = found.out_of_reach(stored.stale_paths())
        unknown = [name for name, error in found.failures.items() if not isinstance(error, Absent)]
        unknown += [name for name, error in done.failures.items() if isinstance(error, OutOfReach)]
        removed = stored.prune({*hidden, *unknown}, found.types)
        skipped = {
            **found.notes.skipped,
            **{name: error.reason for name, error in {**found.failures, **done.failures}.items()},
        }
        if not (total := len(seen) + done.num_rows - removed) or not about:
            raise LookalikeError("None of the photos can be read. One, {}: {}.".format(*max(skipped.items())))
        output.finish(about)
    for place, count in sorted(Counter(hidden.values()).items()):
        notes.append(f"{place} cannot be reached. The folder keeps its {counted(count, 'row')}.")
    return Embedding(total, done.num_encoded, removed, dict(sorted(skipped.items())), [*notes, *found.notes.remarks])


def _earlier(output: Output, photos: Source, asked: Asked, scratch: Path) -> About | None:
    if EMBEDDED not in output.place.names():
        return None
    about, root = About.read(output.place), output.place.root
    if about.source != _whole_name(photos.title):
        raise LookalikeError(f"{root} holds the embeddings of {about.source}. Give that source, or a new folder.")
    is_other = asked.checkpoint and asked.checkpoint.digest != about.encoder
    if asked.backbone:
        from lookalike.checkpoint.file import read_checkpoint
        from lookalike.index.encoding.fitting import is_default_on

        is_other = not is_default_on(read_checkpoint(output.place.as_file(ENCODER, scratch)), asked.backbone)
    if is_other:
        raise LookalikeError(f"{root} is of another encoder, with the fit {about.fit}. Give a new folder.")
    return about


def _whole_name(place: str | Path) -> str:
    return place if isinstance(place, str) and "://" in place else str(Path(place).resolve())


def _encode(
    found: Scan,
    stored: StoredRows,
    about: About | None,
    asked: Asked,
    ray: str | None,
    device: str | None,
    scratch: Path,
) -> tuple[About, Done, list[str]]:
    """Writes the new and changed rows. A new folder first gets its encoder."""
    output, pictures, notes = stored.output, found.source.pictures, list[str]()
    if about:
        own = asked.precision or ("int8" if "int8" in about.precision else "float32")
        asked = replace(
            asked, checkpoint=Given(output.place.as_file(ENCODER, scratch), about.encoder), backbone=None, precision=own
        )
    encoding = Encoding.choose(None, asked).with_graph(
        lambda count: opened_sample(found.files(with_cells=False), count, pictures), found.num_changed
    )
    features, num_encoded = None, 0
    if encoding.is_provisional:
        unfitted, in_memory = encoding.runner, InMemory()
        features = RecordCache(lambda: unfitted, lambda: in_memory, Kept(), as_features=True)
        sample = Reader(pictures).sample(found.files(with_cells=False), SETTLED_AT, features)
        if not (rows := features.get([file.digest for file in sample.files])):
            raise LookalikeError(f"None of the photos of {found.source.title} can be read. `lookalike index` says why.")
        encoding, notes = encoding.fitted([rows[file.digest] for file in sample.files], len(rows))
        num_encoded = sample.num_encoded
    about = about or _new_folder(output, found.source, encoding)
    runner = replace(encoding.runner, keeps_features=False, fit=about.fit)
    if not stored.is_stale and not found.is_unchanged.any():
        about = replace(about, precision=runner.precision)
    output.write(EMBEDDED, replace(about, is_finished=False).to_json())

    job, parts = Job(replace(pictures, signed={}), output, list(stored.is_stale)), _parts(found, stored)
    if ray:
        from lookalike.index.embed.on_ray import run_on_ray

        results, num_encoded = run_on_ray(ray, job, parts, runner, device), 0
    done = _followed(results if ray else job.run(parts, runner, features), found.num_changed, num_encoded)
    notes += encoding.graph().notes if encoding.graph and runner.network.graph else ()
    earlier = about.precision.split(", ") if found.is_unchanged.any() or done.num_encoded < done.num_rows else []
    precision = ", ".join(sorted({*earlier, *done.precision.split()}))
    return replace(about, precision=precision or about.precision), done, notes


def _new_folder(output: Output, photos: Source, encoding: Encoding) -> About:
    from lookalike.checkpoint.file import write_checkpoint

    write_checkpoint(content := io.BytesIO(), encoding.load().encoder, encoding.load().provenance)
    output.write(ENCODER, content.getvalue())
    digest = encoding.given or bytes_digest(content.getvalue())
    return About(_whole_name(photos.title), _whole_name(photos.pictures.root), digest, fit_of(digest), "")


def _parts(found: Scan, stored: StoredRows) -> Iterator[Part]:
    size, signed = int(np.clip(found.num_changed // _FEWEST_PARTS, *_PART_SIZES)), found.source.pictures.signed
    waiting, seen, left = list[Rows](), list[int](), found.num_changed
    for rows, own in found.changed:
        waiting, seen = [*waiting, rows], seen + own
        if len(seen) < min(size, left):
            continue
        rows = stored.with_digests(Rows.concatenate(waiting))
        count = len(seen) if len(seen) == left else len(seen) - len(seen) % size
        for start in range(0, count, size):
            some = rows.take(range(start, min(start + size, count)))
            own_signed = {name: signed[name] for name in some.names if name in signed}
            yield Part(some, seen[start : start + len(some)], own_signed)
        waiting, seen, left = [rows.take(range(count, len(rows)))], seen[count:], left - count


def _followed(results: Iterable[Done], total: int, num_encoded: int) -> Done:
    """Shows the progress, and returns the sum of the results."""
    num_rows, failures, precisions = 0, dict[str, UnreadableImage](), set[str]()
    with progress_bar() as bar:
        task = bar.add_task("Embedding", total=total)
        for done in results:
            num_rows, num_encoded = num_rows + done.num_rows, num_encoded + done.num_encoded
            failures.update(done.failures)
            precisions.update([done.precision] if done.num_encoded else [])
            bar.update(task, completed=num_rows + len(failures))
    return Done(num_rows, num_encoded, failures, " ".join(precisions))
