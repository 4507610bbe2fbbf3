"""What an index is told stays with its item, however the files move."""

import os
import random
import shutil
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pytest
from PIL import Image
from support import crop, save, write_photos

from lookalike import LookalikeError, PhotoIndex, update_index
from lookalike.index.items import Edit, Item
from lookalike.index.storage.folder import IndexStore
from lookalike.index.update import command
from lookalike.index.update.plan import Circumstances, Found, plan

pytestmark = pytest.mark.usefixtures("tiny_default_backbone", "lookalike")
QUERY = crop("coffee", 99)


def held():
    hits = PhotoIndex("index").search(QUERY, 1000)
    assert len({hit.id for hit in hits}) == len(hits)
    return {hit.id: hit.fields for hit in hits}


def told():
    return {id: fields["sku"] for id, fields in held().items() if "sku" in fields}


def update(source="photos", **options):
    return " ".join(update_index(source, "index", **options).notes)


def write_table(*rows):
    Path("photos/shop.csv").write_text("\n".join(rows))
    return "photos/shop.csv"


@pytest.fixture
def index(lookalike, tiny_default_backbone):
    update_index(write_photos(Path("photos"), 3, ["coffee", "rocket"]), "index")
    PhotoIndex("index").set_fields("coffee/00.jpg", {"sku": "A"})
    return PhotoIndex("index")


@dataclass(eq=False)
class Thing:
    """A photo as its owner thinks of it."""

    name: str
    fields: dict = field(default_factory=dict)
    is_removed: bool = False
    is_away: bool = False
    has_twin: bool = False  # then only its file's own name tells it from the other
    is_known: bool = False  # the index has seen it as it is


def play(seed, steps):
    """Between two updates, a photo moves or is saved again, but not both: nothing would be left to know it by."""
    draw, numbers, things, freed = random.Random(seed), count(), [], []

    def new_name(thing=None):
        if thing and thing.has_twin:
            return f"{next(numbers)}/{Path(thing.name).name}"
        return freed.pop() if thing and freed and draw.random() < 0.7 else f"{draw.choice('ab')}/{next(numbers)}.jpg"

    def move(source, name):
        Path("photos", name).parent.mkdir(exist_ok=True)
        os.rename(source, Path("photos", name))

    def create():
        things.append(thing := Thing(new_name()))
        save(crop(draw.choice(["coffee", "rocket"]), next(numbers), (32, 32)), Path("photos", thing.name))
        return thing

    for _ in range(6):
        create()
    save(QUERY, Path("photos/anchor.jpg"))
    Path("away").mkdir()
    actions = ["new", "inbox", "add", "set", "remove", "move", "move", "copy", "save", "away", "back", "update"]
    for action in ["update", *draw.choices(actions, k=steps), "update"]:
        ready = [thing for thing in things if thing.is_known and thing.is_away == (action == "back")]
        thing, value = draw.choice(ready) if ready else None, {draw.choice(["sku", "price"]): str(next(numbers))}
        path = thing and Path("photos", thing.name)
        if action == "update":
            update()
            expected = {each.name: each.fields for each in things if not each.is_away and not each.is_removed}
            assert held() == {"anchor.jpg": {}, **expected}
            for each in things:
                each.is_known = True
        elif action == "new":
            create()
        elif action == "inbox":
            (thing := create()).fields = value
            os.rename(Path("photos", thing.name), inbox := Path("away", f"{next(numbers)}.jpg"))
            PhotoIndex("index").add(inbox, fields=value)
            move(inbox, thing.name)
        elif thing is None or (thing.is_removed and action in ("set", "remove")):
            continue
        elif action in ("add", "set"):
            PhotoIndex("index").add(path, fields=value) if action == "add" else PhotoIndex("index").set_fields(
                thing.name, value
            )
            thing.fields, thing.is_removed = thing.fields | value, False
        elif action == "remove":
            PhotoIndex("index").remove(thing.name)
            thing.fields, thing.is_removed = {}, True
        elif action == "move":
            move(path, name := new_name(thing))
            freed += [] if thing.has_twin else [thing.name]
            thing.name, thing.is_known = name, False
        elif action == "copy":
            things.append(twin := Thing(new_name(), has_twin=True))
            shutil.copy(path, "copy")
            move("copy", twin.name)
            thing.has_twin = True
        elif action == "save":
            Image.open(path).save(path, comment=str(next(numbers)))
            thing.is_known = False
        elif action == "away" and not thing.has_twin:
            os.rename(path, f"away/{id(thing)}")
            freed.append(thing.name)
            thing.is_away, thing.is_known = True, False
        elif action == "back":
            move(f"away/{id(thing)}", name := new_name(thing))
            thing.name, thing.is_away, thing.is_known = name, False, False


@pytest.mark.parametrize("seed", range(int(os.environ.get("LOOKALIKE_SEEDS", "3"))))
def test_random_edits_and_moves_give_what_the_user_meant(seed, monkeypatch):
    monkeypatch.setattr("lookalike.index.encoding.choice.SETTLED_AT", [1, 2000][seed % 2])
    play(seed, steps=120)


def test_a_plan_is_a_plain_value():
    def item(name, digest, number):
        return Item(None, name, digest, edits={"sku": Edit((name,), ())}, number=number)

    items = [item("a", b"1", 0), item("b", b"2", 1), item("s", b"3", 2), item("m", b"3", 3)]
    files = [Found(None, name, {}, 1, 1, digest) for name, digest in [("b", b"1"), ("c", b"2"), ("x", b"3")]]
    decided = plan(items, files, Circumstances(now=10**6))
    assert {(each.name, each.fields.get("sku"), each.status.name) for each in decided} == {
        *[("b", "a", "PRESENT"), ("c", "b", "PRESENT"), ("x", None, "PRESENT")],
        *[("s", "s", "AWAY"), ("m", "m", "AWAY")],
    }


def test_a_later_copy_is_an_item_of_its_own_and_is_named_while_the_original_is_gone(index):
    shutil.copy("photos/coffee/00.jpg", "photos/copy.jpg")
    update()
    os.rename("photos/coffee/00.jpg", "away.jpg")
    for _ in range(2):
        assert "its picture is in copy.jpg" in update()
        assert told() == {}
    os.rename("away.jpg", "photos/coffee/00.jpg")
    update()
    assert (told(), len(held())) == ({"coffee/00.jpg": "A"}, 7)


def test_an_ambiguous_move_is_named_and_loses_nothing(index):
    for name in ("x.jpg", "y.jpg"):
        shutil.copy("photos/coffee/00.jpg", f"photos/{name}")
    os.remove("photos/coffee/00.jpg")
    for _ in range(2):
        assert "coffee/00.jpg is ambiguous: its file is gone, and its picture is in x.jpg and y.jpg" in update()
        assert told() == {}
    os.rename("photos/y.jpg", "photos/coffee/00.jpg")
    update()
    assert told() == {"coffee/00.jpg": "A"}


def test_a_new_picture_takes_a_name_but_not_what_was_told_of_an_earlier_one(index):
    os.rename("photos/coffee/00.jpg", "away.jpg")
    assert "Away, and not searched: coffee/00.jpg" in update()
    save(crop("rocket", 70), Path("photos/coffee/00.jpg"))
    update(bytes=8)
    assert told() == {}
    os.rename("away.jpg", "photos/back.jpg")
    update()
    assert told() == {"back.jpg": "A"}


def test_a_photo_that_is_saved_again_keeps_its_fields_beside_its_old_file_and_through_a_damaged_state(index):
    shutil.copy(path := Path("photos/coffee/00.jpg"), "photos/original.jpg")
    Image.open(path).save(path, quality=95)
    update()
    assert told() == {"coffee/00.jpg": "A"}
    os.remove("photos/original.jpg")
    path.write_bytes(b"half written")
    update()
    save(crop("coffee", 0), path, quality=70)
    update()
    assert told() == {"coffee/00.jpg": "A"}


def test_a_sub_folder_that_is_indexed_by_mistake_costs_nothing(index):
    index.set_fields(index.add(save(crop("chelsea", 0), Path("photos/01.jpg"))), {"sku": "B"}, label="cat")
    index.remove("rocket/02.jpg")
    update("photos/rocket")
    assert held() == {"00.jpg": {}, "01.jpg": {}}
    update()
    assert (told(), len(held())) == ({"coffee/00.jpg": "A", "01.jpg": "B"}, 6)


def test_add_knows_a_file_that_has_moved_since_the_last_update(index):
    index.set_fields("coffee/01.jpg", {"sku": "B"})
    os.rename("photos/coffee/01.jpg", "photos/c.jpg")
    os.rename("photos/coffee/00.jpg", "photos/coffee/01.jpg")
    index.add("photos/coffee/01.jpg", fields={"price": 3})
    update()
    assert (held()["coffee/01.jpg"], held()["c.jpg"]) == ({"sku": "A", "price": "3"}, {"sku": "B"})


def test_rows_with_ids_are_items_and_rows_without_are_one_photos_values(index):
    rows = "S,coffee/00.jpg,5,7", "L,coffee/00.jpg,6,7", "R,rocket/00.jpg,9,8"
    update(write_table("shelf,path,price,product_id", *rows))
    index.reload()
    (hit,) = index.search(QUERY, where={"price": 6, "shelf": "S", "product_id": 7})
    assert (hit.id, hit.label, hit.fields["price"], hit.fields["sku"]) == ("coffee/00.jpg", "7", "5, 6", "A")

    update(write_table("ID,path,price,product_id", *rows))
    index.set_fields("L", {"stock": 2})
    index.remove("S")
    assert update_index(write_table("ID,path,price", "S,coffee/00.jpg,5", "L,rocket/01.jpg,6"), "index").encoded == 0
    assert held() == {"L": {"ID": "L", "price": "6", "stock": "2"}}


def test_for_each_field_the_later_change_wins(index):
    def table(price, stock, label="cup"):
        return write_table("path,label,price,stock", f"coffee/00.jpg,{label},{price},{stock}", "coffee/01.jpg,cup,1,1")

    update(table(10, 1))
    index.set_fields("coffee/00.jpg", {"Price": 8, "stock": None}, label="mug")
    for source, expected in [
        (lambda: table("10.0", 1), {"Price": "8"}),
        (lambda: "photos", {"Price": "8"}),
        (lambda: table(10, 2), {"Price": "8", "stock": "2"}),
        (lambda: table(12, 2), {"price": "12", "stock": "2"}),
    ]:
        update(source())
        assert held()["coffee/00.jpg"] == {"sku": "A", **expected}
    source = table(13, 2, "bowl")
    index.set_fields("coffee/00.jpg", {"price": 14})
    assert "have both changed the price of coffee/00.jpg" in update(source)
    (hit,) = PhotoIndex("index").search(QUERY, where={"sku": "A"})
    assert (hit.label, hit.fields["price"]) == ("bowl", "14")


def test_a_bulk_change_is_all_or_nothing(index):
    new = [save(crop("rocket", 70 + number), Path(f"new/{number}.jpg")) for number in range(2)]
    before = held()
    for call, cause in [
        (lambda: index.add_many([*new, "gone.jpg"]), "gone.jpg cannot be read"),
        (lambda: index.add_many([{"path": new[0], "feilds": {}}]), "Did you mean fields"),
        (lambda: index.add_many(str(new[0])), "takes a list"),
        (lambda: index.add(new[0].read_bytes()), "id="),
        (lambda: index.remove_many(["coffee/00.jpg", "gone.jpg"]), "no photo called gone.jpg"),
        (lambda: index.set_fields_many({"coffee/00.jpg": {"sku": 1}, 7: {"sku": 2}}), "no photo called 7"),
    ]:
        with pytest.raises(LookalikeError, match=cause):
            call()
    assert held() == before
    ids = index.add_many([new[0], {"path": new[0], "fields": {"sku": 1}}, {"path": new[1], "id": 7}])
    index.set_fields_many({7: {"sku": 2}})
    index.remove_many(["coffee/00.jpg", "photos/coffee/00.jpg", "coffee/01.jpg"])
    assert (told(), len(index)) == ({ids[0]: "1", "7": "2"}, 6)


@pytest.mark.parametrize("new_fit", [False, True])
def test_changes_during_an_update_wait_for_nothing_and_are_kept(index, monkeypatch, new_fit):
    os.rename("photos/coffee", "photos/tea")
    save(crop("chelsea", 0), Path("photos/new.jpg"))
    apply = command.apply

    def change_first(*arguments):
        index.set_fields("coffee/01.jpg", {"sku": "B"})
        index.remove_many(["coffee/02.jpg", index.add(Path("photos/new.jpg").read_bytes(), id="brief")])
        index.add_many(
            [{"path": "photos/new.jpg", "fields": {"sku": "C"}}, {"path": "photos/rocket/00.jpg", "id": "up"}]
        )
        return apply(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(command, "apply", change_first)
        update(refit=new_fit)
    for _ in range(2):
        assert (told(), len(held())) == ({"tea/00.jpg": "A", "tea/01.jpg": "B", "new.jpg": "C"}, 7)
        assert PhotoIndex("index").search("photos/new.jpg", 1)[0].score == pytest.approx(1, abs=1e-3)
        update()


@pytest.mark.parametrize("is_small", [True, False])
def test_what_is_removed_leaves_the_disk_at_once_or_when_the_call_says(index, monkeypatch, is_small):
    monkeypatch.setattr("lookalike.index.edits.ERASED_AT_ONCE", 5000 * is_small)
    index.add(save(crop("chelsea", 0), Path("sent.jpg")), fields={"customer": "very private"}, id="sent")
    index.set_fields("coffee/00.jpg", {"note": "very private"})
    snapshot = IndexStore(Path("index")).read()
    records = snapshot.signatures.as_records([item.number for item in snapshot.with_ids(["sent", "coffee/00.jpg"])])
    traces = [b"very private", Path("sent.jpg").read_bytes(), *(record[:64] for record in records)]

    def left():
        stored = b"".join(file.read_bytes() for file in Path("index").rglob("*") if file.is_file())
        return [trace in stored for trace in traces]

    assert all(left())
    removal = index.remove_many(["sent", "coffee/00.jpg"])
    assert (removal.count, removal.is_erased, "next update" in removal.note) == (2, is_small, not is_small)
    assert left() == [not is_small, False, not is_small, not is_small]
    update()
    assert not any(left())
    assert len(held()) == 5
