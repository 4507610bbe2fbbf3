"""Running the first half of an encoder on images: by ONNX Runtime on a CPU, and by torch elsewhere."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from lookalike.checkpoint.file import contents, read_header, restore_encoder
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import Encoded, encode_each, encode_photos
from lookalike.nn.encoder import Encoder, decoding_threads
from lookalike.threads import compute_threads

BATCH_SIZES = {"cpu": 16, "mps": 32, "cuda": 64}


@dataclass(frozen=True, eq=False)
class Network:
    """It can be sent to another process.

    Attributes:
        graph: its extractor as ONNX. Without one, a CPU uses torch too.
        graph_precision: int8 or float32.
    """

    encoder: Encoder
    graph: bytes | None = None
    graph_precision: str = "float32"

    def __reduce__(self) -> tuple[Callable[..., "Network"], tuple[Any, ...]]:
        stored = contents(self.encoder, {})
        return _restored, (stored, self.encoder.extractor.precision, self.graph, self.graph_precision)

    def precision_on(self, device: torch.device) -> str:
        return self.graph_precision if self._uses_graph(device) else self.encoder.extractor.precision_on(device)

    def features(self, batches: Sequence[Sequence[ImageSource]], device: torch.device) -> Iterator[Encoded[np.ndarray]]:
        preprocessing = self.encoder.extractor.backbone.preprocessing
        if self._uses_graph(device):
            session = self._session
            return encode_each(lambda image: session(image)["features"], batches, preprocessing, compute_threads())
        extractor = self.encoder.extractor.to(device)

        @torch.no_grad()
        def extract(images: np.ndarray) -> np.ndarray:
            return extractor(torch.from_numpy(images).to(device)).cpu().numpy()

        return encode_photos(extract, batches, preprocessing, decoding_threads(device))

    def _uses_graph(self, device: torch.device) -> bool:
        return device.type == "cpu" and self.graph is not None

    @cached_property
    def _session(self) -> Any:
        from lookalike.export.runtime import Graph

        return Graph(self.graph or b"", threads=1)


def _restored(stored: Any, precision: torch.dtype | None, graph: bytes | None, graph_precision: str) -> Network:
    encoder = restore_encoder(read_header(stored, "The model"), stored["state_dict"], "The model")
    encoder.extractor.precision = precision
    return Network(encoder, graph, graph_precision)
