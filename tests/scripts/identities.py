"""Pairs of calls. Each kernel's name says how its calls differ."""

import numpy as np
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


def body(x, y, count, seed, factor, CONSTANT: tl.constexpr):
    for _ in range(count):
        tl.store(y, tl.load(x) * tl.rand(seed, tl.arange(0, 1)).sum())


@triton.jit
def double(value):
    return 2 * value


@triton.jit
def halve(value):
    return value / 2


def descriptor(block, padding="zero"):
    return TensorDescriptor(storage.view(-1, 64), [4, 64], [64, 1], [1, block], padding)


storage, other = torch.zeros(256, device="cuda"), torch.zeros(64, device="cuda")
x = storage[:64]
usual = {"x": x, "y": other, "count": 2, "seed": 5, "factor": 0.5, "CONSTANT": 1}
changes = {
    "by_loop_count": ("count", 2, 3),
    "by_numpy_integer": ("CONSTANT", np.int64(2), np.int64(3)),
    "by_numpy_float": ("CONSTANT", np.float32(2), np.float32(3)),
    "by_function": ("CONSTANT", double, halve),
    "by_builtin": ("CONSTANT", tl.exp, tl.log),
    "by_dtype": ("CONSTANT", tl.float16, tl.bfloat16),
    "by_tuple": ("CONSTANT", (1, 0.5), (1, 0.25)),
    "by_constexpr": ("factor", tl.constexpr(0.5), tl.constexpr(0.25)),
    "by_flag_or_number": ("CONSTANT", 1, True),
    "by_option": ("enable_fp_fusion", True, False),
    "by_alignment": ("x", x, storage[1:65]),
    "by_storage": ("y", other, storage[128:192]),
    "by_overlap": ("y", x, storage[16:80]),
    "by_block_shape": ("factor", descriptor(16), descriptor(32)),
    "by_padding": ("factor", descriptor(16), descriptor(16, "nan")),
    "same_but_for_seed": ("seed", 1, 6),
    "same_but_for_float": ("factor", 0.5, 0.25),
    "same_but_for_address": ("y", other, other.clone()),
    "same_but_for_place": ("y", storage[128:192], storage[192:]),
}
for name, (parameter, *values) in changes.items():
    kernel = triton.jit(body)
    kernel.__name__ = name
    for value in values:
        kernel[(1,)](**usual | {parameter: value})
