"""Runs a script as if the machine had one CUDA device: python tests/pretend_gpu.py SCRIPT [ARGUMENTS]

A tensor "on the GPU" wraps one on the CPU, and refuses to meet a CPU tensor where CUDA would refuse. That finds
tensors on the wrong device. It says nothing of kernels, NCCL, the backward pass or speed.
It leans on torch's private interfaces, and exits with UNAVAILABLE where one has moved.
"""

import runpy
import sys
from pathlib import Path

import torch
import torchvision  # noqa: F401  It looks at torch.cuda when imported, so that comes before the patches.

UNAVAILABLE = 77
GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
aten = torch.ops.aten
MAY_MIX = {aten.copy_.default, aten._to_copy.default}
TAKE_CPU_INDICES = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}


class State:
    in_backward = False  # autograd would ask a CUDA gradient for its stream, so there all tensors pass for the CPU's
    operations = 0


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=GPU, dispatch_device=True, **layout)
        tensor.inner = inner
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})

    def __repr__(self):
        return f"GpuTensor({self.inner})"

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def tolist(self):
        return self.cpu().tolist()


def refuse_mixing(operation, args, tensors):
    first_is_on_cpu = isinstance(args[0], torch.Tensor) and not isinstance(args[0], GpuTensor)
    if operation in TAKE_CPU_INDICES:
        mixes = first_is_on_cpu
    else:  # a CPU scalar may be read, but not written to
        on_cpu = [tensor for tensor in tensors if not isinstance(tensor, GpuTensor) and tensor.ndim]
        mixes = on_cpu or (first_is_on_cpu and operation._schema.is_mutable)
    if mixes and operation not in MAY_MIX and not State.in_backward:
        raise RuntimeError(f"{operation} got tensors on cuda:0 and on the CPU")


def dispatch(operation, args, kwargs):
    from torch.utils._pytree import tree_leaves, tree_map_only

    if operation is torch.ops.prim.device.default:
        return GPU if isinstance(args[0], GpuTensor) and not State.in_backward else CPU
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    wanted = getattr(kwargs.get("device"), "type", None)
    if any(isinstance(tensor, GpuTensor) for tensor in tensors):
        refuse_mixing(operation, args, tensors)
    elif wanted != "cuda":
        return operation(*args, **kwargs)
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operation} got a CPU generator for a CUDA tensor")

    State.operations += 1
    args, kwargs = tree_map_only(GpuTensor, lambda tensor: tensor.inner, (args, kwargs))
    if operation in (aten._softmax.default, aten._log_softmax.default) and args[2]:  # only CUDA widens halves itself
        args = args[0].float(), args[1], False
    with torch.autocast("cpu", enabled=False):
        result = operation(*args, **kwargs | ({"device": CPU} if wanted else {}))
    if wanted == "cpu" and not State.in_backward:
        return result
    written = {id(getattr(tensor, "inner", tensor)): tensor for tensor in tensors if operation._schema.is_mutable}
    return tree_map_only(
        torch.Tensor, lambda part: written[id(part)] if id(part) in written else GpuTensor(part), result
    )


def as_backward(function):
    def run(*args, **kwargs):
        State.in_backward = True
        try:
            return function(*args, **kwargs)
        finally:
            State.in_backward = False

    return run


def pretend():
    import torch._dynamo  # as for torchvision
    from torch.utils._python_dispatch import TorchDispatchMode

    class NewTensors(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            return dispatch(operation, args, kwargs or {})

    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    # Autograd asks the one accelerator for streams, and this makes that another than CUDA.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("elsewhere")
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)

    answers = dict.fromkeys(["_lazy_init", "set_device", "empty_cache", "synchronize", "manual_seed_all"])
    answers |= {"set_rng_state_all": None, "get_rng_state_all": [], "is_current_stream_capturing": False}
    answers |= {"is_available": True, "device_count": 1, "current_device": 0, "is_bf16_supported": True}
    answers |= {"get_device_name": "pretend GPU", "get_device_capability": (9, 0)}
    answers |= {
        "mem_get_info": (2**34, 2**34),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "max_memory_allocated": 2**30,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch._C._cuda_clearCublasWorkspaces = lambda: None
    zeros = torch.zeros
    torch.zeros = lambda *size, pin_memory=False, **options: zeros(*size, **options)
    torch.accelerator.is_available = lambda: False
    torch.autograd.backward, torch.autograd.grad = map(as_backward, (torch.autograd.backward, torch.autograd.grad))
    NewTensors().__enter__()


def check_the_pretence():
    weight = torch.ones(2, device="cuda", requires_grad=True)
    weight.sum().backward()
    try:
        weight + torch.ones(2)
    except RuntimeError:
        return
    raise RuntimeError("a CPU tensor was let through")


if __name__ == "__main__":
    try:
        pretend()
        check_the_pretence()
    except (AttributeError, ImportError, RuntimeError, TypeError) as error:
        print(f"torch {torch.__version__} has moved the private interfaces behind the pretend GPU: {error!r}")
        sys.exit(UNAVAILABLE)
    sys.argv = sys.argv[1:]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        print(f"{State.operations} operations on the pretend GPU", file=sys.stderr)
