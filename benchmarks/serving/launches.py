"""The launches that the benchmark of serving times, each with the results that are stored for it."""

import itertools
import sys
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from benchmarks.serving.results import rule_for, winner_for
from collectors.backends.cuda.call_key import key_of, parameter_names, source_digest
from collectors.backends.cuda.cupy_source import wrap_cupy_kernels
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.identity import identity_of
from collectors.backends.triton.inductor import Generated
from collectors.records.served import CallIdentity
from collectors.records.sizes import rule_inputs
from collectors.records.transformations import Transformed
from tuner.winners.rule import Bounds
from tuner.winners.tuned import Tuned

TUNED_CONFIG = {"BLOCK": 512, "num_warps": 8}
ELEMENTS = 4096
CUDA_SOURCE = """
extern "C" __global__ void NAME(float* y, const float* x, float scale, int n, int step) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < n) y[at] = scale * x[at];
}
"""


class Case(NamedTuple):
    """One kind of launch."""

    title: str
    make_launch: Callable[[], Callable[[], object]]
    """Returns the launch. It is called once before serving starts, and once after."""
    tuned: Tuned = Tuned()


def scale_first(a, b, c, d, e, out, rows, columns, step, scale, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(a + at) * scale)


def grid(meta):
    return (ELEMENTS // meta["BLOCK"],)


def kernel_named(name, function):
    """Return a new kernel of a function, under another name, by which serving tells it from the others."""
    renamed = FunctionType(function.__code__.replace(co_name=name), function.__globals__)
    renamed.__annotations__ = function.__annotations__
    return triton.jit(renamed)


def new_integers():
    """Return an endless series of integers for which Triton compiles one binary."""
    return itertools.count(3, 2)


def triton_cases(gpu, device):
    tensors = [torch.empty(ELEMENTS, device=device) for _ in range(6)]
    halves = [tensor.half() for tensor in tensors]

    def case(title, results, arguments, autotuned=False, name=None):
        """`results` takes the tuned call's identity, and `arguments` an integer that is always new."""
        keywords = {} if autotuned else {"BLOCK": 64}

        def new_kernel():
            kernel = kernel_named(name or title, scale_first)
            if not autotuned:
                return kernel
            configs = [triton.Config({"BLOCK": block}) for block in (64, 128)]
            return triton.autotune(configs, ["columns"], do_bench=lambda *_, **__: [1.0])(kernel)

        def make_launch():
            kernel = new_kernel()
            integers = new_integers()
            return lambda: kernel[grid](*arguments(next(integers)), 0.5, **keywords)

        call = TritonCall.of(new_kernel(), (*tuned_call(1), 0.5), {"grid": grid, **keywords})
        return Case(title, make_launch, results(identity_of(call)))

    def kept_binary_case(title, arguments):
        """A library keeps the binary that the tuned call returns, and launches that, as FlagGems does."""

        def make_launch():
            binary = kernel_named(title, scale_first)[grid](*tuned_call(1), 0.5, BLOCK=64)
            return lambda: binary[ELEMENTS // 64, 1, 1](*arguments(1), 0.5, 64)

        return case(title, winner, arguments)._replace(make_launch=make_launch)

    def nothing(call):
        return Tuned()

    def winner(call):
        return Tuned((winner_for(call, TUNED_CONFIG, gpu),))

    def transformed_winner(call):
        grid = (ELEMENTS // TUNED_CONFIG["BLOCK"], 1, 1)
        transformed = Transformed(
            TUNED_CONFIG, {"persistent.tiles": 2}, time_us=0.5, measured=True, grid=grid
        )
        return Tuned((replace(winner_for(call, TUNED_CONFIG, gpu), transformed=transformed),))

    def rule(call):
        axes = {"rows": Bounds(1, 2**30)}
        return Tuned(rules=(rule_for(call, TUNED_CONFIG, gpu, axes=axes, free_integers=("step",)),))

    def tuned_call(_):
        return (*tensors, 64, 64, 64)

    def other_size(_):
        return (*tensors, 128, 64, 64)

    def other_dtype(_):
        return (*halves, 64, 64, 64)

    def new_step(step):
        return (*tensors, 64, 64, step)

    def new_size(rows):
        return (*tensors, rows, 64, 64)

    return [
        case("Triton, a kernel with no result", nothing, tuned_call),
        case("Triton, a winner", winner, tuned_call),
        case(
            "Triton, a winner that is transformed", transformed_winner, tuned_call, name=scale_first.__name__
        ),
        case("Triton, a miss by its size", winner, other_size),
        case("Triton, a miss by its dtype", winner, other_dtype),
        case("Triton, a miss with a new step at each call", winner, new_step),
        case("Triton, a rule with a new step at each call", rule, new_step),
        case("Triton, a rule with a new size at each call", rule, new_size),
        kept_binary_case("a kept binary, a winner", tuned_call),
        kept_binary_case("a kept binary, a miss", other_size),
        case("autotuner, with no result", nothing, tuned_call, autotuned=True),
        case("autotuner, a winner", winner, tuned_call, autotuned=True),
        case("autotuner, a miss by its size", winner, other_size, autotuned=True),
        case("autotuner, a miss with a new size at each call", winner, new_size, autotuned=True),
    ]


def doubled(source, target, xnumel, XBLOCK: tl.constexpr):
    index = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(target + index, 2 * tl.load(source + index, index < xnumel), index < xnumel)


def new_inductor_kernel(name, gpu):
    """Return a kernel behind Inductor's autotuner, as the code that `torch.compile` generates defines one."""
    from torch._inductor.runtime.hints import DeviceProperties, HeuristicType
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    capability = int(gpu.target.removeprefix("sm_").rstrip("a"))
    description = {
        "signature": {"source": "*fp32", "target": "*fp32", "xnumel": "i64", "XBLOCK": "constexpr"},
        "device": DeviceProperties(
            "cuda", 0, gpu.sm_count, capability, capability // 10, 65536, 2048, 1024, 32
        ),
        "constants": {},
        "configs": [{(position,): [["tt.divisibility", 16]] for position in (0, 1)}],
    }
    return CachingAutotuner(
        fn=kernel_named(name, doubled),
        triton_meta=description,
        configs=[triton.Config({"XBLOCK": 64}, num_warps=1, num_stages=1)],
        save_cache_hook=None,
        mutated_arg_names=[],
        optimize_mem=False,
        heuristic_type=HeuristicType.POINTWISE,
        inductor_meta={"grid_type": "Grid1D"},
    )


def inductor_cases(gpu, device):
    source = torch.empty(2**24, device=device)
    target = torch.empty_like(source)

    def case(title, has_winner, size):
        def make_launch():
            kernel = new_inductor_kernel(title, gpu)
            integers = new_integers()
            return lambda: kernel.run(source, target, size(next(integers)), stream=0)

        generated = Generated(new_inductor_kernel(title, gpu))
        call = TritonCall.of(generated.autotuner, (), generated.keywords((source, target, ELEMENTS)))
        winner = winner_for(identity_of(call), {"XBLOCK": 512}, gpu)
        return Case(title, make_launch, Tuned((winner,) if has_winner else ()))

    return [
        case("Inductor, a kernel with no result", has_winner=False, size=lambda _: ELEMENTS),
        case("Inductor, a winner", has_winner=True, size=lambda _: ELEMENTS),
        case("Inductor, a miss", has_winner=True, size=lambda _: 2 * ELEMENTS),
        case("Inductor, a miss with a new size at each call", has_winner=True, size=lambda size: size),
    ]


def cupy_cases(gpu):
    cupy = sys.modules["cupy"]
    x = cupy.zeros(ELEMENTS, dtype=np.float32)
    y = cupy.zeros(ELEMENTS, dtype=np.float32)
    names = (f"kernel{number}" for number in itertools.count())

    def case(title, has_winner, step):
        name = next(names)
        code = CUDA_SOURCE.replace("NAME", name)
        constants = (y, x, np.float32(2), np.int32(ELEMENTS))

        def make_launch():
            kernel = cupy.RawKernel(code, name)
            integers = new_integers()
            return lambda: kernel((ELEMENTS // 32,), (32,), (*constants, np.int32(step(next(integers)))))

        wrap_cupy_kernels(cupy, lambda kernel, source, name: source)
        variant = cupy.RawKernel(code, name).variant(name, (ELEMENTS // 32,), (32,), 0)
        wrap_cupy_kernels(cupy, lambda kernel, source, name: kernel)
        arguments = dict(zip(parameter_names(variant, 5), (*constants, np.int32(0)), strict=True))
        key = key_of(source_digest(variant), variant.grid, arguments, name)
        call = CallIdentity(name, key.digest, key.digest, rule_inputs=rule_inputs({}, key.integers, key.grid))
        winner = winner_for(call, {"block_size_x": 64}, gpu)
        return Case(title, make_launch, Tuned((winner,) if has_winner else ()))

    return [
        case("CuPy, a kernel with no result", has_winner=False, step=lambda _: 0),
        case("CuPy, a winner", has_winner=True, step=lambda _: 0),
        case("CuPy, a miss", has_winner=True, step=lambda _: 1),
        case("CuPy, a miss with a new step at each call", has_winner=True, step=lambda step: step),
    ]
