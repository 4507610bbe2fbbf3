"""Writing an encoder as ONNX. Each graph is checked against torch, on photos and at other batch sizes."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lookalike.checkpoint.file import read_checkpoint
from lookalike.checkpoint.provenance import method_name
from lookalike.errors import LookalikeError, first_line
from lookalike.export.fusion import OWN_OPERATORS, fused_nodes
from lookalike.export.int8 import in_8_bits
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
_FUSED_TOLERANCE = 1e-4
_PHOTOS = ("astronaut.png", "coffee.png", "rocket.jpg")
_PHOTOS_FOR_SCALES = (*_PHOTOS, "chelsea.png", "motorcycle_left.png", "hubble_deep_field.jpg", "ihc.png", "page.png")

Step = Callable[[Tensor], dict[str, Tensor]]


class NotExportable(Exception):
    """The text is the reason."""


def export_checkpoint(checkpoint: Path, fit: str, file: Path, precision: str = "float32") -> float:
    """Returns the largest difference of the float graph from torch, as a share of that output's largest value."""
    require_new_file(file)
    stored = read_checkpoint(checkpoint)
    try:
        exporter = Exporter(stored.encoder, fit)
        graph = exporter.whole_in_8_bits() if precision == "int8" else exporter.whole()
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

    def whole_in_8_bits(self) -> bytes:
        """It takes one image at a time, as the scales of a batch would make each vector depend on the others."""
        extractor = onnx.load_from_string(self.in_8_bits(self.extractor(portable=True)))
        head = onnx.compose.add_prefix(onnx.load_from_string(self.head()), "head/", rename_outputs=False)
        del extractor.metadata_props[:]
        return onnx.compose.merge_models(extractor, head, [("features", "head/features")]).SerializeToString()

    def extractor(self, *, portable: bool = False) -> bytes:
        """It takes one image at a time. Unless it is `portable`, it has operators that only ONNX Runtime knows."""
        step = lambda images: {"features": self._features(images)}  # noqa: E731
        return self._graph(step, "images", self._images, one_at_a_time=True, fused=not portable)

    def in_8_bits(self, extractor: bytes) -> bytes:
        """What `extractor` gave. Fixed scales come from bundled photographs, so only the model decides a vector."""
        photos = (ImageSource((files("skimage") / "data" / name).read_bytes()) for name in _PHOTOS_FOR_SCALES)
        images = (stacked([decode(photo, self._metadata.preprocessing).picture]) for photo in photos)
        try:
            with _quietly():
                Graph(content := in_8_bits(extractor, images))
        except Exception as error:  # the quantiser and the runtime raise many kinds
            raise NotExportable(f"it cannot be put into 8 bits: {first_line(error)}") from error
        return content

    def head(self) -> bytes:
        return self._graph(self._head, "features", self._require_true_outputs(), one_at_a_time=True)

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

    def _graph(
        self, step: Step, input_name: str, batch: Tensor, *, one_at_a_time: bool = False, fused: bool = False
    ) -> bytes:
        """A graph of fixed shapes is exported several times as fast."""
        has_any_shape = input_name == "images" and self._metadata.preprocessing.resize == "keep"
        example = batch[:1] if one_at_a_time else batch[:2]
        trials = [batch[2:]] if one_at_a_time else [batch[:1], batch]
        trials += [trials[-1].mT, trials[-1][..., : batch.shape[2]]] if has_any_shape else []
        free = ({} if one_at_a_time else {0: "batch"}) | ({2: "height", 3: "width"} if has_any_shape else {})
        traced = _Traced(self._encoder, step)
        content, difference = _exported(traced, input_name, example, free, trials, self._metadata.to_json(), fused)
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
    fused: bool = False,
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
                dynamic_shapes=(dict(free),) if free else None,
                verbose=False,
            )
        assert program is not None
        if fused:
            with contextlib.suppress(Exception):  # the plain graph serves where fusing has misread a network
                return _checked(_serialised(program, metadata, fused=True), trials, expected, _FUSED_TOLERANCE)
        return _checked(_serialised(program, metadata, fused=False), trials, expected, TOLERANCE)
    except Exception as error:  # the exporter and the runtime raise many kinds
        raise NotExportable(first_line(error.__cause__ or error)) from error


def _serialised(program: torch.onnx.ONNXProgram, metadata: str, *, fused: bool) -> bytes:
    """Each form of a model holds all of its weights, so this one is changed in place, and then let go."""
    model = program.model_proto
    if fused and (nodes := fused_nodes(model.graph)):
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        model.opset_import.append(OWN_OPERATORS)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    model.metadata_props.add(key=METADATA_KEY, value=metadata)
    return model.SerializeToString()


def _checked(
    content: bytes, trials: Sequence[Tensor], expected: Sequence[Mapping[str, Tensor]], tolerance: float
) -> tuple[bytes, float]:
    """Bits and classes may differ in a near-tie, so the numbers that decide them are compared."""
    graph, largest = Graph(content), 0.0
    for trial, outputs in zip(trials, expected, strict=True):
        for name, found in graph(trial.contiguous().numpy()).items():
            if found.dtype.kind == "f":
                true = outputs[name].numpy()
                difference = float(np.abs(found - true).max() / max(np.abs(true).max(), 1e-6))
                if not difference <= tolerance:
                    raise NotExportable(f"ONNX Runtime's `{name}` differs from torch's by {difference:.1%}")
                largest = max(largest, difference)
    return content, largest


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
