"""One call of a library operator."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from typing import Any

import numpy as np

from hardware_specs.spec import TENSOR_DTYPES, GpuSpec, SpecError
from perfmodel.timing import Amount

COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send")
ROW_OPERATORS = ("rms_norm", "layer_norm", "softmax")
SIZES = {
    "gemm": ("m", "n", "k"),
    "bmm": ("batch", "m", "n", "k"),
    "attention_prefill": ("batch", "tokens", "heads", "head_dim"),
    "attention_decode": ("batch", "tokens", "heads", "head_dim"),
    "grouped_gemm": ("tokens", "experts", "top_k", "n", "k"),
    "moe": ("tokens", "experts", "top_k", "hidden", "width"),
    **dict.fromkeys(ROW_OPERATORS, ("m", "n")),
    "elementwise": ("n",),
    **dict.fromkeys(COLLECTIVES, ("n", "gpus")),
    "channel_sum": ("m", "n"),
}
"""The sizes that each operator must be given."""
BYTES = {"fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2, "fp8": 1, "fp8_block": 1, "int8": 1, "fp4": 0.5625}
"""Bytes per element. Four-bit formats include a scale that a few elements share."""
STORED_BYTES = BYTES | {"int4": 0.53}
LIBRARIES = {
    **dict.fromkeys(("attention_prefill", "attention_decode", "moe"), "triton"),
    **dict.fromkeys((*ROW_OPERATORS, "elementwise", "channel_sum"), "torch"),
}
"""The alternative `library` that each operator accepts."""


@dataclass(frozen=True)
class Operator:
    """An operator call; docs/operators.md defines the fields. Sizes may be arrays, to describe many calls."""

    op: str
    dtype: str = "bf16"
    stored_dtype: str = ""
    """The data type of the weights or the KV cache, if it is narrower than `dtype`."""
    library: str = ""
    """Empty for the kernels that serving engines use."""
    causal: bool = True
    quantize: bool = False
    """Whether 16-bit activations are converted to `dtype` first."""
    cached: bool = True
    """Whether operands that fit are still in L2, as in a benchmark's loop and unlike a model's weights."""

    m: Amount = 1
    n: Amount = 1
    k: Amount = 1
    batch: Amount = 1
    tokens: Amount = 1
    heads: Amount = 1
    kv_heads: Amount = 0
    head_dim: Amount = 1
    window: Amount = 0
    experts: Amount = 1
    top_k: Amount = 1
    hidden: Amount = 1
    width: Amount = 1
    inputs: Amount = 1
    gpus: Amount = 1

    @property
    def multiplies(self) -> bool:
        """Whether it runs matrix products."""
        return self.op not in (*ROW_OPERATORS, "elementwise", "channel_sum", *COLLECTIVES)

    @property
    def unit(self) -> str:
        """The key of its rate in a GPU's spec."""
        return self.dtype.removesuffix("_block")

    def check_on(self, gpu: GpuSpec) -> None:
        if self.multiplies and not gpu.peak_tflops(self.unit):
            own = [name for name in BYTES if name in TENSOR_DTYPES and gpu.peak_tflops(name)]
            raise SpecError(f"the {gpu.name} cannot multiply in {self.dtype}. Use one of {', '.join(own)}.")

    def __str__(self) -> str:
        shown = dict.fromkeys([*(("m",) if self.m != 1 else ()), *SIZES[self.op]])
        return " ".join([self.op, self.dtype, *(f"{name}={getattr(self, name):.0f}" for name in shown)])

    def take(self, rows: Any) -> "Operator":
        return replace(self, **{name: getattr(self, name)[rows] for name in SIZE_FIELDS})

    def as_arrays(self) -> "Operator":
        sizes: Any = np.broadcast_arrays(*(np.atleast_1d(size).astype(float) for size in _sizes(self)))
        return replace(self, **dict(zip(SIZE_FIELDS, sizes, strict=True)))


SIZE_FIELDS = tuple(field.name for field in fields(Operator) if field.type is Amount)
_sizes = attrgetter(*SIZE_FIELDS)
_kind = attrgetter(*(field.name for field in fields(Operator) if field.type is not Amount))


def grouped(operators: Sequence[Operator]) -> Iterator[tuple[list[int], Operator]]:
    """Group operators that differ only in size. Yield each group's indices, and one operator of arrays."""
    groups: dict[Any, list[int]] = {}
    for index, operator in enumerate(operators):
        groups.setdefault(_kind(operator), []).append(index)
    for indices in groups.values():
        sizes = np.array([_sizes(operators[index]) for index in indices], dtype=float).T
        yield indices, replace(operators[indices[0]], **dict(zip(SIZE_FIELDS, sizes, strict=True)))
