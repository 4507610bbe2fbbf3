"""An exported encoder, run by ONNX Runtime on the CPU. Imports no torch."""

import ctypes
import os
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lookalike.errors import LookalikeError, first_line
from lookalike.export.metadata import METADATA_KEY, EncoderMetadata
from lookalike.search import Signatures
from lookalike.search.signatures import LABEL_CENTRES, from_outputs
from lookalike.threads import compute_threads

# It would report to Microsoft, from a thread that a forked child then waits for. This is read on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

if TYPE_CHECKING:
    from lookalike.search.beam import Coder

MOST_LETTERS = 2000

_sessions = weakref.WeakSet[onnxruntime.InferenceSession]()


def _never_close_sessions() -> None:
    """A forked child has none of their threads. It can run them, but closing one would wait for those for ever."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_close_sessions)


class Graph:
    """The content of one ONNX file. Damage is a ValueError. Several threads may run it at once."""

    def __init__(self, model: bytes, threads: int | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or compute_threads()
        options.log_severity_level = 4  # errors are raised anyway
        options.add_session_config_entry("session.force_spinning_stop", "1")  # ranking needs the cores next
        try:
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=0)
        except Exception as error:  # each of its kinds derives from Exception alone
            raise ValueError(first_line(error)) from error
        _sessions.add(self._session)
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        outputs = self._session.run(None, {self._session.get_inputs()[0].name: batch})
        return {about.name: output for about, output in zip(self._session.get_outputs(), outputs, strict=True)}


class OnnxEncoder:
    """`graphs` are the whole encoder, or its extractor and then its head."""

    def __init__(self, graphs: Sequence[Graph]) -> None:
        self.graphs = graphs
        self.metadata = EncoderMetadata.from_json(graphs[-1].metadata[METADATA_KEY])

    def features(self, images: np.ndarray) -> np.ndarray:
        """What the last graph takes."""
        return self.graphs[0](images)["features"] if len(self.graphs) > 1 else images

    def stored(self, features: np.ndarray, coder: "Coder | None") -> Signatures:
        """Signatures as an index stores them. Only an additive quantiser has a `coder`."""
        outputs = self.graphs[-1](features)
        if "tables" in outputs:
            own = coder.encode(outputs["query"]) if coder else outputs["tables"].argmax(axis=2)
            outputs["centres"] = np.hstack([own, *([outputs[LABEL_CENTRES]] if LABEL_CENTRES in outputs else [])])
        return from_outputs(outputs, self.metadata.weighted_bits, len(self.metadata.class_names))

    def signatures(self, features: np.ndarray) -> Signatures:
        return from_outputs(self.graphs[-1](features), self.metadata.weighted_bits, len(self.metadata.class_names))

    def queries(self, images: np.ndarray) -> Signatures:
        return self.signatures(self.features(images))


class OnnxText:
    """From a text to its (1, size) unit vector. Words past the tower's length are left out."""

    def __init__(self, graph: Graph, tokenizer: bytes) -> None:
        from tokenizers import Tokenizer

        self._graph, self._tokenizer = graph, Tokenizer.from_buffer(tokenizer)

    def __call__(self, text: str) -> np.ndarray:
        if not text.strip() or len(text) > MOST_LETTERS:
            raise LookalikeError(f"The text is empty, or has over {MOST_LETTERS:,} letters. Give a few words.")
        tokens = self._tokenizer.encode(" ".join(text.encode(errors="replace").decode().split())).ids
        return self._graph(np.array([tokens], np.int64))["vector"]
