"""What an update tells its user."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lookalike.index.filters import Condition, differ
from lookalike.index.items import ID, Item, Status, cell
from lookalike.index.storage.catalogue import Catalogue
from lookalike.index.storage.migrations import UNRECORDED
from lookalike.index.storage.set_aside import SET_ASIDE
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.update.plan import DAYS_KEPT
from lookalike.index.update.scan import Scan
from lookalike.index.update.sorting import Sorted, is_from_elsewhere
from lookalike.search import Codes
from lookalike.terminal import counted, some_of

_WORTH_CELLS = 1_000_000
_ALARMING_LOSS = 0.25
_MOST_NAMED = 10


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


def summary(
    before: Snapshot | None,
    after: Snapshot,
    found: Scan,
    result: Sorted,
    out_of_reach: Mapping[str, str],
    given_up: Sequence[Item],
    encoded: int,
) -> Update:
    was, now = (
        {(item.id, item.name): item for item in items if item.status == Status.PRESENT}
        for items in (result.planned_for, result.planned)
    )
    pictures = {item.picture for item in now.values()}
    lost = sum(item.picture not in pictures for key, item in was.items() if key not in now)
    changed = [item for key, item in now.items() if key in was and was[key].picture != item.picture]
    notes = list(_on_the_encoder(before, after) if before else ())
    if before and lost > _ALARMING_LOSS * len(before):
        notes.append(
            f"Warning: {lost:,} of the index's {len(before):,} photos were dropped. If that is a mistake, index the "
            f"right folder or table. For {DAYS_KEPT} days, they come back without being encoded again."
        )
    elsewhere = [item.name for item in now.values() if item.name in result.failures and is_from_elsewhere(item)]
    for place, count in sorted(Counter([*out_of_reach.values(), *elsewhere]).items()):
        notes.append(
            f"{place} cannot be reached. The index keeps its {counted(count, 'photo')}, unless you give --force."
        )
    if kept := [item.id for item in changed if item.edits]:
        notes.append(f"Kept what you gave for {some_of(kept)}, whose picture has changed.")
    if conflicts := list(_conflicts(result)):
        notes.append(f"You and the source have both changed {some_of(conflicts, _MOST_NAMED)}. Yours stays.")
    if given_up:
        ids, folder = some_of([item.id for item in given_up], _MOST_NAMED), after.index / SET_ASIDE
        notes.append(f"The index now follows its source for {ids}. What you gave is in {folder}.")
    notes += [*_on_edits(after), *_on_text_among_numbers(after)]
    has_grown_large = len(after) >= _WORTH_CELLS > (len(before) if before else 0)
    if has_grown_large and after.state.recall is None and not isinstance(after.header.layout.example, Codes):
        notes.append("With so many photos, --recall 0.99 makes a search several times as fast.")
    unlisted = {item.name for item in result.planned_for if item.is_added and not item.cells}
    failures = {name: error.reason for name, error in result.failures.items() if name not in out_of_reach}
    skipped = {**found.notes.skipped, **{name: failures[name] for name in failures.keys() - unlisted}}
    return Update(
        total=len(after),
        added=result.num_arrived + len(now.keys() - was.keys()),
        changed=len(changed),
        removed=len(was.keys() - now.keys()),
        encoded=encoded,
        skipped=dict(sorted(skipped.items())),
        notes=notes,
    )


def _on_the_encoder(before: Snapshot, after: Snapshot) -> Iterator[str]:
    old, new = before.header.encoder, after.header.encoder
    earlier, later = {*before.state.precisions} - {UNRECORDED}, {*after.state.precisions} - {*before.state.precisions}
    if old.given != new.given or (old.model and old.model != new.model):
        yield "The encoder is a new one, so every signature was made again."
        if old.num_bytes and not new.num_bytes:
            yield "The index now holds that encoder's own signatures. To compress them, give --bytes again."
    elif old.fit != new.fit and not before.header.layout.feature_bytes:
        yield "A new fit needs more than the stored signatures, so all were made again."
    elif earlier and later:
        yield (
            f"The new photos were encoded in {' and '.join(sorted(later))}, and earlier ones in "
            f"{' and '.join(sorted(earlier))}. Their scores differ by rounding."
        )
    if old.fit != new.fit:
        yield f"The index's fit is now {new.fit}, and was {old.fit}. Make any saved rows, exports and min_score again."


def _on_text_among_numbers(index: Snapshot) -> Iterator[str]:
    """A cell such as 1,400 or $5 could mean several things, so it stays text, and no range of numbers finds it."""
    for name, column in index.columns.items():
        if column.type == "number" and column.texts and name != ID:
            texts = Condition(name, "gte", (b"",))  # every text is at least the empty one
            if len(numbers := index.present((texts,))):
                cells = [", ".join(cell(item.values, name)) for item in index.numbered(numbers[:3].tolist())]
                yield (
                    f"The column {column.name} holds numbers, but text for {counted(len(numbers), 'photo')}, such as "
                    f"{some_of(cells)}. A range does not find those. Write them as plain numbers, such as 1250.5."
                )


def _conflicts(result: Sorted) -> Iterator[str]:
    """What both sides have changed since the last update, so that nobody knows which came later."""
    before = {item.number: item for item in result.planned_for if item.is_edited}
    for was, now in ((before[item.number], item) for item in result.planned if item.number in before):
        if now.upload and was.digest and now.digest not in (was.digest, now.upload):
            yield f"the picture of {now.id}"
        for column, edit in now.edits.items():
            over, listed = was.edits[column].over, edit.over or ()
            if over is not None and differ(column, over, listed) and differ(column, edit.values, listed):
                yield f"the {column} of {now.id}"


def _on_edits(after: Snapshot) -> Iterator[str]:
    kinds = defaultdict[str, list[str]](list)
    for item in after.each(after.rows(Catalogue.edited)):
        copies = after.showing([item.digest]) if item.missing_since and item.key is None else []
        if names := [copy.name for copy in copies if copy.status == Status.PRESENT and not copy.is_edited]:
            kinds["doubted"].append(item.id)
            if len(kinds["doubted"]) <= _MOST_NAMED:
                yield _doubt(item, names)
        elif item.status == Status.AWAY:
            kinds["away"].append(item.id)
        elif item.status == Status.REMOVED and not item.missing_since:
            kinds["removed"].append(item.id)
        elif item.is_added:
            kinds["added"].append(item.id)
    if unshown := kinds["doubted"][_MOST_NAMED:]:
        yield f"Likewise ambiguous: {some_of(unshown)}."
    if kinds["removed"]:
        yield f"Left out, as removed from the index: {some_of(kinds['removed'])}. Add one again to bring it back."
    if kinds["added"]:
        yield f"Kept as added, with the labels and fields given then: {some_of(kinds['added'])}."
    if kinds["away"]:
        yield f"Away, and not searched: {some_of(kinds['away'])}. What you gave comes back with the picture."


def _doubt(item: Item, names: Sequence[str]) -> str:
    start = f"{item.id} is ambiguous: its file is gone, and its picture is in {some_of(sorted(names))}."
    if item.status == Status.REMOVED:
        return f"{start} It was removed. Call remove on the one that should stay out."
    given = ", ".join(f"{column}={', '.join(edit.values)}" for column, edit in item.edits.items()) or "nothing"
    return (
        f"{start} It keeps what you gave ({given}). Give the right file its old name back, "
        "or call set_fields on that one and remove on this."
    )
