"""Who may ask what, and what they are shown of this machine."""

import hmac
import ipaddress
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from fastapi import HTTPException, Request

from lookalike.data.sources.text_files import read_lines
from lookalike.errors import LookalikeError

_OWN_NAMES = ("localhost", "127.0.0.1", "::1")
_FROM_A_PROXY = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "via")
_ORIGIN = re.compile(r"https?://[^/\s*]+")
_FOLDERS = re.compile(r"(?<![\w.:/])(/|[A-Za-z]:\\)([^\s/\\]+[/\\])+")


def read_keys(file: Path) -> list[str]:
    """One a line, so that a new key can stand beside the old one for a while."""
    if not (lines := read_lines(file)):
        raise LookalikeError(f"{file} holds no key. Make one with: openssl rand -hex 32 > {file}")
    for number, key in lines:
        if not re.fullmatch(r"[!-~]+", key):
            raise LookalikeError(f"{file}, line {number} has a blank or a letter outside ASCII. Give one key a line.")
    return [key for _, key in lines]


@dataclass(frozen=True)
class Access:
    """
    Attributes:
        is_open: it may do without a key.
        host_names: if there are any, a request for another is refused, so that no web page reaches it under its own.
        origins: web sites whose pages may call it.
        read_keys: may search, and not change.
        shows_paths: whether callers on this machine are shown its paths.
    """

    keys: Sequence[str] = ()
    is_writable: bool = False
    is_open: bool = False
    host_names: Sequence[str] = ()
    origins: Sequence[str] = ()
    read_keys: Sequence[str] = ()
    shows_paths: bool = False

    def on(self, host: str, *, is_loopback: bool) -> Self:
        """For a server that listens there, unless that would be careless."""
        if self.is_writable and self.read_keys and not {*self.keys} - {*self.read_keys}:
            raise LookalikeError("--writable needs a key that may change. Give one of its own in --api-key-file FILE.")
        if not (self.keys or self.read_keys or self.is_open) and (self.is_writable or not is_loopback):
            danger = "--writable lets every caller change" if self.is_writable else f"--host {host} lets others see"
            raise LookalikeError(f"{danger} the photos. Give --api-key-file FILE, or --open if that is meant.")
        origins = [origin.lower().rstrip("/") for origin in self.origins]
        if wrong := next((origin for origin in origins if not _ORIGIN.fullmatch(origin)), None):
            raise LookalikeError(f"--allow-origin {wrong} names no site. Give one such as https://shop.example.")
        names = [name.lower() for name in (*_OWN_NAMES, host, *self.host_names)]
        return replace(self, host_names=names if is_loopback or self.host_names else (), origins=origins)

    async def require_known_host(self, request: Request) -> None:
        if self.host_names and (name := request.url.hostname) not in self.host_names:
            raise HTTPException(400, f"This server is not known as {name}. Start it with --allow-host {name}.")

    async def require_key(self, request: Request) -> None:
        if (keys := [*self.keys, *self.read_keys]) and not _has_one_of(request, keys):
            cause = "The API key is wrong." if "authorization" in request.headers else "This server needs its API key."
            raise HTTPException(401, f"{cause} Send it as Authorization: Bearer KEY.", {"WWW-Authenticate": "Bearer"})

    async def require_writable(self, request: Request) -> None:
        if not self.is_writable:
            raise HTTPException(405, "This server only reads. Start it with --writable.", {"Allow": "GET"})
        if _has_one_of(request, self.read_keys):
            raise HTTPException(403, "This key may only search. Send one of --api-key-file's.")

    def shows_paths_to(self, request: Request) -> bool:
        return self.shows_paths and _is_local(request)


def _has_one_of(request: Request, keys: Sequence[str]) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    is_right = [hmac.compare_digest(given.strip().encode(), key.encode()) for key in keys]
    return scheme.lower() == "bearer" and any(is_right)


def _is_local(request: Request) -> bool:
    """A proxy that says it is one is no local caller, and nor is another site's page in this machine's browser."""
    is_own_page = request.headers.get("origin") in (None, f"{request.url.scheme}://{request.url.netloc}")
    is_direct = request.url.hostname in _OWN_NAMES and not any(name in request.headers for name in _FROM_A_PROXY)
    with suppress(ValueError):
        return (
            is_own_page and is_direct and bool(request.client and ipaddress.ip_address(request.client.host).is_loopback)
        )
    return False


def is_path_of_this_machine(name: str) -> bool:
    return os.path.isabs(name)  # noqa: PTH117


def without_folders(message: str, folders: Sequence[Path]) -> str:
    """The known `folders` may have blanks in their names."""
    for folder in folders:
        message = message.replace(f"{folder.parent}{os.sep}", "")
    return _FOLDERS.sub("", message)
