"""Addresses as text: what of one may be shown and stored, and how it is sent."""

import posixpath
import re
from urllib.parse import quote, urlsplit

from lookalike.errors import LookalikeError
from lookalike.files import bytes_digest
from lookalike.images.formats import IMAGE_SUFFIXES

_ADDRESS = re.compile(r"[A-Za-z][A-Za-z0-9+]+(://|::)")
# These lists only decide which addresses are of one picture. No query is stored, whatever its names.
_CLOUD_SIGNATURE = re.compile(
    r"x-(amz|goog|oss)-(algorithm|credential|date|expires|signedheaders|signature[\w-]*|security-token|content-sha256)"
    r"|(aws|oss)accesskeyid|googleaccessid|key-pair-id|signature|expires|policy",
    re.IGNORECASE,
)
_OTHER_SIGNATURE = re.compile(
    r"(access_|__)?token(__)?|hdnts|auth_key|jwt|hmac|sig|s[eptrv]|spr|sk(oid|tid|[tesv])", re.IGNORECASE
)
_KEPT_AS_TYPED = "%/:=&?~#+!$,;'@()*[]"


def is_address(text: object) -> bool:
    return isinstance(text, str) and _ADDRESS.match(text) is not None


def is_web(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def without_secrets(address: str) -> str:
    """The address without a user, a password or a query."""
    return re.sub(r"(?<=://)[^/]*@", "", address.partition("?")[0], count=1)


def name_of_address(address: str) -> str:
    """What is stored of a picture's address. Its query may hold a secret, so only a digest of that is kept.

    The digest leaves out a signature, so that a picture keeps its name when it is signed anew. Where the path names
    no picture file, a token may be what names the picture, and then counts.
    """
    place, query = without_secrets(address), address.partition("?")[2]
    signatures = (_CLOUD_SIGNATURE, _OTHER_SIGNATURE) if place.lower().endswith(IMAGE_SUFFIXES) else (_CLOUD_SIGNATURE,)
    parts = [
        part for part in query.split("&") if not any(each.fullmatch(part.partition("=")[0]) for each in signatures)
    ]
    telling = "&".join(filter(None, parts))
    return f"{place}?{bytes_digest(telling.encode(errors='surrogatepass'))[:16]}" if telling else place


def as_sent(address: str) -> str:
    """A web address with its blanks and accents escaped, and nothing else changed: that would break a signature."""
    if not is_web(address):
        return address
    from yarl import URL

    origin = "/".join(address.partition("?")[0].split("/", 3)[:3])
    return f"{URL(origin)}{quote(address[len(origin) :], _KEPT_AS_TYPED, errors='surrogateescape')}"


def joined(folder: str, name: str) -> str:
    """The address of a file in a folder. It stays on the folder's host, or in its bucket."""
    scheme, host, path = urlsplit(folder)[:3]
    below = posixpath.join(path, quote(name) if is_web(folder) else name).lstrip("/")
    return f"{scheme}://{host}{posixpath.normpath(f'/{below}')}"


def place_of(source: object) -> str | None:
    """A source's address, or None for a path."""
    if not is_address(source) or not isinstance(source, str):
        return None
    if without_secrets(source) != source.rstrip("?"):
        raise LookalikeError(
            f"The address of {without_secrets(source)} may hold a credential, which would be stored with the results. "
            "Leave it out, and give it in the usual way: AWS_ACCESS_KEY_ID and the like, or a .netrc file."
        )
    return source
