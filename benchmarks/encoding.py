"""Images a second, from files to features, beside the plain loop that timm and transformers document.

    python benchmarks/encoding.py --json
    python benchmarks/encoding.py --photos PHOTOS     # class sub-folders also give the cost in mAP

Without --photos, the demo's photographs are enlarged to a phone's 12 megapixels.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from measuring import show
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from lookalike.data.batches import Batches
from lookalike.data.datasets.demo import Demo
from lookalike.data.records import Records
from lookalike.data.sources.folder import read_folder
from lookalike.evaluation.measures import step_ap
from lookalike.nn.backbones import create_backbone
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Extractor
from lookalike.nn.readouts import Pooled

BATCH_SIZE = 16
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

Encode = Callable[[np.ndarray], Tensor]


def ours(backbone: Backbone, records: Records) -> Encode:
    extractor, batches = Extractor(backbone, Pooled()).eval(), Batches(records, backbone.preprocessing)
    return lambda ids: extractor(batches[ids].to(DEVICE).images).cpu()


def plain(backbone: Backbone, records: Records) -> Encode:
    """One thread decodes whole files, and the library's own network runs in float32."""
    from torchvision import transforms

    recipe, network = backbone.preprocessing, backbone.network
    resize = transforms.Resize([recipe.image_size] * 2, transforms.InterpolationMode(recipe.interpolation))
    prepare = transforms.Compose([resize, transforms.ToTensor(), transforms.Normalize(recipe.mean, recipe.std)])

    def encode(ids: np.ndarray) -> Tensor:
        pixels = torch.stack([prepare(Image.open(records.root / records.name(i)).convert("RGB")) for i in ids])
        if hasattr(network, "forward_features"):
            return normalize(network.forward_features(pixels.to(DEVICE)).mean(dim=(2, 3))).cpu()
        return normalize(network(pixels.to(DEVICE)).last_hidden_state[:, 1:].mean(dim=1)).cpu()

    return encode


@torch.no_grad()
def measure(name: str, records: Records) -> dict[str, float | str]:
    backbone = create_backbone(name).to(DEVICE)
    contestants = {"ours": ours(backbone, records), "plain": plain(backbone, records)}
    seconds, features = dict.fromkeys(contestants, 0.0), {who: [] for who in contestants}
    for encode in contestants.values():
        encode(np.arange(2))
    for ids in np.array_split(np.arange(len(records)), -(-len(records) // BATCH_SIZE)):
        for who, encode in contestants.items():
            start = time.perf_counter()
            features[who].append(encode(ids))
            seconds[who] += time.perf_counter() - start
    figures: dict[str, float | str] = {f"{who}_images_per_second": len(records) / seconds[who] for who in seconds}
    figures["speedup"] = seconds["plain"] / seconds["ours"]
    figures["precision"] = str(Extractor(backbone, Pooled()).dtype_on(DEVICE))
    if records.class_names:
        scores = {who: mean_ap(features[who], records.labels) for who in contestants}
        figures |= {"map": scores["ours"], "map_cost": scores["plain"] - scores["ours"]}
    return figures


def mean_ap(parts: Sequence[Tensor], labels: np.ndarray) -> float:
    vectors = torch.cat(list(parts))
    others = (vectors @ vectors.T).fill_diagonal_(-2).argsort(descending=True)[:, :-1].numpy()
    rows = [np.flatnonzero(hits) for hits in labels[others] == labels[:, None]]
    return float(np.mean([step_ap(ranks, len(ranks)) for ranks in rows if len(ranks)]))


def write_phone_photos(folder: Path) -> None:
    """Enlarged pictures are smooth and decode too easily, so they get a sensor's noise."""
    demo = Demo().dataset
    noise = np.random.default_rng(0).normal(0, 3, (3000, 4000, 1)).astype(np.int16)
    for image in demo.query.reshape(-1, 10)[:, :4].ravel().tolist():
        pixels = np.asarray(demo.records.source(image).load().resize((4000, 3000))) + noise
        path = folder / demo.records.name(image)
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=92)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.photos is None:
            write_phone_photos(Path(scratch))
        listed = read_folder(options.photos or Path(scratch))
        records = Records.of(listed.root, list(listed.photos), [photo.label for photo in listed.photos.values()])
        figures = {name: measure(name, records) for name in ("resnet18.a1_in1k", "facebook/dinov2-small")}
    show({"images": len(records), "device": DEVICE.type, "threads": torch.get_num_threads(), **figures}, options.json)


if __name__ == "__main__":
    main()
