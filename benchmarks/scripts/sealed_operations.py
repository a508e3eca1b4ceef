"""Library operations whose kernels are unlike the corpus's. Nothing is ever fitted on them.

Usage: python sealed_operations.py NAME
"""

import sys

import torch


def random(*shape, dtype=torch.float16):
    return torch.randn(*shape, device="cuda", dtype=dtype)


def floats(*shape):
    return random(*shape, dtype=torch.float32)


def images():
    return random(16, 32, 192, 192)


def head(width=64):
    return random(4, 2048, 8, width, dtype=torch.bfloat16)


def gate(width=64):
    return torch.nn.functional.logsigmoid(floats(4, 2048, 8, width))


GEMS = {
    "bicubic": lambda ops: ops.upsample_bicubic2d(images(), (320, 320)),
    "bicubic_antialiased": lambda ops: ops._upsample_bicubic2d_aa(floats(8, 3, 512, 512), (768, 768)),
    "nearest": lambda ops: ops.upsample_nearest2d(images(), (288, 288)),
    "linear": lambda ops: ops.upsample_linear1d(random(32, 64, 4096), [10000], False),
    "average_pool": lambda ops: ops.avg_pool2d(images(), 3, 1, 1),
    "reflection_pad": lambda ops: ops.reflection_pad2d(images(), (3, 3, 3, 3)),
    "replication_pad": lambda ops: ops.replication_pad3d(random(4, 16, 48, 64, 64), (1, 1, 2, 2, 1, 1)),
    "pixel_unshuffle": lambda ops: ops.pixel_unshuffle(images(), 2),
    "unfold_backward": lambda ops: ops.unfold_backward(floats(2048, 511, 8), (2048, 2048), 1, 8, 4),
    "kron": lambda ops: ops.kron(random(96, 128), random(48, 32)),
    "addr": lambda ops: ops.addr(random(4096, 3072), random(4096), random(3072)),
    "cummax": lambda ops: ops.cummax(floats(64, 512, 256), 1),
    "var_mean": lambda ops: ops.var_mean(floats(2048, 6000), [1]),
    "vector_norm": lambda ops: ops.vector_norm(floats(4096, 3000), 3, [1]),
    "batch_norm": lambda ops: ops.batch_norm(
        random(32, 256, 28, 28), random(256), random(256), training=True
    ),
    "weight_norm": lambda ops: ops.weight_norm_interface(floats(2048, 4096), floats(1, 4096), 1),
    "count_nonzero": lambda ops: ops.count_nonzero(floats(4096, 4096), 1),
    "quantile": lambda ops: ops.quantile(floats(16384, 256), 0.3, 1),
    "hadamard": lambda ops: ops.hadamard_transform(random(8192, 1024)),
    "bessel": lambda ops: ops.i0(floats(4096, 4096)),
    "digamma": lambda ops: ops.digamma_(floats(4096, 2048)),
    "exponential": lambda ops: ops.exponential_(floats(4096, 4096)),
    "search_sorted": lambda ops: ops.isin(
        *(torch.randint(2**20, (count,), device="cuda") for count in (2**18, 512))
    ),
    "conv3d": lambda ops: ops.conv3d(random(4, 32, 16, 32, 32), random(64, 32, 3, 3, 3), padding=1),
}
FLA = {
    "token_shift": lambda fla: fla.modules.token_shift.token_shift(random(4, 2048, 2048)),
    "mean_pooling": lambda fla: fla.ops.utils.mean_pooling(head(128), 64),
    "rwkv7": lambda fla: fla.ops.fused_recurrent_rwkv7(head(), gate(), *(0.1 * head() for _ in range(4))),
    "rwkv6": lambda fla: fla.ops.chunk_rwkv6(head(), head(), head(), gate(), random(8, 64)),
    "chunk_hgrn": lambda fla: fla.ops.hgrn.chunk_hgrn(head(128).flatten(2), gate(128).flatten(2)),
    "based": lambda fla: fla.ops.parallel_based(head(16), head(16), head()),
    "abc": lambda fla: fla.ops.chunk_abc(head(), head(), head(), head()),
}
LIGER = {
    "neighborhood": lambda ops: ops.LigerFusedNeighborhoodAttentionFunction.apply(
        *(random(4, 8, 1024, 64) for _ in range(3))
    ),
}
NAMES = [*GEMS, *FLA, *LIGER]


def main(name):
    if name in GEMS:
        import flag_gems.ops

        GEMS[name](flag_gems.ops)
    elif name in FLA:
        import fla.modules.token_shift
        import fla.ops

        FLA[name](fla)
    else:
        import liger_kernel.ops

        LIGER[name](liger_kernel.ops)


if __name__ == "__main__":
    main(*sys.argv[1:])
