"""Features on disk, under a key that covers everything they depend on."""

import hashlib
import inspect
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lookalike.backbones import Backbone
from lookalike.backbones.own_network import OwnNetwork
from lookalike.cache import facts, keep
from lookalike.data.images import ImageSource
from lookalike.encoders.description import describe
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.readouts import LastLayers, Pooled, Readout
from lookalike.features.room import Room
from lookalike.features.storage import CachedFeatures, image_key, write_soon
from lookalike.files import json_digest

# Raise this when the loader or a readout starts to give other values for the same settings.
_VERSION = 2
_SPARE_POOLINGS = ("sum", "spoc", "max", "gem", "crow")


def weights_digest(backbone: Backbone) -> str:
    digest = hashlib.sha256()
    for name, tensor in backbone.state_dict().items():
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

    The backbone is nearly all of the cost. So where `plan` finds room, a pass also keeps the last
    layers and Lookalike's own poolings, and another model finds its features ready.
    """

    def __init__(self, extractor: Extractor, device: torch.device) -> None:
        self._extractor = extractor
        backbone = extractor.backbone
        precision = str(extractor.dtype_on(device))
        views = [extractor.scales, extractor.turned_weight]
        self._key = json_digest([_VERSION, describe(backbone), weights_digest(backbone), views, precision])
        self._room = Room()
        self._batches, self._timings = 0, list[float]()
        self.known = CachedFeatures(self._readout_key(extractor.readout), extractor.feature_shape())
        self._readouts = {self.known: extractor.readout}

    def plan(self, sample: Sequence[ImageSource], num_images: int) -> Plan:
        """Decides on the spare poolings. Looking the sample up also marks what the data has in the cache as in use."""
        share = _share_stored(self.known, sample)
        spare = self._spare_readouts() if share < 1 else {}
        needed, extra = (num_images * sum(each.bytes_per_image for each in part) for part in ([self.known], spare))
        # Spare poolings may take free room, but may not push out more than half of what other runs have left.
        fits = (1 - share) * (needed + extra) <= self._room.free or needed + extra <= self._room.capacity / 2
        if fits:
            self._readouts |= {cached: spare[cached] for cached in spare if _share_stored(cached, sample) < 1}
        return Plan(needed, extra if fits else 0, self._room.capacity, share)

    @torch.no_grad()
    def extract(self, images: Tensor, sources: Sequence[ImageSource], digests: Sequence[str]) -> Tensor:
        """`digests` are of the bytes that the images were decoded from."""
        self._batches += 1
        is_timed = self._batches.bit_count() == 1  # seldom, as timing waits for the device
        started = _time_after(images) if is_timed else 0
        outputs = self._extractor.read(images, list(self._readouts.values()))
        if is_timed:
            self._timings.append((_time_after(outputs[-1]) - started) / len(images))
            keep(facts("speed"), [self._key], [str(statistics.median_low(self._timings)).encode()])
        write_soon(dict(zip(self._readouts, outputs, strict=True)), list(map(image_key, sources, digests)), self._room)
        return outputs[0].clone()

    def seconds_per_image(self) -> float | None:
        """What the backbone took when the cache was filled."""
        if self._timings:
            return statistics.median_low(self._timings)
        (stored,) = facts("speed").get([self._key])
        return float(stored) if stored else None

    def _spare_readouts(self) -> dict[CachedFeatures, Readout]:
        backbone = self._extractor.backbone
        spare: list[Readout] = [LastLayers(), *map(Pooled, _SPARE_POOLINGS)] if backbone.has_maps else []
        activations, own_key = backbone.probe(), self._readout_key(self._extractor.readout)
        return {
            CachedFeatures(key, readout(activations).shape[1:]): readout
            for readout in spare
            if (key := self._readout_key(readout)) != own_key
        }

    def _readout_key(self, readout: Readout) -> str:
        return json_digest([self._key, describe(readout), *_formula(readout)])[:24]


def _share_stored(cached: CachedFeatures, sample: Sequence[ImageSource]) -> float:
    chunks = (sample[start : start + 32] for start in range(0, len(sample), 32))  # whole maps are large
    return sum(row is not None for chunk in chunks for row in cached.get(chunk)) / len(sample)


def _time_after(result: Tensor) -> float:
    result[0].cpu()  # waits until the device has computed it
    return time.perf_counter()


def _formula(readout: Readout) -> list[str]:
    """Poolings are what researchers edit, and an edited one must not find the old one's output."""
    pooled = getattr(readout, "pooled", readout)
    return [inspect.getsource(pooled.function)] if isinstance(pooled, Pooled) else []
