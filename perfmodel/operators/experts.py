"""Describes the kernels of a mixture-of-experts (MoE) layer, for the analytical model.

A router sends each token to `top_k` of the experts, and each such visit is a *pair* of a token and an expert.
An expert is a gated feed-forward block: a product up to twice its width, an activation, and a product back
down. One kernel does a product for all the experts at once, and is described as a batch of equal products:
one for each expert that has any tokens. An `Amount` is a number, or an array with one for each of several
calls.
"""

from dataclasses import replace

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.operators.kernel import ACTIVATION_BYTES, LibraryKernel, streaming_kernel
from perfmodel.operators.operator import Operator
from perfmodel.operators.product import (
    Product,
    ProductTiling,
    quantizing_kernels,
    tiled_product_kernel,
)
from perfmodel.timing import Amount

ROUTING_KERNELS = 3
"""The launches that choose the experts, count their tokens, and sort the tokens."""
LOGIT_BYTES = 4
"""The router's score for one token and one expert."""
ROUTED_PAIR_BYTES = 8
"""What routing writes for each pair: the expert's number, and its weight."""


def expert_layer_kernels(operator: Operator, gpu: GpuSpec) -> list[LibraryKernel]:
    """Describe all the kernels of a `moe` operator, with the first product first."""
    tokens = operator.tokens
    hidden = operator.hidden
    width = operator.width
    pairs = tokens * operator.top_k
    gate_and_up = grouped_product_kernel(operator, gpu, n=2 * width, k=hidden)
    down = grouped_product_kernel(operator, gpu, n=hidden, k=width)
    routing = streaming_kernel(
        gpu,
        read_bytes=LOGIT_BYTES * tokens * operator.experts,
        written_bytes=ROUTED_PAIR_BYTES * pairs,
        launches=ROUTING_KERNELS,
    )
    activation = streaming_kernel(
        gpu, read_bytes=2 * ACTIVATION_BYTES * pairs * width, written_bytes=ACTIVATION_BYTES * pairs * width
    )
    sum_over_experts = streaming_kernel(
        gpu, read_bytes=ACTIVATION_BYTES * pairs * hidden, written_bytes=ACTIVATION_BYTES * tokens * hidden
    )
    return [
        gate_and_up,
        down,
        routing,
        activation,
        sum_over_experts,
        *quantizing_kernels(operator, gpu, tokens * hidden),
        *quantizing_kernels(operator, gpu, pairs * width),
    ]


def grouped_product_kernel(operator: Operator, gpu: GpuSpec, n: Amount, k: Amount) -> LibraryKernel:
    """Describe the kernel that multiplies each expert's tokens by that expert's weights of shape [k, n]."""
    active_experts = _active_experts(operator)
    tokens_per_active_expert = operator.tokens * operator.top_k / active_experts
    product = Product.of(operator, batch=active_experts, m=tokens_per_active_expert, n=n, k=k)
    kernel = tiled_product_kernel(product, gpu, _tiling(operator, tokens_per_active_expert))
    features = {
        **kernel.features,
        "tokens_per_expert": operator.tokens / operator.experts,
        "active_share": active_experts / operator.experts,
        "top_k": operator.top_k,
    }
    return replace(kernel, features=features)


def _active_experts(operator: Operator) -> Amount:
    """Return how many experts get any token. `moe` routes at random, and `grouped_gemm` routes evenly."""
    if operator.op == "moe":
        chance_of_no_token = (1 - operator.top_k / operator.experts) ** operator.tokens
        return operator.experts * (1 - chance_of_no_token)
    return np.minimum(operator.experts, operator.tokens * operator.top_k)


def _tiling(operator: Operator, tokens_per_active_expert: Amount) -> ProductTiling:
    """Choose a tile of 16 x 64 for few tokens, and otherwise one of 64 x 128 or 128 x 128."""
    has_few_tokens = operator.tokens <= operator.experts
    rows_for_many_tokens = np.where(tokens_per_active_expert > 128, 128.0, 64.0)
    return ProductTiling(
        rows=np.where(has_few_tokens, 16.0, rows_for_many_tokens),
        columns=np.where(has_few_tokens, 64.0, 128.0),
        splits=np.ones_like(tokens_per_active_expert),
    )
