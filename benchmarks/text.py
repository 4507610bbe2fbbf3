"""Search by text, beside transformers' own pipeline in float32. The queries are the names of the photos' folders.

python benchmarks/text.py photos --json
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from measuring import show
from PIL import Image
from sklearn.metrics import average_precision_score
from transformers import AutoModel, AutoProcessor

from lookalike import PhotoIndex, list_images, update_index
from lookalike.nn.backbones import full_name
from lookalike.threads import chunks


@torch.no_grad()
def by_transformers(backbone: str, texts: list[str], paths: list[Path]) -> np.ndarray:
    model, processor = AutoModel.from_pretrained(backbone).eval(), AutoProcessor.from_pretrained(backbone)
    length = model.config.text_config.max_position_embeddings
    tokens = processor(
        text=[text.lower() for text in texts], padding="max_length", max_length=length, return_tensors="pt"
    )
    words = model.get_text_features(input_ids=tokens["input_ids"]).pooler_output
    batches = (
        processor(images=[Image.open(path).convert("RGB") for path in part], return_tensors="pt")
        for part in chunks(paths, 4)
    )
    pictures = torch.cat([model.get_image_features(**batch).pooler_output for batch in batches])
    return (words @ torch.nn.functional.normalize(pictures).T).numpy()


def by_index(index: Path, texts: list[str], names: list[str]) -> np.ndarray:
    opened = PhotoIndex(index)
    answers = ({hit.name: hit.score for hit in opened.search_text(text, len(names))} for text in texts)
    return np.array([[scores[name] for name in names] for scores in answers])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--backbone", default="siglip2_base")
    parser.add_argument("--bytes", type=int, default=64)
    parser.add_argument("--index", type=Path, help="one to use again. It ends up compressed.")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    names = list_images(options.photos)
    classes, labels = np.unique([Path(name).parent.name for name in names], return_inverse=True)
    texts = [f"a photo of a {name.replace('_', ' ')}" for name in classes]
    scores = {
        "transformers": by_transformers(full_name(options.backbone), texts, [options.photos / name for name in names])
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, size in {"floats": None, "bytes": options.bytes}.items():
            update_index(options.photos, index := options.index or Path(scratch), backbone=options.backbone, bytes=size)
            scores[name] = by_index(index, texts, names)
    figures = {
        name: float(np.mean([average_precision_score(labels == label, row) for label, row in enumerate(table)]))
        for name, table in scores.items()
    }
    show({"photos": len(names), "texts": len(texts), "map": figures}, options.json)


if __name__ == "__main__":
    main()
