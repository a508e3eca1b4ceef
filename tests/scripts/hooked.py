"""Listed configurations with hooks and options of their own, above heuristics that set an option too."""

import json
import sys

import torch
import triton
import triton.language as tl


def hook_of(name):
    return lambda arguments: print(f"hook of {arguments['BLOCK']}" if name == "last" else "another hook")


def note_compile(*, compile, **_):
    options = json.loads(compile["specialization_data"])["options"]
    print("compiled with", compile["constants"][3,], options["maxnreg"], options["num_warps"])


configs = [
    triton.Config({"BLOCK": 64}, num_stages=2, maxnreg=64, pre_hook=hook_of("first")),
    triton.Config({"BLOCK": 128}, num_stages=3, maxnreg=64, pre_hook=hook_of("last")),
]


@triton.autotune(configs, ["size"])
@triton.heuristics({"EVEN": lambda given: given["size"] % given["BLOCK"] == 0, "num_warps": lambda _: 2})
@triton.jit
def scale(x, size, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = None if EVEN else index < size
    tl.store(x + index, 2 * tl.load(x + index, mask), mask)


def grid(meta):
    return (covered // meta["BLOCK"],)


triton.knobs.runtime.jit_cache_hook = note_compile
x = torch.ones(1024, device="cuda")
for covered in (1024, 1024, *[512] * ("shrink" in sys.argv)):  # noqa: B007
    scale[grid](x, len(x))
