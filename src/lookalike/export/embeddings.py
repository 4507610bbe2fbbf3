"""A trained encoder in torch, for pictures as users have them."""

from collections.abc import Iterable

import numpy as np
import torch

from lookalike.errors import LookalikeError, require_count
from lookalike.export.fits import marked_rows
from lookalike.export.metadata import EncoderMetadata
from lookalike.images.decode import Picture, is_picture, source_of
from lookalike.images.preprocess import encode_photos
from lookalike.nn.encoder import Encoder, decoding_threads
from lookalike.nn.heads.quantised import QuantisedHead
from lookalike.search import Descriptors, Signatures
from lookalike.threads import batches


class Model:
    """What [`load`][lookalike.load] gives: an encoder on a device.

    Attributes:
        fit: its identity. Rows of two fits cannot be compared.

    Example:
        ```python
        rows = load("runs/small/model.ckpt").encode(["query.jpg"])
        ```
    """

    def __init__(self, encoder: Encoder, device: torch.device, fit: str = "") -> None:
        self._encoder = encoder.to(device)
        self._device = device
        self.metadata = EncoderMetadata.of(encoder, fit)
        self.fit = fit

    def encode(self, images: Iterable[Picture] | Picture, batch_size: int = 32) -> np.ndarray:
        """A row for each image, in the order given. One that cannot be read is named in a `LookalikeError`.

        Args:
            images: paths, bytes or PIL images. One alone gives one row.

        Returns:
            Unit float32 vectors for a descriptor, packed uint8 bits for a Hamming code, and the float32 query for a
                model with `model.bytes`. Floats carry the `fit` in their lowest bits.
        """
        require_count("batch_size", batch_size)
        if is_picture(images):
            images = [images]
        if not isinstance(images, Iterable):
            raise LookalikeError(f"encode takes paths, bytes or PIL images, not a {type(images).__name__}.")
        sources = (source_of(image, f"images[{place}]") for place, image in enumerate(images))
        parts = batches(sources, batch_size)
        encoded = encode_photos(self._rows, parts, self.metadata.preprocessing, decoding_threads(self._device))
        rows = [batch.whole() for batch in encoded]
        return np.concatenate(rows) if rows else self._rows(self._encoder.blank_image().cpu().numpy())[:0]

    def queries(self, images: np.ndarray) -> Signatures:
        return self._encoder.encode(torch.from_numpy(images).to(self._device))

    @torch.no_grad()
    def _rows(self, images: np.ndarray) -> np.ndarray:
        encoder = self._encoder
        features = encoder.extractor(torch.from_numpy(images).to(self._device))
        if isinstance(encoder.head, QuantisedHead):
            return marked_rows(encoder.embeddings(features).cpu().numpy(), self.fit)
        if isinstance(signatures := encoder.signatures(features), Descriptors):
            return marked_rows(signatures.vectors, self.fit, signatures.exponents)
        return next(iter(signatures.arrays().values()))
