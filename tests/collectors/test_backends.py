"""The contract of a backend, from capture to serving. A backend joins with a script that doubles a vector."""

import json
import re
from typing import NamedTuple

import pytest

from collectors.backends.cuda.cupy_source import source_obstacle
from collectors.backends.cuda.source import Variant
from collectors.backends.serving import SERVING_MODULES
from collectors.capture.find_script import find_script
from collectors.compile.compiler import EvidenceQuestion
from collectors.records.outcomes import Status
from hardware_specs import load_gpu
from perfmodel.equivalence.evidence import Verdict
from tests.conftest import locate
from tuner.backends.registry import BACKENDS, backend_of, infer_space, with_geometry

H100 = load_gpu("H100")
LENGTH = 4000
SERVED_MAIN = """
import runpy, sys, tuner
tuner.apply()
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Member(NamedTuple):
    backend: str
    name: str
    """Of what is tuned."""
    block: str
    """The parameter that sets how many elements a program takes. The script has 32."""
    fixed: tuple[str, ...] = ()
    """Flags that keep the search to that parameter."""

    @property
    def script(self):
        return locate(f"doubling_{self.backend}")


MEMBERS = [
    Member("triton", "double", "BLOCK", ("--space", "num_warps=4", "--space", "num_stages=3")),
    Member("host", "double", "BLOCK"),
    Member("cuda", "doubled", "block_size_x"),
]


@pytest.fixture(params=MEMBERS, ids=lambda member: member.backend)
def member(request):
    return request.param


@pytest.fixture
def captured(workers, member):
    """Returns a function that captures the member's script at a length, with no GPU."""
    captures = []

    def capture_at(length):
        script = find_script(member.script, (str(length),))
        captures.append(capture := workers.capture_all([script], H100, False, member.name, hosts=True))
        [launch] = with_geometry(capture.launches, capture.compiler)
        return launch, capture.compiler

    yield capture_at
    for capture in captures:
        capture.close()


def tune(command, member, length):
    space = ("--space", f"{member.block}=32,256")
    return command.kernels(member.script, "--kernel", member.name, *member.fixed, *space, "--", length)[0]


def serve(interpreted, member, *arguments, script=None):
    """Returns the programs and the block of each launch. The script checks its own results."""
    (interpreted.folder / "main.py").write_text(SERVED_MAIN)
    interpreted.environment["SHOW_LAUNCHES"] = "1"
    done = interpreted.python("main.py", script or member.script, *arguments)
    interpreted.environment["SHOW_LAUNCHES"] = ""
    assert done.returncode == 0, done.stderr
    assert "wrong" not in done.stdout
    return [
        (int(programs), int(block)) for programs, block in re.findall(r"launch \S+ (\d+) (\d+)", done.stdout)
    ]


def test_every_backend_has_all_its_parts_and_is_a_member():
    from collectors.backends.registry import BACKENDS as CHILD_BACKENDS

    names = {member.backend for member in MEMBERS}
    assert set(BACKENDS) == set(CHILD_BACKENDS) == {serving.backend for serving in SERVING_MODULES} == names


def test_equal_calls_are_one_launch_whose_key_is_the_same_in_every_process(captured, member):
    launch, _ = captured(LENGTH)
    assert (launch.details.backend, launch.kernel, launch.calls) == (member.backend, member.name, 2)
    assert launch.constants[member.block] == 32
    assert launch.serving_obstacle == ""
    assert captured(LENGTH)[0].call_digest == launch.call_digest
    assert captured(2 * LENGTH)[0].call_digest != launch.call_digest


def test_a_larger_block_is_in_the_space_and_is_the_same_work_in_fewer_programs(captured, member):
    launch, compiler = captured(LENGTH)
    space = infer_space(launch, compiler, H100, {}, checked=True)
    assert {32, 256} <= set(space.values[member.block])

    larger = {member.block: 256}
    base, other = compiler.analyse(launch, [{}, larger])
    assert (base.workload.grid[0], other.workload.grid[0]) == (125, 16)
    assert backend_of(launch).footprint_mismatch(launch, space, base, other) is None
    assert compiler.evidence([EvidenceQuestion(launch, larger)])[0].verdict != Verdict.DIFFERENT
    [build] = compiler.build(launch, [larger])
    assert build.status == Status.OK
    assert build.facts.registers > 0
    assert compiler.pruned(launch, [larger]) == [False]


def test_a_configuration_that_cannot_run_is_a_result_and_no_exception(captured, member):
    launch, compiler = captured(LENGTH)
    [build] = compiler.build(launch, [{member.block: 3000}])
    assert build.status in (Status.COMPILE_ERROR, Status.OUT_OF_RESOURCES)
    assert build.detail


def test_the_winner_is_served_to_the_tuned_call_alone_as_pick_says(interpreted, member):
    best = tune(interpreted, member, LENGTH)["best"]
    assert (best["config"][member.block], best["measured"]) == (256, True)
    assert serve(interpreted, member, LENGTH) == [(16, 256)] * 2
    assert serve(interpreted, member, 100 * 32) == [(100, 32)] * 2

    for length, source, block in ((LENGTH, "exact", 256), (100 * 32, "script", 32)):
        picks = interpreted.document(
            "pick", member.script, "--gpu=H100", "--kernel", member.name, "--", length
        )
        [picked] = picks["kernels"]
        assert (picked["source"], picked["config"][member.block]) == (source, block)


def test_a_script_that_applies_its_winners_is_still_tuned_from_its_own_values(interpreted, member):
    tune(interpreted, member, LENGTH)
    script = interpreted.folder / "applying.py"
    script.write_text("import tuner\ntuner.apply()\n" + member.script.read_text())
    [kernel] = interpreted.kernels(script, "--kernel", member.name, "--budget=1", "--", LENGTH)
    assert kernel["baseline"]["config"][member.block] == 32


@pytest.mark.gpu
def test_the_winner_is_served_on_a_gpu(tuner, member):
    length = 2**24
    kernel = tune(tuner, member, length)
    assert kernel["best"]["config"][member.block] == 256
    done = tuner("--verbose", member.script, "--", length, verb="exec")
    assert done.returncode == 0, done.stderr
    assert "wrong" not in done.stdout
    assert re.search(
        rf"{member.name}, {member.backend}\S*: serving .*'{member.block}': 256",
        done.stderr.replace("kernel:", "triton:"),
    )


def test_a_cuda_winner_is_served_among_misses_and_at_new_addresses_that_are_aligned(interpreted):
    cuda = MEMBERS[-1]
    tune(interpreted, cuda, LENGTH)
    source = cuda.script.read_text().partition("x = cupy.random")[0]
    (script := interpreted.folder / "mixed.py").write_text(f"""{source}
x = cupy.ones(n, dtype=cupy.float32)
for count, offset in ((n - 1, 0), (n - 2, 0), (n, 0), (n, 4), (n, 1), (n - 3, 0), (n, 0)):
    y = cupy.zeros(n + offset, dtype=cupy.float32)[offset:]
    kernel(((n + 31) // 32,), (32,), (y, x, cupy.int32(count)))
    print("right" if y.sum() == 2 * count else "wrong")
""")
    launches = serve(interpreted, cuda, LENGTH, script=script)
    assert [block for _, block in launches] == [32, 32, 256, 256, 32, 32, 256]


def test_a_cuda_kernel_with_a_lasting_variable_is_tuned_but_never_served(interpreted):
    cuda = MEMBERS[-1]
    variable = "__device__ int launches;"
    interpreted.kernels(cuda.script, "--space", "block_size_x=32,256", "--", LENGTH, variable)
    assert json.loads(interpreted("--format=json", verb="export").stdout)["winners"]
    assert serve(interpreted, cuda, LENGTH, variable) == [(125, 32)] * 2


@pytest.mark.parametrize(
    ("text", "lasts"),
    [
        ("__device__ unsigned count = 0;", True),
        ("__device__ __align__(16) float partial[(N + 1) / 2];", True),
        ("__managed__ int flag;", True),
        ("void f() { static int calls; }", True),
        ("__device__ const float* table;", True),
        ("__device__ const float weights[2] = {1, 2};", False),
        ("static constexpr int N = 4;", False),
        ("static __device__ inline float half(float x) { return x / 2; }", False),
        ("void f() { static __shared__ float tile[32]; }", False),
        ("// __device__ int old;", False),
    ],
)
def test_variables_that_last_from_one_cuda_launch_to_the_next(text, lasts):
    assert bool(source_obstacle(Variant(text, "kernel", (), (), (32, 1, 1)))) == lasts


@pytest.mark.gpu
def test_cuda_configurations_that_share_a_binary_may_differ_in_dynamic_shared_memory(tuner):
    source = MEMBERS[-1].script.read_text().replace("cupy.int32(n)))", "cupy.int32(n)), shared_mem=128)")
    through_shared = "{ extern __shared__ float t[]; t[threadIdx.x] = x[at]; y[at] = 2 * t[threadIdx.x]; }"
    (script := tuner.folder / "shared.py").write_text(source.replace("y[at] = 2 * x[at];", through_shared))
    [kernel] = tuner.kernels(script, "--", 2**24)
    assert kernel["best"]["config"]["block_size_x"] > 32
    done = tuner("--stats", script, "--", 2**24, verb="exec")
    assert (done.stdout.split(), "2 exact" in done.stderr) == (["right", "right"], True), done.stderr
