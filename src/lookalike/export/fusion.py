"""A transformer's attention as one of ONNX Runtime's own operators, which never writes out the matrix of scores."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

OWN_OPERATORS = helper.make_opsetid("com.microsoft", 1)


def fused_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes to take the place of the graph's. There are none where it has no plain attention.

    A mask is taken to hide nothing, so check the result against the model.
    """
    fused = {node.output[0]: node for node in _attentions(graph)}
    nodes, needed = [], {output.name for output in graph.output}
    for node in (fused.get(node.output[0], node) for node in reversed(graph.node)):
        if needed.intersection(node.output):
            nodes.append(node)
            needed.update(node.input)
    return nodes[::-1] if fused else []


def _attentions(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Each takes the three projections, and gives the heads' outputs side by side."""
    makers = {name: node for node in graph.node for name in node.output}
    shapes = {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in graph.value_info}
    scalars = {each.name: numpy_helper.to_array(each).item() for each in graph.initializer if np.prod(each.dims) == 1}

    def back(name: str, *kinds: str) -> list[str]:
        """The inputs of the last of these operators, if they lead to `name`. A Where only guards against NaN."""
        inputs = [name]
        for kind in kinds:
            node = makers.get(inputs[0]) if inputs else None
            inputs = list(node.input[:: -1 if kind == "Where" else 1]) if node and node.op_type == kind else []
        return inputs

    def projection(name: str) -> tuple[str, float]:
        """What a tensor was before its heads were set apart, and what it was multiplied by since."""
        node = makers.get(name)
        if node is None or not (node.op_type in ("Reshape", "Transpose") or node.input[-1] in scalars):
            return name, 1.0
        source, scale = projection(node.input[0])
        return source, scale * (scalars[node.input[-1]] if node.op_type == "Mul" else 1.0)

    for output in makers:
        if not (mixed := back(output, "Reshape", "Transpose", "MatMul")):
            continue
        (scores, *_) = back(mixed[0], "Where", "Softmax") or back(mixed[0], "Softmax") or [""]
        if pair := back(scores, "Add", "MatMul") or back(scores, "MatMul"):
            sources, scales = zip(*map(projection, [*pair, mixed[1]]), strict=True)
            if len(shapes.get(scores, ())) == 4 and all(shapes.get(name) == shapes.get(output) for name in sources):
                how = {"num_heads": shapes[scores][1], "scale": scales[0] * scales[1], "domain": OWN_OPERATORS.domain}
                yield helper.make_node("MultiHeadAttention", sources, [output], **how)  # type: ignore[arg-type]
