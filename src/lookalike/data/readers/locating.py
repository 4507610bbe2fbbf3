"""Finding the files that a list names, when its paths are those of its author's machine."""

from collections.abc import Collection, Iterable


def endings(path: str) -> list[str]:
    """From the whole path down to the file's name alone."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def match_endings(listed: Collection[str], files: Iterable[str]) -> dict[str, str]:
    """Each listed path's file: the one with the longest ending in common, if no other path or file ends so too."""
    paths = _by_ending(listed)
    candidates = _by_ending(file for file in files if file.rpartition("/")[2] in paths)
    found = {}
    for path in listed:
        ending = next((ending for ending in endings(path) if ending in candidates), None)
        if ending and (paths[ending] or ending == path) and (file := candidates[ending]):
            found[path] = file
    return found


def _by_ending(paths: Iterable[str]) -> dict[str, str | None]:
    """None for an ending that several share."""
    owners: dict[str, str | None] = {}
    for path in paths:
        for ending in endings(path):
            owners[ending] = None if ending in owners else path
    return owners
