"""Files with checksums, and how a damaged index is reported."""

import hashlib
import operator
import re
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

import xxhash

from lookalike.errors import LookalikeError, first_line
from lookalike.files import replacing

DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, FileNotFoundError)
FOREIGN_SIGNATURES = "its signatures are not its encoder's"
DATA_FILE = re.compile(
    r"(encoder|extractor|head|codebook|coder|text|tokenizer|photos|signatures|features|gallery|calibration|journal|work)"
    r"-[0-9a-f]{8}(-[0-9a-f]+)?"
    r"(\.(ckpt|onnx|npz|json|bin|sqlite|sqlite-journal))?"
)

_BYTES_AT_ONCE = 2**22


class Damaged(LookalikeError):
    pass


def damaged(index: Path, cause: str) -> Damaged:
    return Damaged(
        f"The index {index} is damaged ({cause}). Run `lookalike restore` on a backup, or delete it and index again."
    )


@contextmanager
def reading(index: Path) -> Iterator[None]:
    """Whatever does not make sense in here is the index's damage."""
    try:
        yield
    except MemoryError:
        raise LookalikeError(f"The index {index} does not fit into the free memory.") from None
    except DAMAGE as error:
        cause = f"{Path(error.filename).name} is missing" if isinstance(error, OSError) else first_line(error)
        raise damaged(index, cause.split(". ")[0]) from error


def new_name(kind: str, suffix: str) -> str:
    return f"{kind}-{secrets.token_hex(4)}{suffix}"


@dataclass(frozen=True)
class StoredFile:
    """The first `size` bytes of a file in the index's folder, and their CRC-32. Damage is a ValueError.

    Attributes:
        digest: the XXH3 of a whole file that never grows. It is read several times as fast as the CRC-32.
    """

    name: str
    size: int = 0
    checksum: int = 0
    digest: str = ""

    def __post_init__(self) -> None:
        if not DATA_FILE.fullmatch(self.name) or operator.index(self.size) < 0:
            raise ValueError("no file of an index")

    @classmethod
    def measured(cls, index: Path, name: str) -> Self:
        stored, digest = cls(name), xxhash.xxh3_64()
        with (index / name).open("rb") as file:
            while part := file.read(_BYTES_AT_ONCE):
                stored = stored.extended(part)
                digest.update(part)
        return cls(name, stored.size, stored.checksum, digest.hexdigest())

    @classmethod
    def written(cls, index: Path, name: str, content: bytes) -> Self:
        with replacing(index / name) as file:
            file.write(content)
        return cls(name).extended(content)

    def extended(self, content: bytes) -> Self:
        return type(self)(self.name, self.size + len(content), zlib.crc32(content, self.checksum))

    def parts(self, file: BinaryIO, known: "StoredFile | None" = None) -> Iterator[bytes]:
        """Its content after what is `known`. Trust it only once the last part has come."""
        read = known or StoredFile(self.name)
        file.seek(read.size)
        while part := file.read(min(_BYTES_AT_ONCE, self.size - read.size)):
            read = read.extended(part)
            yield part
        if (read.size, read.checksum) != (self.size, self.checksum):
            raise ValueError(f"{self.name} is cut off" if read.size < self.size else f"{self.name} has been changed")

    def read(self, index: Path, known: "StoredFile | None" = None) -> bytes:
        with (index / self.name).open("rb") as file:
            return b"".join(self.parts(file, known))

    def verify(self, index: Path) -> None:
        with (index / self.name).open("rb") as file:
            if not self.digest or hashlib.file_digest(file, xxhash.xxh3_64).hexdigest() != self.digest:  # type: ignore[arg-type]
                for _ in self.parts(file):  # which says what is wrong
                    pass

    def verify_content(self, content: Any) -> None:
        is_whole = (
            xxhash.xxh3_64_hexdigest(content) == self.digest if self.digest else zlib.crc32(content) == self.checksum
        )
        if not is_whole:
            raise ValueError(f"{self.name} has been changed")
