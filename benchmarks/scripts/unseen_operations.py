"""Library operations on which the transformations are scored. Their kernels must not steer that work.

Usage: python unseen_operations.py NAME
"""

import sys

import torch


def random(*shape, dtype=torch.float16):
    return torch.randn(*shape, device="cuda", dtype=dtype)


def indices(limit, *shape):
    return torch.randint(limit, shape, device="cuda")


def head():
    return random(8, 512, 8, 64, dtype=torch.bfloat16)


GEMS = {
    "constant_pad": lambda ops: ops.constant_pad_nd(random(32, 64, 100, 100), (2, 2, 1, 1)),
    "flip": lambda ops: ops.flip(random(64, 500, 600), (1,)),
    "gather": lambda ops: ops.gather(random(4096, 3000), 1, indices(3000, 4096, 1024)),
    "group_norm": lambda ops: ops.group_norm(
        random(32, 320, 1024), random(320), random(320), 32, 320, 1024, 32
    ),
    "max_pool": lambda ops: ops.max_pool2d_with_indices(random(32, 64, 112, 112), 3, 2, 1),
    "product": lambda ops: ops.prod_dim(1 + random(8192, 3000, dtype=torch.float32) / 100, 1),
    "repeat": lambda ops: ops.repeat(random(512, 1000), (8, 4)),
    "roll": lambda ops: ops.roll(random(64, 56, 56, 96), (3, 3), (1, 2)),
    "nearest3d": lambda ops: ops.upsample_nearest3d(random(4, 16, 24, 48, 48), (48, 96, 96)),
    "scaled_softmax": lambda ops: ops.scaled_softmax_forward(random(8, 16, 512, 512), 0.125),
    "batched_addmm": lambda ops: ops.baddbmm(
        random(16, 512, 768), random(16, 512, 1024), random(16, 1024, 768)
    ),
}
FLA = {
    "recurrent_retention": lambda ops: ops.fused_recurrent_retention(head(), head(), head()),
    "forgetting_attention": lambda ops: ops.parallel_forgetting_attn(
        head(), head(), head(), torch.nn.functional.logsigmoid(random(8, 512, 8, dtype=torch.float32))
    ),
}
LIGER = {
    "relu_squared": lambda ops: ops.LigerReLUSquaredFunction.apply(random(8192, 3072)),
    "multimodal_rope": lambda ops: ops.LigerQwen2VLMRopeFunction.apply(
        random(2, 28, 2048, 128),
        random(2, 4, 2048, 128),
        random(3, 2, 2048, 128),
        random(3, 2, 2048, 128),
        [16, 24, 24],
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
