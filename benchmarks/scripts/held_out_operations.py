"""Library operations on which whole runs are scored. Nothing is fitted on them, and no design may use them.

Usage: python held_out_operations.py NAME
"""

import sys

import torch


def random(*shape, dtype=torch.float16):
    return torch.randn(*shape, device="cuda", dtype=dtype)


def floats(*shape):
    return random(*shape, dtype=torch.float32)


def indices(limit, *shape):
    return torch.randint(limit, shape, device="cuda")


def head():
    return random(8, 512, 8, 64, dtype=torch.bfloat16)


def rotations():
    return torch.polar(torch.ones(2048, 64, device="cuda"), floats(2048, 64))


GEMS = {
    "addmv": lambda ops: ops.addmv(random(8192), random(8192, 3072), random(3072)),
    "amax": lambda ops: ops.amax(floats(8192, 2500), [1]),
    "argmin": lambda ops: ops.argmin(floats(64, 1024, 384), 1),
    "cat": lambda ops: ops.cat([random(4096, 2048), random(4096, 1280)], 1),
    "conv2d": lambda ops: ops.conv2d(random(16, 64, 56, 56), random(128, 64, 3, 3), padding=1),
    "dot": lambda ops: ops.dot(floats(2**24), floats(2**24)),
    "glu": lambda ops: ops.glu(random(8192, 5504)),
    "index_add": lambda ops: ops.index_add(floats(8192, 1024), 0, indices(8192, 4096), floats(4096, 1024)),
    "masked_fill": lambda ops: ops.masked_fill(random(32, 1024, 1024), indices(2, 32, 1024, 1024) > 0, 0.0),
    "mean": lambda ops: ops.mean_dim(random(64, 2048, 196), [2]),
    "mse_loss": lambda ops: ops.mse_loss(floats(4096, 3000), floats(4096, 3000)),
    "one_hot": lambda ops: ops.one_hot(indices(1000, 16384), 1000),
    "prelu": lambda ops: ops.prelu(random(32, 128, 56, 56), random(128)),
    "quantise_fp8": lambda ops: ops.per_token_group_quant_fp8(random(4096, 7168, dtype=torch.bfloat16), 128),
    "repeat_interleave": lambda ops: ops.repeat_interleave_self_int(random(8, 8, 2048, 128), 4, 1),
    "select_scatter": lambda ops: ops.select_scatter(random(64, 512, 768), random(64, 768), 1, 7),
    "stack": lambda ops: ops.stack([random(2048, 2048) for _ in range(4)], 1),
    "std": lambda ops: ops.std(floats(4096, 5000), [1]),
    "transpose": lambda ops: ops.t_copy(random(4096, 6000)),
    "tril": lambda ops: ops.tril(random(16, 1500, 1500)),
}
FLA = {
    "comba": lambda ops: ops.fused_recurrent_comba(
        head(), head() / 16, head() / 16, head(), -floats(8, 512, 8).abs(), floats(8, 512, 8).sigmoid()
    ),
    "kda": lambda ops: ops.fused_recurrent_kda(
        head(), head() / 16, head(), -floats(8, 512, 8, 64).abs(), floats(8, 512, 8).sigmoid()
    ),
}
LIGER = {
    "llama4_rope": lambda ops: ops.LigerLlama4RopeFunction.apply(
        random(2, 2048, 40, 128), random(2, 2048, 8, 128), rotations()
    ),
    "modulated_norm": lambda ops: ops.LigerModulatedRMSNormFunction.apply(
        random(8, 1024, 3072), random(3072), random(8, 3072), random(8, 3072), 1e-6
    ),
}
NAMES = [*GEMS, *FLA, *LIGER]


def main(name):
    if name in GEMS:
        import flag_gems.ops

        GEMS[name](flag_gems.ops)
    elif name in FLA:
        import fla.ops

        FLA[name](fla.ops)
    else:
        import liger_kernel.ops

        LIGER[name](liger_kernel.ops)


if __name__ == "__main__":
    main(*sys.argv[1:])
