"""An H100 on the CPU, for testing the whole path from a script to a served winner at small sizes.

Kernels are compiled for real and run by Triton's interpreter, so they are right or wrong as on a GPU.
Their times are made up: see `time_us`.
"""

import ctypes
import math
import os
import subprocess
import tempfile
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime.interpreter import (
    InterpretedFunction,
    InterpreterOptions,
    _patch_lang,
    interpreter_builder,
)
from triton.runtime.jit import JITFunction

from collectors.backends.cuda import driver
from collectors.backends.cuda.source import Variant, three_axes
from collectors.fake_gpu import fake_cuda, fake_cupy, lazy_tensors
from collectors.fake_gpu.fake_driver import FakeDriver
from collectors.measure import timing
from collectors.runtime.torch_api import without_modes
from hardware_specs import load_gpu

state = SimpleNamespace(clock_us=0.0, timing=False, graph=None)


def time_us(programs, block, warps):
    """Programs cost time and so do large blocks, so the best block grows with the size."""
    return 2 + programs / 2 + block / 16 + warps / 100


def launcher(_, source, metadata):
    kernel = source.fn
    constants = {kernel.arg_names[path[0]]: value for path, value in source.constants.items()}
    block = max((value for value in constants.values() if type(value) is int), default=1)

    def run(grid, values):
        state.clock_us += time_us(math.prod(grid), block, metadata.num_warps)
        if constants.get("FAULT"):
            os.abort()
        if not state.timing:
            with without_modes():
                InterpretedFunction(kernel.fn).run(*values, grid=grid, warmup=False)

    def launch(*arguments):
        grid, values = arguments[:3], arguments[9:]
        if os.environ.get("SHOW_LAUNCHES"):
            print("launch", source.name, math.prod(grid), block)
        if state.graph:
            state.graph.steps.append(lambda: run(grid, values))
        run(grid, values)

    return launch


def call_helper(helper, *args, **kwargs):
    """The interpreter's own call would leave `triton.language` unfit for compiling."""
    patches = _patch_lang(helper.fn)
    try:
        return InterpretedFunction(helper.fn).rewrite()(*args, **kwargs)
    finally:
        patches.restore()


class Event:
    def __init__(self, **_):
        pass

    def record(self):
        self.time_us = state.clock_us

    def elapsed_time(self, end):
        return (end.time_us - self.time_us) / 1000


class Graph(TorchDispatchMode):
    """It repeats the operators and launches that it saw, on the same memory."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        results = function(*args, **kwargs or {})

        def again():
            for old, new in zip(*map(tree_leaves, (results, function(*args, **kwargs or {}))), strict=True):
                if torch.is_tensor(old):
                    old.copy_(new)

        self.steps += [] if function.is_view or "empty" in str(function) else [again]
        return results

    def __enter__(self):
        state.graph = self
        return super().__enter__()

    def __exit__(self, *details):
        state.graph = None
        return super().__exit__(*details)

    def capture_begin(self):
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def replay(self):
        for step in self.steps:
            step()


HOST_CUDA = """
#include <algorithm>
#include <utility>
using std::min;
#define __global__
#define __constant__
#define __device__
struct {{ unsigned x; }} threadIdx, blockIdx, blockDim, gridDim;
{source}
template <class... Types, std::size_t... at>
void call(void (*kernel)(Types...), void** values, std::index_sequence<at...>) {{
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) kernel(*(Types*)values[at]...);
}}
extern "C" void run(unsigned grid, unsigned block, void** values) {{
    gridDim.x = grid, blockDim.x = block;
    call({name}, values, std::make_index_sequence<{count}>());
}}
"""


def cuda_launcher(_, variant, arguments, symbols, real=driver.launcher):
    """A kernel with one axis and no barriers runs as plain C++. Our own launcher packs its arguments."""
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", *(own for own in variant.options if own[:2] == "-D")]
    with tempfile.NamedTemporaryFile(suffix=".so") as library:
        source = HOST_CUDA.format(source=variant.source, name=variant.name, count=len(arguments))
        subprocess.run([*command, "-o", library.name], input=source, text=True, check=True)
        run = ctypes.CDLL(library.name).run

    def call(name, *values):
        if name == "LaunchKernel":
            state.clock_us += time_us(variant.grid[0], variant.block[0], 0)
            state.timing or run(values[1], values[4], values[9])

    def launch():
        driver._call = call
        packed()

    driver._call = call
    packed = real(_, variant, arguments, symbols)
    return launch


class RawKernel:
    """CuPy's. A launch runs only where launches are shown, as a script's own would take long to compile."""

    def __init__(self, code, name, options=(), **_):
        self.source = code, name, tuple(options)

    def __call__(self, grid, block, args, shared_mem=0):
        if os.environ.get("SHOW_LAUNCHES"):
            variant = Variant(*self.source, three_axes(grid), three_axes(block))
            arguments = [torch.from_numpy(value) if value.ndim else value for value in args]
            print("launch", variant.name, grid[0], block[0])
            cuda_launcher(SimpleNamespace(code=b"", name=variant.name), variant, arguments, {})()


def with_kernels(importer, plain=fake_cupy._Importer._cupy):
    """The attributes of the stand-in for CuPy, with those that serving uses."""
    attributes = plain(importer)
    name = torch.cuda.get_device_name().encode()
    vars(attributes["cuda"].runtime).update(
        getDeviceCount=lambda: 1, getDeviceProperties=lambda _: {"name": name}
    )
    return attributes | {"RawKernel": RawKernel}


def install():
    checks, timed = (torch.testing.assert_close, torch.allclose, torch.equal), timing._timed

    def timed_without_computing(*arguments):
        state.timing = True
        try:
            return timed(*arguments)
        finally:
            state.timing = False

    FakeDriver.launcher_cls = launcher
    FakeDriver.get_benchmarker = lambda _: lambda call, **__: [1.0] * 3
    JITFunction.__call__ = call_helper
    interpreter_builder.options = InterpreterOptions(sanitize_overflow=False)  # The checks are slow.
    lazy_tensors._is_large = lambda *_: False
    fake_cuda.install_fake_gpu(load_gpu("H100"))
    fake_cuda.install_fake_gpu = lambda _: None
    torch.testing.assert_close, torch.allclose, torch.equal = checks
    torch.cuda.Event, torch.cuda.CUDAGraph, torch.cuda.graph = Event, Graph, lambda graph: graph
    driver.launcher = cuda_launcher
    fake_cupy._Importer._cupy = with_kernels
    torch.cuda.set_sync_debug_mode = lambda _: None
    torch.cuda.is_current_stream_capturing = lambda: bool(state.graph)
    timing._timed, timing.flush_l2, timing.spin_gpu = timed_without_computing, lambda: None, lambda _: None
