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
_CONSTANTS = {"last_axis": np.array([-1]), "least_size": np.array(1e-6, np.float32)}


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
    graph, nodes = model.graph, dict[str, onnx.NodeProto]()  # by output: attention's projections share their input's
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {name: numpy_helper.from_array(array, name) for name, array in _CONSTANTS.items()}
    for node in graph.node:
        weight = stored.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight is None or len(weight.dims) != 2 or np.prod(weight.dims) < _LEAST_WEIGHTS:
            nodes[node.output[0]] = node
            continue
        source, result, matrix = node.input[0], node.output[0], numpy_helper.to_array(weight)
        scales = np.abs(matrix).max(axis=0).clip(1e-20) / _MOST_WEIGHT
        for name, array in {"weights": np.rint(matrix / scales).astype(np.int8), "steps": scales}.items():
            stored[f"{result}_{name}"] = numpy_helper.from_array(array, f"{result}_{name}")
        product = _product_by_token if len(matrix) > matrix.shape[1] else _product
        nodes |= {each.output[0]: each for each in product(source, result, result)}
    used = {name for node in nodes.values() for name in node.input}
    tensors = [tensor for name, tensor in stored.items() if name in used]
    smaller = helper.make_graph(list(nodes.values()), graph.name, graph.input, graph.output, tensors)
    made = helper.make_model(smaller, opset_imports=model.opset_import, ir_version=model.ir_version)
    made.metadata_props.extend(model.metadata_props)
    return made


def _product(source: str, layer: str, result: str) -> list[onnx.NodeProto]:
    """ONNX Runtime fuses these into one operator."""
    levels, step, zero = (f"{source}_{name}" for name in ("levels", "step", "zero"))
    return [
        helper.make_node("DynamicQuantizeLinear", [source], [levels, step, zero]),
        helper.make_node("MatMulInteger", [levels, f"{layer}_weights", zero], [f"{layer}_sums"]),
        helper.make_node("Cast", [f"{layer}_sums"], [f"{layer}_floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", [step, f"{layer}_steps"], [f"{layer}_scales"]),
        helper.make_node("Mul", [f"{layer}_floats", f"{layer}_scales"], [result]),
    ]


def _product_by_token(source: str, layer: str, result: str) -> list[onnx.NodeProto]:
    """Inside an MLP, a few tokens such as registers have far larger values. So each is first brought to one size."""
    return [
        helper.make_node("Abs", [source], [f"{layer}_sizes"]),
        helper.make_node("ReduceMax", [f"{layer}_sizes", "last_axis"], [f"{layer}_most"]),
        helper.make_node("Max", [f"{layer}_most", "least_size"], [f"{layer}_size"]),
        helper.make_node("Div", [source, f"{layer}_size"], [f"{layer}_evened"]),
        *_product(f"{layer}_evened", layer, f"{layer}_small"),
        helper.make_node("Mul", [f"{layer}_small", f"{layer}_size"], [result]),
    ]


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
