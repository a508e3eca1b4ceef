"""Kernels as libraries ship them: behind pruners, constant heuristics and long lists of configurations."""

import subprocess

import pytest

from tests.tuner.test_many_shapes import served


def tuned(command, *arguments, flags=("--budget", 8)):
    [kernel] = command.kernels(command.script("library_styles"), *flags, "--", *arguments)
    return kernel


def blocks_served(command, *arguments):
    return [block for _, block in served(command, *arguments, script=command.script("library_styles"))]


def test_a_pruner_that_makes_configurations_gives_each_its_hook_and_its_limits(interpreted):
    kernel = tuned(interpreted, "remade", 4096, 4096, flags=("--budget", 12))
    assert kernel["calls"] == 2
    assert {trial["status"] for trial in kernel["trials"]} == {"ok"}
    assert max(trial["config"]["BLOCK"] for trial in kernel["trials"]) == 64
    assert blocks_served(interpreted, "remade", 4096, 4096) == [64, 64]


def test_a_pruner_that_answers_from_a_table_rules_nothing_out_and_gets_no_rule(interpreted):
    best_block = tuned(interpreted, "table", 4096)["best"]["config"]["BLOCK"]
    assert best_block > 16
    assert blocks_served(interpreted, "table", 4096, 3072) == [best_block, 16]


def test_constant_heuristics_are_tuned_until_the_library_changes_them(interpreted):
    kernel = tuned(interpreted, "defaults", 4112)  # EVEN holds for the default, and for no larger block.
    assert {"BLOCK", "num_warps"} <= kernel["space"].keys()
    assert "heuristics" in kernel["frozen"]["EVEN"]
    best_block = kernel["best"]["config"]["BLOCK"]
    assert best_block > 32
    assert blocks_served(interpreted, "defaults", 4112, "change", 4112) == [best_block, 32]


def test_a_heuristic_that_reads_an_argument_is_frozen_even_if_it_has_a_default(interpreted):
    assert "heuristics" in tuned(interpreted, "by_size", 4096, flags=("--budget", 2))["frozen"]["BLOCK"]


def test_a_list_longer_than_the_budget_leaves_no_winner_but_its_autotuners_own_choice(interpreted):
    """Which of the list are timed depends on the order in which compiles end, and so may leave a doubt."""
    arguments = ("--budget", 12, "--", "long_list", 2048)
    run = interpreted.document("run", interpreted.script("library_styles"), *arguments)
    assert run["kernels"][0]["measurements"] <= 12
    if run["winners"]:
        assert blocks_served(interpreted, "long_list", 2048) == [128]
    else:
        assert any("--budget" in note for note in run["kernels"][0]["notes"])


def test_a_winner_that_the_budget_leaves_in_doubt_is_kept_only_if_the_program_can_be_timed(interpreted):
    arguments = ("--budget", 2, "--", "long_list", *[512] * 12)
    script = interpreted.script("library_styles")
    assert interpreted.document("run", script, "--kernels-only", *arguments)["winners"] == []
    run = interpreted.document("run", script, *arguments)
    assert run["kernels"][0]["measurements"] == 2
    assert len(run["winners"]) == 1
    assert run["program"]["kernel_gains"]["double"] >= 1


@pytest.mark.parametrize("grid", ['lambda meta: (triton.cdiv(n, meta["BLOCK"]),)', "(triton.cdiv(n, 32),)"])
def test_a_patch_goes_around_the_heuristics_whose_values_were_tuned(interpreted, grid):
    source = interpreted.script("library_heuristics").read_text().replace("1 << 24", "8192")
    script = interpreted.folder / "case.py"
    script.write_text(source.replace('lambda meta: (triton.cdiv(n, meta["BLOCK"]),)', grid))
    [kernel] = interpreted.kernels(script, "--budget", 6)
    patch = interpreted("--format", "patch", verb="export").stdout
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=interpreted.folder, check=True)
    best_block = kernel["best"]["config"]["BLOCK"]
    assert best_block > 32
    assert served(interpreted, start="", script=script) == [(8192 // best_block, best_block)]


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
@pytest.mark.parametrize("case", ["library_pruner", "library_heuristics"])
def test_on_a_gpu_a_librarys_kernel_is_tuned_and_served(tuner, case):
    [kernel] = tuner.kernels(tuner.script(case), "--budget", 8)
    assert {"BLOCK", "num_warps"} <= kernel["space"].keys()
    done = tuner(tuner.script(case), verb="exec")
    assert done.returncode == 0, done.stderr


KEEPS_ITS_BINARY = """
import torch, triton, triton.language as tl

@triton.jit
def double(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at))

x = torch.rand(2048, device="cuda")
out = torch.zeros_like(x)
binary = double[lambda meta: (1024 // meta["BLOCK"],)](x[:1024], out[:1024], BLOCK=32)
for length in (1024, 2048, 1024):
    out.zero_()
    binary[length // 32, 1, 1](x[:length], out[:length], 32)
    assert torch.equal(out[:length], 2 * x[:length]) and not out[length:].any()
"""


def blocks_of_kept_binary(command):
    (command.folder / "main.py").write_text("import runpy, tuner\ntuner.apply()\nrunpy.run_path('kept.py')")
    command.environment["SHOW_LAUNCHES"] = "1"
    done = command.python("main.py")
    assert done.returncode == 0, done.stderr
    return [int(line.split()[-1]) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("passed", ["x[:length], out[:length]", "x[:1024], out[:1024]"])
def test_a_kept_binary_tells_calls_apart_that_differ_only_in_their_grid(interpreted, passed):
    (interpreted.folder / "kept.py").write_text(KEEPS_ITS_BINARY.replace("x[:length], out[:length]", passed))
    interpreted.kernels("kept.py", "--space", "BLOCK=32,128", "--space", "num_warps=4")
    assert blocks_of_kept_binary(interpreted) == [128, 128, 32, 128]


@pytest.mark.parametrize("lengths", ["[1024]", "torch.tensor([1024])"])
def test_a_kept_binary_follows_a_grid_function_whose_answer_has_changed(interpreted, lengths):
    (interpreted.folder / "kept.py").write_text(
        KEEPS_ITS_BINARY.replace("binary = double", f"lengths = {lengths}\nbinary = double")
        .replace("(1024 // meta", "(int(lengths[0]) // meta")
        .replace("for length in (1024, 2048, 1024):", "lengths[0] = 2048\nfor length in (2048,):")
        .replace("x[:length], out[:length]", "x[:1024], out[:1024]")
    )
    interpreted.kernels("kept.py", "--space", "BLOCK=32,128", "--space", "num_warps=4")
    assert blocks_of_kept_binary(interpreted) == [128, 32]
