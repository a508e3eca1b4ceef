"""Gives a library operator's call on a GPU the labels that say which other timings it resembles.

A *label* is a string `kind: name`, such as `family: GH100`, with a strength that is usually 1. `rates.py`
fits an effect on the speed for each label, so calls that share a label share what is learnt about it. The
labels are the keys in a stored model, so their spelling must not change. A *kernel* here is a kind of call:
the operator, its library and its data types.
"""

import math

from hardware_specs import GpuSpec
from perfmodel.calibration import compiler_kind
from perfmodel.operators.cost import OperatorCost
from perfmodel.operators.operator import COLLECTIVES, Operator

EFFECT_DEVIATIONS = {
    "group": 0.6,  # The group of operators.
    "kernel": 0.12,
    "library": 0.25,  # The group's usual library, or its alternative.
    "eager": 0.3,  # A timing that includes the host's time for the call.
    "per_watt": 0.25,  # A shortage of power. Its strength is from 0 to 1.
    "interconnect": 0.2,  # The link between GPUs.
    "sold_by": 0.7,  # The kernel on one vendor's GPUs.
    "newer": 0.1,  # The age of the tensor cores. Its strength is -1, 0 or 1.
    "front_end": 0.3,  # The age of the hardware that starts kernels, with the same strengths.
    "vendor": 0.06,
    "architecture": 0.04,
    "family": 0.06,
    "gpu": 0.1,
    "tuned_for": 0.07,  # The kernel on one architecture.
    "design": 0.12,  # A matrix product with one style of matrix instruction.
    "backend": 0.5,  # Attention on one GPU.
    "run": 0.05,  # The kernel on one GPU.
}
"""Each kind of label, with the prior standard deviation of its effect in log time."""
ATTENTION_POWER_SHARE = 0.4
"""How much a shortage of power slows attention, relative to a GEMM, which keeps the tensor cores busier."""
STANDING_W = 45.0
"""The power that a GPU draws without doing any arithmetic."""
_THROTTLING_TFLOPS_PER_W = {"fp16": (0.9, 3.0), "fp32": (0.09, 0.3)}
"""Peak TFLOP/s per watt at which throttling begins, and at which it stops growing."""
_INSTRUCTION_STYLES = {"amd": "mfma", "mma": "mma", "wgmma": "asynchronous", "tcgen05": "asynchronous"}
_FRONT_END_AGES = {"volta": -1.0, "turing": -1.0, "ampere": -1.0, "blackwell": 1.0}
_GROUP_OF_OP = {"gemm": "product", "bmm": "product", "grouped_gemm": "experts", "moe": "experts"}


def kind_of_label(label: str) -> str:
    kind, _, _ = label.partition(":")
    return kind


def group_of(cost: OperatorCost) -> str:
    """Name the operator's group. The operators of one group share the trees that correct their forecasts."""
    op = cost.operator.op
    if op in COLLECTIVES:
        return "collective"
    if not cost.operator.multiplies:
        return "vector"
    return _GROUP_OF_OP.get(op, op)  # Each kind of attention is a group.


def operator_labels(cost: OperatorCost, eager: bool) -> dict[str, float]:
    """Return each label of an operator, with its strength. `eager` timings include the host's time."""
    operator = cost.operator
    gpu = cost.gpu
    group = group_of(cost)
    kernel = _kernel_name(operator)
    gpu_name = gpu.based_on or gpu.name
    names = {
        "library": f"{group} {operator.library}",
        "kernel": kernel,
        "tuned_for": f"{gpu.target} {kernel}",
        "sold_by": f"{gpu.vendor} {kernel}",
        "vendor": gpu.vendor,
        "architecture": gpu.target,
        "family": gpu.family,
        "gpu": gpu_name,
        "run": f"{gpu_name} {kernel} {eager}",
    }
    if eager:
        names["eager"] = f"{gpu.vendor} {group}"
    if group != "vector":  # A good library's vector kernels are like those that the analytical model fits.
        names["group"] = group
    if group == "collective":
        names["interconnect"] = gpu.interconnect.split()[0]
    if group == "product":  # Vendors keep one family of kernels for each style of matrix instruction.
        names["design"] = f"{_INSTRUCTION_STYLES[compiler_kind(gpu)]} {kernel}"
    is_attention = group.startswith("attention")
    if is_attention:  # Engines choose another attention library for each GPU.
        names["backend"] = names["run"]

    labels = {f"{kind}: {name}": 1.0 for kind, name in names.items()}
    if group != "collective" and not eager:  # Those wait for a link or for the host.
        labels["front_end: launch"] = _FRONT_END_AGES.get(gpu.architecture, 0.0)
    if operator.multiplies:
        is_fp32 = operator.unit == "fp32"
        if not is_fp32:
            labels["newer: tensor"] = _generation(gpu)
        sensitivity = ATTENTION_POWER_SHARE if is_attention else 1.0
        labels[f"per_watt: {is_fp32}"] = power_shortage(cost) * sensitivity
    return labels


def power_shortage(cost: OperatorCost) -> float:
    """Say from 0 to 1 how much the power limit throttles the clock under load, from peak FLOPs per watt."""
    unit = "fp32" if cost.operator.unit == "fp32" else "fp16"
    tflops_per_w = cost.gpu.peak_tflops(unit) / max(cost.gpu.power_limit_w - STANDING_W, 1.0)
    unthrottled, fully_throttled = _THROTTLING_TFLOPS_PER_W[unit]
    if tflops_per_w <= unthrottled:
        return 0.0
    return min(math.log(tflops_per_w / unthrottled) / math.log(fully_throttled / unthrottled), 1.0)


def _kernel_name(operator: Operator) -> str:
    """Name a kind of call. The data type counts only in a matrix product, where fp16 and bf16 are alike."""
    if not operator.multiplies:
        dtype = ""
    elif operator.dtype in ("fp16", "bf16"):
        dtype = "16"
    else:
        dtype = operator.dtype
    return f"{operator.op} {operator.library} {dtype} {operator.stored_dtype}"


def _generation(gpu: GpuSpec) -> float:
    """Place a GPU relative to Hopper and Ada. A newer SM starts sooner, and wastes less on small kernels."""
    if gpu.tensor_memory_columns:  # Blackwell's data-centre parts.
        return 1.0
    if gpu.architecture in ("volta", "turing", "ampere"):
        return -1.0
    return 0.0
