"""Bringing an index in line with its photos: scan, plan, apply."""

import heapq
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lookalike.data.sources.source import Source, open_source
from lookalike.data.sources.stream import Stream
from lookalike.errors import LookalikeError
from lookalike.files import as_path, path_from
from lookalike.index.drift import describe_fit
from lookalike.index.items import Status, now, short_digest
from lookalike.index.storage.catalogue import Catalogue, tie
from lookalike.index.storage.folder import IndexStore
from lookalike.index.storage.snapshot import Snapshot, State
from lookalike.index.update.apply import Outcome, apply, wanted_file
from lookalike.index.update.cache import EmbeddingCache, identified
from lookalike.index.update.devices import Devices
from lookalike.index.update.encoding import Encoding, Given
from lookalike.index.update.plan import Circumstances, Found
from lookalike.index.update.remarks import Update, summary
from lookalike.index.update.scan import Scan, is_from_elsewhere, scan
from lookalike.index.update.sorting import sort_out
from lookalike.nn.quantisers import require_bytes
from lookalike.terminal import progress_bar, some_of
from lookalike.threads import batches


def update_index(
    photos: str | os.PathLike[str],
    index: str | os.PathLike[str],
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    backbone: str | None = None,
    force: bool = False,
    bytes: int | None = None,
    refit: bool = False,
    forget_edits: bool = False,
    label_separator: str | None = None,
    allow: Iterable[str] | str = (),
    device: str | Devices | None = None,
) -> Update:
    """Make or update the index of a folder, a table, shards, or a folder of embeddings.

    Args:
        checkpoint: a trained model. Without one, an index keeps its encoder, and a new index gets the default.
        backbone: in the default encoder's place, by its name. With CLIP or SigLIP, the index takes text.
        force: drop photos that are out of reach, and go on even if that leaves none of those indexed.
        bytes: store each photo in this many, by a quantiser that is fitted on the photos. The index keeps it.
        refit: fit the quantiser and the default encoder's whitening anew, on the photos as they are now.
        forget_edits: undo `PhotoIndex.add`, `set_fields` and `remove`, and follow the folder or the manifest alone.
            Pictures that were given under an id are deleted.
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
    if bytes is not None:
        require_bytes("bytes", bytes)
    devices = device if isinstance(device, Devices) else Devices.named(device)
    source = open_source(photos, label_separator, allow)
    with ExitStack() as stack:
        if source.embedded:
            from lookalike.index.update.from_embeddings import encoder_file

            if backbone or (model and model.digest != source.embedded.about.encoder):
                raise LookalikeError(f"{source.title} has its own encoder. Leave --checkpoint and --backbone out.")
            model = Given(stack.enter_context(encoder_file(source.embedded)), source.embedded.about.encoder)
        if not store.path.exists():
            next(iter(Stream(source)))  # an empty source, or a wrong one, leaves no index behind
        stack.enter_context(store.updating())
        with store.writing():
            before = store.migrated()
            store.remove_leftovers(keep_work=True)
        update = _update(
            store, before, source, Encoding.choose(before, model, backbone, bytes, refit, devices), force, forget_edits
        )
        with store.writing():
            store.remove_leftovers(keep_work=False)
    return update


def _update(
    store: IndexStore, before: Snapshot | None, source: Source, encoding: Encoding, force: bool, forget: bool
) -> Update:
    started = now()
    found = scan(
        source, store.path, before, again=_to_look_at_again(before, encoding, forget), force=force, forget=forget
    )
    if before and not force:
        _require_same_collection(source, before, found)
    edited = list(before.each(before.rows(Catalogue.edited))) if before and not forget else []
    removed = {(item.name, item.digest) for item in edited if item.status == Status.REMOVED}
    own = [item for item in edited if item.status == Status.PRESENT and (item.upload or is_from_elsewhere(item))]
    uploads = [wanted_file(item, before) for item in own if item.upload] if before else []
    hidden = {*found.out_of_reach.values(), *(item.name for item in own if item.name in found.failures and not force)}
    if hidden and not (encoding.stored or encoding.has_kept_features):
        raise LookalikeError(
            f"Every photo has to be encoded again, and {some_of(sorted(hidden))} cannot be reached. "
            "Bring it back, or drop its photos with --force."
        )
    cache = EmbeddingCache(store.path, encoding, before, removed=removed)
    cache, fitted_on, num_encoded, notes = _fit(cache, source, found, uploads)
    num_encoded += sum(part.num_encoded for part in identified(uploads, source.pictures, cache))
    given = Circumstances(started, found.columns, source.changed_at)
    result = sort_out(source, before, found, cache, given, force=force, forget=forget)
    if result.failures and not (result.stays.any() or any(item.status != Status.AWAY for item in result.items())):
        raise _none_readable(list(result.failures.values()))

    num_encoded += result.num_encoded
    state = before.state if before and cache.covers_kept else State()
    if fitted_on:
        state = replace(state, fitted_on=fitted_on, fitted_at=started)
    if num_encoded or not state.precisions:
        precision = source.embedded.about.precision if source.embedded else encoding.precision
        state = replace(state, precisions=sorted({*state.precisions, precision}))
    if isinstance(root := source.pictures.root, Path):
        state = replace(state, photos=str(root.resolve()), photos_from_index=path_from(store.path, root))
    else:
        state = replace(state, photos=root, photos_from_index="")
    notes += apply(
        store, before, Outcome(result.stays, result.items, len(result.plain) + len(result.planned()), state), cache
    )

    update = summary(before, after := store.read_finished(), found, result, num_encoded)
    advice = [str(text)] if (text := describe_fit(after).get("advice")) else []
    return replace(update, notes=[*notes, *advice, *update.notes, *found.remarks])


def _to_look_at_again(before: Snapshot | None, encoding: Encoding, forget: bool) -> np.ndarray:
    """Where the signatures may change, each photo's picture is needed."""
    none = np.empty(0, np.int64)
    if before is None:
        return none
    return np.append(before.rows(Catalogue.edited) if forget else none, none if encoding.is_final else before.present())


class _Fitted(NamedTuple):
    cache: EmbeddingCache
    num_photos: int  # 0 if the fit stays as it is
    num_encoded: int
    notes: list[str]


def _fit(cache: EmbeddingCache, source: Source, found: Scan, uploads: Sequence[Found]) -> _Fitted:
    """Fits what is the index's own, if that is due, on a sample of its photos."""
    encoding, before = cache.encoding, cache.kept
    if source.embedded:
        from lookalike.index.update.from_embeddings import EmbeddedCache, fitted_on_rows

        encoding, count = fitted_on_rows(encoding, source.embedded)
        return _Fitted(EmbeddedCache(cache.index, encoding, before, embedded=source.embedded), count, 0, [])
    if not encoding.is_provisional:
        return _Fitted(cache, 0, 0, [])
    features, sample, failures, num_encoded = replace(cache, as_features=True), [], list[Exception](), 0
    count = len(found.changed) + len(uploads)
    files = chain((file for file, _ in found.changed), uploads)
    chosen = heapq.nsmallest(encoding.sample_size(count), files, key=lambda file: tie(file.name))
    with progress_bar() as bar:
        task = bar.add_task("Encoding a sample", total=len(chosen))
        for part in identified(sorted(chosen, key=lambda file: file.name), source.pictures, features):
            sample += [file for file in part.files if file.digest and (file.name, file.digest) not in cache.removed]
            failures, num_encoded = [*failures, *part.failures.values()], num_encoded + part.num_encoded
            bar.advance(task, len(part.files))
    digests = [file.digest for file in sorted(sample, key=lambda file: tie(file.name))]
    if not digests and not encoding.stored:
        raise _none_readable([*failures, *found.failures.values()])
    count -= len(chosen) - len(digests)
    shown = (item for part in batches(digests) for item in before.showing(part)) if before and encoding.stored else ()
    earlier = {item.picture for item in shown if before and item.born <= before.state.fitted_at}
    if before and not encoding.is_fit_due(before.state.fitted_on, count, sum(each not in earlier for each in digests)):
        return _Fitted(replace(cache, features=features), 0, num_encoded, [])
    rows = {digest: row for part in batches(digests) for digest, row in features.get(part).items()}
    fitted, notes = encoding.fitted([rows[digest] for digest in digests], count)
    return _Fitted(replace(cache, encoding=fitted, features=features), count, num_encoded, notes)


def _none_readable(failures: Sequence[Exception]) -> LookalikeError:
    if not failures:
        return LookalikeError("Every photo has been removed, so none is left to fit on. Give --forget-edits.")
    name, reason = failures[-1].args
    return LookalikeError(f"None of the photos can be read, so nothing was changed. One, {name}: {reason}.")


def _require_same_collection(source: Source, before: Snapshot, found: Scan) -> None:
    """Photos that were added from elsewhere are there whichever folder is given, and say nothing."""
    edited = before.each(before.rows(Catalogue.edited))
    is_own = before.holds()
    is_own[before.rows(Catalogue.away)] = False
    is_own[[item.number for item in edited if item.upload or is_from_elsewhere(item)]] = False
    if not is_own.any() or (is_own & found.is_met).any() or found.out_of_reach:
        return
    for part in batches((file for file, _ in found.changed if file.is_listed), 64):
        opened = source.pictures.open([file.name for file in part if not file.digest])
        if before.showing(
            [
                *(file.digest for file in part if file.digest),
                *(short_digest(each[1]) for each in opened if isinstance(each, tuple)),
            ]
        ):
            return
    if any(before.with_ids(part) for part in batches(file.key for file, _ in found.changed if file.key)):
        return
    raise LookalikeError(
        f"None of the {len(before):,} photos in {before.index} is in {source.title}. Check the path, "
        "and that its drive is mounted. To replace them all, use --force."
    )
