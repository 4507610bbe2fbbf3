"""Files behind an address, through fsspec. Credentials come from each back end's usual places, and go nowhere else."""

import errno
import functools
import posixpath
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import unquote

from lookalike.data.sources.addresses import as_sent, is_address, is_web, without_secrets
from lookalike.errors import LookalikeError

MOST_PICTURE_BYTES = 100_000_000
SECONDS_TO_WAIT, SECONDS_FOR_A_PICTURE = 20, 120
FETCHES_AT_ONCE = 32
PAUSES = (0.5, 2.0)  # seconds, before the second try and the third

LOCAL = "file"

_STATE_KEYS = ("size", "ETag", "etag", "generation", "LastModified", "Last-Modified", "last_modified", "mtime")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_BLOCK_BYTES = 2**23

Result = TypeVar("Result")


class Unreachable(OSError):
    """It may well be there, and work next time."""


def allowed_by(allow: Iterable[str] | str) -> list[str]:
    """From what a user gave, also with commas."""
    allowed = [kind.strip() for each in ([allow] if isinstance(allow, str) else allow) for kind in str(each).split(",")]
    for kind in allowed:
        import fsspec

        if kind.partition("://")[0].lower() not in fsspec.available_protocols():
            raise LookalikeError(
                f"allow={without_secrets(kind)} is no kind of address. Give one such as s3, https or https://cdn.example."
            )
    return allowed


@dataclass(frozen=True)
class Remote:
    """`allowed` are kinds of address, such as `s3`, and beginnings of addresses, such as `https://cdn.example/`."""

    allowed: Sequence[str] = ()

    def allows(self, address: str) -> bool:
        scheme, _, rest = without_secrets(address).partition("://")
        place = f"{scheme.lower()}://{posixpath.normpath(unquote(rest))}/"
        beginnings = tuple(f"{each.rstrip('/')}/" if "://" in each else f"{each.lower()}://" for each in self.allowed)
        return "::" not in re.sub(r"\[.*?]", "", address) and place.startswith(beginnings)

    def state(self, address: str) -> tuple[object, ...]:
        """Changes whenever the file does."""
        return state_of(self._retried(address, lambda files: files.info(as_sent(address))))

    def read(self, address: str) -> bytes:
        """A picture."""

        def fetch(files: Any) -> bytes:
            if not is_web(address):
                return files.cat_file(address, start=0, end=MOST_PICTURE_BYTES + 1)
            content, deadline = bytearray(), time.monotonic() + SECONDS_FOR_A_PICTURE
            with files.open(as_sent(address), block_size=0, size=1) as stream:  # with a size, it asks for none first
                while len(content) <= MOST_PICTURE_BYTES and (part := stream.read(2**20)):
                    content += part
                    if time.monotonic() > deadline:
                        raise TimeoutError
            return bytes(content)

        if len(content := self._retried(address, fetch)) > MOST_PICTURE_BYTES:
            raise OSError(errno.EFBIG, f"it is larger than the limit of {MOST_PICTURE_BYTES / 1e6:g} MB for a fetch")
        return content

    def open(self, address: str) -> BinaryIO:
        """A table or a shard. A web server need not give parts of a file, so that is fetched whole."""
        if is_web(address):
            return _downloaded(self, address, self.state(address))[1].open("rb")
        return self._retried(address, lambda _: self.files(address).open(address, block_size=_BLOCK_BYTES))

    def download(self, address: str, target: Path) -> None:
        self._retried(address, lambda files: files.get_file(as_sent(address), str(target)))

    def walk(self, folder: str) -> Iterator[tuple[str, tuple[object, ...]]]:
        """Each file below it, by its relative name, with its state. For a file, nothing."""
        start = self.files(folder)._strip_protocol(as_sent(folder)).rstrip("/") + "/"
        found = self._retried(folder, lambda files: files.find(as_sent(folder), detail=True))
        while found:
            name, about = found.popitem()
            if name.startswith(start) and about["type"] == "file":
                yield unquote(name[len(start) :]) if is_web(folder) else name[len(start) :], state_of(about)

    def files(self, address: str, tries: int = len(PAUSES) + 1) -> Any:
        """Its fsspec file system, which tries each request so many times, such as a write or a read of a block."""
        return _file_system(address.partition("://")[0].lower(), Remote(tuple(self.allowed)), tries)

    def _retried(self, address: str, work: Callable[[Any], Result]) -> Result:
        """The back ends' own messages may quote a signed address, so only their kind is passed on."""
        files, shown = self.files(address, tries=1), without_secrets(address)
        for pause in (*PAUSES, None):
            try:
                return work(files)
            except Exception as error:  # each back end has exceptions of its own
                cause = error.__cause__ if isinstance(error, FileNotFoundError) and is_web(address) else None
                status = getattr(cause := cause or error, "status", None)
                if status in (404, 410) or isinstance(cause, FileNotFoundError):
                    raise FileNotFoundError(errno.ENOENT, "No such file", shown) from None
                is_refusal = (
                    status in (401, 403) or isinstance(cause, PermissionError) or "Credentials" in type(cause).__name__
                )
                if is_refusal or isinstance(cause, _LedAway) or pause is None:
                    reason = (
                        f"The server answered {status}"
                        if status
                        else f"It could not be fetched ({type(cause).__name__})"
                    )
                    reason = "Access was refused: check the credentials" if is_refusal else reason
                    raise Unreachable(errno.EIO, str(cause) if isinstance(cause, _LedAway) else reason, shown) from None
                time.sleep(pause)
        raise AssertionError


@contextmanager
def reaching(address: object) -> Iterator[None]:
    """For a source as a whole."""
    try:
        yield
    except OSError as error:
        if not is_address(address):
            raise
        raise LookalikeError(f"{error.filename or address}: {error.strerror}. Check the address.") from None


def state_of(about: Mapping[str, Any]) -> tuple[object, ...]:
    return tuple(str(about[key]) for key in _STATE_KEYS if about.get(key) is not None)


class _LedAway(Exception):
    pass


@functools.cache
def _file_system(scheme: str, remote: Remote, tries: int) -> Any:
    try:
        import fsspec

        options: dict[str, Any] = {"use_listings_cache": False}
        if scheme in ("s3", "s3a"):
            limits = {
                "connect_timeout": SECONDS_TO_WAIT,
                "read_timeout": SECONDS_TO_WAIT,
                "retries": {"max_attempts": 0},
            }
            options["config_kwargs"] = limits | {"max_pool_connections": FETCHES_AT_ONCE}
        elif scheme in ("gs", "gcs"):
            options["requests_timeout"] = SECONDS_FOR_A_PICTURE
        elif scheme in ("http", "https"):
            options |= {"client_kwargs": _web_options(remote), "encoded": True}
        files = fsspec.filesystem(scheme, skip_instance_cache=True, **options)
    except ImportError as error:
        fix = f"pip install 'lookalike[{_EXTRAS[scheme]}]'" if scheme in _EXTRAS else str(error)
        raise LookalikeError(f"An address that starts with {scheme}:// needs its back end: {fix}") from error
    except ValueError:
        raise LookalikeError(f"fsspec knows no address that starts with {scheme}. Give one such as s3://.") from None
    files.retries = tries
    return files


def _web_options(remote: Remote) -> dict[str, Any]:
    import aiohttp

    async def stay_within(request: Any, send: Any) -> Any:
        if not remote.allows(str(request.url)):
            raise _LedAway(f"It leads on to {request.url.scheme}://{request.url.host}, which is not allowed")
        return await send(request)

    timeout = aiohttp.ClientTimeout(sock_connect=SECONDS_TO_WAIT, sock_read=SECONDS_TO_WAIT)
    return {"timeout": timeout, "trust_env": True, "middlewares": (stay_within,)}


@functools.lru_cache(2)
def _downloaded(remote: Remote, address: str, state: object) -> tuple[object, Path]:
    """The file lasts as long as the first value."""
    folder = tempfile.TemporaryDirectory()
    remote.download(address, target := Path(folder.name, "file"))
    return folder, target
