"""Self-contained HTML pages. Everything from a user is escaped."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lookalike.files import replacing
from lookalike.reports.pictures import data_uri, jpeg_uri

_templates = Environment(
    loader=PackageLoader("lookalike.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(jpeg_uri=jpeg_uri, data_uri=data_uri)


def write_page(path: Path, template: str, content: dict[str, Any]) -> None:
    page = _templates.get_template(template).render(content)
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))
