"""Bringing an index in line with its photos."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lookalike.data.sources.photo_list import PhotoList
from lookalike.errors import LookalikeError
from lookalike.files import as_path
from lookalike.index.storage.folder import IndexStore, Snapshot
from lookalike.index.storage.migrations import DAYS_KEPT, UNRECORDED
from lookalike.index.update.building import Builder
from lookalike.index.update.devices import Devices
from lookalike.index.update.encoding import FEWEST_TO_QUANTISE, Encoding, describe_fit
from lookalike.index.update.scan import Scan, list_photos
from lookalike.nn.quantisers import require_bytes
from lookalike.terminal import counted, some_of

# Until an index of floats holds this many photos, each update fits the default encoder's whitening again.
SETTLED_AT = 2000

_ALARMING_LOSS = 0.25


@dataclass(frozen=True)
class Update:
    """What `update_index` did. `encoded` counts pictures that went through the network: a moved file does not."""

    total: int
    added: int
    changed: int
    removed: int
    encoded: int
    skipped: Mapping[str, str]  # the reason, by path
    notes: Sequence[str]


def update_index(
    photos: str | os.PathLike[str],
    index: str | os.PathLike[str],
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    force: bool = False,
    bytes: int | None = None,
    refit: bool = False,
    forget_edits: bool = False,
    label_separator: str | None = None,
    device: str | Devices | None = None,
) -> Update:
    """Make or update the index of a folder or a manifest.

    Args:
        checkpoint: a trained model. Without one, an index keeps its encoder, and a new index gets the default.
        force: drop photos that are out of reach, and go on even if that leaves none of those indexed.
        bytes: store each photo in this many, by a quantiser that is fitted on the photos. The index keeps it.
        refit: fit the quantiser and the default encoder's whitening anew, on the photos as they are now.
        forget_edits: undo `PhotoIndex.add` and `remove`, and follow the folder or the manifest alone.
        label_separator: what stands between several labels in one cell of a manifest.
        device: such as `cpu` or `cuda:1`. None takes a CUDA device if there is one.

    Example:
        ```python
        print(update_index("photos", "photos.index").total)
        ```
    """
    source, store = as_path("photos", photos), IndexStore(as_path("index", index))
    model = None if checkpoint is None else as_path("checkpoint", checkpoint)
    if bytes is not None:
        require_bytes("bytes", bytes)
    devices = device if isinstance(device, Devices) else Devices.named(device)
    listed = list_photos(source, label_separator)
    with store.writing():
        before = store.read()
        store.remove_leftovers(keep_work=True)
        encoding = Encoding.choose(before, model, bytes, refit, devices)
        catalogue = before.catalogue if before else None
        found = Scan(listed, catalogue, is_folder=source.is_dir(), force=force, forget_edits=forget_edits)
        if before and not force and _is_another_collection(found, listed):
            raise LookalikeError(
                f"None of the {len(before.catalogue):,} photos in {index} is in {photos}. Check the path, "
                "and that its drive is mounted. To replace them all, use --force."
            )
        update = _update(store, before, found, encoding)
    return replace(update, notes=[*update.notes, *_remarks(listed, found)])


def _update(store: IndexStore, before: Snapshot | None, found: Scan, encoding: Encoding) -> Update:
    builder = Builder(store, before, found, encoding)
    kept = builder.kept
    if found.out_of_reach and not kept:
        raise LookalikeError(
            f"Every photo has to be encoded again, and {some_of(sorted(found.out_of_reach))} cannot be reached. "
            "Bring it back, or drop its photos with --force."
        )
    earlier = list(kept.catalogue.state.precisions) if kept else []
    builder.build(FEWEST_TO_QUANTISE if encoding.num_bytes else SETTLED_AT)
    store.remove_leftovers(keep_work=False)
    after = store.read_finished(before)

    notes = builder.notes
    if before and not kept:
        is_new = before.header.checkpoint_digest != encoding.checkpoint_digest
        cause = "The checkpoint is a new one" if is_new else "A new fit needs more than the stored signatures"
        notes.insert(0, f"{cause}, so every photo was encoded again.")
        if before.header.num_bytes and not encoding.num_bytes:
            notes.append("The index now holds that checkpoint's own signatures. To compress them, give --bytes again.")
    if list(after.catalogue.state.precisions) != earlier and (others := set(earlier) - {UNRECORDED}):
        notes.append(
            f"The new photos were encoded in {encoding.precision}, and earlier ones in {' and '.join(sorted(others))}. "
            "Their scores differ by rounding."
        )
    if advice := describe_fit(after).get("advice"):
        notes.append(str(advice))
    was, now = found.old_digests != b"", found.digests != b""
    removed = np.array([*(digest for _, digest in found.gone), *found.old_digests[was & ~now].tolist()], "S")
    size = len(found.gone) + int(was.sum())
    if len(removed) > _ALARMING_LOSS * size < (lost := int(np.isin(removed, found.digests, invert=True).sum())):
        comfort = f" For {DAYS_KEPT} days, they come back without being encoded again." if kept else ""
        notes.append(
            f"Warning: {lost:,} of the index's {size:,} photos were dropped. "
            f"If that is a mistake, index the right folder or table.{comfort}"
        )
    return Update(
        total=int(now.sum()),
        added=int((now & ~was).sum()),
        changed=int((now & was & (found.digests != found.old_digests)).sum()),
        removed=len(removed),
        encoded=builder.encoded,
        skipped=dict(sorted(found.skipped.items())),
        notes=notes,
    )


def _remarks(listed: PhotoList, found: Scan) -> list[str]:
    remarks = [
        f"{place} cannot be reached. The index keeps its {counted(count, 'photo')}, unless you give --force."
        for place, count in sorted(found.out_of_reach.items())
    ]
    remarks += found.edits.remarks()
    if any(photo.box for photo in listed.entries):
        remarks.append("The table's boxes were not used: an index holds whole photos.")
    return [*remarks, *listed.remarks, *(f"Training would refuse this: {problem}" for problem in listed.problems[:1])]


def _is_another_collection(found: Scan, listed: PhotoList) -> bool:
    """Whether none of the indexed photos is there. Those added from another folder are there whichever is given."""
    names = found.records.names
    added = [os.fsencode(name) for name in found.edits.holding if os.path.isabs(name) and name not in listed.photos]  # noqa: PTH117
    own = np.isin(names, added, invert=True) if added else np.ones(len(names), bool)
    was, now = own & (found.old_digests != b""), own & (found.digests != b"")
    if (was & now).any() or not (was.any() or found.gone):
        return False
    indexed = np.array([*(digest for _, digest in found.gone), *found.old_digests[was].tolist()], "S")
    return not np.isin(indexed, found.digests[now]).any()
