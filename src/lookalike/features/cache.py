"""Features on disk, under a key that covers everything they depend on."""

import hashlib
import inspect
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lookalike.backbones import Backbone
from lookalike.backbones.own_network import OwnNetwork
from lookalike.cache import remembered, size_limit, store
from lookalike.data.images import ImageSource
from lookalike.encoders.description import describe
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.readouts import LastLayers, Pooled, Readout
from lookalike.files import file_digest, json_digest

# Raise this when the loader or a readout starts to give other values for the same settings.
_VERSION = 2
_MEMORY_BYTES = 256_000_000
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


class CachedFeatures:
    """The cached output of one readout. It holds no network, so loader workers can take it along."""

    def __init__(self, key: str, shape: Sequence[int]) -> None:
        self.key = key
        self.shape = tuple(shape)
        # Training asks for the same images in every epoch.
        self._in_memory: dict[ImageSource, np.ndarray] = {}

    def get(self, source: ImageSource) -> np.ndarray | None:
        if source in self._in_memory:
            return self._in_memory[source]
        assert isinstance(source.content, Path)
        try:
            digest = remembered(source.content, "digest", file_digest)
        except OSError:
            return None  # the loader will say what is wrong with the file
        if (stored := store().get(self.key + _image_key(source, digest), retry=True)) is None:
            return None
        features = np.frombuffer(stored, np.float32).reshape(self.shape)
        if len(self._in_memory) * features.nbytes < _MEMORY_BYTES:
            self._in_memory[source] = features
        return features


class FeatureCache:
    """Runs a frozen extractor, and keeps what it gives.

    The backbone is nearly all of the cost. So while the cache is less than half full, a pass also
    keeps the last layers and Lookalike's own poolings, and another model finds its features ready.
    """

    def __init__(self, extractor: Extractor, device: torch.device) -> None:
        self._extractor = extractor
        backbone = extractor.backbone
        precision = str(extractor.dtype_on(device))
        views = [extractor.scales, extractor.turned_weight]
        self._key = json_digest([_VERSION, describe(backbone), weights_digest(backbone), views, precision])
        spare: list[Readout] = [LastLayers(), *map(Pooled, _SPARE_POOLINGS)] if backbone.has_maps else []
        self._readouts = {self._readout_key(readout): readout for readout in [extractor.readout, *spare]}
        self.known = CachedFeatures(next(iter(self._readouts)), extractor.feature_shape())

    @torch.no_grad()
    def extract(self, images: Tensor, sources: Sequence[ImageSource], digests: Sequence[str]) -> Tensor:
        """`digests` are of the bytes that the images were decoded from."""
        keys = list(self._readouts) if store().volume() < size_limit() / 2 else [self.known.key]
        started = time.perf_counter()
        outputs = self._extractor.read(images, [self._readouts[key] for key in keys])
        arrays = [output.cpu().numpy() for output in outputs]
        seconds = time.perf_counter() - started
        image_keys = list(map(_image_key, sources, digests))
        with store().transact(retry=True):
            for key, array in zip(keys, arrays, strict=True):
                for image_key, features in zip(image_keys, array, strict=True):
                    store().set(key + image_key, features.tobytes())
            store().incr(f"{self._key} images", len(images))
            store().incr(f"{self._key} seconds", seconds)
        return outputs[0]

    def seconds_per_image(self) -> float | None:
        """What the backbone took when the cache was filled."""
        images, seconds = (store().get(f"{self._key} {count}", retry=True) for count in ("images", "seconds"))
        return seconds / images if images and seconds else None

    def _readout_key(self, readout: Readout) -> str:
        return json_digest([self._key, describe(readout), *_formula(readout)])[:24]


def _formula(readout: Readout) -> list[str]:
    """Poolings are what researchers edit, and an edited one must not find the old one's output."""
    pooled = getattr(readout, "pooled", readout)
    return [inspect.getsource(pooled.function)] if isinstance(pooled, Pooled) else []


def _image_key(source: ImageSource, digest: str) -> str:
    return f" {digest[:32]} {source.as_viewed} {source.box} {source.clockwise_turns}"
