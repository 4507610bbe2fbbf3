"""An extractor's graph in 8 bits. Weights take only 7 of them, or a processor without VNNI would saturate its sums."""

import gc
import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import helper, numpy_helper

_MOST_WEIGHT = 63
_LEAST_WEIGHTS = 2**14  # a smaller product takes no time worth saving


def in_8_bits(graph: bytes, images: Iterable[np.ndarray]) -> bytes:
    """A transformer's linear layers scale their input anew for each image. Convolutions gain only with fixed scales.

    Args:
        images: batches of one. They give those fixed scales.
    """
    model = onnx.load_from_string(graph)
    sizes = {tensor.name: int(np.prod(tensor.dims)) for tensor in model.graph.initializer}

    def num_weights(kind: str) -> int:
        return sum(sizes.get(node.input[1], 0) for node in model.graph.node if node.op_type == kind)

    is_convolutional = num_weights("Conv") > num_weights("MatMul")
    return (
        _with_fixed_scales(model, images) if is_convolutional else _with_integer_products(model)
    ).SerializeToString()


def _with_integer_products(model: onnx.ModelProto) -> onnx.ModelProto:
    """What ONNX Runtime's `quantize_dynamic` makes, in a tenth of its time: that takes one channel at a time."""
    graph, nodes, quantised = model.graph, [], set()
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        weight = stored.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight is None or len(weight.dims) != 2 or np.prod(weight.dims) < _LEAST_WEIGHTS:
            nodes.append(node)
            continue
        source, result, matrix = node.input[0], node.output[0], numpy_helper.to_array(weight)
        scales = np.abs(matrix).max(axis=0).clip(1e-20) / _MOST_WEIGHT
        for name, array in {"weights": np.rint(matrix / scales).astype(np.int8), "steps": scales}.items():
            stored[f"{result}_{name}"] = numpy_helper.from_array(array, f"{result}_{name}")
        levels, step, zero = (f"{source}_{name}" for name in ("levels", "step", "zero"))
        if source not in quantised:  # attention's three projections share their input
            nodes.append(helper.make_node("DynamicQuantizeLinear", [source], [levels, step, zero]))
            quantised.add(source)
        nodes += [
            helper.make_node("MatMulInteger", [levels, f"{result}_weights", zero], [f"{result}_sums"]),
            helper.make_node("Cast", [f"{result}_sums"], [f"{result}_floats"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [step, f"{result}_steps"], [f"{result}_scales"]),
            helper.make_node("Mul", [f"{result}_floats", f"{result}_scales"], [result]),
        ]
    used = {name for node in nodes for name in node.input}
    tensors = [tensor for name, tensor in stored.items() if name in used]
    smaller = helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors)
    made = helper.make_model(smaller, opset_imports=model.opset_import, ir_version=model.ir_version)
    made.metadata_props.extend(model.metadata_props)
    return made


def _with_fixed_scales(model: onnx.ModelProto, images: Iterable[np.ndarray]) -> onnx.ModelProto:
    from onnxruntime.quantization import QuantType, quantize_static

    inputs = ({model.graph.input[0].name: image} for image in images)
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, floats := Path(scratch, "floats.onnx"))
        quantize_static(
            floats,
            result := Path(scratch, "int8.onnx"),
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
            per_channel=True,
            reduce_range=True,
            activation_type=QuantType.QUInt8,
        )
        gc.collect()  # its session has threads, for which a forked child that collected it would wait for ever
        return onnx.load(result)
