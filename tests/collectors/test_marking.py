"""A marked host function is served however its module comes to run, with no tracing and no heap scan."""

import pytest

HEAD = """
import functools, gc, sys
from tests import interpreted_gpu
if "--own-gpu" in sys.argv:
    interpreted_gpu.install()
import torch, triton, triton.language as tl, tuner
"""
DEFINITIONS = """
@triton.jit
def partial_sums(x, partial, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(partial + tl.program_id(0), tl.sum(tl.load(x + at, mask=at < n, other=0.0)))

def logged(function):
    return lambda x: function(x)

class Sums:
    @staticmethod
    @logged
    def total(x):
        block = 32
        partial = torch.empty(triton.cdiv(len(x), block), device="cuda")
        partial_sums[(len(partial),)](x, partial, len(x), BLOCK=block)
        return partial.sum()
"""
APPLY = """
if "{when}" in sys.argv:
    sys.settrace = gc.get_objects = None
    tuner.apply()
"""
CALLS = """
x = torch.ones(2000, device="cuda")
for _ in range(2):
    assert Sums.total(x) == 2000
"""
SCRIPT = HEAD + APPLY.format(when="early") + DEFINITIONS + APPLY.format(when="late") + CALLS


@pytest.fixture
def tuned(interpreted):
    (interpreted.folder / "main.py").write_text(SCRIPT)
    [host] = interpreted.kernels("main.py", "--kernel=total", "--space=BLOCK=32,256", "--space=num_warps=4")
    assert host["best"]["config"]["BLOCK"] == 256
    interpreted.environment["SHOW_LAUNCHES"] = "1"
    return interpreted


def blocks(done):
    assert done.returncode == 0, done.stderr
    return [int(line.split()[-1]) for line in done.stdout.splitlines()]


def test_a_function_is_served_from_the_first_call_at_which_it_can_be_found(tuned):
    assert blocks(tuned.python("main.py", "late")) == [256, 256]
    assert blocks(tuned.python("main.py", "early")) == [32, 256]
    assert blocks(tuned("main.py", "--", "--own-gpu", verb="exec")) == [256, 256]

    (tuned.folder / "importer.py").write_text(
        "import sys, tuner\ntuner.apply()\nsys.path.append('')\nimport main"
    )
    assert blocks(tuned.python("importer.py")) == [256, 256]
