"""Writing an encoder as ONNX. Each graph is checked against torch, on photos and at other batch sizes."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lookalike.checkpoint.file import read_checkpoint
from lookalike.checkpoint.provenance import method_name
from lookalike.errors import LookalikeError, first_line
from lookalike.export.metadata import METADATA_KEY, EncoderMetadata
from lookalike.export.runtime import Graph
from lookalike.files import replacing, require_new_file
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import LEAST_SIDE, decode, stacked
from lookalike.nn.aggregations import LocalAggregation
from lookalike.nn.backbones.image_text import TextTower
from lookalike.nn.encoder import Encoder
from lookalike.search.signatures import from_outputs

TOLERANCE = 5e-3  # of an output's largest value
_PHOTOS = ("astronaut.png", "coffee.png", "rocket.jpg")

Step = Callable[[Tensor], dict[str, Tensor]]


class NotExportable(Exception):
    """The text is the reason."""


def export_checkpoint(checkpoint: Path, fit: str, file: Path) -> float:
    """Returns the largest difference from torch, as a share of that output's largest value."""
    require_new_file(file)
    stored = read_checkpoint(checkpoint)
    try:
        exporter = Exporter(stored.encoder, fit)
        graph = exporter.whole()
    except NotExportable as error:
        name = method_name(stored.provenance) if stored.provenance else "the model"
        raise LookalikeError(
            f"{checkpoint} holds {name} on {stored.encoder.extractor.backbone.name}, which cannot be exported: "
            f"{error}. Run it with lookalike.load, or choose another model."
        ) from error
    with replacing(file) as stream:
        stream.write(graph)
    return exporter.largest_difference


class Exporter:
    """Moves the encoder to the CPU. An index keeps the two halves apart, as it fits the head anew while it grows."""

    def __init__(self, encoder: Encoder, fit: str) -> None:
        if not encoder.extractor.backbone.has_maps:
            raise NotExportable("its keypoints are found outside torch")
        if any(isinstance(part, LocalAggregation) for part in encoder.modules()):
            raise NotExportable("it aggregates local features one image at a time")
        self._encoder = encoder.cpu()
        self._metadata = EncoderMetadata.of(encoder, fit)
        photos = (ImageSource((files("skimage") / "data" / name).read_bytes()) for name in _PHOTOS)
        recipe = self._metadata.preprocessing
        self._images = torch.from_numpy(stacked(decode(photo, recipe.square).picture for photo in photos)).contiguous()
        if recipe.resize == "keep":
            self._images = self._images[
                :, :, : max(recipe.image_size * 3 // 4, min(LEAST_SIDE, recipe.image_size - 1))
            ].contiguous()
            encoder.extractor.backbone.grids()
        self.largest_difference = 0.0

    def whole(self) -> bytes:
        self._require_true_outputs()
        return self._graph(lambda images: self._head(self._features(images)), "images", self._images)

    def extractor(self) -> bytes:
        return self._graph(lambda images: {"features": self._features(images)}, "images", self._images)

    def head(self) -> bytes:
        return self._graph(self._head, "features", self._require_true_outputs())

    def _features(self, images: Tensor) -> Tensor:
        extractor = self._encoder.extractor
        before, extractor.precision = extractor.precision, torch.float32
        try:
            return extractor(images)
        finally:
            extractor.precision = before

    def _head(self, features: Tensor) -> dict[str, Tensor]:
        outputs = self._encoder.head.outputs(features)
        return {"code": _packed(outputs["margins"]), **outputs} if "margins" in outputs else outputs

    @torch.no_grad()
    def _require_true_outputs(self) -> Tensor:
        """A head of the user's own may make its signatures in another way. Returns the photos' features."""
        features = self._features(self._images)
        with contextlib.suppress(NotImplementedError):
            outputs = {name: output.numpy() for name, output in self._head(features).items()}
            made = from_outputs(outputs, self._metadata.weighted_bits, len(self._metadata.class_names)).arrays()
            true = self._encoder.signatures(features).arrays()
            if all(np.array_equal(made.get(name, ()), true[name]) for name in true.keys() - {"codes"}):
                return features
        raise NotExportable(f"the signatures of {type(self._encoder.head).__name__} do not come from its `outputs`")

    def _graph(self, step: Step, input_name: str, batch: Tensor) -> bytes:
        has_any_shape = input_name == "images" and self._metadata.preprocessing.resize == "keep"
        trials = [batch[:1], batch, *([batch.mT, batch[..., : batch.shape[2]]] if has_any_shape else [])]
        free = {0: "batch", **({2: "height", 3: "width"} if has_any_shape else {})}
        content, difference = _exported(
            _Traced(self._encoder, step), input_name, batch[:2], free, trials, self._metadata.to_json()
        )
        self.largest_difference = max(self.largest_difference, difference)
        return content


def text_graph(tower: TextTower) -> bytes:
    tokens = tower.tokens(["a red mug", "two dogs on a beach", "an old church"])
    traced = _Traced(tower, lambda batch: {"vector": tower(batch)})
    return _exported(traced, "tokens", tokens[:2], {0: "batch"}, [tokens[2:]], "")[0]


@torch.no_grad()
def _exported(
    traced: "_Traced",
    input_name: str,
    example: Tensor,
    free: Mapping[int, str],
    trials: Sequence[Tensor],
    metadata: str,
) -> tuple[bytes, float]:
    """The graph, and its largest difference from torch on the `trials`. `free` are the axes that may have any size."""
    expected = [traced.step(trial) for trial in trials]
    try:
        with _quietly():
            program = torch.onnx.export(
                traced.eval(),
                (example,),
                input_names=[input_name],
                output_names=list(expected[0]),
                dynamic_shapes=(dict(free),),
                verbose=False,
            )
        assert program is not None
        model = program.model_proto
        for node in model.graph.node:
            del node.metadata_props[:]  # stack traces, with the paths of this machine
        model.metadata_props.add(key=METADATA_KEY, value=metadata)
        graph = Graph(content := model.SerializeToString())
        runs = [graph(trial.contiguous().numpy()) for trial in trials]
    except Exception as error:  # the exporter and the runtime raise many kinds
        raise NotExportable(first_line(error.__cause__ or error)) from error
    return content, max(_difference(*pair) for pair in zip(runs, expected, strict=True))


def _difference(outputs: Mapping[str, np.ndarray], expected: Mapping[str, Tensor]) -> float:
    """Bits and classes may differ in a near-tie, so the numbers that decide them are compared."""
    largest = 0.0
    for name, found in outputs.items():
        if found.dtype.kind == "f":
            true = expected[name].numpy()
            difference = float(np.abs(found - true).max() / max(np.abs(true).max(), 1e-6))
            if not difference <= TOLERANCE:
                raise NotExportable(f"ONNX Runtime's `{name}` differs from torch's by {difference:.1%}")
            largest = max(largest, difference)
    return largest


class _Traced(nn.Module):
    def __init__(self, encoder: nn.Module, step: Step) -> None:
        super().__init__()
        self.encoder = encoder  # so that the exporter knows the weights as such
        self.step = step

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.step(batch).values())


def _packed(margins: Tensor) -> Tensor:
    """The signs as uint8, lowest bit first."""
    bits = pad((margins > 0).float(), (0, -margins.shape[1] % 8)).unflatten(1, (-1, 8))
    return (bits * torch.tensor([2.0**place for place in range(8)])).sum(dim=2).to(torch.uint8)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own workings, and prints whole graphs when it fails."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
