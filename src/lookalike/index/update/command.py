"""Bringing an index in line with its source: scan, fit, encode, plan, apply."""

import base64
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from lookalike.data.sources.source import Source, open_source
from lookalike.data.sources.spelling import plain
from lookalike.errors import LookalikeError, require_number
from lookalike.files import as_path, path_from
from lookalike.index.as_source import with_own_copies
from lookalike.index.drift import describe_fit
from lookalike.index.encoding.choice import Asked, Encoding, Given
from lookalike.index.encoding.records import Found, Reader, opened_sample
from lookalike.index.items import Item, Status, now, short_digest
from lookalike.index.storage.catalogue import Catalogue
from lookalike.index.storage.folder import IndexStore
from lookalike.index.storage.set_aside import losses, set_aside
from lookalike.index.storage.snapshot import Snapshot, State
from lookalike.index.update.apply import Outcome, apply, wanted_file
from lookalike.index.update.embeddings import with_own_encoder, with_written_encoder
from lookalike.index.update.kept import record_cache, work_store
from lookalike.index.update.plan import Circumstances
from lookalike.index.update.remarks import Update, summary
from lookalike.index.update.scan import Scan, scan
from lookalike.index.update.sorting import is_from_elsewhere, sort_out, with_items
from lookalike.search import Codes
from lookalike.terminal import some_of
from lookalike.threads import batches, in_bulk

if TYPE_CHECKING:
    from lookalike.index.encoding.devices import Devices


def update_index(
    photos: str | os.PathLike[str],
    index: str | os.PathLike[str],
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    backbone: str | None = None,
    force: bool = False,
    bytes: int | None = None,
    refit: bool = False,
    precision: str | None = None,
    recall: float | None = None,
    forget_edits: bool = False,
    label_separator: str | None = None,
    allow: Iterable[str] | str = (),
    device: "str | Devices | None" = None,
) -> Update:
    """Make or update the index of a folder, a table, shards, a folder of embeddings, or another index.

    Args:
        checkpoint: a trained model. Without one, an index keeps its encoder, and a new index gets the default.
        backbone: in the default encoder's place, by its name. With CLIP or SigLIP, the index takes text.
        force: drop photos that are out of reach, and go on even if that leaves none of those indexed.
        bytes: store each photo in this many, by a quantiser that is fitted on the photos. The index keeps it.
        refit: fit the quantiser and the default encoder's whitening anew, on the photos as they are now.
        precision: of the network on a CPU: `int8`, `float32`, or `auto`, which measures on the photos whether 8 bits
            find the same hits. None keeps the index's own, and is `auto` for a new encoder.
        recall: search only as many k-means cells as it takes to find this share of the true hits. The index keeps it.
            1 searches exactly again.
        forget_edits: undo `PhotoIndex.add`, `set_fields` and `remove`, and follow the source alone. The edits and the
            pictures that were given under an id are set aside in the index's folder.
        label_separator: what stands between several labels in one cell of a manifest.
        allow: the kinds of address that a table's cells may name, such as "s3".
        device: such as `cpu` or `cuda:1`. None takes a CUDA device if there is one.

    Example:
        ```python
        print(update_index("photos", "photos.index").total)
        ```
    """
    store = IndexStore(as_path("index", index))
    model = None if checkpoint is None else Given.of(as_path("checkpoint", checkpoint))
    asked = Asked(model, backbone, bytes, refit, precision, device)
    require_number("recall", 1 if recall is None else recall, least=0.5, most=1)
    source = open_source(photos, label_separator, allow)
    if source.uploads and source.uploads.parent.resolve() == store.path.resolve():
        raise LookalikeError(f"{index} cannot be its own source. Give its photos, or a new index.")
    with in_bulk(), ExitStack() as stack:
        if source.embeddings:
            asked = stack.enter_context(with_own_encoder(asked, source.embeddings))
        # An empty source, or a wrong one, leaves no index behind.
        found = None if store.path.exists() else scan(source, np.empty(0, np.int64), _scratch(store.path))
        stack.enter_context(store.updating())
        with store.writing():
            before = store.migrated()
            store.remove_leftovers(keep_work=True)
        encoding = Encoding.choose(before, asked)
        if found is None or before:
            found = _scan(source, store.path, before, encoding, forget_edits)
        update = _update(store, before, found, encoding, recall, force=force, forget=forget_edits)
        with store.writing():
            store.remove_leftovers(keep_work=False)
    return update


def _scratch(index: Path) -> Path:
    """A folder on the disk that the index will be on."""
    return next(folder for folder in index.absolute().parents if folder.is_dir())


def _scan(source: Source, index: Path, before: Snapshot | None, encoding: Encoding, forget: bool) -> Scan:
    if before is None:
        return scan(source, np.empty(0, np.int64), index)
    seen = np.concatenate([before.catalogue.seen(), before.journal.catalogue.seen()])[: before.num_rows]
    # Where the signatures may change, each photo's image is needed.
    seen[~before.holding()] = seen[[] if encoding.is_final else before.present()] = 0
    if forget:
        seen[before.rows(Catalogue.edited)] = 0
        return scan(source, seen, index)
    added = {(item.key, item.name) for item in _edited(before) if item.is_added and item.digest and not item.upload}
    return scan(source, seen, index, added)


def _edited(before: Snapshot | None) -> list[Item]:
    return list(before.each(before.rows(Catalogue.edited))) if before else []


def _update(
    store: IndexStore,
    before: Snapshot | None,
    found: Scan,
    encoding: Encoding,
    recall: float | None,
    *,
    force: bool,
    forget: bool,
) -> Update:
    started, source, edited = now(), found.source, [] if forget else _edited(before)
    unmet = before.each(np.flatnonzero(before.holding() & ~found.is_unchanged)) if before and not force else ()
    out_of_reach = found.out_of_reach(item.name for item in unmet if not item.missing_since)
    if before and not force and not out_of_reach:
        _require_same_collection(before, found)
    own = [item for item in edited if item.status == Status.PRESENT and (item.upload or is_from_elsewhere(item))]
    hidden = {*out_of_reach.values(), *(item.name for item in own if item.name in found.failures and not item.upload)}
    if hidden and not force and not (encoding.stored or encoding.has_kept_features):
        raise LookalikeError(
            f"Every photo has to be encoded again, and {some_of(sorted(hidden))} cannot be reached. "
            "Bring it back, or drop its photos with --force."
        )
    removed = {(item.id, item.digest) for item in edited if item.status == Status.REMOVED}
    reader = Reader(source.pictures, work_store(store.path), removed)
    uploads = [wanted_file(item, before) for item in own if item.upload] if before else []
    encoding, fitted_on, num_encoded, notes = _fit(store.path, encoding, before, found, reader, uploads)
    if recall not in (None, 1) and isinstance(encoding.layout.example, Codes):
        raise LookalikeError(
            "--recall is for floats and quantised signatures. HDSH's classes are a Hamming code's cells."
        )

    def cache(now: Snapshot | None) -> Any:
        return record_cache(store.path, encoding, now, source.embeddings)

    num_encoded += sum(part.num_encoded for part in reader.identify_all(uploads, cache(before)))
    root = source.pictures.root.resolve() if isinstance(source.pictures.root, Path) else None
    given = Circumstances(
        started, set(map(plain, found.types)), is_other_folder=bool(before and root and before.photos != root)
    )
    result = sort_out(before, found, reader, cache(before), given, out_of_reach, force=force, forget=forget)
    if result.failures and not (result.stays.any() or any(item.status != Status.AWAY for item in result)):
        raise _none_readable(list(result.failures.values()))

    num_encoded += result.num_encoded
    state = _state(before, found, encoding, store.path, recall)
    if fitted_on:
        state = replace(state, fitted_on=fitted_on, fitted_at=started)
    if num_encoded or not state.precisions:
        precision = source.embeddings.about.precision if source.embeddings else encoding.runner.precision
        state = replace(state, precisions=sorted({*state.precisions, precision}))
    if (encoder := encoding.files) is None:
        from lookalike.index.encoding.storing import store_encoder

        encoder, on_encoder = store_encoder(store.path, encoding)
        notes += on_encoder
    planned = {item.number: item for item in result.planned}
    given_up = [lost for item in result.planned_for if (lost := losses(item, planned.get(item.number), forget))]
    set_aside(store.path, given_up)
    items: Any = with_own_copies(result, source.uploads, store.path) if source.uploads else result
    apply(store, before, Outcome(result.stays, items, state, encoder, encoding.layout, cache, bool(encoding.stored)))

    update = summary(before, after := store.read_finished(), found, result, out_of_reach, given_up, num_encoded)
    advice = [str(text)] if (text := describe_fit(after).get("advice")) else []
    return replace(update, notes=[*notes, *advice, *update.notes, *found.notes.remarks])


def _with_graph(encoding: Encoding, before: Snapshot | None, found: Scan) -> Encoding:
    def sample(count: int) -> Any:
        stay: Iterable[Found] = ()
        if before:
            numbers = before.sample(count)
            stay = (wanted_file(item, before) for item in before.each(numbers[found.is_unchanged[numbers]]))
        return opened_sample(chain(found.files(with_cells=False), stay), count, found.source.pictures)

    return encoding.with_graph(sample, found.num_changed + int(found.is_unchanged.sum()))


def _fit(
    index: Path, encoding: Encoding, before: Snapshot | None, found: Scan, reader: Reader, uploads: Sequence[Found]
) -> tuple[Encoding, int, int, list[str]]:
    """Fits what is the index's own, if that is due, on a sample of its photos.

    Returns:
        The encoding; the number of photos, or 0 if the fit stays as it is; how many were encoded; and notes.
    """
    if found.source.embeddings:
        encoding, notes = with_written_encoder(index, encoding, found.source.embeddings)
        return encoding, found.source.embeddings.num_rows if encoding.num_bytes and not encoding.stored else 0, 0, notes
    encoding = _with_graph(encoding, before, found)
    if (features := record_cache(index, encoding, before, None).features) is None:
        return encoding, 0, 0, []
    count = found.num_changed + len(uploads)
    files = chain((file for file, _ in with_items(found.files(with_cells=False), before)), uploads)
    sample = reader.sample(files, size := encoding.sample_size(count), features)
    digests = [file.digest for file in sample.files]
    if not digests and not encoding.stored:
        raise _none_readable([*sample.failures.values(), *found.failures.values()])
    count -= min(size, count) - len(digests)
    shown = (item for part in batches(digests) for item in before.showing(part)) if before and encoding.stored else ()
    earlier = {item.picture for item in shown if before and item.born <= before.state.fitted_at}
    if not digests or (before and not encoding.is_fit_due(before.state.fitted_on, count, len(set(digests) - earlier))):
        return encoding, 0, sample.num_encoded, []
    rows = {digest: row for part in batches(digests) for digest, row in features.get(part).items()}
    fitted, notes = encoding.fitted([rows[digest] for digest in digests], count)
    return fitted, count, sample.num_encoded, notes


def _state(before: Snapshot | None, found: Scan, encoding: Encoding, index: Path, recall: float | None) -> State:
    state = before.state if before else State()
    if not (encoding.stored or encoding.has_kept_features):  # no record is kept
        state = replace(state, precisions=(), fitted_on=0, fitted_at=0)
    is_local = isinstance(root := found.source.pictures.root, Path)
    return replace(
        state,
        photos=str(Path(root).resolve() if is_local else root),
        photos_from_index=path_from(index, Path(root)) if is_local else "",
        schema=_as_text(found.types),
        recall=state.recall if recall is None else None if recall == 1 else recall,
        has_had_another_model=state.has_had_another_model or bool(before and not encoding.earlier),
    )


def _as_text(types: Mapping[str, Any]) -> str:
    return base64.b64encode(pa.schema(types).serialize().to_pybytes()).decode()


def _none_readable(failures: Sequence[Exception]) -> LookalikeError:
    if not failures:
        return LookalikeError("Every photo has been removed, so none is left to fit on. Add some again.")
    name, reason = failures[-1].args
    return LookalikeError(f"None of the photos can be read, so nothing was changed. One, {name}: {reason}.")


def _require_same_collection(before: Snapshot, found: Scan) -> None:
    """Photos that were added from elsewhere are there whichever folder is given, and say nothing."""
    if found.is_unchanged.any():
        return
    is_own = before.holding()
    is_own[before.rows(Catalogue.away)] = False
    is_own[[item.number for item in _edited(before) if not item.digest or is_from_elsewhere(item)]] = False
    if not is_own.any():
        return
    for part in batches(found.files(with_cells=False), 64):
        namesakes = [*before.named([file.name for file in part]), *before.with_ids([file.id for file in part])]
        if is_own[[item.number for item in namesakes]].any():
            return
    for part in batches((file for file in found.files(with_cells=False) if file.is_listed), 64):
        opened = found.source.pictures.open([file.name for file in part if not file.digest])
        digests = [short_digest(each[1]) for each in opened if isinstance(each, tuple)]
        if before.showing([*(file.digest for file in part if file.digest), *digests]):
            return
    raise LookalikeError(
        f"None of the {len(before):,} photos in {before.index} is in {found.source.title}. Check the path, "
        "and that its drive is mounted. To replace them all, use --force."
    )
