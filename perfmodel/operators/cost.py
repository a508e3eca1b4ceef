"""The analytical time of an operator: its kernels, each timed like any other `Demand`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.calibration import Calibration
from perfmodel.operators.attention import attention_kernels
from perfmodel.operators.kernel import LibraryKernel, channel_sum, stream
from perfmodel.operators.operator import BYTES, COLLECTIVES, ROW_OPERATORS, STORED_BYTES, Operator
from perfmodel.operators.product import Product, product_kernels
from perfmodel.timing import Amount, Timing, time_demand

ROTATED_SETS = 6
"""GEMM benchmarks rotate through this many sets of operands."""
ROUTING_KERNELS = 3
"""An MoE layer's routing launches: choosing the experts, counting their tokens, and sorting the tokens."""
SPECIALISED_WARPS: dict[str, Any] = {
    **{"first_wave_sharpness": 2, "steady_sharpness": 3, "prefetch_sharpness": 6},
    **{"pipelined_latency_scale": 0.6, "late_prefetch_share": 0.05, "async_overlap": 0.9},
}
"""Overrides of the calibration: libraries overlap loads and arithmetic better than Triton kernels do."""
HOP_US = 1.5
"""The latency of each GPU-to-GPU step of a collective."""


@dataclass(frozen=True)
class OperatorCost:
    """The analytical cost of operators that differ only in size. All amounts are arrays."""

    operator: Operator
    gpu: GpuSpec
    kernels: tuple[LibraryKernel, ...]
    """The main kernel comes first."""
    timings: tuple[Timing, ...]
    time_us: Amount
    limits_us: Mapping[str, Amount]
    """Summed over the kernels, with `link` for what crosses between GPUs."""

    def floor_us(self) -> Amount:
        """The roofline time, from the data sheet's rates."""
        operator, gpu = self.operator, self.gpu
        flops = sum(kernel.flops for kernel in self.kernels)
        tensor_us = flops / gpu.peak_tflops(operator.unit) / 1e6 if operator.multiplies else 0.0
        stays_cached = operator.cached or not operator.multiplies
        kept_bytes = stays_cached * (gpu.l2_bytes + gpu.last_level_cache_bytes)
        missed_bytes = self.kernels[0].demand.first_read_bytes - kept_bytes
        return np.maximum(tensor_us, np.maximum(missed_bytes, 0.0) / gpu.dram_bandwidth_gb_s / 1e3)


def cost_of(operator: Operator, gpu: GpuSpec, constants: Calibration) -> OperatorCost:
    """The analytical cost of an operator that is launched from a CUDA graph."""
    operator = operator.as_arrays()
    constants = replace(constants, **SPECIALISED_WARPS) if operator.multiplies else constants
    kernels, zeros = kernels_of(operator, gpu), np.zeros_like(operator.m)
    sets = 1e3 if not operator.cached else ROTATED_SETS if operator.op == "gemm" else 1
    timings = [
        time_demand(kernel.demand, gpu, constants, "graph", sets if kernel.reads_operands else 1)
        for kernel in kernels
    ]
    pairs = list(zip(kernels, timings, strict=True))
    limits_us = {
        name: sum((kernel.launches * timing.limits_us[name] for kernel, timing in pairs), zeros)
        for name in timings[0].limits_us
    }
    hops, sent_share = _route(operator)
    limits_us["launch"] = limits_us["launch"] + HOP_US * hops
    sent_bytes = sent_share * operator.m * operator.n * BYTES[operator.dtype]
    limits_us["link"] = sent_bytes / gpu.interconnect_gb_s / 1e3
    busy_us = sum(kernel.launches * (timing.time_us - timing.limits_us["launch"]) for kernel, timing in pairs)
    time_us = limits_us["launch"] + np.maximum(busy_us, limits_us["link"])
    return OperatorCost(operator, gpu, tuple(kernels), tuple(timings), time_us, limits_us)


def _route(operator: Operator) -> tuple[Amount, Amount]:
    """The steps of a collective, and what each GPU sends, relative to the whole buffer."""
    others = operator.gpus - 1
    if operator.op not in COLLECTIVES:
        return 0.0, 0.0
    if operator.op == "send":
        return 2.0, 1.0
    passes = 2 if operator.op == "all_reduce" else 1
    return 1 + passes * others, passes * others / operator.gpus


def kernels_of(operator: Operator, gpu: GpuSpec) -> list[LibraryKernel]:
    size_bytes = operator.m * operator.n * BYTES[operator.dtype]
    if operator.op in ("gemm", "bmm"):
        product = _product(operator, operator.batch, operator.m, operator.n, operator.k)
        left_elements = operator.batch * operator.m * operator.k
        return [*product_kernels(product, gpu), *_quantizing(operator, gpu, left_elements)]
    if operator.op == "grouped_gemm":
        return _by_expert(operator, gpu, operator.n, operator.k)
    if operator.op == "moe":
        return _expert_layer(operator, gpu)
    if operator.op in ROW_OPERATORS:
        reductions = 1 if operator.op == "rms_norm" else 2
        moved_bytes = operator.inputs * size_bytes
        return [stream(gpu, moved_bytes, moved_bytes, operator.m, reductions)]
    if operator.op == "channel_sum":
        return [channel_sum(gpu, operator.inputs * size_bytes, operator.m, operator.n)]
    if operator.multiplies:
        return attention_kernels(operator, gpu)
    return [stream(gpu, operator.inputs * size_bytes, size_bytes)]


def _product(operator: Operator, *sizes: Amount) -> Product:
    own_bytes = BYTES[operator.dtype]
    weight_bytes = STORED_BYTES[operator.stored_dtype or operator.dtype]
    return Product(operator.unit, own_bytes, weight_bytes, max(2, own_bytes), *sizes)


def _quantizing(operator: Operator, gpu: GpuSpec, elements: Amount) -> list[LibraryKernel]:
    return [stream(gpu, 2 * elements, BYTES[operator.dtype] * elements)] if operator.quantize else []


def _by_expert(operator: Operator, gpu: GpuSpec, n: Amount, k: Amount) -> list[LibraryKernel]:
    """The GEMM over all experts. `grouped_gemm` spreads tokens evenly, and `moe` routes them at random."""
    pairs, experts = operator.tokens * operator.top_k, operator.experts
    if operator.op == "moe":
        active = experts * (1 - (1 - operator.top_k / experts) ** operator.tokens)
    else:
        active = np.minimum(experts, pairs)
    m = pairs / active
    rows = np.where(operator.tokens <= experts, 16.0, np.where(m > 128, 128.0, 64.0))
    tiling = rows, np.where(rows > 16, 128.0, 64.0), np.ones_like(m)
    [kernel, _] = product_kernels(_product(operator, active, m, n, k), gpu, tiling)
    features = {"tokens_per_expert": operator.tokens / experts, "active_share": active / experts}
    return [replace(kernel, features={**kernel.features, **features, "top_k": operator.top_k})]


def _expert_layer(operator: Operator, gpu: GpuSpec) -> list[LibraryKernel]:
    tokens, hidden, width = operator.tokens, operator.hidden, operator.width
    pairs = tokens * operator.top_k
    return [
        *_by_expert(operator, gpu, 2 * width, hidden),
        *_by_expert(operator, gpu, hidden, width),
        stream(gpu, 4 * tokens * operator.experts, 8 * pairs, launches=ROUTING_KERNELS),
        stream(gpu, 4 * pairs * width, 2 * pairs * width),
        stream(gpu, 2 * pairs * hidden, 2 * tokens * hidden),
        *_quantizing(operator, gpu, tokens * hidden),
        *_quantizing(operator, gpu, pairs * width),
    ]
