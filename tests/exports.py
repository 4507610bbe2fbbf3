"""Exporting a network takes seconds, and hundreds of tests index with the same few, under other weights.

So a graph that torch has exported is used again with the new weights, wherever it then gives torch's outputs.
"""

import copy
import json
import re
from collections import defaultdict

import numpy as np
import torch
from onnx import numpy_helper

from lookalike.checkpoint.schema import describe
from lookalike.export.runtime import Graph

_export = torch.onnx.export
_exported = defaultdict(list)


class _Program:
    def __init__(self, model):
        self._model = model

    @property
    def model_proto(self):
        return copy.deepcopy(self._model)


def export(traced, inputs, **options):
    if options["input_names"] == ["tokens"]:
        return _export(traced, inputs, **options)
    prefix = "encoder.extractor." if options["output_names"] == ["features"] else "encoder."
    part = traced.get_submodule(prefix[:-1])
    structure = re.sub(r'"(dim|size)": \d+|"class_names": \[.*?]', "", json.dumps(describe(part)))
    earlier = _exported[structure, *options["input_names"], *options["output_names"]]
    weights = {name: tensor.numpy().copy() for name, tensor in part.state_dict(prefix=prefix).items()}
    for model in (_with_weights(*each, weights) for each in earlier):
        if _agrees(model, traced, inputs[0]):
            return _Program(model)
    program = _export(traced, inputs, **options)
    earlier.append((program.model_proto, weights))
    return _Program(earlier[-1][0])


def _with_weights(model, old, new):
    model = copy.deepcopy(model)
    sizes = {was: now for name in old for was, now in zip(old[name].shape, new[name].shape, strict=True) if was != now}
    for stored in model.graph.initializer:
        value = numpy_helper.to_array(stored)
        if value.dtype == np.int64 and value.shape == (1,) and value[0] in sizes:
            stored.CopyFrom(numpy_helper.from_array(np.array([sizes[value[0]]]), stored.name))
        names = [stored.name] if stored.name in old else old if value.size > 1 and value.any() else []
        for name, turn in ((name, turn) for turn in (np.asarray, np.transpose) for name in names):
            if np.array_equal(turn(old[name]), value):
                stored.CopyFrom(numpy_helper.from_array(turn(new[name]), stored.name))
                break
    del model.graph.value_info[:]
    for output in model.graph.output:
        for axis in output.type.tensor_type.shape.dim:
            axis.Clear()
    return model


def _agrees(model, traced, batch):
    try:
        found = Graph(model.SerializeToString())(batch.numpy()).values()
        for ours, theirs in zip(found, traced(batch), strict=True):
            np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5, rtol=1e-4, strict=True)
    except Exception:
        return False
    return True
