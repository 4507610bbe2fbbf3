"""An encoder at work: from images to features, and from features to records."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from lookalike.export.fits import marked_rows
from lookalike.images.decode import ImageSource
from lookalike.index.encoding.devices import Devices, EncodedRows
from lookalike.index.encoding.networks import Network
from lookalike.index.encoding.precision import ExtractorGraph
from lookalike.index.storage.vectors import Layout, pack
from lookalike.nn.encoder import Encoder
from lookalike.search import Descriptors
from lookalike.threads import chunks

_MOST_BYTES_HELD = 2**30  # some methods' features are whole maps


@dataclass(frozen=True)
class Runner:
    """
    Attributes:
        graph: gives the extractor for a CPU. It is called only where that is needed.
        keeps_features: a record is a signature and then its features.
        fit: if it is given, a record is an embedding with this mark instead, and then any code that the head makes.
    """

    encoder: Encoder
    graph: Callable[[], ExtractorGraph] | None
    devices: Devices
    keeps_features: bool = False
    fit: str | None = None

    @cached_property
    def network(self) -> Network:
        if self.graph is None or self.devices.device.type != "cpu":
            return Network(self.encoder)
        return Network(self.encoder, self.graph().content, self.graph().precision or "float32")

    @property
    def precision(self) -> str:
        return self.network.precision_on(self.devices.device)

    @cached_property
    def layout(self) -> Layout:
        features = torch.zeros(1, *self._feature_shape)
        self.encoder.head.cpu()
        return Layout.like(self.encoder.signatures(features), 4 * features.numel() * self.keeps_features)

    @property
    def most_rows_held(self) -> int:
        """How many images' features may be in memory at once."""
        return _MOST_BYTES_HELD // (4 * self._feature_shape.numel()) + 1

    @property
    def head_digest(self) -> str:
        digest = hashlib.sha256()
        for tensor in self.encoder.head.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def features(self, sources: Sequence[ImageSource]) -> Iterator[EncodedRows]:
        return self.devices.encode(self.network, sources)

    @torch.no_grad()
    def records(self, features: Sequence[bytes]) -> list[bytes]:
        self.encoder.head.to(self.devices.device)
        return [row for part in chunks(features, min(self.most_rows_held, 1024)) for row in self._records(part)]

    def as_array(self, features: Sequence[bytes]) -> np.ndarray:
        return np.frombuffer(bytearray().join(features), np.float32).reshape(-1, *self._feature_shape)

    def _records(self, features: Sequence[bytes]) -> list[bytes]:
        batch = torch.from_numpy(array := self.as_array(features)).to(self.devices.device)
        signatures = self.encoder.signatures(batch)
        if self.fit is None:
            return pack(signatures, array if self.keeps_features else None)
        if isinstance(signatures, Descriptors):
            return pack(Descriptors(marked_rows(signatures.vectors, self.fit, signatures.exponents)))
        embeddings = pack(Descriptors(marked_rows(self.encoder.head.descriptors(batch).cpu().numpy(), self.fit)))
        return list(map(bytes.__add__, embeddings, pack(signatures)))

    @cached_property
    def _feature_shape(self) -> torch.Size:
        with torch.no_grad():
            return self.encoder.extractor(self.encoder.blank_image()).shape[1:]
