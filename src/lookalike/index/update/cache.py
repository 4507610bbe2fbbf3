"""A picture's record: from the index so far, from an update that was stopped, or else from the network."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from lookalike.cache.store import Store
from lookalike.data.sources.pictures import Pictures
from lookalike.images.decode import ImageSource, UnreadableImage
from lookalike.index.items import short_digest
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.update.encoding import Encoding
from lookalike.index.update.plan import Found
from lookalike.threads import batches, map_ahead

_SEGMENT_BYTES = 2**28


@dataclass(frozen=True)
class EmbeddingCache:
    """By the digest of a picture.

    Attributes:
        as_features: it holds what signatures are made from, in their place.
        kept: the index so far.
        features: a cache of those, from which its own records can be made.
        removed: the name and digest of each file that is left out, and so needs no record.
    """

    index: Path
    encoding: Encoding
    kept: Snapshot | None
    as_features: bool = False
    features: "EmbeddingCache | None" = None
    removed: Collection[tuple[str, bytes]] = ()

    def over(self, kept: Snapshot) -> Self:
        """For the index as it is later, when what was removed may have been added again."""
        return replace(self, kept=kept, removed=(), features=self.features and self.features.over(kept))

    @cached_property
    def _work(self) -> Store:
        """Named by the encoding, so that another model's work is never mixed in."""
        return Store(self.index / f"work-{self.encoding.key(self.as_features)}", _SEGMENT_BYTES)

    @property
    def _reuses_rows(self) -> bool:
        return self.encoding.has_kept_features if self.as_features else self.encoding.stored is not None

    @property
    def covers_kept(self) -> bool:
        """Whether it has a record for each that the index has."""
        return self._reuses_rows or bool(self.features and self.features.covers_kept)

    def has(self, digests: Sequence[bytes]) -> set[bytes]:
        found = set(self._stored(digests))
        return found | self.features.has([each for each in digests if each not in found]) if self.features else found

    def get(self, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        records = self._stored(digests)
        if self.features and (missing := [digest for digest in digests if digest not in records]):
            for part in batches(missing, self.encoding.rows_at_once):
                if features := self.features.get(part):
                    records |= zip(features, self.encoding.finish(list(features.values())), strict=True)
        return records

    def encode(self, sources: Sequence[ImageSource]) -> list[bytes | str]:
        """For each, the digest of what was decoded, or why it cannot be read."""
        if self.features and self.encoding.keeps_features:
            return self.features.encode(sources)
        outcomes: dict[int, bytes | str] = {}
        for batch in self.encoding.devices.encode(self.encoding.checkpoint.encoder, sources, self.as_features):
            if batch.places:
                self._work.put([digest.hex() for digest in batch.digests], batch.records)
            outcomes |= {**dict(zip(batch.places, batch.digests, strict=True)), **batch.unreadable}
        return [outcomes[place] for place in range(len(sources))]

    def _stored(self, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        records = {}
        if self.kept and self._reuses_rows and digests:
            rows = {item.picture: item.number for item in self.kept.showing(digests) if item.has_record}
            start = self.kept.header.layout.signature_bytes if self.as_features else 0
            records = {
                key: record[start:] for key, record in zip(rows, self.kept.records.read([*rows.values()]), strict=True)
            }
        if missing := [digest for digest in digests if digest not in records]:
            worked = self._work.get([digest.hex() for digest in missing])
            records |= {digest: record for digest, record in zip(missing, worked, strict=True) if record}
        return records


class Identified(NamedTuple):
    """Some files, each with its digest, or with none if it has failed."""

    files: list[Found]
    failures: dict[str, UnreadableImage]
    num_encoded: int


def identified(files: Iterable[Found], pictures: Pictures, cache: EmbeddingCache) -> Iterator[Identified]:
    """Reads the pictures whose digest or record is lacking, and encodes each content once. It reads ahead."""
    digests_by_stamp = Store(cache.index / "work-00000000", _SEGMENT_BYTES)  # so that a stopped update reads none twice

    def read(part: list[Found]) -> tuple[list[Found], dict[str, tuple[ImageSource, str] | UnreadableImage]]:
        remembered = iter(digests_by_stamp.get([str(file.stamp) for file in part if not file.digest]))
        part = [file if file.digest else file._replace(digest=next(remembered) or b"") for file in part]
        known = cache.has([file.digest for file in part if file.digest])
        lacking = (file for file in part if file.digest not in known and (file.name, file.digest) not in cache.removed)
        names = list(dict.fromkeys(file.name for file in lacking))
        return part, dict(zip(names, pictures.open(names), strict=True))

    for part, opened in map_ahead(read, batches(files, pictures.at_once)):
        failures = {name: outcome for name, outcome in opened.items() if isinstance(outcome, UnreadableImage)}
        sources = {name: outcome for name, outcome in opened.items() if isinstance(outcome, tuple)}
        digests = {name: short_digest(digest) for name, (_, digest) in sources.items()}
        waiting, num_encoded = dict(pair for pair in digests.items() if pair not in cache.removed), 0
        while waiting:  # a copy stands in where the first file has changed or failed meanwhile
            known = cache.has(list(waiting.values()))
            waiting = {name: digest for name, digest in waiting.items() if digest not in known}
            names = list({digest: name for name, digest in waiting.items()}.values())
            for name, outcome in zip(
                names, cache.encode([sources[name][0] for name in names]) if names else (), strict=True
            ):
                del waiting[name]
                if isinstance(outcome, str):
                    digests[name], failures[name] = b"", UnreadableImage(name, outcome)
                else:
                    digests[name], num_encoded = outcome, num_encoded + 1
        part = [file._replace(digest=digests.get(file.name, b"")) if file.name in opened else file for file in part]
        if fresh := [file for file in part if file.digest and file.name in opened]:
            digests_by_stamp.put([str(file.stamp) for file in fresh], [file.digest for file in fresh])
        yield Identified(part, failures, num_encoded)
