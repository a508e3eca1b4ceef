import pytest

from collectors.compile.parallel import ParallelCompiler
from collectors.records.outcomes import Status


def test_launches_are_found_below_wrappers_and_in_backward(capture):
    found = capture("wrapped")
    seen = [(launch.kernel, launch.signature.split(",")[0], launch.calls) for launch in found.launches]
    assert seen == [
        ("double", "float32[640]", 2),
        ("double", "float32[6400]", 1),
        ("gradient", "float32[6400]", 1),
    ]
    assert not found.warnings
    assert [config["BLOCK"] for config in found.launches[0].listed] == [64, 128, 8]


def test_heuristics_and_the_grid_see_each_candidate_and_the_variables_of_their_own_launch(workload):
    even, ragged = workload("wrapped", BLOCK=128), workload("wrapped", BLOCK=256)
    assert (even.grid, ragged.grid) == ((5, 1, 1), (3, 1, 1))
    assert (even.accesses[0].masked, ragged.accesses[0].masked) == (False, True)


def test_launches_before_a_failure_are_kept(capture, tuner):
    script = tuner.folder / "late.py"
    script.write_text(tuner.script("host_grid").read_text() + "raise KeyError('late')")
    found = capture(script)
    assert len(found.launches) == 1
    assert "KeyError" in found.warnings[0]


def test_tensors_larger_than_memory_are_not_allocated(workload):
    assert workload("row_norm", 2**20, 2**14).footprint.sizes["x"] == 64 * 2**30


def test_integers_that_a_skipped_kernel_should_have_filled_are_unknown(capture, tuner):
    source = tuner.script("loaded_bound").read_text()
    filler = "@triton.jit\ndef fill(out):\n    tl.store(out, 1)\n"
    filler += "bounds = torch.empty_like(bounds)\nfill[(1,)](bounds)\n"
    script = tuner.folder / "fed.py"
    script.write_text(source.replace("segment_sum[(256,)]", filler + "segment_sum[(256,)]"))
    found = capture(script)
    assumptions = found.compiler.analyse(found.launches[1], [{}])[0].workload.assumptions
    assert "unknown data" in assumptions[0]


@pytest.mark.parametrize("gpu", ["H100", "A100", "B200", "MI300X"])
def test_cross_compiling_gives_facts_and_names_failures(capture, gpu):
    found = capture("matmul", gpu=gpu)
    configs = [{}, {"BLOCK_M": 48}, {"BLOCK_K": 256, "num_stages": 5, "num_warps": 8}]
    fits, odd, huge = found.compiler.build(found.launches[0], configs)
    assert fits.status == Status.OK
    assert 32 < fits.facts.registers <= 256
    assert any(region.depth == 1 and region.counts.get("tensor") for region in fits.facts.regions)
    assert (odd.status, huge.status) == (Status.COMPILE_ERROR, Status.OUT_OF_RESOURCES)
    assert "power of 2" in odd.detail
    assert "shared memory" in huge.detail


def test_a_compiler_that_dies_or_hangs_costs_one_candidate(capture, tuner):
    grid = "lambda meta: {1: os.abort, 2: lambda: time.sleep(3600)}.get(meta['BLOCK'], lambda: (1,))()"
    source = tuner.script("host_grid").read_text().replace("(triton.cdiv(n, 1024),)", grid)
    script = tuner.folder / "fatal.py"
    script.write_text("import os, time\n" + source)
    found = capture(script)
    compiler = ParallelCompiler(found.compiler.host, workers=2, timeout_s=1)
    [hung] = compiler.build(found.launches[0], [{"BLOCK": 2}])
    compiler.timeout_s = 600
    died, fine = compiler.build(found.launches[0], [{"BLOCK": 1}, {"BLOCK": 64}])
    compiler.close()
    assert (died.status, hung.status, fine.status) == (Status.COMPILE_ERROR, Status.COMPILE_ERROR, Status.OK)
    assert "SIGABRT" in died.detail
    assert "over 1 s" in hung.detail


def test_a_skipped_convolution_keeps_its_channels_last(tuner):
    script = """
import torch
x = torch.randn(8, 64, 56, 56, device="cuda").to(memory_format=torch.channels_last).requires_grad_()
y = torch.nn.Conv2d(64, 32, 3).cuda()(x)
[gradient] = torch.autograd.grad(y, x, torch.ones_like(y))
print("strides", y.stride(1), gradient.stride(1))
"""
    (tuner.folder / "convolution.py").write_text(script)
    assert "strides 1 1" in tuner("convolution.py", "--gpu", "H100", verb="predict").stderr
