"""The ways in which libraries choose configurations. The arguments are a program's name and its sizes."""

import sys

import torch
import triton
import triton.language as tl

SETTINGS = {"BLOCK": 16}


def add_into(x, out, n, BLOCK: tl.constexpr, STAGES: tl.constexpr):
    """It is right only after a hook has cleared `out`."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(out + at, mask=at < n) + 2 * tl.load(x + at, mask=at < n), mask=at < n)


def double(x, out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if EVEN:
        tl.store(out + at, 2 * tl.load(x + at))
    else:
        tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


def with_hook(block, num_warps=4, num_stages=3):
    def clear(arguments):
        assert arguments["BLOCK"] == block, "this hook was made for another configuration"
        arguments["out"].zero_()

    return triton.Config({"BLOCK": block, "STAGES": num_stages}, num_warps, num_stages, pre_hook=clear)


def remake(configs, arguments, **_):
    return [
        with_hook(min(config.kwargs["BLOCK"], 64), config.num_warps, config.num_stages) for config in configs
    ]


def look_up(configs, arguments, **_):
    return [triton.Config({"BLOCK": 16, "EVEN": False})]


def pruned_by(pruner, function):
    configs = [triton.Config({"BLOCK": block}) for block in (8, 16)]
    return triton.autotune(configs, ["n"], prune_configs_by={"early_config_prune": pruner})(
        triton.jit(function)
    )


def with_defaults():
    kernel = triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})(doubled)
    return triton.heuristics({"BLOCK": lambda _: SETTINGS["BLOCK"], "num_warps": lambda _, warps=1: warps})(
        kernel
    )


def launch(kernel, n):
    x, out = torch.randn(n, device="cuda"), torch.ones(n, device="cuda")
    kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, n)
    torch.testing.assert_close(out, 2 * x)


doubled = triton.jit(double)
KERNELS = {
    "remade": lambda: pruned_by(remake, add_into),
    "table": lambda: pruned_by(look_up, double),
    "defaults": with_defaults,
    "by_size": lambda: triton.heuristics(
        {"BLOCK": lambda args: args.get("n", 0) // 128 or 16, "EVEN": lambda _: False}
    )(doubled),
    "long_list": lambda: triton.autotune(
        [
            triton.Config({"BLOCK": 2**power, "EVEN": False}, warps)
            for power in range(3, 11)
            for warps in (8, 1)
        ],
        ["n"],
    )(doubled),
}
program, *steps = sys.argv[1:]
chosen = KERNELS[program]()
for step in steps:
    if step == "change":
        SETTINGS["BLOCK"] = 32
    else:
        launch(chosen, int(step))
