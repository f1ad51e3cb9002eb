"""A pretend CUDA device: tensors say `cuda`, keep real values on the CPU, and refuse what CUDA refuses.

It says nothing of real kernels, cuDNN, streams or memory use. It changes the process for good, through private
functions of torch, so the tests that use it get a process of their own.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import Mock, patch

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten
CUDA, CPU, META = torch.device("cuda", 0), torch.device("cpu"), torch.device("meta")
CROSSING = {aten.copy_, aten._to_copy, aten.to, aten._has_compatible_shallow_copy_type}
INDEXING = {aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_}
PRODUCTS = {aten.convolution, aten.convolution_backward, aten.conv2d, aten.linear}
PRODUCTS |= {aten.mm, aten.addmm, aten.bmm, aten.baddbmm}
READS = {aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.nonzero, aten.bincount, aten.masked_select}
GPUS = {"bfloat16": ("pretend A100", (8, 0)), "float16": ("pretend T4", (7, 5))}

launches, waits = Counter(), Counter()  # by operator: all that reach the GPU, and those that make the host wait
_gpu_generators = {}


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        with torch.inference_mode(values.is_inference()):
            self = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=CUDA, dispatch_device=True)
        self.values_ = values
        return self

    def __repr__(self):
        return f"OnGpu({self.values_})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, args, dict(kwargs or {}))


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        self = super().__new__(cls)
        if torch.device(device).type == "cuda":
            _gpu_generators[self._cdata] = self
        return self

    def __init__(self, device="cpu"):
        pass


class Mode(TorchDispatchMode):
    """Catches the operators that make a tensor from nothing."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return compute(operator, args, dict(kwargs or {}))


class Graph:
    """Recording runs the operators, and then undoes what they wrote. A replay runs them again, on the same tensors."""

    recording = None

    def __init__(self):
        self.calls, self.overwritten = [], []

    def record(self, operator, args, kwargs):
        given = dict(zip((each.name for each in operator._schema.arguments), args, strict=False)) | kwargs
        written = [
            given.get(each.name)
            for each in operator._schema.arguments
            if (each.alias_info and each.alias_info.is_write) or each.name.startswith("running_")
        ]
        self.overwritten += [(each, each.clone()) for each in tree_leaves(written) if each is not None]
        result = run_on_host(operator, args, kwargs)
        self.calls.append((operator, args, kwargs, result))
        return result

    def replay(self):
        launches["graph"] += 1
        with _disable_current_modes(), torch.no_grad():
            for operator, args, kwargs, kept in self.calls:
                results = tree_leaves(run_on_host(operator, args, kwargs))
                for place, result in zip(tree_leaves(kept), results, strict=True):
                    if isinstance(place, torch.Tensor) and place.data_ptr() != result.data_ptr():
                        place.data.copy_(result)


@contextmanager
def record(graph, *_, **__):
    Graph.recording = graph
    try:
        yield
    finally:
        Graph.recording = None
    with _disable_current_modes():
        for tensor, before in reversed(graph.overwritten):
            tensor.data.copy_(before)


def in_backward():
    """Autograd wants a stream for each gradient on a GPU, so during a backward pass our tensors say `meta`."""
    return torch._C._current_graph_task_id() != -1


def compute(operator, args, kwargs):
    if operator is torch.ops.prim.device.default:
        return META if in_backward() else CUDA
    leaves, kind = tree_leaves((args, kwargs)), operator.overloadpacket
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    from_gpu = to_gpu = any(isinstance(tensor, OnGpu) for tensor in tensors)
    if asked := next((leaf for leaf in leaves if isinstance(leaf, torch.device)), None):
        to_gpu = asked.type == "cuda" or (asked == META and in_backward())
    if (generator := kwargs.get("generator")) is not None and (generator._cdata in _gpu_generators) != to_gpu:
        raise RuntimeError(f"{operator}: the generator is on the other device")
    if not (from_gpu or to_gpu):
        return operator(*args, **kwargs)
    if from_gpu and kind not in CROSSING:
        require_one_device(operator, args, tensors)

    crosses = kind in CROSSING and not (to_gpu and all(isinstance(tensor, OnGpu) for tensor in tensors))
    launches[kind.__name__] += not operator.is_view
    waits[kind.__name__] += kind in READS or (crosses and not kwargs.get("non_blocking"))
    owners = {id(on_host(tensor)): tensor for tensor in tensors}

    def wrapped(value):
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in owners and (operator._schema.is_mutable or (kind is aten.to and not crosses)):
            return owners[id(value)]
        value = value.clone() if crosses and id(value) in owners else value
        return OnGpu(value) if to_gpu else value

    args, kwargs = tree_map(on_host, (args, kwargs))
    if not Graph.recording:
        return tree_map(wrapped, run_on_host(operator, args, kwargs))
    if kind in READS or crosses:
        raise RuntimeError(f"{operator}: operation not permitted when stream is capturing")
    return tree_map(wrapped, Graph.recording.record(operator, args, kwargs))


def run_on_host(operator, args, kwargs):
    formats = {leaf.dtype for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)}
    if operator.overloadpacket in PRODUCTS and formats in ({torch.bfloat16}, {torch.float16}):
        # A processor may only emulate these, very slowly.
        return cast(operator(*cast(args, torch.float32), **kwargs), *formats)
    return operator(*args, **kwargs)


def require_one_device(operator, args, tensors):
    """As on CUDA, single numbers and indices may be on the host."""
    indices = args[1] if operator.overloadpacket in INDEXING and isinstance(args[0], OnGpu) else []
    hosts = [t for t in tensors if not isinstance(t, OnGpu) and t.ndim and not any(t is index for index in indices)]
    writes_host = operator._schema.is_mutable and isinstance(args[0], torch.Tensor) and not isinstance(args[0], OnGpu)
    if hosts or writes_host:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {operator} found cuda:0 and cpu")


def on_host(value):
    if isinstance(value, torch.device):
        return META if value == META and not in_backward() else CPU
    return value.values_ if isinstance(value, OnGpu) else value


def cast(tree, dtype):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(dtype), tree)


@contextmanager
def pretend_cuda(precision, memory=16 << 30):
    """A GPU whose fastest format is `precision`."""
    torch._C._ensureCUDADeviceGuardSet()
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("pretend")  # autograd's "accelerator"
    torch._C._set_only_lift_cpu_tensors(True)
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch.backends.cudnn.enabled = False
    name, capability = GPUS[precision]
    answers = {
        "is_available": True,
        "_lazy_init": None,
        "device_count": 1,
        "current_device": 0,
        "graph_pool_handle": None,
        "Stream": Mock(),
        "current_stream": Mock(),
        "stream": nullcontext(),
        "is_bf16_supported": precision == "bfloat16",
        "mem_get_info": (memory, memory),
        "get_device_name": name,
        "get_device_capability": capability,
        "get_arch_list": ["sm_75", "sm_80"],
    }
    with ExitStack() as stack:
        for function, answer in answers.items():
            stack.enter_context(patch.object(torch.cuda, function, lambda *_, answer=answer, **__: answer))
        graphs = {"CUDAGraph": Graph, "graph": record, "is_current_stream_capturing": lambda: bool(Graph.recording)}
        stack.enter_context(patch.multiple(torch.cuda, **graphs))
        stack.enter_context(patch.object(torch, "Generator", Generator))
        stack.enter_context(patch.object(torch.Tensor, "pin_memory", torch.Tensor.clone))
        stack.enter_context(patch.object(torch.accelerator, "current_accelerator", lambda *_, **__: None))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(Mode())
        yield
