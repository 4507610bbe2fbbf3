"""What need not be encoded again: the index's own rows, and the work of an update that has not been committed."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from lookalike.collection.encoding import Encoding
from lookalike.collection.rewriting import kept_since
from lookalike.collection.signature_file import pack
from lookalike.collection.snapshot import Snapshot
from lookalike.search import Signatures
from lookalike.store import Store

_SEGMENT_BYTES = 2**28


class Known:
    """Records by the digest of a file's content. They are features while `encoding` is fitting.

    Args:
        kept: the index so far, if its rows are of this encoding.
    """

    def __init__(self, index: Path, encoding: Encoding, kept: Snapshot | None) -> None:
        self.encoding = encoding
        self.has_new_rows = False
        self.kept_since = kept_since()  # fixed, so that no row expires in the middle of an update
        self._index = index
        self._kept = kept

    @cached_property
    def _work(self) -> Store:
        """Named by the encoding, so that another model's work is never mixed in."""
        return Store(self._index / f"work-{self.encoding.key}", _SEGMENT_BYTES)

    def get(self, digests: Sequence[bytes]) -> list[bytes | None]:
        records: list[bytes | None] = [None] * len(digests)
        if kept := self._kept:
            rows = kept.catalogue.rows_of(digests, self.kept_since)
            records = [None if row is None else kept.records[-1][row].tobytes() for row in rows]
        if missing := [place for place, record in enumerate(records) if record is None]:
            for place, record in zip(missing, self._work.get([digests[at].decode() for at in missing]), strict=True):
                records[place] = record
                self.has_new_rows |= record is not None
        return records

    def joined(self, digests: Sequence[bytes]) -> bytes:
        return b"".join(record or b"" for record in self.get(digests))

    def put(self, digests: Sequence[bytes], values: Signatures) -> None:
        self._work.put([digest.decode() for digest in digests], [record.tobytes() for record in pack(values)])
