"""What need not be computed again in each epoch, under a key that covers everything it depends on."""

import hashlib
import inspect
import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lookalike.cache.folder import file_metadata, keep
from lookalike.cache.rows import CachedRows, Quota, finish_writing, image_key, write_soon
from lookalike.checkpoint.schema import describe
from lookalike.files import json_digest
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import Preprocessing, encode_photos
from lookalike.nn.backbones.base import Backbone, OwnNetwork
from lookalike.nn.encoder import Extractor
from lookalike.nn.readouts import LastLayers, Pooled, Readout
from lookalike.nn.trunk import Trunk

# Raise this when the loader or a readout starts to give other values for the same settings.
_VERSION = 2
_SPARE_POOLINGS = ("sum", "spoc", "max", "gem", "crow")


def weights_digest(backbone: Backbone, trunk: Trunk | None = None) -> str:
    digest = hashlib.sha256()
    for name, tensor in (trunk.weights(backbone) if trunk else backbone.state_dict()).items():
        digest.update(name.encode())
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def can_be_cached(extractor: Extractor) -> bool:
    """Not where the features depend on code that the key cannot cover."""
    try:
        _formula(extractor.readout)
    except OSError:  # a function that was typed at a prompt
        return False
    return not isinstance(extractor.backbone, OwnNetwork)


class Plan(NamedTuple):
    """The bytes that a set of images takes in the cache."""

    needed: int
    spare: int  # besides, if they are stored
    capacity: int
    share_stored: float


class FeatureCache:
    """Runs a frozen extractor, and keeps what it gives.

    The backbone is nearly all of the cost. So where `plan` finds quota, a pass also keeps the last
    layers and Lookalike's own poolings, and another model finds its features ready.
    """

    def __init__(self, extractor: Extractor, device: torch.device) -> None:
        self._extractor = extractor
        backbone = extractor.backbone
        precision = str(extractor.dtype_on(device))
        views = [extractor.scales, extractor.turned_weight]
        self._key = json_digest([_VERSION, describe(backbone), weights_digest(backbone), views, precision])
        self._quota = Quota()
        self._batches, self._timings = 0, list[float]()
        self.known = CachedRows(self._readout_key(extractor.readout), extractor.feature_shape())
        self._readouts = {self.known: extractor.readout}

    def plan(self, sample: Sequence[ImageSource], num_images: int) -> Plan:
        """Decides on the spare poolings. Looking the sample up also marks what the data has in the cache as in use."""
        share = _share_stored(self.known, sample)
        spare = self._spare_readouts() if share < 1 else {}
        needed, extra = (num_images * sum(each.bytes_per_image for each in part) for part in ([self.known], spare))
        # Spare poolings may take free quota, but may not push out more than half of what other runs have left.
        fits = (1 - share) * (needed + extra) <= self._quota.free or needed + extra <= self._quota.capacity / 2
        if fits:
            self._readouts |= {cached: spare[cached] for cached in spare if _share_stored(cached, sample) < 1}
        return Plan(needed, extra if fits else 0, self._quota.capacity, share)

    @torch.no_grad()
    def extract(self, images: Tensor, sources: Sequence[ImageSource], digests: Sequence[str]) -> Tensor:
        """`digests` are of the bytes that the images were decoded from."""
        self._batches += 1
        is_timed = self._batches.bit_count() == 1  # seldom, as timing waits for the device
        started = _time_after(images) if is_timed else 0
        outputs = self._extractor.read(images, list(self._readouts.values()))
        if is_timed:
            self._timings.append((_time_after(outputs[-1]) - started) / len(images))
            keep(file_metadata("speed"), [self._key], [str(statistics.median_low(self._timings)).encode()])
        write_soon(dict(zip(self._readouts, outputs, strict=True)), list(map(image_key, sources, digests)), self._quota)
        return outputs[0].clone()

    def seconds_per_image(self) -> float | None:
        """What the backbone took when the cache was filled."""
        if self._timings:
            return statistics.median_low(self._timings)
        (stored,) = file_metadata("speed").get([self._key])
        return float(stored) if stored else None

    def _spare_readouts(self) -> dict[CachedRows, Readout]:
        backbone = self._extractor.backbone
        spare: list[Readout] = [LastLayers(), *map(Pooled, _SPARE_POOLINGS)] if backbone.has_maps else []
        activations, own_key = backbone.probe(), self._readout_key(self._extractor.readout)
        return {
            CachedRows(key, readout(activations).shape[1:]): readout
            for readout in spare
            if (key := self._readout_key(readout)) != own_key
        }

    def _readout_key(self, readout: Readout) -> str:
        return json_digest([self._key, describe(readout), *_formula(readout)])[:24]


class TrunkCache:
    """Runs the frozen stages of a backbone whose others learn, and keeps what they give."""

    def __init__(self, trunk: Trunk, extractor: Extractor, device: torch.device) -> None:
        self.trunk = trunk
        self._extractor = extractor
        self._quota = Quota()
        backbone, precision = extractor.backbone, extractor.precision_on(device)
        key = json_digest([_VERSION, describe(backbone), weights_digest(backbone, trunk), trunk.last, precision])
        self.known = CachedRows(key[:24], trunk.shapes[trunk.last])

    def plan(self, sample: Sequence[ImageSource], num_images: int) -> Plan:
        return Plan(num_images * self.known.bytes_per_image, 0, self._quota.capacity, _share_stored(self.known, sample))

    def extract(self, images: Tensor, sources: Sequence[ImageSource], digests: Sequence[str]) -> Tensor:
        outputs = self.trunk.outputs(self._extractor, images)
        write_soon({self.known: outputs}, list(map(image_key, sources, digests)), self._quota)
        return outputs


class PixelCache:
    """Training pictures as squares of uint8 pixels, so that each is decoded once. Loader workers fill it."""

    def __init__(self, preprocessing: Preprocessing, is_on: bool = True) -> None:
        self._preprocessing = preprocessing
        self._is_on = is_on
        self._quota = Quota()
        side = preprocessing.image_size
        self.known = CachedRows(
            json_digest([_VERSION, "pixels", asdict(preprocessing)])[:24], (3, side, side), np.uint8
        )

    def load(self, sources: Sequence[ImageSource]) -> np.ndarray:
        """(batch, 3, side, side)."""
        rows = self.known.get(sources) if self._is_on else [None] * len(sources)
        missing = [place for place, row in enumerate(rows) if row is None]
        wanted = [[sources[place] for place in missing]] if missing else []
        for batch in encode_photos(np.ascontiguousarray, wanted, self._preprocessing, torch.get_num_threads()):
            if self._is_on:
                keys = list(map(image_key, wanted[0], batch.digests))
                write_soon({self.known: torch.from_numpy(batch.whole())}, keys, self._quota)
                finish_writing()  # a worker may be ended at any time
            for place, row in zip(missing, batch.whole(), strict=True):
                rows[place] = row
        return np.stack(rows)  # type: ignore[arg-type]


def _share_stored(cached: CachedRows, sample: Sequence[ImageSource]) -> float:
    chunks = (sample[start : start + 32] for start in range(0, len(sample), 32))  # whole maps are large
    return sum(row is not None for chunk in chunks for row in cached.get(chunk)) / len(sample)


def _time_after(result: Tensor) -> float:
    result[0].cpu()  # waits until the device has computed it
    return time.perf_counter()


def _formula(readout: Readout) -> list[str]:
    """Poolings are what researchers edit, and an edited one must not find the old one's output."""
    pooled = getattr(readout, "pooled", readout)
    return [inspect.getsource(pooled.function)] if isinstance(pooled, Pooled) else []
