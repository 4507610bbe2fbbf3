"""`lookalike match`."""

from pathlib import Path

from lookalike.backbones import create_backbone
from lookalike.backbones.factory import DEFAULT_BACKBONE
from lookalike.data.images import ImageSource
from lookalike.errors import LookalikeError, require_count
from lookalike.evaluation.matching import match_three_ways
from lookalike.reports.matches import draw_matches
from lookalike.terminal import say

_PICTURE_SIZE, _NETWORK_SIZE = 640, 448


def match(first: Path, second: Path, output: Path, count: int, backbone: str | None, weights: str) -> None:
    require_count("--count", count)
    if output.suffix.lower() not in (".png", ".jpg", ".svg", ".pdf"):
        raise LookalikeError(f"--output {output} must end in .png, .jpg, .svg or .pdf.")
    if output.resolve() in (first.resolve(), second.resolve()):
        raise LookalikeError(f"--output {output} is one of the two photos. Choose another name.")
    pictures = [ImageSource(path).load(_PICTURE_SIZE) for path in (first, second)]
    for picture in pictures:
        picture.thumbnail((_PICTURE_SIZE, _PICTURE_SIZE))
    network = create_backbone(backbone or DEFAULT_BACKBONE, weights, _NETWORK_SIZE)
    draw_matches(output, pictures[0], pictures[1], match_three_ways(pictures[0], pictures[1], network, count))
    say(f"Wrote {output}.")
