"""The manual's rules for what an index holds, written plainly. It shares no code with the product.

A *thing* is an item's picture, its label or one of its fields. A row gives a value for each thing.
"""

from dataclasses import dataclass, field

PICTURE = "picture"


@dataclass
class Entry:
    said: dict = field(default_factory=dict)  # its row, as the last update that found one read it
    edits: dict = field(default_factory=dict)
    seen: set = field(default_factory=set)  # the edited things whose row an update has read since
    is_listed: bool = False
    was_listed: bool = False
    is_removed: bool = False

    @property
    def is_searched(self):
        return not self.is_removed and (self.is_listed or PICTURE in self.edits)


@dataclass
class Model:
    entries: dict = field(default_factory=dict)

    def held(self):
        values = {id: entry.said | entry.edits for id, entry in self.entries.items() if entry.is_searched}
        return {id: {thing: value for thing, value in own.items() if value is not None} for id, own in values.items()}

    def update(self, rows, out_of_reach=()):
        """Returns the ids that it must name: both sides have changed a thing of theirs, or they lose an edit."""
        named = set()
        for id in {*self.entries, *rows} - {*out_of_reach}:
            entry = self.entries.setdefault(id, Entry())
            entry.is_listed = id in rows
            if not entry.is_listed:
                if entry.is_removed and not entry.was_listed:
                    del self.entries[id]  # there is no row to keep out
                continue
            for thing in [thing for thing in entry.edits if entry.said.get(thing) != rows[id].get(thing)]:
                if entry.said and entry.edits[thing] != rows[id].get(thing):
                    named.add(id)
                if thing in entry.seen:
                    del entry.edits[thing]
            entry.said = {} if entry.is_removed else dict(rows[id])
            entry.seen, entry.was_listed = set(entry.edits), True
        return named

    def edit(self, id, values):
        """`add` gives a picture among them, and `set_fields` does not."""
        entry = self.entries.setdefault(id, Entry())
        if PICTURE in values:
            if not (entry.is_listed or entry.edits or entry.is_removed):
                entry = self.entries[id] = Entry()  # nothing of the user's was waiting for its row
            entry.is_removed = False
        entry.edits |= values
        entry.seen -= set(values)

    def remove(self, id):
        entry = self.entries[id]
        entry.is_removed, entry.said, entry.edits, entry.seen = True, {}, {}, set()

    def forget_edits(self):
        self.entries = {}
