"""Self-contained HTML pages. Everything from a user is escaped."""

import base64
import io
import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from PIL import Image

from lookalike.files import write_text

_templates = Environment(
    loader=PackageLoader("lookalike.pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def jpeg_uri(picture: Image.Image) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=80)
    return data_uri(buffer.getvalue(), "image/jpeg")


def with_code(text: str) -> Markup:
    """What stands between backticks becomes code."""
    return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", str(escape(text))))


_templates.filters.update(jpeg_uri=jpeg_uri, data_uri=data_uri, with_code=with_code)


def render(template: str, content: dict[str, Any]) -> str:
    return _templates.get_template(template).render(content)


def write_page(path: Path, template: str, content: dict[str, Any]) -> None:
    write_text(path, render(template, content))
