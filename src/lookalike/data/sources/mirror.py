"""Training reads each picture many times, and in any order. So those that are no local files go into the cache."""

import os
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from lookalike.cache.folder import file_metadata, file_state, keep, part_folder
from lookalike.data.sources.photo_list import PhotoList
from lookalike.data.sources.source import Source
from lookalike.files import bytes_digest, replacing
from lookalike.images.decode import UnreadableImage
from lookalike.terminal import progress_bar
from lookalike.threads import batches

_LONGEST_NAME = 200


def on_disk(source: Source) -> PhotoList:
    """Its photos, each as a local file. One that cannot be fetched is skipped, and tried again next time."""
    rows, pictures = source.whole(), source.pictures
    listed = PhotoList.of(Path(pictures.root), rows)
    wanted = {name: stamp for name, stamp in zip(rows.names, rows.stamps, strict=True) if not pictures.is_local(name)}
    if not wanted:
        return listed
    origin = pictures.root.resolve() if isinstance(pictures.root, Path) else pictures.root
    (root := part_folder("pictures") / bytes_digest(os.fsencode(origin))[:16]).mkdir(parents=True, exist_ok=True)
    copies, failures = file_metadata("copies"), dict[str, str]()
    with FileLock(root / ".lock"), progress_bar() as bar:
        task = bar.add_task("Fetching", total=len(wanted))
        for part in batches(wanted, pictures.at_once):
            stamps = dict(zip(part, pictures.completed_stamps(part, [wanted[name] for name in part]), strict=True))
            failures |= {name: stamp.reason for name, stamp in stamps.items() if isinstance(stamp, UnreadableImage)}

            def key(name: str) -> str:
                return f"{stamps[name]} {file_state(root / _file_name(name))}"  # noqa: B023

            names = [name for name in stamps if name not in failures]
            lacking = [name for name, known in zip(names, copies.get(list(map(key, names))), strict=True) if not known]
            for name, opened in zip(lacking, pictures.open(lacking), strict=True):
                if isinstance(opened, UnreadableImage):
                    failures[name] = opened.reason
                    continue
                (path := root / _file_name(name)).parent.mkdir(parents=True, exist_ok=True)
                with replacing(path) as file:
                    file.write(opened[0].content)  # type: ignore[arg-type]
                keep(copies, [key(name)], [b"1"])
            bar.advance(task, len(part))
    entries = [
        photo._replace(
            name=_file_name(photo.name) if photo.name in wanted else str(Path(pictures.locate(photo.name)).absolute()),
        )
        for photo in listed.entries
        if photo.name not in failures
    ]
    return PhotoList(root, entries, replace(listed.notes, skipped={**listed.notes.skipped, **failures}))


def _file_name(name: str) -> str:
    """It stays below its folder, whatever a table or a shard calls it."""
    parts = (
        quote(part, safe=" #(),+=@", errors="surrogateescape") if part.isascii() else part.replace("\\", "%5C")
        for part in name.split("/")
        if part
    )
    return "/".join(
        bytes_digest(os.fsencode(part))[:32] if part in (".", "..") or len(os.fsencode(part)) > _LONGEST_NAME else part
        for part in parts
    )
