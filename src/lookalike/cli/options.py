"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from lookalike.errors import LookalikeError


def _box(text: str) -> Any:
    from lookalike.images.decode import parse_box

    try:
        return parse_box(text)
    except LookalikeError as error:
        raise typer.BadParameter(str(error)) from None


AsJson = Annotated[bool, Option("--json", help="Print JSON, one value a line.")]
LabelSeparator = Annotated[str | None, Option(metavar="SIGN", help="Between several labels in one cell of a table.")]
Allow = Annotated[list[str] | None, Option(metavar="KIND", help="Let a table's cells name s3, https://HOST and so on.")]
Backbone = Annotated[str | None, Option(help="Such as dinov2_base, or siglip2_base to search by text.")]
Checkpoint = Annotated[Path | None, Option(help="A trained model. Without one, no labels are needed.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps. The default is cuda if there is one.")]
Html = Annotated[Path | None, Option(help="Also write a page to this file.")]
Precision = Annotated[
    Literal["auto", "int8", "float32"] | None,
    Option(help="Of the network on a CPU. auto, the default for a new one, takes 8 bits if they find the same hits."),
]
Crops = Annotated[
    list[object] | None,
    Option(
        parser=_box, metavar="LEFT,TOP,RIGHT,BOTTOM", help="Only these pixels. Repeat it for an answer to each box."
    ),
]


def require_page(html: Path | None) -> None:
    if html and (html.suffix.lower() not in (".html", ".htm") or not html.parent.is_dir()):
        raise LookalikeError(f"--html {html} must end in .html, and lie in a folder that exists.")
