"""Encodes photos with an exported model. It needs ONNX Runtime, Pillow and NumPy, and not Lookalike.

    lookalike export runs/small/model.ckpt model.onnx
    python examples/onnx/encode.py model.onnx rows.npy photo.jpg another.jpg

It gives what `lookalike.load(...).encode` gives for 8-bit sRGB photos. Lookalike's own reader also applies colour
profiles, and puts a transparent picture on a ground. ONNX Runtime sends telemetry unless ORT_DISABLE_TELEMETRY is 1.
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

LEAST_SIDE = 64


def prepared(path: str, recipe: dict) -> np.ndarray:
    """uint8 (3, height, width), as the model takes it."""
    size, method = recipe["image_size"], Image.Resampling[recipe["interpolation"].upper()]
    crop_share = recipe.get("crop_share", 0.875)
    least = round(size / crop_share) if recipe["resize"] == "crop" else size
    photo = Image.open(path)
    photo.draft(None, (least, least))  # a large JPEG is decoded smaller
    photo = ImageOps.exif_transpose(photo).convert("RGB")
    inside = [max(round(size * length / max(photo.size)), 1) for length in photo.size]
    if recipe["resize"] == "keep":
        photo = photo.resize([max(length, min(LEAST_SIDE, size)) for length in inside], method)
    elif recipe["resize"] == "crop":
        side = crop_share * min(photo.size)
        left, top = ((length - side) / 2 for length in photo.size)
        photo = photo.resize((size, size), method, box=(left, top, left + side, top + side))
    elif recipe["resize"] == "pad":
        colour = tuple(round(255 * mean) for mean in recipe["mean"])
        photo = ImageOps.pad(photo.resize(inside, method), (size, size), color=colour)
    else:
        photo = photo.resize((size, size), method)
    return np.asarray(photo).transpose(2, 0, 1)


if __name__ == "__main__":
    model, target, *photos = sys.argv[1:]
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    recipe = json.loads(session.get_modelmeta().custom_metadata_map["lookalike"])["preprocessing"]
    rows = np.concatenate([session.run(None, {"images": prepared(photo, recipe)[None]})[0] for photo in photos])
    np.save(target, rows)
    print(f"{target}: {rows.dtype} {rows.shape}")
