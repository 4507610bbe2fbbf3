"""Fetching a benchmark's files. Nothing reaches the data's folder until it is whole and checked."""

import hashlib
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock

from lookalike.data.datasets.annotations import read_pickle
from lookalike.data.datasets.publishers import RemoteFile, Source
from lookalike.errors import LookalikeError, first_line
from lookalike.terminal import progress_bar

_CHUNK_BYTES = 1 << 20
_TIMEOUT_SECONDS = 60
_ARCHIVES = (".tar", ".tgz", ".tar.gz", ".zip")


def download(source: Source, folder: Path, mirror: str | None = None) -> None:
    """Files that an earlier call finished are passed over, and a broken-off one is resumed."""
    work = folder / ".download"
    work.mkdir(parents=True, exist_ok=True)
    with FileLock(work / "lock"):
        for file in source.files:
            done, part = work / f"{file.name}.done", work / f"{file.name}.part"
            if done.exists():
                continue
            url = f"{mirror.rstrip('/')}/{file.name}" if mirror else file.url
            manual = f"Or get {file.name} from {source.page}, and put its content in {folder / file.into}."
            try:
                _fetch(url, part)
            except (OSError, HTTPException, ValueError) as error:
                raise LookalikeError(
                    f"{url} did not arrive ({first_line(error)}). Run this again to resume. {manual}"
                ) from error
            try:
                _install(file, part, folder / file.into)
            except (ValueError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile, LookalikeError) as error:
                part.unlink()
                raise LookalikeError(
                    f"{url} is not the data ({first_line(error)}). Try again later. {manual}"
                ) from error
            done.touch()
            part.unlink(missing_ok=True)


def _fetch(url: str, part: Path) -> None:
    have = part.stat().st_size if part.exists() else 0
    headers = {"User-Agent": "lookalike", **({"Range": f"bytes={have}-"} if have else {})}
    try:
        response = urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # all of it is here already
        raise
    have = have if response.status == HTTPStatus.PARTIAL_CONTENT else 0
    length = response.headers.get("Content-Length")
    total = None if length is None else have + int(length)
    with response, part.open("ab" if have else "wb") as file, progress_bar(in_bytes=True) as bar:
        task = bar.add_task(part.stem, total=total, completed=have)
        while chunk := response.read1(_CHUNK_BYTES):
            file.write(chunk)
            bar.advance(task, len(chunk))
    if total is not None and part.stat().st_size < total:
        raise ConnectionError(f"it broke off after {part.stat().st_size:,} of {total:,} bytes")


def _install(file: RemoteFile, part: Path, target: Path) -> None:
    with part.open("rb") as content:
        start = content.read(100).strip()
        if not start or start.startswith(b"<"):
            raise ValueError("it is a web page" if start else "it is empty")
        content.seek(0)
        if file.md5 and hashlib.file_digest(content, "md5").hexdigest() != file.md5:
            raise ValueError("its checksum is not the published one")
    with tempfile.TemporaryDirectory(dir=part.parent) as name:
        staging = Path(name, "content")  # a folder of its own, as a temporary one is private
        staging.mkdir()
        if file.name.endswith(_ARCHIVES):
            _unpack(part, staging)
        else:
            if file.name.endswith(".pkl"):
                read_pickle(part)
            shutil.copy(part, staging / file.name)
        if file.inner_archive:
            _unpack(staging / file.inner_archive, staging)
            (staging / file.inner_archive).unlink()
        shutil.copytree(staging, target, copy_function=shutil.move, dirs_exist_ok=True)


def _unpack(archive: Path, folder: Path) -> None:
    """Neither reader lets a member land outside `folder`."""
    if zipfile.is_zipfile(archive) and not tarfile.is_tarfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(folder)
    else:
        with tarfile.open(archive) as tarred:
            tarred.extractall(folder, filter="data")
