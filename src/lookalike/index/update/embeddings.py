"""The encoder of an index that is made from embeddings. It is written first, so that the rows need no torch."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from lookalike.data.sources.containers import ENCODER
from lookalike.data.sources.embedded import Embeddings
from lookalike.data.sources.pictures import Pictures
from lookalike.errors import LookalikeError
from lookalike.index.encoding.choice import MOST_TO_QUANTISE_ON, Asked, Encoding, Given, stored_graph
from lookalike.index.storage.encoder import EncoderFiles, StoredEncoder
from lookalike.index.storage.folder import IndexStore
from lookalike.index.storage.vectors import Layout

# Otherwise glibc and Arrow keep what the export has freed, which is several copies of the weights.
_RETURN_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**18), "ARROW_DEFAULT_MEMORY_POOL": "system"}
_SECONDS_IDLE = 10  # after which that process ends, should this one have been killed


@contextmanager
def with_own_encoder(asked: Asked, embeddings: Embeddings) -> Iterator[Asked]:
    folder, digest = embeddings.folder, embeddings.about.encoder
    if asked.backbone or (asked.checkpoint and asked.checkpoint.digest != digest):
        raise LookalikeError(f"{folder.root} has its own encoder. Leave --checkpoint and --backbone out.")
    with tempfile.TemporaryDirectory() as scratch:
        yield replace(asked, checkpoint=Given(folder.as_file(ENCODER, Path(scratch)), digest))


def with_written_encoder(index: Path, encoding: Encoding, embeddings: Embeddings) -> tuple[Encoding, list[str]]:
    """And notes. Torch holds a gigabyte for good, so unless it is loaded already, it gets a process of its own."""
    if (encoding := _with_graph(encoding, embeddings)).files:
        return encoding, []
    job = index, encoding.asked, embeddings.folder
    if "torch" in sys.modules:
        files, layout, notes = _write_encoder(*job)
    else:
        from loky import ProcessPoolExecutor  # unlike Python's own, it does not run the user's script again

        with ProcessPoolExecutor(1, timeout=_SECONDS_IDLE, env=_RETURN_FREED_MEMORY) as process:
            files, layout, notes = process.submit(_write_encoder, *job).result()
    encoder = StoredEncoder(index, files)
    graph = cache(lambda: stored_graph(encoder, files))
    return replace(encoding, load=lambda: encoder.checkpoint, graph=graph, written=(files, layout)), notes


def _with_graph(encoding: Encoding, embeddings: Embeddings) -> Encoding:
    """There are no images to measure on, so a new encoder runs in the precision that they were encoded in."""
    if encoding.stored and encoding.keeps_features:
        raise LookalikeError("This index is still too small for its quantiser, and needs photos. Give a new index.")
    if encoding.num_bytes and not encoding.stored and not embeddings.about.is_exact:
        raise LookalikeError("These embeddings stand for short signatures, which --bytes would spoil. Leave it out.")
    own = "int8" if embeddings.about.precision == "int8" else "float32"
    wanted = encoding.asked.precision or (None if encoding.earlier else own)
    asked = replace(encoding.asked, precision=own if wanted == "auto" else wanted)
    return replace(encoding, asked=asked, is_provisional=False, keeps_features=False).with_graph(lambda _: [], 0)


def _write_encoder(index: Path, asked: Asked, folder: Pictures) -> tuple[EncoderFiles, Layout, list[str]]:
    from lookalike.index.encoding.fitting import quantised_on_embeddings
    from lookalike.index.encoding.storing import store_encoder

    embeddings = Embeddings.finished(folder)
    encoding = _with_graph(Encoding.choose(IndexStore(index).read(), asked), embeddings)
    if encoding.has_new_graph and encoding.graph:
        encoding.graph()  # before the fit, whose memory would come on top of the export's
    if encoding.num_bytes and not encoding.stored:
        model = quantised_on_embeddings(encoding.load(), embeddings.sample(MOST_TO_QUANTISE_ON), encoding.num_bytes)
        encoding = replace(encoding, load=lambda: model)
    files, notes = store_encoder(index, encoding)
    return files, encoding.layout, notes
