"""Opening the encoder of a checkpoint or of an index."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from lookalike.data.sources.containers import EMBEDDED, ENCODER
from lookalike.export.fits import fit_of
from lookalike.files import as_path, file_digest
from lookalike.index.storage.folder import IndexStore

if TYPE_CHECKING:
    import torch

    from lookalike.export.embeddings import Model


def load(checkpoint_or_index: str | os.PathLike[str], device: "str | torch.device | None" = None) -> "Model":
    """The model that made an index, or that a checkpoint holds. It computes in float32.

    Args:
        checkpoint_or_index: a checkpoint, an index, the folder of a run, or a folder of embeddings.
        device: such as `cpu` or `cuda:1`. None takes a CUDA device if there is one.

    Example:
        ```python
        rows = load("photos.index").encode(["query.jpg"])
        ```
    """
    import torch

    from lookalike.checkpoint.file import read_checkpoint
    from lookalike.export.embeddings import Model
    from lookalike.index.encoding.devices import Devices

    chosen = Devices.named(device).device
    path = as_path("The checkpoint or index", checkpoint_or_index)
    encoder = read_checkpoint(checkpoint_file(path)).encoder
    encoder.extractor.precision = torch.float32
    return Model(encoder, chosen, fit_of(digest_of(path)))


def checkpoint_file(path: Path) -> Path:
    if (store := IndexStore(path)).exists():
        return store.read_finished().encoder.path
    return next((file for name in ("model.ckpt", ENCODER) if (file := path / name).is_file()), path)


def digest_of(path: Path) -> str:
    """What stands for the encoder of whatever `load` takes. Its beginning is the fit."""
    if (store := IndexStore(path)).exists():
        return store.read_finished().header.encoder.identity
    if (path / EMBEDDED).is_file():
        return json.loads((path / EMBEDDED).read_bytes())["encoder"]
    return file_digest(file) if (file := checkpoint_file(path)).is_file() else ""
