"""Any history of changes to a source and of edits leaves what `model.py` says.

For a long run: LOOKALIKE_HISTORIES=500 pytest tests/index/test_histories.py
"""

import copy
import hashlib
import io
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pyarrow.parquet as parquet
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from index.model import PICTURE, Model
from support import CLASSES, crop

from lookalike import PhotoIndex, update_index
from lookalike.index.storage import backup as copies
from lookalike.index.update import command


def jpeg(number):
    crop(CLASSES[number % 4], number, (48, 48)).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


PICTURES = {hashlib.sha256(content).hexdigest()[:32]: content for content in map(jpeg, range(6))}
FILES = ["a.jpg", "b.jpg", "c.jpg", "drive/d.jpg"]
ANCHOR = {"path": "anchor.jpg", "label": "cup", "price": "1"}  # an update refuses a source that has nothing left

ids = st.sampled_from(["A", "B", "C", "D"])
pictures, files = st.sampled_from(sorted(PICTURES)), st.sampled_from(FILES)
cells = st.fixed_dictionaries({}, optional={"label": st.sampled_from(["cup", "mug"]), "price": st.sampled_from("123")})
clearing = st.sampled_from([{"price": None}, {"note": "mine"}])
edits = st.one_of(
    st.tuples(st.just("add"), ids, st.builds(lambda own, picture: own | {PICTURE: picture}, cells, pictures)),
    st.tuples(st.just("set"), ids, cells.filter(bool) | clearing),
    st.tuples(st.just("remove"), ids, st.just({})),
)
with_drive = precondition(lambda self: not self.is_away)


def as_arguments(values):
    return {"label": values.get("label"), "fields": {name: values[name] for name in values.keys() - {"label", PICTURE}}}


class History(RuleBasedStateMachine):
    checkpoints = ()

    @initialize()
    def start(self):
        os.chdir(tempfile.mkdtemp(dir=self.folder))
        for name in ("photos", "disk"):
            Path(name).mkdir()
        Path("photos/drive").symlink_to("../disk")
        self.files, self.model, self.saved, self.is_away = {}, Model(), None, False
        for name, picture in zip([*FILES, "anchor.jpg"], sorted(PICTURES), strict=False):
            self.save(name, picture)
        self.rows = {"anchor": ANCHOR, "A": ANCHOR | {"path": "a.jpg"}, "B": ANCHOR | {"path": "a.jpg"}}
        self.rows["C"] = ANCHOR | {"path": "drive/d.jpg"}
        self.write_table()
        self.update()
        self.index = PhotoIndex("index")

    def save(self, name, picture):
        Path("photos", name).write_bytes(PICTURES[picture])
        self.files[name] = picture

    def write_table(self):
        lines = [f"{id},{row['path']},{row['label']},{row['price']}" for id, row in self.rows.items()]
        Path("photos/shop.csv").write_text("\n".join(["id,path,label,price", *lines]))

    def is_hidden(self, *paths):
        return self.is_away and any(path.startswith("drive/") for path in paths)

    def follow_source(self):
        hidden = [id for id, row in self.rows.items() if self.is_hidden(row["path"])]
        rows = {
            id: {PICTURE: self.files[row["path"]], "label": row["label"], "price": row["price"]}
            for id, row in self.rows.items()
            if row["path"] in self.files
        }
        return self.model.update(rows, hidden)

    @rule(id=ids, path=st.none() | files, values=cells)
    def change_a_row(self, id, path, values):
        row = self.rows.get(id, ANCHOR)
        if not self.is_hidden(row["path"], path or ""):
            self.rows[id] = row | values | {"path": path or row["path"]}
            self.write_table()

    @rule(id=ids)
    def delete_a_row(self, id):
        if id in self.rows and not self.is_hidden(self.rows[id]["path"]):
            del self.rows[id]
            self.write_table()

    @rule(name=files, picture=st.none() | pictures)
    def save_or_delete_a_file(self, name, picture):
        if picture and not self.is_hidden(name):
            self.save(name, picture)
        elif name in self.files and not name.startswith("drive/"):  # an empty drive counts as one that is away
            Path("photos", name).unlink()
            del self.files[name]

    @rule(name=st.sampled_from(FILES[:-1]), place=st.sampled_from(FILES[:-1]))
    def move_a_file(self, name, place):
        if name in self.files:
            Path("photos", name).replace(Path("photos", place))
            self.files[place] = self.files.pop(name)
            self.rows = {id: row | {"path": place} if row["path"] == name else row for id, row in self.rows.items()}
            self.write_table()

    @rule()
    def touch_the_table(self):
        Path("photos/shop.csv").chmod(0o644)

    @rule()
    def take_the_drive_away_or_bring_it_back(self):
        if not self.is_away:
            self.update()
        Path("gone").rename("disk") if self.is_away else Path("disk").rename("gone")
        self.is_away = not self.is_away

    @rule(edit=edits)
    def edit(self, edit):
        if self.make(*edit):
            self.follow(*edit)

    def make(self, kind, id, values):
        if kind == "add":
            self.index.add(PICTURES[values[PICTURE]], id=id, **as_arguments(values))
        elif id not in self.model.held():
            return False
        else:
            self.index.remove(id) if kind == "remove" else self.index.set_fields(id, **as_arguments(values))
        return True

    def follow(self, kind, id, values):
        self.model.remove(id) if kind == "remove" else self.model.edit(id, values)

    @rule(chosen=st.sets(ids), price=st.none() | st.sampled_from("123"))
    def edit_in_a_batch(self, chosen, price):
        chosen = sorted(chosen & self.model.held().keys())
        self.index.set_fields_many({id: {"price": price} for id in chosen}) if price else self.index.remove_many(chosen)
        for id in chosen:
            self.follow("set" if price else "remove", id, {"price": price})

    @rule()
    def update(self, **options):
        notes = update_index("photos/shop.csv", "index", **options).notes
        named = " ".join(note for note in notes if "both changed" in note or "follows its source" in note)
        self.expect_named(self.follow_source(), named)

    def expect_named(self, expected, notes):
        assert [id for id in expected if id not in notes.replace(",", " ").replace(".", " ").split()] == []

    @rule(edit=edits)
    def update_with_an_edit_in_the_middle(self, edit):
        """It counts as made right after the update."""
        apply, made, (kind, id, _) = command.apply, [], edit
        if kind == "add" and self.rows.get(id, {}).get("path") not in self.files and id in self.model.held():
            return  # the item keeps the cells that its user has just seen, which the model does not say

        def edit_first(*arguments):
            made.append(self.make(*edit))
            return apply(*arguments)

        with mock.patch.object(command, "apply", edit_first):
            update_index("photos/shop.csv", "index")
        self.follow_source()
        if made[0]:
            self.follow(*edit)

    @with_drive
    @rule(which=st.integers(0, 2))
    def refit_or_take_another_model(self, which):
        self.update(**({"checkpoint": self.checkpoints[which]} if which < 2 else {"refit": True, "bytes": 8}))

    @with_drive
    @rule()
    def forget_the_edits(self):
        uploads = {entry.edits[PICTURE] for entry in self.model.entries.values() if PICTURE in entry.edits}
        self.model.forget_edits()
        self.update(forget_edits=True)
        kept = [file.read_bytes() for file in Path("index/set-aside").glob("*")]
        assert all(PICTURES[picture] in kept or picture in self.files.values() for picture in uploads)

    @with_drive
    @rule(restores=st.booleans())
    def back_up_or_restore(self, restores):
        if restores and self.saved:
            copies.restore(Path("backup"), Path("index"))
            self.model = copy.deepcopy(self.saved)
        else:
            shutil.rmtree("backup", ignore_errors=True)
            copies.backup(Path("index"), Path("backup"))
            self.saved = copy.deepcopy(self.model)

    @rule()
    def export_and_reopen(self):
        self.index = PhotoIndex("index")
        self.index.export("rows.parquet")
        rows = parquet.read_table("rows.parquet").to_pylist()
        Path("rows.parquet").unlink()
        assert {row["id"]: row[PICTURE] for row in rows} == {id: own[PICTURE] for id, own in self.model.held().items()}

    @invariant()
    def holds_what_the_model_says(self):
        self.index.reload()
        hits, found = self.index.search(crop("coffee", 99), 100), {}
        for hit in hits:
            found[hit.id] = {PICTURE: hit.picture, **hit.fields, **({"label": hit.label} if hit.label else {})}
            found[hit.id].pop("id", None)
        assert (found, len(hits)) == (self.model.held(), len(found))
        scores = {hit.picture: hit.score for hit in hits}  # one picture has one signature, whoever has encoded it
        assert [hit.score for hit in hits] == pytest.approx([scores[hit.picture] for hit in hits], abs=1e-3)


@pytest.mark.usefixtures("tiny_default_backbone", "lookalike", "in_float32")
def test_any_history_leaves_what_the_rules_say(tmp_path, photos, other_photos):
    History.folder, History.checkpoints = tmp_path, [tmp_path / "first", tmp_path / "second"]
    for source, index in zip((photos, other_photos), History.checkpoints, strict=True):
        update_index(source, index)
    count = int(os.environ.get("LOOKALIKE_HISTORIES", "0"))
    how = {"derandomize": not count, "database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(History, settings=settings(max_examples=count or 12, stateful_step_count=40, **how))
