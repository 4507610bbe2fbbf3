"""The one loop that encodes images. A record comes from what is stored already, or else from the network."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lookalike.data.sources.pictures import Opened, Pictures
from lookalike.images.decode import ImageSource, UnreadableImage
from lookalike.index.items import Cells, short_digest
from lookalike.index.storage.catalogue import tie
from lookalike.terminal import progress_bar
from lookalike.threads import batches, map_ahead

if TYPE_CHECKING:
    from lookalike.index.encoding.running import Runner

Advance = Callable[[int], object]  # is told of each few images that have been encoded


class Found(NamedTuple):
    """A file as it is now, and what its source says of it. An added photo's file need not be listed."""

    key: str | None
    name: str
    cells: Cells
    stamp: int
    seen: int
    digest: bytes = b""  # empty until it has been read
    is_listed: bool = True

    @property
    def id(self) -> str:
        return self.key or self.name


class Work(Protocol):
    """Keeps what a job has computed."""

    def get(self, keys: Sequence[str]) -> list[bytes | None]: ...

    def put(self, keys: Sequence[str], values: Sequence[bytes]) -> None: ...


class InMemory:
    def __init__(self) -> None:
        self.values: dict[str, bytes] = {}

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return list(map(self.values.get, keys))

    def put(self, keys: Sequence[str], values: Sequence[bytes]) -> None:
        self.values.update(zip(keys, values, strict=True))


class Kept:
    """The records that a job's target holds already, by their images' digests. This one has none."""

    def get(self, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        return {}

    def has(self, digests: Sequence[bytes]) -> set[bytes]:
        return set(self.get(digests))


@dataclass(frozen=True)
class RecordCache:
    """By the digest of an image. `runner` and `work` are called only where something is not `kept`.

    Attributes:
        as_features: it holds what signatures are made from, in their place.
        features: a cache of those, from which its own records can be made.
    """

    runner: Callable[[], Runner]
    work: Callable[[], Work]
    kept: Kept
    as_features: bool = False
    features: RecordCache | None = None

    def has(self, digests: Sequence[bytes]) -> set[bytes]:
        found = self.kept.has(digests)
        found |= self._worked([each for each in digests if each not in found]).keys()
        return found | self.features.has([each for each in digests if each not in found]) if self.features else found

    def get(self, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        records = self.kept.get(digests)
        records |= self._worked([each for each in digests if each not in records])
        if self.features and (missing := [each for each in digests if each not in records]):
            for part in batches(missing, min(self.runner().most_rows_held, 1024)):
                if features := self.features.get(part):
                    records |= zip(features, self.runner().records(list(features.values())), strict=True)
        return records

    def encode(self, sources: Sequence[ImageSource], advance: Advance) -> list[bytes | str]:
        """For each, the digest of what was decoded, or why it cannot be read."""
        if self.features and self.runner().keeps_features:
            return self.features.encode(sources, advance)
        outcomes: dict[int, bytes | str] = {}
        for batch in self.runner().features(sources):
            if batch.places:
                records = batch.features if self.as_features else self.runner().records(batch.features)
                self.work().put([digest.hex() for digest in batch.digests], records)
            outcomes |= {**dict(zip(batch.places, batch.digests, strict=True)), **batch.unreadable}
            advance(len(batch.places))
        return [outcomes[place] for place in range(len(sources))]

    def _worked(self, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        records = self.work().get([digest.hex() for digest in digests]) if digests else []
        return {digest: record for digest, record in zip(digests, records, strict=True) if record}


class Identified(NamedTuple):
    """Some files, each with its digest, or with none if it has failed."""

    files: list[Found]
    failures: dict[str, UnreadableImage]
    num_encoded: int


@dataclass(frozen=True)
class Reader:
    """
    Attributes:
        by_stamp: the digests of the files that were read, so that a job that was stopped reads none twice.
        removed: the id and digest of each item that is left out, and so needs no record.
    """

    pictures: Pictures
    by_stamp: Work | None = None
    removed: Collection[tuple[str, bytes]] = ()
    advance: Advance = lambda _: None

    def identify(self, parts: Iterable[Sequence[Found]], cache: RecordCache) -> Iterator[Identified]:
        """Reads the images whose digest or record is lacking, and encodes each content once. It reads a part ahead."""
        for files, opened in map_ahead(lambda part: self._read(part, cache), parts):
            yield self._encode(files, opened, cache) if opened else Identified(files, {}, 0)

    def identify_all(self, files: Iterable[Found], cache: RecordCache) -> Iterator[Identified]:
        return self.identify(batches(files, self.pictures.at_once), cache)

    def identify_showing(
        self, title: str, files: Iterable[Found], count: int, cache: RecordCache
    ) -> Iterator[Identified]:
        """As `identify_all`, with a progress bar for so many files."""
        with progress_bar() as bar:
            task, done = bar.add_task(title, total=count), 0
            for part in replace(self, advance=partial(bar.advance, task)).identify_all(files, cache):
                bar.update(task, completed=(done := done + len(part.files)))
                yield part

    def sample(self, files: Iterable[Found], size: int, features: RecordCache) -> Identified:
        """So many of the files, in tie-breaking order, with their features in the cache."""
        found, failures, num_encoded = list[Found](), dict[str, UnreadableImage](), 0
        chosen = some_files(files, size)
        for part in self.identify_showing("Encoding a sample", chosen, len(chosen), features):
            found += [file for file in part.files if file.digest and (file.id, file.digest) not in self.removed]
            failures, num_encoded = failures | part.failures, num_encoded + part.num_encoded
        return Identified(sorted(found, key=lambda file: tie(file.name)), failures, num_encoded)

    def _read(self, part: Sequence[Found], cache: RecordCache) -> tuple[list[Found], dict[str, Opened]]:
        files = list(part)
        if self.by_stamp and (stamps := [str(file.stamp) for file in files if not file.digest]):
            remembered = iter(self.by_stamp.get(stamps))
            files = [file if file.digest else file._replace(digest=next(remembered) or b"") for file in files]
        known = cache.has([file.digest for file in files if file.digest])
        lacking = (file for file in files if file.digest not in known and (file.id, file.digest) not in self.removed)
        names = list(dict.fromkeys(file.name for file in lacking))
        return files, dict(zip(names, self.pictures.open(names), strict=True))

    def _encode(self, files: list[Found], opened: dict[str, Opened], cache: RecordCache) -> Identified:
        failures = {name: outcome for name, outcome in opened.items() if isinstance(outcome, UnreadableImage)}
        sources = {name: outcome for name, outcome in opened.items() if isinstance(outcome, tuple)}
        digests = {name: short_digest(digest) for name, (_, digest) in sources.items()}
        read = ((file, digests[file.name]) for file in files if file.name in digests)
        waiting, num_encoded = {file.name: digest for file, digest in read if (file.id, digest) not in self.removed}, 0
        while True:  # a copy stands in where the first file has changed or failed meanwhile
            known = cache.has(list(waiting.values()))
            if not (waiting := {name: digest for name, digest in waiting.items() if digest not in known}):
                break
            names = list({digest: name for name, digest in waiting.items()}.values())
            for name, outcome in zip(
                names, cache.encode([sources[name][0] for name in names], self.advance), strict=True
            ):
                del waiting[name]
                if isinstance(outcome, str):
                    digests[name], failures[name] = b"", UnreadableImage(name, outcome)
                else:
                    digests[name], num_encoded = outcome, num_encoded + 1
        files = [file._replace(digest=digests.get(file.name, b"")) if file.name in opened else file for file in files]
        if self.by_stamp and (fresh := [file for file in files if file.digest and file.name in opened]):
            self.by_stamp.put([str(file.stamp) for file in fresh], [file.digest for file in fresh])
        return Identified(files, failures, num_encoded)


def some_files(files: Iterable[Found], count: int) -> list[Found]:
    """A sample that follows no class, in the source's own order, so that each shard is read through once."""
    return [file for _, file in sorted(heapq.nsmallest(count, enumerate(files), key=lambda pair: tie(pair[1].name)))]


def opened_sample(files: Iterable[Found], count: int, pictures: Pictures) -> list[ImageSource]:
    names = [file.name for file in some_files(files, count)] if count else []
    return [opened[0] for opened in pictures.open(names) if isinstance(opened, tuple)]
