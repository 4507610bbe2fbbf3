"""Edits that an index gives up are first written to a folder of their own, which only the user empties."""

import json
import os
import shutil
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from PIL import Image

from lookalike.files import bytes_digest, replacing
from lookalike.index.filters import differ
from lookalike.index.items import LABEL, Item, Status, cell
from lookalike.index.storage.snapshot import UPLOADS

SET_ASIDE = "set-aside"


def losses(was: Item, now: Item | None, all_edits: bool = True) -> Item | None:
    """The edits of `was` that `now` lacks, as an item. None if there are none.

    Args:
        all_edits: whether an addition or a removal that is undone counts too, and not only values and an image.
    """
    values = now.exact_values if now else {}
    edits = {column: edit for column, edit in was.edits.items() if differ(column, cell(values, column), edit.values)}
    upload = was.upload if was.is_added and not (now and now.picture == was.upload) else b""
    if was.status == Status.REMOVED:
        is_undone = now is None or now.status != Status.REMOVED
    else:
        is_undone = was.is_added and not (now and now.is_added)
    return was._replace(edits=edits, upload=upload) if edits or upload or (is_undone and all_edits) else None


def set_aside(index: Path, items: Iterable[Item]) -> None:
    """Writes a JSON file for each item's edits, and a copy of its upload."""
    moment = time.strftime("%Y%m%d-%H%M%S")
    for item in items:
        fields = {column: edit.values for column, edit in item.edits.items() if column != LABEL}
        about = {"id": item.id, "name": item.name, "fields": fields, "removed": item.status == Status.REMOVED}
        about |= {LABEL: item.edits[LABEL].values} if LABEL in item.edits else {}
        stem = f"{_mark(item.id)}-{moment}-{os.urandom(2).hex()}"
        if item.upload and (upload := index / UPLOADS / item.upload.hex()).is_file():
            about["picture"] = keep_picture(index, upload, stem).name
        (index / SET_ASIDE).mkdir(exist_ok=True)
        (index / SET_ASIDE / f"{stem}.json").write_text(json.dumps(about, indent=2) + "\n")


def keep_picture(index: Path, upload: Path, stem: str) -> Path:
    suffix = ""
    with suppress(Exception), Image.open(upload) as image:  # one that is damaged is kept too
        suffix = f".{str(image.format).lower()}"
    (index / SET_ASIDE).mkdir(exist_ok=True)
    with upload.open("rb") as content, replacing(copy := index / SET_ASIDE / f"{stem}{suffix}") as file:
        shutil.copyfileobj(content, file)
    return copy


def erase(index: Path, ids: Collection[str]) -> None:
    """Deletes all that was set aside of these items."""
    marks = set(map(_mark, ids))
    for file in (index / SET_ASIDE).glob("*") if marks else ():
        if file.name.partition("-")[0] in marks:
            file.unlink()


def _mark(id: str) -> str:
    return bytes_digest(os.fsencode(id))[:16]
