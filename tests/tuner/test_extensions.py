"""Kernels in torch extensions, which `load_inline` and `load` build."""

import pytest

from collectors.backends.cuda.extension.device_source import device_source
from collectors.backends.cuda.extension.host_source import host_source

SOURCE = """#include <torch/extension.h>
const int TILE = 4;
static float* workspace = nullptr;
__global__ void first(float *x, int sizes[], int n = 3);
__device__ float twice(float x) { return x + threadIdx.x; }  // }
void host(torch::Tensor x) {
#define LAUNCH(kernel) kernel<<<1, dim3(2, 3)>>>()
}
template <int N, class T = Pair<int, int>>
__global__ __launch_bounds__(N) void second(void) { const char* text = "}"; }
int last;
"""


def write_reference(tuner):
    source = tuner.script("inline_cuda").read_text()
    (tuner.folder / "reference.py").write_text("import torch\n" + source[source.index("class Model(") :])
    return "reference.py"


def test_each_side_keeps_its_own_code_on_its_own_lines():
    device_lines = device_source(SOURCE, "first").rpartition("#line 1\n")[2].splitlines()
    kept = [number for number, line in enumerate(device_lines, 1) if line]
    assert kept == [2, 4, 5, 7, 9, 10]
    host_lines = host_source(SOURCE).splitlines()
    assert len(host_lines) == len(SOURCE.splitlines())
    assert "first(tuner::Launch tuner_launch, float *x, int sizes[], int n = 3);" in host_lines[3]
    assert "threadIdx" not in host_lines[4]
    assert host_lines[6].endswith("kernel(tuner::Launch(1, dim3(2, 3)))")
    assert host_lines[9].endswith("{ tuner::report(tuner_launch, __PRETTY_FUNCTION__, 2); }")


def test_an_extension_on_a_vendors_library_is_not_covered_and_is_not_called_broken(tuner):
    source = tuner.script("inline_cuda").read_text()
    (tuner.folder / "blas.py").write_text(source.replace("CHECK_INPUT(x);", "cublasSgemm(handle);"))
    assert "calls cublas, which is not covered" in tuner.refusal("predict", "blas.py", "--gpu", "H100")
    ranking = tuner.document("rank", "blas.py", "--reference", write_reference(tuner), "--gpu", "H100")
    [entry] = ranking["implementations"]
    assert (entry["status"], entry["time_us"], entry["checked"]) == ("ok", None, False)


@pytest.mark.slow
def test_with_no_gpu_an_extension_is_forecast_checked_and_tuned(tuner):
    script = tuner.script("inline_cuda")
    source = script.read_text()
    (tuner.folder / "wrong.py").write_text(source.replace("peaks(x, 2)", "peaks(x, 3)"))
    in_files = source.replace("import load_inline", "import load").partition("extension = ")[0]
    in_files += """
open("kernels.cuh", "w").write(SOURCE)
open("peaks.cu", "w").write('#include "kernels.cuh"\\nPYBIND11_MODULE(peaks, m) { m.def("peaks", &peaks); }')
extension = load("peaks", ["peaks.cu"])
"""
    (tuner.folder / "files.py").write_text(in_files + source[source.index("class Model(") :])
    ranking = tuner.document(
        "rank", "wrong.py", script, "--reference", write_reference(tuner), "--gpu", "H100"
    )
    right, wrong = ranking["implementations"]
    assert (right["status"], right["check"], right["flags"]) == ("ok", "on the CPU", [])
    assert 3 < right["time_us"] < 50
    assert (wrong["script"], wrong["status"]) == ("wrong.py", "wrong_result")
    (tuner.folder / "sums.py").write_text(source.replace("peaks(x, 2)", "peaks(x, 2).sum()"))
    operators = tuner.document("predict", "sums.py", "--gpu", "H100")["operators"]
    assert [operator["name"] for operator in operators] == ["fill(uint8[4096])", "sum(float32[1024])"]
    peaks, shift = tuner.kernels("files.py", "--gpu", "H100", "--budget", 0)
    assert (peaks["name"], shift["name"]) == ("row_peaks", "shift")
    assert len(shift["space"]["block_size_x"]) > 1


@pytest.mark.slow
def test_an_edit_to_a_header_on_the_include_path_is_built(tuner):
    source = tuner.script("inline_cuda").read_text()
    source = source.replace("#include <limits>", '#include "outer.h"').replace("{0.f, 1.f}", "{0.f, SHIFT}")
    source = source.replace('functions=["peaks"]', 'functions=["peaks"], extra_include_paths=["include"]')
    (tuner.folder / "headers.py").write_text(source)
    (tuner.folder / "include").mkdir()
    (tuner.folder / "include/outer.h").write_text('#include "inner.h"\n')
    for shift, status in (("1.f", "ok"), ("5.f", "wrong_result")):
        (tuner.folder / "include/inner.h").write_text(f"#define SHIFT {shift}\n")
        arguments = ("headers.py", "--reference", write_reference(tuner), "--gpu", "H100")
        ranking = tuner.document("rank", *arguments, status=int(status != "ok"))
        assert ranking["implementations"][0]["status"] == status


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_on_a_gpu_an_extension_is_checked_timed_and_tuned(tuner, machine):
    script = tuner.script("inline_cuda")
    ranking = tuner.document(
        "rank", script, "--reference", write_reference(tuner), "--gpu", machine.gpu_name, "--budget", 1
    )
    [entry] = ranking["implementations"]
    assert (entry["status"], entry["check"], entry["measured"]) == ("ok", "on the GPU", True)
    kernels = tuner.kernels(script, "--budget", 4)
    assert [kernel["best"]["measured"] for kernel in kernels] == [True, True]
