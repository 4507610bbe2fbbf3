"""Numbers and lists, as they stand in a sentence."""

from collections.abc import Sequence


def counted(count: int, thing: str, things: str | None = None) -> str:
    return f"1 {thing}" if count == 1 else f"{count:,} {things or thing + 's'}"


def some_of(names: Sequence[str], most: int = 5) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    *first, last = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else names
    return f"{', '.join(first)} and {last}" if first else last
