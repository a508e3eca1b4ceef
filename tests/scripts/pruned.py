"""An autotuner with `prune_configs_by` and a `pre_hook` that clears the sum."""

import torch
import triton
import triton.language as tl


def prune(configs, named, **keywords):
    return [
        config
        for config in configs
        if 32 * config.num_warps <= config.kwargs["BLOCK"] <= keywords["n"] // 1000
    ]


def clear(arguments, reset_only=False):
    if arguments["BLOCK"] > 2048:
        raise ValueError(f"the hook saw {arguments['BLOCK']}")
    arguments["total"].zero_()


@triton.autotune(
    [triton.Config({"BLOCK": size}) for size in (64, 128, 256)],
    ["n"],
    prune_configs_by={"early_config_prune": prune},
    pre_hook=clear,
)
@triton.jit
def add_up(x, total, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + at, mask=at < n, other=0)))


x, total = torch.ones(2**20, device="cuda"), torch.full((1,), torch.nan, device="cuda")
add_up[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, total, n=len(x))
assert not total.isnan().any()
