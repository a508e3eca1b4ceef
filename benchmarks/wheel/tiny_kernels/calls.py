"""The calls that the library is tuned for. As a script, it makes each of them once."""

import tiny_kernels
import torch

TUNED = [
    ("swiglu", [(4096, 11008)] * 2),
    ("rms_norm", [(8192, 4096)]),
    ("rms_norm", [(1024, 16384)]),
    ("transpose", [(8192, 4096)]),
    ("column_max", [(8192, 4096)]),
    ("matmul", [(4096, 4096)] * 2),
    ("matmul", [(512, 4096), (4096, 8192)]),
]
"""Each function's name, with the shapes of its arguments."""
UNTUNED = [("rms_norm", [(8192, 4000)]), ("transpose", [(4000, 4096)])]


def arguments_of(shapes):
    return [torch.randn(shape, device="cuda", dtype=torch.float16) for shape in shapes]


if __name__ == "__main__":
    for name, shapes in TUNED:
        getattr(tiny_kernels, name)(*arguments_of(shapes))
