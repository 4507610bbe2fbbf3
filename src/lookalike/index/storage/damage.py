"""How a damaged index is reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lookalike.errors import LookalikeError, first_line

DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, FileNotFoundError)
FOREIGN_SIGNATURES = "its signatures are not its encoder's"


class Damaged(LookalikeError):
    pass


def damaged(index: Path, cause: str) -> Damaged:
    return Damaged(f"The index {index} is damaged ({cause}). Restore it, or delete it and index again.")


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
