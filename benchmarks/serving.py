"""The host time that serving a winner adds to a launch. It needs no GPU: the driver is a fake.

Usage: python benchmarks/serving.py
"""

import itertools
import timeit
from importlib import import_module

import numpy as np
import torch
import triton
import triton.language as tl

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.identity import family_of, key_of
from collectors.fake_gpu import fake_cuda
from collectors.fake_gpu.fake_driver import FakeDriver
from collectors.runtime import triton_api
from hardware_specs import load_gpu
from tuner.serving.apply import serve
from tuner.winners.rule import Bounds, Option, Rule
from tuner.winners.tuned import Tuned
from tuner.winners.winner import CHECK_VERSION, Winner

GPU = load_gpu("H100")


@triton.jit
def kernel(a, b, c, d, e, out, rows, columns, stride, scale, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(a + at) * scale)


def grid(meta):
    return (4096 // meta["BLOCK"],)


def main():
    fake_cuda.answer_device_queries(GPU)
    triton_api.set_driver(FakeDriver(GPU))
    inner, seeded = triton.jit(kernel.fn), triton.jit(kernel.fn)
    seeded.__name__ = "seeded"
    inner.__name__, configs = "inner", [triton.Config({"BLOCK": block}) for block in (64, 128)]
    tuned = triton.autotune(configs, ["rows"], do_bench=lambda *_, **__: [1.0])(inner)
    hit, miss = ((*(torch.empty(rows, 64) for _ in range(6)), rows, 64, 64, 0.5) for rows in (64, 128))
    where = (GPU.name, GPU.aliases[0], triton_api.VERSION, "cold", {"BLOCK": 512, "num_warps": 8})
    rest = {
        "time_us": 1,
        "baseline_us": 2,
        "constants": {},
        "source": "",
        "source_digest": "",
        "check_version": CHECK_VERSION,
    }
    calls = (("kernel", kernel, {"BLOCK": 64}), ("inner", tuned, {}))
    sites = {
        name: key_of(TritonCall.of(wrapper, hit, {"grid": grid, **more})).digest
        for name, wrapper, more in calls
    }
    originals = {kind: kind.run for kind in (triton.JITFunction, triton.runtime.Autotuner)}
    winners = tuple(Winner(name, site, "", "", *where, **rest) for name, site in sites.items())
    call, seeds = TritonCall.of(seeded, hit, {"grid": grid, "BLOCK": 64}), itertools.count(3, 2)
    choice = {
        "axes": {"rows": Bounds(1, 512)},
        "ties": {},
        "options": (Option(where[-1]),),
        "tree": 0,
        "check_version": CHECK_VERSION,
    }
    rule = Rule("seeded", family_of(call, key_of(call)), *where[:3], **choice, free_integers=("stride",))
    serve(Tuned(winners, (rule,)), "script", counters=None, importer=import_module)
    hooks = {kind: kind.run for kind in originals}

    def time_us(launch, runs):
        for kind, run in runs.items():
            kind.run = run
        return 1e6 * timeit.timeit(launch, number=50) / 50

    for name, launch in {
        "a plain kernel with a winner": lambda: kernel[grid](*hit, BLOCK=64),
        "the same, on a shape with none": lambda: kernel[grid](*miss, BLOCK=64),
        "a rule's choice, with a new seed at each call": lambda: seeded[grid](
            *miss[:8], next(seeds), 0.5, BLOCK=64
        ),
        "an autotuned kernel with a winner": lambda: tuned[grid](*hit),
    }.items():
        plain_us, served_us = np.min(
            [[time_us(launch, methods) for methods in (originals, hooks)] for _ in range(400)], 0
        )
        print(f"{name}: {plain_us:.1f} us, and {served_us - plain_us:+.1f} us when served")
    assert tuned.best_config.num_warps == 8


if __name__ == "__main__":
    main()
