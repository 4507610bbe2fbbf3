"""Getting at the pictures that a source names: local files, addresses, and members of shards and tables."""

import functools
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from lookalike.data.sources.addresses import is_address, joined
from lookalike.data.sources.containers import SHARD_SUFFIXES, ColumnReader, reading_container
from lookalike.data.sources.remote import FETCHES_AT_ONCE, Remote, Unreachable
from lookalike.data.sources.shards import ShardList, ShardReader, list_shard
from lookalike.files import bytes_digest, file_digest
from lookalike.images.decode import ImageSource, UnreadableImage, check_file_size, why_unreadable
from lookalike.threads import in_threads

Opened = tuple[ImageSource, str] | UnreadableImage  # with the SHA-256 of its content
Result = TypeVar("Result")


class Absent(UnreadableImage):
    """It is not there, as against there and unreadable."""


class OutOfReach(UnreadableImage):
    """Whether it is there is not known."""


def stamp_of(name: str, *state: object) -> int:
    """64 bits that change whenever a picture's name or state does, to tell an untouched one without reading it."""
    return int.from_bytes(hashlib.blake2b(ascii((name, *state)).encode(), digest_size=8).digest(), signed=True)


def failure(name: str, error: Exception) -> UnreadableImage:
    is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
    kind = Absent if is_absent else OutOfReach if isinstance(error, Unreachable) else UnreadableImage
    return kind(name, why_unreadable(error))


@dataclass(frozen=True)
class Pictures:
    """By their names below `root`. A picture that fails gives its error in its place.

    Attributes:
        signed: by name, an address with its query or its credential. The name has neither.
        containers: by name, the stamp of each file whose pictures are called NAME#MEMBER.
        column: of Parquet files, that holds the pictures.
    """

    root: Path | str
    remote: Remote = field(default_factory=Remote)
    signed: dict[str, str] = field(default_factory=dict, repr=False)
    containers: dict[str, int] = field(default_factory=dict)
    column: str = ""

    @property
    def at_once(self) -> int:
        """What is fetched is held in memory."""
        return 128 if self.remote.allowed or self.containers else 512

    def locate(self, name: str) -> Path | str:
        if is_address(name):
            return self.signed.get(name, name)
        if isinstance(self.root, Path) or Path(name).is_absolute():
            return Path(self.root, name)
        return joined(self.root, name)

    def names(self) -> list[str]:
        """Of what lies in `root`."""
        if isinstance(self.root, str):
            return [name for name, _ in self.remote.walk(self.root)]
        return [self.root.name] if self.root.is_file() else [path.name for path in self.root.glob("*")]

    def as_file(self, name: str, scratch: Path) -> Path:
        """One behind an address is downloaded into that folder."""
        if isinstance(place := self.locate(name), str):
            self.remote.download(place, place := scratch / Path(name).name)
        return place

    def is_local(self, name: str) -> bool:
        return self._container_of(name) is None and isinstance(self.locate(name), Path)

    def stamp_of_member(self, name: str) -> int:
        return stamp_of(name, self.containers[self._container_of(name) or ""])

    def stamps(self, names: Sequence[str]) -> list[int | UnreadableImage]:
        return self._each(self._stamp, names)

    def completed_stamps(self, names: Sequence[str], known: Sequence[int | None]) -> list[int | UnreadableImage]:
        """The `known` stamps, with those that are None looked up."""
        looked_up = iter(self.stamps([name for name, stamp in zip(names, known, strict=True) if stamp is None]))
        return [next(looked_up) if stamp is None else stamp for stamp in known]

    def open(self, names: Sequence[str]) -> list[Opened]:
        members, opened = defaultdict(list), dict[str, Opened]()
        for name in names if self.containers else ():
            if container := self._container_of(name):
                members[container].append(name)
        for container, inside in members.items():
            opened |= dict(zip(inside, self._from_container(container, inside), strict=True))
        alone = [name for name in names if name not in opened]
        opened |= dict(zip(alone, self._each(self._open, alone), strict=True))
        return [opened[name] for name in names]

    def open_file(self, name: str) -> BinaryIO:
        return place.open("rb") if isinstance(place := self.locate(name), Path) else self.remote.open(place)

    @contextmanager
    def open_parquet(self, name: str) -> Iterator[Any]:
        """A ParquetFile. Damage that is found while it is read, also by its checksums, is an error that names it."""
        import pyarrow.parquet as parquet

        with reading_container(name), self.open_file(name) as stream:
            yield parquet.ParquetFile(stream, page_checksum_verification=True)

    def shard_list(self, name: str) -> ShardList:
        """It is cached, so that a shard that has not changed is not fetched again."""
        from lookalike.cache.folder import file_metadata, keep

        key = f"{self.locate(name)!a} as {name!a} {self.containers[name]}"
        if (known := file_metadata("shards").get([key])[0]) is None:
            with self.open_file(name) as file:
                keep(file_metadata("shards"), [key], [known := json.dumps(list_shard(file, name)).encode()])
        return json.loads(known)

    def _container_of(self, name: str) -> str | None:
        ends = (at for at, letter in enumerate(name) if letter == "#") if self.containers else ()
        return next((name[:end] for end in ends if name[:end] in self.containers), None)

    def _each(self, work: Callable[[str], Result], names: Sequence[str]) -> list[Result]:
        return in_threads(work, names, FETCHES_AT_ONCE if self.remote.allowed else 1)

    def _stamp(self, name: str) -> int | UnreadableImage:
        try:
            if self.remote.allowed and isinstance(address := self.locate(name), str):
                return stamp_of(name, *self.remote.state(address))
            stat = os.stat(os.path.join(self.root, name))  # noqa: PTH116, PTH118 - a million Paths take seconds to make
            if name not in self.containers:
                check_file_size(name, stat.st_size)
        except (UnreadableImage, OSError) as error:
            return failure(name, error)
        return stamp_of(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    def _open(self, name: str) -> Opened:
        try:
            if isinstance(place := self.locate(name), Path):
                return ImageSource(place), file_digest(place)
            if not self.remote.allows(place):
                return OutOfReach(name, "its address is not allowed")
            return _of_bytes(name, self.remote.read(place))
        except OSError as error:
            return failure(name, error)

    def _from_container(self, container: str, names: Sequence[str]) -> list[Opened]:
        members = [name[len(container) + 1 :] for name in names]
        try:
            with reading_container(container):
                found = _reader(_Container(self, container)).read(members)
        except OSError as error:
            return [failure(name, error) for name in names]
        return [_of_bytes(name, found.get(member, b"")) for name, member in zip(names, members, strict=True)]


def _of_bytes(name: str, content: bytes) -> Opened:
    return ImageSource(content, name=name), bytes_digest(content)


class _Container:
    """Equal for one state of one file."""

    def __init__(self, pictures: Pictures, name: str) -> None:
        self.pictures, self.name, self._key = pictures, name, (pictures.locate(name), pictures.containers[name])

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Container) and self._key == other._key


@functools.lru_cache(1)
def _reader(container: _Container) -> ShardReader | ColumnReader:
    pictures, name = container.pictures, container.name
    if name.lower().endswith(SHARD_SUFFIXES):
        return ShardReader(pictures.open_file(name), pictures.shard_list(name)["places"])
    return ColumnReader(pictures.open_file(name), pictures.column)
