"""Opening the encoder of a checkpoint or of an index."""

import os
from pathlib import Path

import torch

from lookalike.checkpoint.file import read_checkpoint
from lookalike.export.embeddings import Model
from lookalike.export.fits import fit_of
from lookalike.files import as_path, file_digest
from lookalike.index.storage.folder import IndexStore
from lookalike.index.update.devices import Devices


def load(checkpoint_or_index: str | os.PathLike[str], device: str | torch.device | None = None) -> Model:
    """The model that made an index, or that a checkpoint holds. It computes in float32.

    Args:
        checkpoint_or_index: a checkpoint, an index, or the folder of a run.
        device: such as `cpu` or `cuda:1`. None takes a CUDA device if there is one.

    Example:
        ```python
        rows = load("photos.index").encode(["query.jpg"])
        ```
    """
    chosen = Devices.named(device).device
    file, fit = checkpoint_file(as_path("The checkpoint or index", checkpoint_or_index))
    encoder = read_checkpoint(file).encoder
    encoder.extractor.precision = torch.float32
    return Model(encoder, chosen, fit)


def checkpoint_file(path: Path) -> tuple[Path, str]:
    """With its fit, which is empty if there is no such file."""
    if (store := IndexStore(path)).exists():
        snapshot = store.read_finished()
        return snapshot.encoder.path, snapshot.header.encoder.fit
    file = path / "model.ckpt" if (path / "model.ckpt").is_file() else path
    return file, fit_of(file_digest(file)) if file.is_file() else ""
