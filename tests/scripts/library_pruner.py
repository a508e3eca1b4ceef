"""The pruner returns new configurations, with one more constant.

Right: one launch, which is tuned and passes when served.
"""

import torch
import triton
import triton.language as tl


def with_stages(configs, arguments, **_):
    return [
        triton.Config({**config.kwargs, "STAGES": config.num_stages}, config.num_warps, config.num_stages)
        for config in configs
    ]


@triton.autotune(
    [triton.Config({"BLOCK": block}) for block in (256, 1024)],
    key=["n"],
    prune_configs_by={"early_config_prune": with_stages},
)
@triton.jit
def double(x, out, n, BLOCK: tl.constexpr, STAGES: tl.constexpr):
    for step in tl.range(4, num_stages=STAGES):
        at = (tl.program_id(0) * 4 + step) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


n = 1 << 22
x, out = torch.randn(n, device="cuda"), torch.empty(n, device="cuda")
double[lambda meta: (triton.cdiv(n, 4 * meta["BLOCK"]),)](x, out, n)
torch.testing.assert_close(out, 2 * x)
