"""Measures the host time that serving a winner or a rule adds to a launch.

No GPU is needed: the driver is a fake. Serving replaces Triton's `run` methods, so each launch is timed in
turn with Triton's own methods and with the serving ones.
"""

import itertools
import timeit
from importlib import import_module

import torch
import triton
import triton.language as tl

from benchmarks.command_line import new_parser
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.identity import family_of, key_of
from collectors.fake_gpu import fake_cuda
from collectors.fake_gpu.fake_driver import FakeDriver
from collectors.runtime import triton_api
from hardware_specs import load_gpu
from tuner.serving.apply import serve
from tuner.winners.rule import Bounds, Option, Rule
from tuner.winners.tuned import Tuned
from tuner.winners.winner import CHECK_VERSION, KEY_VERSION, Winner

GPU = load_gpu("H100")
TUNED_CONFIG = {"BLOCK": 512, "num_warps": 8}
ROUNDS = 400
LAUNCHES_IN_A_ROUND = 50
HOOKED_CLASSES = (triton.JITFunction, triton.runtime.Autotuner)


def scale_first(a, b, c, d, e, out, rows, columns, stride, scale, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(a + at) * scale)


def grid(meta):
    return (4096 // meta["BLOCK"],)


def new_kernel(name):
    kernel = triton.jit(scale_first)
    kernel.__name__ = name
    return kernel


def kernel_arguments(rows):
    tensors = [torch.empty(rows, 64) for _ in range(6)]
    return (*tensors, rows, 64, 64, 0.5)


def winner_for(name, call):
    return Winner(
        kernel=name,
        site=key_of(call).digest,
        signature="",
        scalars="",
        gpu=GPU.name,
        device_name=GPU.aliases[0],
        triton_version=triton_api.VERSION,
        timing="cold",
        config=TUNED_CONFIG,
        time_us=1,
        baseline_us=2,
        constants={},
        source="",
        source_digest="",
        key_version=KEY_VERSION,
        check_version=CHECK_VERSION,
    )


def rule_for(name, call):
    """Return a rule with one configuration, for up to 512 rows and any stride."""
    return Rule(
        kernel=name,
        family=family_of(call, key_of(call)),
        gpu=GPU.name,
        device_name=GPU.aliases[0],
        triton_version=triton_api.VERSION,
        axes={"rows": Bounds(1, 512)},
        ties={},
        options=(Option(TUNED_CONFIG),),
        tree=0,
        free_integers=("stride",),
        check_version=CHECK_VERSION,
    )


def current_run_methods():
    return {kind: kind.run for kind in HOOKED_CLASSES}


def time_us(launch, run_methods):
    for kind, run in run_methods.items():
        kind.run = run
    return 1e6 * timeit.timeit(launch, number=LAUNCHES_IN_A_ROUND) / LAUNCHES_IN_A_ROUND


def report(title, launch, triton_methods, serving_methods):
    plain_us = []
    served_us = []
    for _ in range(ROUNDS):
        plain_us.append(time_us(launch, triton_methods))
        served_us.append(time_us(launch, serving_methods))
    print(f"{title}: {min(plain_us):.1f} us, and {min(served_us) - min(plain_us):+.1f} us when served")


def main():
    new_parser(__doc__).parse_args()
    fake_cuda.answer_device_queries(GPU)
    triton_api.set_driver(FakeDriver(GPU))
    plain = new_kernel("plain")
    seeded = new_kernel("seeded")
    configs = [triton.Config({"BLOCK": block}) for block in (64, 128)]
    autotuned = triton.autotune(configs, ["rows"], do_bench=lambda *_, **__: [1.0])(new_kernel("autotuned"))
    tuned_shape = kernel_arguments(rows=64)
    other_shape = kernel_arguments(rows=128)

    winners = (
        winner_for("plain", TritonCall.of(plain, tuned_shape, {"grid": grid, "BLOCK": 64})),
        winner_for("autotuned", TritonCall.of(autotuned, tuned_shape, {"grid": grid})),
    )
    rule = rule_for("seeded", TritonCall.of(seeded, tuned_shape, {"grid": grid, "BLOCK": 64}))
    triton_methods = current_run_methods()
    serve(Tuned(winners, (rule,)), "script", counters=None, importer=import_module)
    serving_methods = current_run_methods()

    seeds = itertools.count(3, 2)  # They are passed as the stride. Triton specialises on no odd one but 1.
    launches = {
        "a plain kernel with a winner": lambda: plain[grid](*tuned_shape, BLOCK=64),
        "the same, on a shape with none": lambda: plain[grid](*other_shape, BLOCK=64),
        "a rule's choice, with a new seed at each call": lambda: seeded[grid](
            *other_shape[:8], next(seeds), 0.5, BLOCK=64
        ),
        "an autotuned kernel with a winner": lambda: autotuned[grid](*tuned_shape),
    }
    for title, launch in launches.items():
        report(title, launch, triton_methods, serving_methods)
    assert autotuned.best_config.num_warps == TUNED_CONFIG["num_warps"], "the winner was not served"
