"""WebDataset shards: tar files in which the members of one name make a sample."""

import json
import posixpath
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, TypedDict

from lookalike.data.sources.containers import reading_container
from lookalike.images.formats import IMAGE_SUFFIXES

_NOTE_KINDS = ("cls", "txt", "json")
_MOST_NOTE_BYTES = 1_000_000


class ShardList(TypedDict):
    """
    Attributes:
        rows: for each sample, its key as `id`, its `path`, its `.cls` as `label`, its `.txt` and its `.json`'s values.
        places: each picture's offset and size, by its member's name.
        passed_over: the pictures that are not the first of their sample.
    """

    rows: list[dict[str, Any]]
    places: dict[str, tuple[int, int]]
    passed_over: list[str]


def list_shard(file: BinaryIO, name: str) -> ShardList:
    places, notes = dict[str, tuple[int, int]](), dict[str, dict[str, Any]]()
    with reading_container(name), tarfile.open(fileobj=file) as shard:
        for member in shard:
            path = posixpath.normpath(member.name)
            stem, _, kind = path.rpartition(".")
            if not member.isfile() or posixpath.basename(path).startswith("."):
                continue
            if path.lower().endswith(IMAGE_SUFFIXES):
                places.setdefault(path, (member.offset_data, member.size))
            elif kind.lower() in _NOTE_KINDS and member.size <= _MOST_NOTE_BYTES:
                text = shard.extractfile(member).read().decode(errors="replace").strip()  # type: ignore[union-attr]
                notes.setdefault(stem, {})[kind.lower()] = json.loads(text) if kind.lower() == "json" else text
        if shard.fileobj.seek(shard.offset) and shard.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # type: ignore[union-attr]
            raise EOFError("it has no end")  # tarfile takes a broken header for the end
    samples = list(_samples(list(places), notes))
    rows = [_row(key, f"{name}#{pictures[0]}", notes.get(key, {})) for key, pictures in samples]
    return {"rows": rows, "places": places, "passed_over": [other for _, pictures in samples for other in pictures[1:]]}


def _samples(pictures: Sequence[str], notes: Mapping[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """Each sample's key and pictures.

    WebDataset ends a key at its first dot, as in `7.left.jpg` beside `7.cls`. Where no member has just that key and
    a suffix, the dots are part of the name, as in `14.03.30.jpg`.
    """
    known, samples = {*notes, *(picture.rpartition(".")[0] for picture in pictures)}, defaultdict(list)
    for picture in pictures:
        folder, base = posixpath.split(picture)
        key = posixpath.join(folder, base.partition(".")[0])
        samples[key if key in known else picture.rpartition(".")[0]].append(picture)
    yield from samples.items()


def _row(key: str, path: str, notes: Mapping[str, Any]) -> dict[str, Any]:
    """A value of the `.json` that has the name of one of the sample's own gets `source_` before it."""
    row = {"id": key, "path": path} | {
        "label" if kind == "cls" else kind: notes[kind] for kind in notes.keys() - {"json"}
    }
    values = notes.get("json", {})
    values = values if isinstance(values, dict) else {"json": values}
    return dict(sorted(row.items())) | {
        f"source_{name}" if name.lower() in row else name: value for name, value in values.items()
    }


class ShardReader:
    def __init__(self, file: BinaryIO, places: Mapping[str, tuple[int, int]]) -> None:
        self._shard = tarfile.open(fileobj=file)  # noqa: SIM115
        self._places = places

    def read(self, members: Sequence[str]) -> dict[str, bytes]:
        found, stream = {}, self._shard.fileobj
        assert stream is not None
        for member in sorted(self._places.keys() & members, key=self._places.__getitem__):
            stream.seek(self._places[member][0])
            found[member] = stream.read(self._places[member][1])
        return found
