"""CUDA and HIP kernels through the commands: from CuPy, from Kernel Tuner, and from a problem file."""

import json
import re
from pathlib import Path

import pytest

from collectors.backends.cuda.rtc import find_rocm_library
from collectors.compile.compiler import EvidenceQuestion
from collectors.records.sizes import Scaling
from perfmodel.equivalence.evidence import Hazard, Verdict

EXAMPLES = Path(__file__).parents[2] / "examples/cuda"
NAMES = ("saxpy.cu", "with_cupy.py", "with_kernel_tuner.py")
needs_hiprtc = pytest.mark.skipif(not find_rocm_library("hiprtc"), reason="needs hipRTC")
on_both_vendors = pytest.mark.parametrize("gpu", ["H100", pytest.param("MI300X", marks=needs_hiprtc)])
CUPY = """
import cupy
n = {n}
x, y = cupy.random.rand(n, dtype=cupy.float32), cupy.zeros(n, cupy.float32)
module = cupy.RawModule(code='''{source}''', options=("-DSCALE=2",), name_expressions=["{name}"])
module.get_function("{name}")(({grid},), (32,), (y, x, cupy.int32(n)))
"""
SCALE = """
template <int STEPS> __global__ void scale(float* y, const float* x, int n) {
    for (int step = 0; step < STEPS; step++) {
        int at = (blockIdx.x * STEPS + step) * blockDim.x + threadIdx.x;
        if (at < n) y[at] = SCALE * x[at];
    }
}
"""
PARTIAL_SUMS = """
__global__ void sums(float* y, const float* x, int n) {
    __shared__ float own[32];
    own[threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
    __syncthreads();
    float sum = 0;
    for (int at = 0; at < 32; at++) sum += own[at];
    if (threadIdx.x == 0) atomicAdd(y, sum);
}
"""


def write(tuner, name, text):
    (path := tuner.folder / name).write_text(text)
    return path


def saxpy(tuner, *edits):
    texts = [(EXAMPLES / name).read_text() for name in ("saxpy.cu", "saxpy.toml")]
    for old, new in edits:
        assert any(old in text for text in texts)
        texts = [text.replace(old, new) for text in texts]
    write(tuner, "saxpy.toml", texts[1])
    return write(tuner, "saxpy.cu", texts[0])


@on_both_vendors
@pytest.mark.parametrize("name", NAMES)
def test_each_kind_is_predicted_with_no_gpu(tuner, name, gpu):
    [kernel] = tuner.document("predict", EXAMPLES / name, "--gpu", gpu)["kernels"]
    assert (kernel["status"], kernel["compiled"]) == ("ok", True)
    assert all("the interval is wide" in note for note in kernel["notes"])
    assert 50 < kernel["low_us"] < kernel["time_us"] < kernel["high_us"] < 5000


def test_a_declared_space_is_ranked_within_its_constraints(tuner):
    source = saxpy(tuner, ("[32, 64, 128, 256, 512, 1024]", "[32, 1024, 2048]"), ("[1, 2, 4, 8]", "[1, 8]"))
    [kernel] = tuner.document("rank", source, "--gpu", "A100")["kernels"]
    ranked = [(*candidate["config"].values(), candidate["status"]) for candidate in kernel["candidates"]]
    assert ranked[2:] == [(32, 1, "ok"), (2048, 1, "out_of_resources")]
    assert len(ranked) == 4


def test_explain_names_the_line_of_a_strided_access(tuner):
    source = saxpy(tuner, ("a * x[at]", "a * x[at % 1000 * 30000 + at / 1000]"))
    [kernel] = tuner.document("explain", source, "--gpu", "H100", "--config", "THREADS=256")["kernels"]
    finding = kernel["findings"][0]
    assert (finding["kind"], finding["line"], "`x`" in finding["problem"]) == ("strided", f"{source}:4", True)
    assert kernel["lines"][0]["line"] == f"{source}:4"


def test_cupys_grid_follows_a_block_size_and_a_template_and_a_factor_is_left_alone(tuner):
    script = write(tuner, "script.py", CUPY.format(n=2**22, source=SCALE, name="scale<2>", grid=2**16))
    [kernel] = tuner.kernels(
        script, "--gpu", "H100", "--space", "block_size_x=32,256", "--space", "STEPS=2,4"
    )
    assert list(kernel["frozen"]) == ["SCALE"]
    best = kernel["best"]["config"]
    assert best["block_size_x"] == 256
    assert (
        f"a grid of ({2**22 // 256 // best['STEPS']}, 1, 1), and blocks of (256, 1, 1)" in kernel["notes"][0]
    )


def test_a_block_size_that_shared_memory_is_written_for_stays(tuner):
    script = write(tuner, "script.py", CUPY.format(n=2**20, source=PARTIAL_SUMS, name="sums", grid=2**15))
    [kernel] = tuner.kernels(script, "--gpu", "H100")
    assert (kernel["space"], "no grid and block" in kernel["frozen"]["block_size_x"]) == ({}, True)


INTERLEAVE = """
__global__ void interleave(float* y, const float* x, int n) {
    int base = blockIdx.x * blockDim.x, at = threadIdx.x;
    y[base + (at % 2) * (blockDim.x / 2) + at / 2] = x[base + at];
}
"""
LENGTHS = """
import cupy, numpy
source = '''extern "C" __global__ void sums(const float* x, const int* lengths, float* y) {
    float total = 0;
    for (int at = threadIdx.x; at < lengths[blockIdx.x] && at < 4 * blockDim.x; at += blockDim.x)
        total += x[blockIdx.x * 256 + at];
    for (int step = 16; step; step /= 2) total += __shfl_down_sync(~0u, total, step);
    if (threadIdx.x % 32 == 0) atomicAdd(y + blockIdx.x, total);
}'''
x, y = cupy.zeros(64 * 256, cupy.float32), cupy.zeros(64, cupy.float32)
cupy.RawKernel(source, "sums")((64,), (64,), (x, cupy.asarray(numpy.full(64, 9, numpy.int32)), y))
"""


def test_with_no_gpu_a_block_size_that_sets_a_layout_is_not_picked(tuner):
    script = write(tuner, "script.py", CUPY.format(n=2**20, source=INTERLEAVE, name="interleave", grid=2**15))
    [kernel] = tuner.kernels(script, "--gpu", "H100")
    assert kernel["best"]["config"] == {"block_size_x": 32}
    assert "changes the values in `y`" in kernel["notes"][0]


def test_a_block_size_must_cover_a_loaded_length_and_keep_a_sum_repeatable(tuner, capture):
    captured = capture(write(tuner, "script.py", LENGTHS))
    launch = captured.launches[0].with_details(scalings=(Scaling("block_size_x", (0, 0, 0), (0, 0, 0), 0),))
    half, double = captured.compiler.evidence(
        [EvidenceQuestion(launch, {"block_size_x": size}) for size in (32, 128)]
    )
    assert (half.verdict, "`lengths`" in half.detail) == (Verdict.DIFFERENT, True)
    assert double.hazard == Hazard.REPEATABILITY


def test_a_wrong_configuration_never_wins_and_the_trials_are_written_as_t4(interpreted):
    source = saxpy(
        interpreted,
        ("[32, 64, 128, 256, 512, 1024]", "[32, 128]"),
        ("[1, 2, 4, 8]", "[1, 2]"),
        ("a * x[at]", "(STEPS == 2 ? 3 : a) * x[at]"),
    )
    [kernel] = interpreted.kernels(source, "--", "n=4000")
    assert {trial["config"]["STEPS"] for trial in kernel["trials"]} == {1}, "the CPU sees the fault"

    [kernel] = interpreted.kernels(
        source, "--space", "STEPS=1,2", "--t4", "t4.json", "--report", "page.html", "--", "n=4000"
    )
    assert kernel["best"]["config"] == {"THREADS": 128, "STEPS": 1}
    results = json.loads((interpreted.folder / "t4.json").read_text())["results"]
    assert {(result["configuration"]["STEPS"], result["invalidity"]) for result in results} == {
        (1, "correct"),
        (2, "correctness"),
    }
    assert "{'THREADS': 128, 'STEPS': 1}" in interpreted(verb="export").stdout
    assert "triton.Config" not in (interpreted.folder / "page.html").read_text()


def test_a_macro_that_changes_the_answer_is_found_out_on_the_gpu(interpreted):
    script = write(interpreted, "script.py", CUPY.format(n=4096, source=SCALE, name="scale<2>", grid=64))
    [kernel] = interpreted.kernels(
        script, "--space", "block_size_x=32,128", "--space", "STEPS=2", "--space", "SCALE=2,4"
    )
    assert kernel["best"]["config"] == {"block_size_x": 128, "STEPS": 2, "SCALE": 2}


def test_t1_is_read_with_its_defaults_and_sizes(tuner):
    saxpy(tuner)
    vector = {
        "Type": "float",
        "MemoryType": "Vector",
        "FillType": "Random",
        "Size": "ProblemSize[0] + max(STEPS)",
    }
    scalars = (("a", "float", 2), ("n", "int32", 5000))
    specification = {
        "KernelName": "saxpy",
        "KernelFile": "saxpy.cu",
        "LocalSize": {"X": "THREADS"},
        "ProblemSize": [5000],
        "GridDivX": ["THREADS", "STEPS"],
        "Arguments": [
            *({"Name": name, **vector} for name in "yx"),
            *(
                {"Name": name, "Type": kind, "MemoryType": "Scalar", "FillValue": value}
                for name, kind, value in scalars
            ),
        ],
    }
    parameters = [
        {"Name": "THREADS", "Values": "range(32, 65, 32)", "Default": 64},
        {"Name": "STEPS", "Values": "[1, 4]"},
    ]
    document = {"ConfigurationSpace": {"TuningParameters": parameters}, "KernelSpecification": specification}
    path = write(tuner, "t1.json", "\ufeff" + json.dumps(document, indent=1).replace("\n", "\r\n"))
    [kernel] = tuner.document("check", path, "--gpu", "L4")["kernels"]
    assert (kernel["signature"], kernel["candidates"][0]["config"]) == (
        "float32[5004], float32[5004]",
        {"THREADS": 64, "STEPS": 1},
    )


def test_t1_has_vector_types_symbols_and_arguments_with_no_name(interpreted):
    source = """__constant__ float factor;
    __global__ void scale(float* y, const float* x) {
        for (int lane = 0; lane < 16; lane++) {
            int at = 16 * (blockIdx.x * THREADS + threadIdx.x) + lane;
            y[at] = factor * x[at];
        }
    }"""
    write(interpreted, "scale.cu", source)
    vector = {"Type": "float16", "MemoryType": "Vector", "FillType": "Random", "Size": 64}
    symbol = {"Name": "factor", "Type": "float", "MemoryType": "Symbol", "FillValue": 2}
    document = {
        "ConfigurationSpace": {"TuningParameters": [{"Name": "THREADS", "Values": "[32]"}]},
        "KernelSpecification": {
            "KernelName": "scale",
            "KernelFile": "scale.cu",
            "LocalSize": {"X": "THREADS"},
            "ProblemSize": [64],
            "Arguments": [vector, symbol, vector],
        },
    }
    [kernel] = interpreted.kernels(write(interpreted, "t1.json", json.dumps(document)))
    assert kernel["signature"] == "float32[64, 16], float32[64, 16], float32[1]"
    assert kernel["best"]["measured"]


CHECKED_SUMS = """
import numpy as np
from kernel_tuner import tune_kernel
SOURCE = '''__global__ void sums(float* y, const float* x) {{
    if (threadIdx.x) return;
    y[blockIdx.x] = 0;
    for (int at = 0; at < min(block_size_x, 64); at++) y[blockIdx.x] += x[blockIdx.x * block_size_x + at];
}}'''
x, y = np.random.rand(256).astype(np.float32), np.zeros(8, np.float32)
tune_kernel("sums", SOURCE, 256, [y, x], {{"block_size_x": [32, 64, 128]}}, atol=1e-3, {check})
"""


def test_kernel_tuners_verify_decides_which_results_are_right(interpreted):
    check = "answer=[x.sum(), None], verify=lambda want, got, atol: abs(got[0].sum() - want[0]) < atol"
    [kernel] = interpreted.kernels(write(interpreted, "script.py", CHECKED_SUMS.format(check=check)))
    statuses = {trial["config"]["block_size_x"]: trial["status"] for trial in kernel["trials"]}
    assert statuses == {32: "ok", 64: "ok", 128: "wrong_result"}


@pytest.mark.parametrize(("error", "status"), [(0, 0), (0.01, 1)])
def test_a_baseline_that_misses_kernel_tuners_answer_is_not_tuned(interpreted, error, status):
    script = CHECKED_SUMS.format(check=f"answer=[x.reshape(8, 32).sum(1) + {error}, None]")
    [kernel] = interpreted.document("run", write(interpreted, "script.py", script), status=status)["kernels"]
    assert ("is not the script's `answer`" in " ".join(kernel["notes"])) == bool(error)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cdiv(n,", "cdiv(m,", "reads m. It may read: n, THREADS, STEPS"),
        ("cdiv(n,", "__import__(n,", "cannot read"),
        ("block =", "blocks =", "unknown field `blocks`"),
        ("30_000_000", "30_000_000_000", "y must have from 1 to"),
        (", value = 2", "", "a needs a shape"),
        ('kernel = "saxpy"', 'kernel = "saxpy"\nformat = 2', "Upgrade tuner"),
        ("<= 4096", "<= 0", "no configuration of saxpy was found"),
        ("STEPS", "num_warps", "a Triton option. Rename it"),
    ],
)
def test_a_faulty_problem_file_is_refused(tuner, old, new, message):
    assert message in tuner.refusal("check", saxpy(tuner, (old, new)), "--gpu", "H100")


@on_both_vendors
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            'a = { type = "float32"',
            'a = { type = "float64"',
            "a is given as float64, but saxpy takes float32",
        ),
        ('x = { type = "float32"', 'x = { type = "float64"', "float64, but saxpy takes a pointer to float32"),
        ('y = { type = "float32"', 'y = { type = "int32"', "int32, but saxpy takes a pointer to float32"),
        ('n = { type = "int32"', 'n = { type = "float32"', "n is given as float32, but saxpy takes int32"),
        ("value = 2", "shape = [1]", "a is given as an array of float32, but saxpy takes float32"),
    ],
)
def test_an_argument_of_the_wrong_type_is_refused(tuner, gpu, old, new, message):
    assert message in tuner.refusal("check", saxpy(tuner, (old, new)), "--gpu", gpu)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("__global__", "int main() {}\n__global__", "is host code"),
        ("float a, int n", "float a, int n, int m", "takes 5 arguments, and is given 4"),
    ],
)
def test_a_source_that_cannot_be_used_says_why(tuner, old, new, message):
    [kernel] = tuner.document("check", saxpy(tuner, (old, new)), "--gpu", "H100", status=1)["kernels"]
    assert message in kernel["candidates"][0]["detail"]


@on_both_vendors
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("__global__", "#include <no_such_library.h>\n__global__", "a host library's header cannot be used"),
        ("void saxpy", "void other", "the source has no kernel of that name"),
    ],
)
def test_either_compiler_names_what_a_source_lacks(tuner, gpu, old, new, message):
    [kernel] = tuner.document("check", saxpy(tuner, (old, new)), "--gpu", gpu, status=1)["kernels"]
    assert message in kernel["candidates"][0]["detail"]


def test_a_launch_that_is_not_covered_is_named_and_the_others_go_on(tuner):
    covered = CUPY.format(n=4096, source=SCALE, name="scale<2>", grid=64)
    uncovered = covered.replace("module.get_function", "module.get_global('table')\nmodule.get_function")
    assert "`table` set through its address" in tuner.refusal(
        "check", write(tuner, "script.py", uncovered), "--gpu", "L4"
    )
    answer = tuner.document("check", write(tuner, "script.py", uncovered + covered), "--gpu", "L4")
    assert (len(answer["kernels"]), "A launch is left out" in answer["warnings"][0]) == (1, True)


def test_a_macro_that_the_source_chooses_is_no_parameter(tuner):
    chosen = "#if SCALE > 1\n#define LIMIT 1\n#else\n#define LIMIT 2\n#endif\nstatic_assert(LIMIT == 1);"
    script = write(tuner, "script.py", CUPY.format(n=4096, source=chosen + SCALE, name="scale<2>", grid=64))
    [kernel] = tuner.document("check", script, "--gpu", "L4")["kernels"]
    assert kernel["candidates"][0]["config"] == {"block_size_x": 32, "SCALE": 2, "STEPS": 2}


@pytest.mark.parametrize(
    "restrictions",
    [
        '"rows == 2"',
        'lambda config: config["rows"] == 2',
        '[lambda config: config["rows"] > 1, lambda rows: rows < 4]',
    ],
)
def test_kernel_tuners_restrictions_hold_in_each_of_their_forms(tuner, restrictions):
    text = (EXAMPLES / "with_kernel_tuner.py").read_text()
    text = text.replace('["32 <= block_size_x * block_size_y <= 1024"]', restrictions)
    script = write(
        tuner, "script.py", text.replace("[16, 32, 64, 128, 256]", "[64]").replace("2, 4, 8, 16]", "]")
    )
    [kernel] = tuner.document("rank", script, "--gpu", "L4")["kernels"]
    assert [candidate["config"]["rows"] for candidate in kernel["candidates"]] == [2]


SAVING = """
import numpy as np
from kernel_tuner import tune_kernel
from kernel_tuner.file_utils import store_output_file
from kernel_tuner.integration import store_results
SOURCE = '#include "kernel.h"\\nKERNEL void fill(float* y) { y[blockIdx.x * 32 + threadIdx.x] = 1; }'
space = {"block_size_x": [32]}
results, environment = tune_kernel(
    "fill", SOURCE, 256, [np.zeros(256, np.float32)], space, lang="CUDA", metrics={"rate": "1 / time"}
)
store_output_file("results.json", results, space)
store_results("best.json", "fill", SOURCE, space, 256, results, environment)
assert results[0]["compile_time"] == 0
assert np.isnan(results[0]["rate"])
"""


def test_a_kernel_tuner_script_keeps_its_earlier_results_and_takes_global_from_a_header(tuner):
    write(tuner, "results.json", "hours of tuning")
    write(tuner, "kernel.h", "#define KERNEL __global__\n")
    answer = tuner.document("check", write(tuner, "script.py", SAVING), "--gpu", "L4")
    assert (answer["kernels"][0]["candidates"][0]["status"], answer["warnings"]) == ("ok", [])
    assert (tuner.folder / "results.json").read_text() == "hours of tuning"
    assert not (tuner.folder / "best.json").exists()


def test_a_kernel_tuner_script_that_saves_by_itself_keeps_its_earlier_results(tuner):
    write(tuner, "results.json", "hours of tuning")
    write(tuner, "kernel.h", "#define KERNEL __global__\n")
    script = write(tuner, "script.py", SAVING + "import json; json.dump(results, open('results.json', 'w'))")
    [warning] = tuner.document("check", script, "--gpu", "L4")["warnings"]
    assert "changed results.json" in warning
    assert (tuner.folder / "results.json").read_text() == "hours of tuning"


def test_a_source_alone_asks_for_its_problem_file(tuner):
    assert "Write" in tuner.refusal("run", write(tuner, "alone.hip", "__global__ void k() {}"))


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_on_a_gpu_each_kind_is_tuned(tuner, name):
    [kernel] = tuner.kernels(EXAMPLES / name, "--budget", 50)
    assert {trial["status"] for trial in kernel["trials"]} == {"ok"}
    assert kernel["best"]["time_us"] < 0.9 * kernel["baseline"]["time_us"]


@pytest.mark.gpu
def test_on_a_gpu_a_wgmma_kernel_is_tuned(tuner, machine):
    if not re.search("H[128]00|H20", machine.gpu_name):
        pytest.skip("needs a Hopper GPU")
    [kernel] = tuner.kernels(EXAMPLES / "wgmma.cu", "--budget", 6)
    print([(trial["config"], trial["status"], trial["time_us"]) for trial in kernel["trials"]])
    assert {trial["status"] for trial in kernel["trials"]} == {"ok"}
    assert len(kernel["trials"]) > 1
    assert kernel["best"]["measured"]
    assert kernel["best"]["time_us"] <= kernel["baseline"]["time_us"]
