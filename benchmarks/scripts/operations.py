"""Calls operations of three Triton libraries as a user would, forward and backward.

Usage: python operations.py liger|fla|gems [NAME...]

Each library's function returns its operations by name. The script prints whether each one ran.
"""

import sys
import traceback

import torch
from torch.utils._pytree import tree_leaves

TOKENS = 4096
HIDDEN = 4096
VOCABULARY = 32000
LEAVES = []
"""The random tensors that the current operation has made, which get gradients."""


def random(*shape, dtype=torch.bfloat16):
    LEAVES.append(torch.randn(*shape, device="cuda", dtype=dtype, requires_grad=True))
    return LEAVES[-1]


def integers(high, *shape):
    return torch.randint(high, shape, device="cuda")


def liger():
    import liger_kernel.ops as ops

    def rows():
        return random(TOKENS, HIDDEN)

    def log_probabilities():
        return random(512, VOCABULARY, dtype=torch.float32).log_softmax(-1)

    def heads():
        return random(2, 2048, 32, 128).transpose(1, 2)

    return {
        "rms_norm": lambda: ops.LigerRMSNormFunction.apply(rows(), random(HIDDEN), 1e-6),
        "fused_add_rms_norm": lambda: ops.LigerFusedAddRMSNormFunction.apply(
            rows(), rows(), random(HIDDEN), 1e-6
        ),
        "layer_norm": lambda: ops.LigerLayerNormFunction.apply(rows(), random(HIDDEN), random(HIDDEN), 1e-6),
        "group_norm": lambda: ops.LigerGroupNormFunction.apply(
            random(32, 64, 4096), random(64), random(64), 64, 8, 1e-6
        ),
        "poly_norm": lambda: ops.LigerPolyNormFunction.apply(rows(), random(3), random(1)[0]),
        "dyt": lambda: ops.LigerDyTFunction.apply(rows(), random(1), random(HIDDEN), random(HIDDEN)),
        "swiglu": lambda: ops.LigerSiLUMulFunction.apply(rows(), rows()),
        "geglu": lambda: ops.LigerGELUMulFunction.apply(rows(), rows()),
        "softmax": lambda: ops.LigerSoftmaxFunction.apply(rows()),
        "sparsemax": lambda: ops.LigerSparsemaxFunction.apply(random(1024, 2048, dtype=torch.float32), -1),
        "rope": lambda: ops.LigerRopeFunction.apply(
            heads(), heads(), *(random(1, 2048, 128).detach() for _ in range(2))
        ),
        "cross_entropy": lambda: ops.LigerCrossEntropyFunction.apply(
            random(TOKENS, VOCABULARY), integers(VOCABULARY, TOKENS), None
        )[0],
        "kl_div": lambda: ops.LigerKLDivLossFunction.apply(
            log_probabilities(), log_probabilities().exp().detach()
        ),
        "jsd": lambda: ops.LigerJSDFunction.apply(log_probabilities(), log_probabilities().detach()),
        "tvd": lambda: ops.LigerTVDLossFunction.apply(
            log_probabilities().exp(), log_probabilities().exp().detach()
        ),
    }


def fla():
    from fla import modules, ops
    from fla.modules import activations, rotary
    from fla.modules.norm import l2norm, layernorm

    def head(width=128):
        return random(2, 2048, 8, width)

    def qkv():
        return l2norm.l2norm(head()), l2norm.l2norm(head()), head()

    def gate(*width):
        return torch.nn.functional.logsigmoid(random(2, 2048, 8, *width, dtype=torch.float32))

    def beta():
        return random(2, 2048, 8).sigmoid()

    return {
        "chunk_simple_gla": lambda: ops.chunk_simple_gla(*qkv(), gate())[0],
        "chunk_gla": lambda: ops.chunk_gla(*qkv(), gate(128))[0],
        "chunk_retention": lambda: ops.chunk_retention(*qkv())[0],
        "chunk_delta_rule": lambda: ops.chunk_delta_rule(*qkv(), beta())[0],
        "chunk_gated_delta_rule": lambda: ops.chunk_gated_delta_rule(*qkv(), gate(), beta())[0],
        "fused_recurrent_gla": lambda: ops.fused_recurrent_gla(*qkv(), gate(128))[0],
        "fused_recurrent_delta_rule": lambda: ops.fused_recurrent_delta_rule(*qkv(), beta())[0],
        "fused_recurrent_hgrn": lambda: ops.fused_recurrent_hgrn(random(2, 2048, 1024), gate(128).flatten(2))[
            0
        ],
        "parallel_attn": lambda: ops.parallel_attn(*qkv()),
        "rms_norm": lambda: layernorm.rms_norm(random(TOKENS, HIDDEN), random(HIDDEN), None),
        "gated_norm": lambda: modules.FusedRMSNormGated(128).cuda()(head(), head()),
        "swiglu": lambda: activations.swiglu(random(TOKENS, HIDDEN), random(TOKENS, HIDDEN)),
        "rotary": lambda: rotary.rotary_embedding(head(), *(random(2048, 64).detach() for _ in range(2))),
        "cross_entropy": lambda: modules.FusedCrossEntropyLoss()(
            random(TOKENS, VOCABULARY), integers(VOCABULARY, TOKENS)
        ),
        "short_convolution": lambda: (
            modules.ShortConvolution(1024, 4).cuda().bfloat16()(random(2, 2048, 1024))[0]
        ),
    }


def gems():
    from flag_gems import ops

    def rows():
        return random(TOKENS, HIDDEN).detach()

    def vector():
        return random(HIDDEN).detach()

    def layer_norm():
        x = rows()
        weight = vector()
        bias = vector()
        y, mean, scale = ops.layer_norm(x, (HIDDEN,), weight, bias)
        return ops.layer_norm_backward(y, x, (HIDDEN,), mean, scale, weight, bias, (True, True, True))

    return {
        "mm": lambda: [ops.mm(rows(), rows()) for _ in range(3)],
        "addmm": lambda: ops.addmm(vector(), rows(), rows()),
        "bmm": lambda: ops.bmm(*(random(16, 1024, 1024).detach() for _ in range(2))),
        "mv": lambda: ops.mv(rows(), vector()),
        "add": lambda: [ops.add(rows(), rows().t()) for _ in range(3)],
        "gelu": lambda: ops.gelu_backward(ops.gelu(rows()), rows()),
        "silu": lambda: ops.silu_backward(ops.silu(rows()), rows()),
        "softmax": lambda: ops.softmax_backward(rows(), ops.softmax(rows(), 1), 1, torch.bfloat16),
        "log_softmax": lambda: ops.log_softmax(rows(), 1),
        "layer_norm": layer_norm,
        "rms_norm": lambda: ops.rms_norm(random(TOKENS, HIDDEN), (HIDDEN,), random(HIDDEN)),
        "sum": lambda: (ops.sum(rows()), ops.sum_dim(rows(), [1])),
        "argmax": lambda: ops.argmax(rows(), 1),
        "cumsum": lambda: ops.cumsum(rows(), 1),
        "triu": lambda: ops.triu(rows()),
        "embedding": lambda: ops.embedding(random(VOCABULARY, 1024).detach(), integers(VOCABULARY, TOKENS)),
        "index_select": lambda: ops.index_select(rows(), 0, integers(TOKENS, 1024)),
        "topk": lambda: ops.topk(random(256, 4096).detach(), 8),
    }


LIBRARIES = {"liger": liger, "fla": fla, "gems": gems}


def run(operation):
    """Run an operation forward and backward. Return its outputs, and then its gradients."""
    LEAVES.clear()
    results = list(filter(torch.is_tensor, tree_leaves(operation())))
    tracked = [result for result in results if result.requires_grad]
    torch.autograd.backward(tracked, list(map(torch.randn_like, tracked)))
    return [*results, *(leaf.grad for leaf in LEAVES if leaf.grad is not None)]


if __name__ == "__main__":
    library, *chosen = sys.argv[1:]
    for name, operation in LIBRARIES[library]().items():
        if name in chosen or not chosen:
            try:
                run(operation)
                print("operation", name, "ran")
            except Exception:
                print("operation", name, "failed:", traceback.format_exc(limit=-3))
