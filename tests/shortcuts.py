"""The libraries do some work anew for each command. A user pays for that once, and the tests a thousand times."""

import functools
import gc

from hydra.core.config_store import ConfigStore
from torch.onnx._internal.exporter._registration import ONNXRegistry

# Each composition copies the whole store, and never changes its copy.
ConfigStore.__deepcopy__ = lambda store, _: store
ONNXRegistry.from_torchlib = classmethod(functools.cache(ONNXRegistry.from_torchlib.__func__))
gc.set_threshold(50_000)
