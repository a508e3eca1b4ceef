"""Scripts that do more than launch a kernel. `scripts/ordinary.py` has one function for each."""

import subprocess
import sys

import pytest

from collectors.capture.find_script import find_script
from hardware_specs import load_gpu
from tuner.backends.registry import infer_space

LAUNCHES = {
    "loader": {1: 4},
    "checkpoint": {1: 1, 2: 1, 3: 1},
    "threads": {1: 6, 2: 6, 3: 1},
    "one_rank": {1: 1},
    "spawned": {1: 1, 2: 1, 3: 1},
    "processes": {1: 1, 2: 1},
    "graph": {1: 1, 2: 1, 3: 1},
    "profiler": {1: 1, 2: 1},
    "generator": {1: 1},
    "recomputed": {1: 1},
    "operators": {8192: 1, 1: 1, 2: 1},
}
"""For each, the calls by the tensor's length in units of 1,024."""
GLUON = """
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

@gluon.jit
def copy(x, y, BLOCK: gl.constexpr):
    at = gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, layout=gl.BlockedLayout([4], [32], [4], [0]))
    gl.store(y + at, gl.load(x + at))

x = torch.randn(65536, device="cuda")
copy[lambda meta: (65536 // meta["BLOCK"],)](x, torch.empty_like(x), BLOCK=512)
"""


def calls(found):
    return {launch.tensors[0][1][0] // 1024: launch.calls for launch in found.launches}


@pytest.mark.parametrize("name", LAUNCHES)
def test_every_launch_is_found_with_no_gpu(capture, name):
    found = capture("ordinary", name)
    assert calls(found) == LAUNCHES[name]
    expected = ["Ranks ran one at a time"] if name == "spawned" else []
    assert [warning.split(",")[0] for warning in found.warnings] == expected


def test_tritons_benchmark_helpers_return(capture):
    found = capture("ordinary", "benchmarks")
    assert (set(calls(found)), found.warnings) == ({1, 2, 3}, ())


def test_operators_in_threads_are_counted(workers, tmp_path):
    work = "lambda: torch.ones(64, 64, device='cuda') @ torch.ones(64, 64, device='cuda')"
    source = (
        f"import threading, torch\nthread = threading.Thread(target={work})\nthread.start()\nthread.join()"
    )
    (script := tmp_path / "script.py").write_text(source)
    found = workers.capture(find_script(script), load_gpu("H100"), on_gpu=False, operators=True)
    assert [calls for _, operator, calls in found.operators if operator.op == "gemm"] == [1]


def test_piped_input_reaches_every_run_of_a_script(tuner):
    code = f"""
from collectors.worker_pool import Script, WorkerPool
from hardware_specs import load_gpu
with WorkerPool() as workers:
    for _ in range(2):
        script = Script({str(tuner.script("ordinary"))!r}, ("piped",))
        found = workers.capture(script, load_gpu("H100"), on_gpu=False)
        print([launch.tensors[0][1][0] for launch in found.launches])
"""
    printed = subprocess.check_output([sys.executable, "-c", code], input=b"1\n5\n", env=tuner.environment)
    assert printed.decode().splitlines() == ["[1024, 5120]"] * 2


def test_a_gluon_kernel_has_a_workload_with_its_own_layout(capture, workload, tmp_path):
    (script := tmp_path / "script.py").write_text(GLUON)
    found, accesses = capture(script), workload(script).accesses
    assert set(infer_space(found.launches[0], found.compiler, load_gpu("H100"), {}).frozen) == {"num_warps"}
    assert [(access.kind, access.shape, access.vector_elements) for access in accesses] == [
        ("load", (512,), 4),
        ("store", (512,), 4),
    ]


def test_torch_compile_generates_its_kernels_forward_and_backward(capture):
    found = capture("compiled")
    written, forward, backward = (launch.kernel for launch in found.launches)
    assert (written, "logsumexp" in forward, "cos" in backward) == ("scaled", True, True)
    assert all(analysis.workload for analysis in found.compiler.analyse_own(found.launches))
    assert "may fuse otherwise" in found.warnings[0]


@pytest.mark.parametrize(
    ("ending", "says", "omits"),
    [
        ("open('absent')", "later launches are missing: line 17 raised FileNotFoundError", "do not run here"),
        ("assert False", "Kernels do not run here", "FileNotFoundError"),
    ],
)
def test_a_warning_gives_the_real_cause(capture, tuner, ending, says, omits):
    (script := tuner.folder / "script.py").write_text(tuner.script("host_grid").read_text() + ending)
    [warning] = capture(script).warnings
    assert says in warning
    assert omits not in warning


@pytest.mark.gpu
@pytest.mark.parametrize("name", LAUNCHES)
def test_every_launch_is_tuned_on_a_gpu(tuner, name):
    kernels = tuner.kernels(tuner.script("ordinary"), "--budget", 2, "--", name)
    assert [kernel["best"]["measured"] for kernel in kernels] == [True] * len(LAUNCHES[name])
