"""The first finding names the fault and its line, and the mended kernel no longer has it."""

import linecache
from pathlib import Path

import pytest

from hardware_specs import load_gpu
from perfmodel.advice.findings import source_findings
from perfmodel.advice.rewrites import with_narrow_dots
from perfmodel.estimate import estimate
from perfmodel.explain import speed_of_light_us
from perfmodel.lowering.plan import Plan
from perfmodel.program import Options

POOR, H100 = Path(__file__).parents[2] / "tests/scripts/poor.py", load_gpu("H100")
FAULTS = [
    ("fp64", "tl.float64"),
    ("widened_dot", "tl.dot"),
    ("exact_dot", "tl.dot"),
    ("repeated_atomic", "total + at * 0"),
    ("strided", "2 * tl.load"),
    ("narrow_loop", "+ column)"),
    ("few_programs", "+ start"),
    ("transcendental", "libdevice.pow"),
]


def findings(captured, launch, **tiling):
    options = Options(num_warps=launch.options.get("num_warps", 4))
    case = captured.compiler.analyse(launch, [tiling])[0].workload, options
    facts = captured.compiler.build(launch, [tiling])[0].facts if launch.kernel == "doubles" else None
    return source_findings(Plan(*case, H100), estimate([(*case, facts)], H100)[0])


def text_of(finding):
    path, _, number = finding.line.rpartition(":")
    return linecache.getline(path, int(number))


@pytest.mark.parametrize(("index", "fault"), list(enumerate(FAULTS)), ids=[kind for kind, _ in FAULTS])
def test_a_poor_kernels_fault_comes_first(capture, index, fault):
    (kind, text), poor = fault, capture(POOR)
    first, *_ = findings(poor, poor.launches[index])
    assert (first.kind, text in text_of(first), first.speedup > 1.3) == (kind, True, True)
    assert kind not in [finding.kind for finding in findings(poor, poor.launches[index], MENDED=True)]


def test_other_faults(capture):
    wasteful = capture("wasteful")
    kinds = [findings(wasteful, launch)[0].kind for launch in wasteful.launches]
    assert kinds == ["ordered_atomic", "integer_divide", "second_pass"]


@pytest.mark.parametrize("name", ["swiglu", "matmul"])
def test_a_sound_kernel_has_no_finding(capture, name):
    assert not findings(capture(name), capture(name).launches[0])


def test_a_widened_dot_is_held_to_the_narrow_peak(workload):
    narrowed = with_narrow_dots(workload(POOR, kernel="product"))
    expected_us = 2 * 4096**3 / H100.peak_tflops("fp16") / 1e6
    assert speed_of_light_us(Plan(narrowed, Options(), H100)) == pytest.approx(expected_us)
