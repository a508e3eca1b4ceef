"""How much of each resource a kernel really gets: a factor on its analytical limit.

The logarithm of a factor is a sum over labels, such as the operator, the architecture and the GPU. A label
with few rows stays near zero, and one never seen is zero. So a new GPU starts from similar ones, and what
one operator shows of a GPU carries over to the others.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.calibration import compiler_kind
from perfmodel.operators.cost import OperatorCost
from perfmodel.operators.operator import COLLECTIVES
from surrogate.arrays import Floats

OVERLAPPING = ("tensor", "lanes", "l2", "dram", "waiting", "link")
RESOURCES = (*OVERLAPPING, "starting", "launch", "host")
SHARPNESS = 3
HOST_US = 20.0
"""The initial host time per call, for timings that include it."""
START_CLOCKS = {"product": 300, "experts": 300, "attention_prefill": 2000, "attention_decode": 5000}
"""Start-up clocks per tile: finding its pages, filling the pipeline, and writing it out."""
NOISE, CORRELATION, STEPS = 0.045, 0.95, 8
OUTLIER_DISTANCE = 0.15
SPREADS = {
    **{"group": 0.6, "kernel": 0.12, "library": 0.25, "eager": 0.3},
    **{"per_watt": 0.25, "interconnect": 0.2, "sold_by": 0.7, "newer": 0.1},
    **{
        "vendor": 0.06,
        "architecture": 0.04,
        "family": 0.06,
        "gpu": 0.1,
        "tuned_for": 0.07,
        "design": 0.12,
        "backend": 0.2,
        "run": 0.05,
    },
}
"""The prior standard deviation, in log time, of each kind of label's effect."""
_LANES = ("issue", "fma", "integer", "special", "shared", "l1")
_DESIGNS = {"amd": "mfma", "mma": "mma", "wgmma": "asynchronous", "tcgen05": "asynchronous"}
ATTENTION_POWER_SHARE = 0.4
"""How much a shortage of power slows attention, relative to a GEMM, which keeps the tensor cores busier."""
STANDING_W = 45.0
_THROTTLING_TFLOPS_PER_W = {"fp16": (0.9, 3.0), "fp32": (0.09, 0.3)}
"""Peak TFLOP/s per watt at which throttling begins, and at which it stops growing."""


def group_of(cost: OperatorCost) -> str:
    """The name of the operator's group. Operators of one group share their trees."""
    op = cost.operator.op
    if not cost.operator.multiplies:
        return "collective" if op in COLLECTIVES else "vector"
    return {"gemm": "product", "bmm": "product", "grouped_gemm": "experts", "moe": "experts"}.get(op, op)


@dataclass(frozen=True)
class Parts:
    """The analytical time of each row, taken apart by resource."""

    labels: Mapping[str, float]
    limits_us: Floats
    """A column for each of `RESOURCES`, scaled so that with no factors they combine to that time."""

    @staticmethod
    def of(cost: OperatorCost, eager: bool = False) -> "Parts":
        limits_us = dict(cost.limits_us)
        limits_us["lanes"] = np.max([limits_us[name] for name in _LANES], axis=0)
        chain_us = limits_us["latency"] - np.maximum(limits_us["tensor"], limits_us["lanes"])
        limits_us["waiting"] = np.maximum(chain_us, limits_us["dispatch"])
        limits_us["host"] = np.full_like(cost.time_us, HOST_US * eager)
        demand = cost.kernels[0].demand
        turns = np.ceil(demand.programs / cost.gpu.sm_count) / demand.resident_programs
        limits_us["starting"] = turns * START_CLOCKS.get(group_of(cost), 0) / cost.gpu.clock_mhz
        table = np.column_stack([limits_us[name] for name in RESOURCES])
        overlapping = table[:, : len(OVERLAPPING)]
        overlapping *= ((cost.time_us - limits_us["launch"]) / _combined(overlapping))[:, None]
        return Parts(_labels(cost, eager), table)

    def times(self, log_factors: Floats) -> tuple[Floats, Floats]:
        """The time, and the share of it that each resource accounts for."""
        scaled = self.limits_us * np.exp(log_factors)
        overlapping = scaled[:, : len(OVERLAPPING)]
        overlapping *= (overlapping / _combined(overlapping)[:, None]) ** (SHARPNESS - 1)
        time_us = scaled.sum(1)
        return time_us, scaled / time_us[:, None]


def _combined(limits_us: Floats) -> Floats:
    return np.asarray((limits_us**SHARPNESS).sum(1) ** (1 / SHARPNESS))


def _labels(cost: OperatorCost, eager: bool) -> dict[str, float]:
    operator, gpu, group = cost.operator, cost.gpu, group_of(cost)
    width = "16" if operator.dtype in ("fp16", "bf16") else operator.dtype
    library = f"{group} {operator.library}"
    kernel = f"{operator.op} {operator.library} {width * operator.multiplies} {operator.stored_dtype}"
    names = {"library": library, "kernel": kernel, "tuned_for": f"{gpu.target} {kernel}"}
    names |= {"sold_by": f"{gpu.vendor} {kernel}", "vendor": gpu.vendor}
    names |= {"architecture": gpu.target, "family": gpu.family}
    names |= {"gpu": gpu.based_on or gpu.name, "run": f"{gpu.based_on or gpu.name} {kernel} {eager}"}
    names |= {"eager": f"{gpu.vendor} {group}"} if eager else {}
    names |= {"group": group} if group != "vector" else {}  # Those of a good library are like the corpus's.
    names |= {"interconnect": gpu.interconnect.split()[0]} if group == "collective" else {}
    attends = group.startswith("attention")
    if group == "product":  # Vendors keep one family of kernels for each style of matrix instruction.
        names["design"] = f"{_DESIGNS[compiler_kind(gpu)]} {kernel}"
    if attends:  # Engines choose another attention library for each GPU.
        names["backend"] = names["run"]
    labels = {f"{kind}: {name}": 1.0 for kind, name in names.items()}
    if operator.multiplies and operator.unit != "fp32":
        labels["newer: tensor"] = _generation(gpu)
    if operator.multiplies:
        labels[f"per_watt: {operator.unit == 'fp32'}"] = power_shortage(cost) * (
            ATTENTION_POWER_SHARE if attends else 1
        )
    return labels


def _generation(gpu: GpuSpec) -> float:
    """Relative to Hopper and Ada. Each newer SM starts its kernels sooner, and wastes less on small ones."""
    return 1.0 if gpu.tensor_memory_columns else -1.0 * (gpu.architecture in ("volta", "turing", "ampere"))


def power_shortage(cost: OperatorCost) -> float:
    """How much the power limit throttles the clock under load, from 0 to 1, by peak FLOPs per watt."""
    unit = "fp32" if cost.operator.unit == "fp32" else "fp16"
    per_watt = cost.gpu.peak_tflops(unit) / max(cost.gpu.power_limit_w - STANDING_W, 1.0)
    free, worst = _THROTTLING_TFLOPS_PER_W[unit]
    return min(max(math.log(max(per_watt, free) / free) / math.log(worst / free), 0.0), 1.0)


@dataclass(frozen=True)
class Rates:
    effects: Mapping[str, tuple[float, ...]]
    """For each label, its effect on the log factor of each of `RESOURCES`."""

    def apply(self, parts: Parts) -> tuple[Floats, Floats]:
        """Return `Parts.times` with the summed effects of the parts' labels."""
        known = (x * np.array(self.effects[name]) for name, x in parts.labels.items() if name in self.effects)
        return parts.times(sum(known, np.zeros(len(RESOURCES))))

    @staticmethod
    def fit(series: Sequence[tuple[Parts, Floats, float]]) -> "Rates":
        """Fit by robust Gauss-Newton steps. Each entry holds parts, measured times and a weight."""
        from scipy.sparse import block_diag, csr_array, kron
        from scipy.sparse.linalg import spsolve

        names = sorted({name for parts, *_ in series for name in parts.labels})
        design = np.array([[parts.labels.get(name, 0.0) for name in names] for parts, *_ in series])
        spread = kron(csr_array(design), np.eye(len(RESOURCES)), format="csr")
        penalties = block_diag([np.linalg.inv(_prior(name.partition(":")[0])) for name in names], "csr")
        effects = np.zeros((len(names), len(RESOURCES)))
        for _ in range(STEPS):
            curvatures, slopes = zip(*map(_derivatives, series, design @ effects), strict=True)
            curvature = spread.T @ block_diag(curvatures, "csr") @ spread + penalties
            step = spsolve(curvature.tocsc(), spread.T @ np.ravel(slopes) - penalties @ effects.ravel())
            effects += np.clip(step.reshape(effects.shape), -0.4, 0.4)
        return Rates(dict(zip(names, map(tuple, effects.round(4).tolist()), strict=True)))


def _derivatives(entry: tuple[Parts, Floats, float], log_factors: Floats) -> tuple[Floats, Floats]:
    parts, measured_us, weight = entry
    time_us, shares = parts.times(log_factors)
    errors = np.log(measured_us / time_us)
    weighted = shares.T * weight / NOISE**2 / len(errors) / np.hypot(1, errors / OUTLIER_DISTANCE)
    return weighted @ shares, weighted @ errors


def _prior(kind: str) -> Floats:
    """The covariance of a label's effects. A kernel that is slow on one resource is mostly so on all.

    Power acts on arithmetic alone, and an interconnect on its link and its latency.
    """
    only = {"per_watt": ("tensor", "lanes"), "interconnect": ("link", "launch"), "eager": ("host",)}
    moved = np.array([name in only.get(kind, RESOURCES) for name in RESOURCES], dtype=float)
    together = moved * [name not in ("link", "starting", "launch", "host") for name in RESOURCES]
    own = moved - CORRELATION * together + 1e-9
    return np.asarray(SPREADS[kind] ** 2 * (np.diag(own) + CORRELATION * np.outer(together, together)))
