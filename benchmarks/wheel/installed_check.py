"""Checks the installed `tiny_kernels` on a GPU, with tuner absent. It exits with 1 if a check fails.

Each call is made with the picks and without them. A hook of Triton's shows what is launched. `cold` is the
GPU's time with L2 flushed, and `in a loop` is the wall time of a call among many, so the host's work counts.
"""

import statistics
import sys
import time
from contextlib import contextmanager, nullcontext
from functools import partial

sys.modules.update(dict.fromkeys(["collectors", "hardware_specs", "perfmodel", "surrogate", "tuner"]))

import tiny_kernels  # noqa: E402 - importing any of the packages above now fails.
import torch  # noqa: E402
import triton  # noqa: E402
from tiny_kernels import calls, picks  # noqa: E402

ROUNDS = 5
LOOP_CALLS = 50
NOISE = 0.03
"""A call counts as slower if it takes this share longer."""
TOLERANCE = 2e-3
"""The difference that counts as rounding, as a share of the largest output."""


@contextmanager
def own_configurations(kernel):
    """Undo `@tuned` for a while."""
    tuned_run = vars(kernel).pop("run")
    yield
    kernel.run = tuned_run


def launch_of(call, kernel):
    """Make a call. Return its result, and the constants and options of its last launch."""
    while not isinstance(kernel, triton.JITFunction):
        kernel = kernel.fn
    launches = []
    kernel.add_pre_run_hook(lambda *_, **keywords: launches.append(keywords))
    result = call()
    kernel.pre_run_hooks.pop()
    return result, launches[-1]


def expected_pick(kernel, shapes):
    """Return the configuration that the module lists for a call on this GPU, or None."""
    for pick in picks.PICKS.get(picks.code_digest(kernel), []):
        if torch.cuda.get_device_name() in pick.device_names and pick.shapes[: len(shapes)] == shapes:
            return pick.config
    return None


def cold_us(call):
    return 1000 * triton.testing.do_bench(call, warmup=2, rep=10, return_mode="median")


def loop_us(call):
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(LOOP_CALLS):
        call()
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - began) / LOOP_CALLS


def own_and_shipped_us(timer, call, kernel):
    """Time a call without the picks and with them, in turns."""
    own_us = []
    shipped_us = []
    for _ in range(ROUNDS):
        for times_us, context in ((own_us, own_configurations(kernel)), (shipped_us, nullcontext())):
            with context:
                times_us.append(timer(call))
    return statistics.median(own_us), statistics.median(shipped_us)


def check_call(name, shapes):
    """Print one call's outcome. Return whether it used a pick, and what is wrong with it."""
    kernel = getattr(tiny_kernels, f"{name}_kernel")
    call = partial(getattr(tiny_kernels, name), *calls.arguments_of(shapes))
    result, launched = launch_of(call, kernel)
    with own_configurations(kernel):
        own_result, own_launched = launch_of(call, kernel)
    pick = expected_pick(kernel, shapes)

    faults = []
    expected = pick or own_launched
    if any(launched.get(setting) != value for setting, value in expected.items()):
        faults.append("did not launch its pick" if pick else "did not launch its own configuration")
    difference = (result.float() - own_result.float()).abs().max()
    if not difference <= TOLERANCE * own_result.abs().max():
        faults.append("gave other results")
    print(f"{name}{shapes}: {pick or 'no pick'}; the results differ by {difference:.2g}")
    for label, timer in (("cold", cold_us), ("in a loop", loop_us)):
        own_us, shipped_us = own_and_shipped_us(timer, call, kernel)
        print(f"  {label:10}{own_us:8.1f} us -> {shipped_us:8.1f} us  {own_us / shipped_us:.2f}x", flush=True)
        if shipped_us > (1 + NOISE) * own_us:
            faults.append(f"is slower, {label}")
    return bool(pick), [f"{name}{shapes} {fault}." for fault in faults]


def main():
    print(f"{tiny_kernels.__file__} on the {torch.cuda.get_device_name()}, with Triton {triton.__version__}")
    picked = 0
    faults = []
    for name, shapes in [*calls.TUNED, *calls.UNTUNED]:
        has_pick, call_faults = check_call(name, shapes)
        picked += has_pick
        faults += call_faults
    if not picked:
        faults.append("No call has a pick. Build the wheel for this GPU.")
    print(f"\n{picked} of the {len(calls.TUNED)} tuned calls have a pick.")
    print("\n".join(faults) or "Each was used, all results agree, and no call is slower.")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
