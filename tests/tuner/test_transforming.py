"""A run that transforms its kernels: what it finds, and how that is served, shared out and exported."""

import re
import subprocess

import pytest

from tests.scripted_llm import serving

KNOBS = ["INTEGERS_FIXED", "LOOP1_LOOP_UNROLL_FACTOR"]
DESCRIPTOR_KNOBS = ["LOAD1_DESCRIPTOR_COLUMNS", "LOAD2_DESCRIPTOR_COLUMNS"]
ONE_CONFIG = ("--space", "BLOCK=16", "--space", "num_warps=4", "--space", "num_stages=3")
COUNTS_ROWS = """
import torch, triton, triton.language as tl

@triton.jit
def count(rows, counts, length, BLOCK: tl.constexpr):
    for step in range(length):
        at = counts + tl.load(rows + step) * BLOCK + tl.arange(0, BLOCK)
        tl.store(at, tl.load(at) + 1)

count[(1,)](torch.arange(8, device="cuda"), torch.zeros(8, 128, device="cuda"), 8, 128, num_stages=STAGES)
"""


@pytest.fixture
def transforming(interpreted):
    """The command on the interpreted GPU, where the `KNOBS` make a kernel faster, with its own script."""
    del interpreted.environment["TUNER_CONSTANTS_ONLY"]
    interpreted.environment["FASTER_WITH"] = " ".join(KNOBS)
    (interpreted.folder / "script.py").write_text(interpreted.script("fixed_choices").read_text())
    return interpreted


def knobs_launched(command, *arguments, start="tuner.apply()"):
    """Return the rewarded knobs that each launch of the script sets. The script checks its own results."""
    (command.folder / "main.py").write_text(
        f"import runpy, torch, tuner\n{start}\nrunpy.run_path('script.py', run_name='__main__')"
    )
    command.environment["SHOW_LAUNCHES"] = "1"
    done = command.python("main.py", *arguments)
    command.environment["SHOW_LAUNCHES"] = ""
    assert done.returncode == 0, done.stderr
    return [line.split()[4:] for line in done.stdout.splitlines()]


def edit_script(command, old, new):
    script = command.folder / "script.py"
    assert old in script.read_text()
    script.write_text(script.read_text().replace(old, new))


def apply_patch(command):
    patch = command("--format", "patch", verb="export").stdout
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=command.folder, check=True)


def test_the_moves_that_help_are_combined_served_and_resumed(transforming):
    arguments = ("script.py", *ONE_CONFIG, "--", "row_sums", 6)
    [kernel] = transforming.kernels(*arguments)
    transformed = kernel["transformed"]
    assert transformed["transformations"].keys() == {"integers.fixed", "loop1.loop_unroll_factor"}
    assert transformed["time_us"] == pytest.approx(0.8**2 * kernel["best"]["time_us"], rel=0.01)
    assert kernel["best"]["config"] == {"BLOCK": 16, "num_warps": 4, "num_stages": 3}
    assert kernel["measurements"] == len(kernel["trials"]) + len(kernel["transformed_trials"])
    assert knobs_launched(transforming, "row_sums", 6, 5) == [KNOBS, []]

    [again] = transforming.kernels(*arguments)
    assert again["transformed"]["transformations"] == transformed["transformations"]
    assert all(trial["resumed"] for trial in again["transformed_trials"])


def test_the_budget_and_the_flag_limit_the_transformations(transforming):
    [kernel] = transforming.kernels("script.py", *ONE_CONFIG, "--budget", 3, "--", "row_sums", 6)
    assert kernel["measurements"] <= 3
    [kernel] = transforming.kernels("script.py", *ONE_CONFIG, "--constants-only", "--", "row_sums", 6)
    assert (kernel["transformed"], kernel["transformed_trials"]) == (None, [])


def test_a_transformation_that_gains_nothing_is_not_kept(transforming):
    transforming.environment["FASTER_WITH"] = ""
    [kernel] = transforming.kernels("script.py", *ONE_CONFIG, "--", "row_sums", 6)
    assert kernel["transformed_trials"]
    assert kernel["transformed"] is None


def test_a_pipeline_that_would_read_stale_values_never_wins(transforming):
    transforming.environment["FASTER_WITH"] = "LOOP1_NUM_STAGES"
    [kernel] = transforming.kernels("script.py", "--space", "num_warps=4", "--", "recurrence", 6)
    assert any("@loop1.num_stages" in trial["config"] for trial in kernel["transformed_trials"])
    assert kernel["transformed"] is None


def test_a_rule_serves_the_transformed_kernel_and_fixes_no_size_that_varies(transforming):
    run = transforming.document(
        "run", "script.py", *ONE_CONFIG, "--", "product", "64x16", "64x48x32", "64x96"
    )
    [rule] = run["rules"]
    [option] = rule["options"]
    assert option["transformations"]["integers.fixed"] == "columns=32,depth=64"
    assert knobs_launched(transforming, "product", "64x64") == [KNOBS]

    widened = transforming.document("run", "script.py", *ONE_CONFIG, "--", "product", "64x160")
    assert len(widened["rules"][0]["measured_at"]) == 4

    run = transforming.document("run", "script.py", *ONE_CONFIG, "--", "row_sums", "6x64", "6x128")
    for kernel in run["kernels"]:
        assert "integers.fixed" not in kernel["transformed"]["transformations"]


def test_a_rule_does_not_reorder_the_accesses_of_a_kernel_that_reads_what_it_writes(transforming):
    transforming.environment["FASTER_WITH"] = "LOOP1_NUM_STAGES"
    source = (transforming.folder / "script.py").read_text()
    in_place = source.replace("(step - 1) * BLOCK) + 1", "step * BLOCK) + step")
    (transforming.folder / "script.py").write_text(in_place)
    run = transforming.document("run", "script.py", "--space", "num_warps=4", "--", "recurrence", 6, 12)
    assert all("loop1.num_stages" in winner["transformed"]["transformations"] for winner in run["winners"])
    assert [option["transformations"] for rule in run["rules"] for option in rule["options"]] in ([], [{}])


def test_masks_stay_for_a_grid_on_which_they_were_not_proved_true(transforming):
    transforming.environment["FASTER_WITH"] = "LOAD1_UNMASKED"
    source = (transforming.folder / "script.py").read_text()
    grid = '2 * (triton.cdiv(side + int(os.environ.get("MORE", 0)) * (meta["BLOCK"] > 8), meta["BLOCK"]),)'
    changed = source.replace('2 * (triton.cdiv(side, meta["BLOCK"]),)', grid)
    (transforming.folder / "script.py").write_text(f"import os\n{changed}")
    transforming.kernels("script.py", *ONE_CONFIG, "--", "transpose", 32)
    assert knobs_launched(transforming, "transpose", 32) == [["LOAD1_UNMASKED"]]
    transforming.environment["MORE"] = "1"
    assert knobs_launched(transforming, "transpose", 32) == [[]]


def test_a_patch_keeps_a_transformation_to_the_grid_that_was_checked(transforming):
    transforming.environment["FASTER_WITH"] = "LOAD1_UNMASKED"
    edit_script(transforming, 'cdiv(side, meta["BLOCK"])', 'cdiv(int(os.environ["COVER"]), meta["BLOCK"])')
    edit_script(transforming, "out, x.T)", "out[:cover, :cover], x.T[:cover, :cover])")
    edit_script(transforming, "import sys", 'import os, sys\ncover = int(os.environ["COVER"])')
    transforming.environment["COVER"] = "32"
    transforming.kernels("script.py", *ONE_CONFIG, "--", "transpose", 64)
    apply_patch(transforming)
    assert knobs_launched(transforming, "transpose", 64, start="") == [["LOAD1_UNMASKED"]]
    transforming.environment["COVER"] = "64"
    assert knobs_launched(transforming, "transpose", 64, start="") == [[]]


def test_a_patch_keeps_the_masks_of_a_kernel_whose_heuristic_may_change(transforming):
    transforming.environment["FASTER_WITH"] = "LOAD1_UNMASKED"
    heuristic = '@triton.heuristics({"width": lambda args: int(os.environ["WIDTH"]) * args["x"].stride(1)})'
    edit_script(transforming, "@triton.jit\ndef row_sums", f"{heuristic}\n@triton.jit\ndef row_sums")
    edit_script(transforming, "out, width, 7,", "out, seed=7,")
    edit_script(transforming, "x.sum(1)", 'x.view(-1, int(os.environ["WIDTH"]))[:rows].sum(1)')
    edit_script(transforming, "import sys", "import os, sys")
    transforming.environment["WIDTH"] = "64"
    [kernel] = transforming.kernels("script.py", "--space", "BLOCK=16,32", "--", "row_sums", 6)
    assert "load1.unmasked" in kernel["transformed"]["transformations"]
    assert knobs_launched(transforming, "row_sums", 6) == [["LOAD1_UNMASKED"]]
    transforming.environment["WIDTH"] = "24"
    assert knobs_launched(transforming, "row_sums", 6) == [[]]
    exported = transforming("--format", "patch", verb="export")
    assert "UNMASKED" not in exported.stdout
    assert "heuristics" in exported.stderr


def test_a_patch_makes_no_descriptor_of_an_unaligned_tensor(transforming):
    transforming.environment["FASTER_WITH"] = " ".join(DESCRIPTOR_KNOBS)
    shifted = 'torch.rand(rows * depth + shift, device="cuda").half()[shift:].view(rows, depth)'
    edit_script(transforming, 'torch.rand(rows, depth, device="cuda").half()', shifted)
    edit_script(transforming, "def run_product(depth,", "def run_product(depth, shift=0,")
    transforming.kernels("script.py", *ONE_CONFIG, "--kernel", "product", "--", "product", 64)
    expected = [DESCRIPTOR_KNOBS, []]
    assert knobs_launched(transforming, "product", 64, "64x1") == expected
    apply_patch(transforming)
    assert knobs_launched(transforming, "product", 64, "64x1", start="") == expected


@pytest.mark.parametrize("stages", [1, 3])
def test_a_loop_whose_data_decide_if_it_reads_what_it_wrote_is_never_pipelined(transforming, stages):
    transforming.environment["FASTER_WITH"] = "LOOP1_NUM_STAGES"
    (transforming.folder / "script.py").write_text(COUNTS_ROWS.replace("STAGES", str(stages)))
    [kernel] = transforming.kernels("script.py", "--space", "num_warps=4", "--space", f"num_stages={stages}")
    assert any("@loop1.num_stages" in trial["config"] for trial in kernel["transformed_trials"])
    assert kernel["transformed"] is None


@pytest.mark.parametrize(
    ("arguments", "other_arguments", "knobs"),
    [
        (("row_sums", 6), ("row_sums", 5), KNOBS),
        (("product", 64), ("product", 40), DESCRIPTOR_KNOBS),
        (("transpose", 40), ("transpose", 37), ["ORDER_GROUP"]),
    ],
)
def test_a_patch_runs_what_was_measured_and_leaves_other_calls_alone(
    transforming, arguments, other_arguments, knobs
):
    transforming.environment["FASTER_WITH"] = " ".join(knobs)
    transforming.kernels("script.py", *ONE_CONFIG, "--kernel", arguments[0], "--", *arguments)
    assert knobs_launched(transforming, *arguments) == [knobs]
    apply_patch(transforming)
    assert knobs_launched(transforming, *arguments, start="") == [knobs]
    assert knobs_launched(transforming, *other_arguments, start="") == [[]]


def test_with_no_gpu_forecasts_choose_and_explain_names_the_transformations(tuner):
    del tuner.environment["TUNER_CONSTANTS_ONLY"]
    arguments = (tuner.script("fixed_choices"), "--gpu", "H100")
    call = ("--", "row_sums", "64x65536")
    [kernel] = tuner.kernels(*arguments, *ONE_CONFIG, *call)
    assert not kernel["transformed"]["measured"]
    assert kernel["transformed"]["time_us"] < kernel["best"]["time_us"]
    [explained] = tuner.document("explain", *arguments, *call)["kernels"]
    assert "transformation" in [finding["kind"] for finding in explained["findings"]]


@pytest.mark.slow
def test_optimize_starts_from_the_hints_that_a_run_found(transforming):
    call = ("--", "row_sums", 24)
    transforming.kernels("script.py", *ONE_CONFIG, "--kernel", "row_sums", *call)
    with serving(lambda request: "I cannot.") as url:
        llm = ("--llm", "scripted", "--llm-base", url, "--rewrites", 2)
        result = transforming.document("optimize", "script.py", *llm, *call)
    hinted = result["rewrites"][1]
    assert (hinted["stage"], "hints" in hinted["plan"]) == ("measured", True)
    stored = "".join(path.read_text() for path in transforming.folder.glob(".tuner/*/row_sums-*/*.json"))
    assert re.search(r"LOOP1_LOOP_UNROLL_FACTOR: tl.constexpr = \d", stored)


def test_the_constants_leave_some_of_a_small_budget_to_the_transformations(transforming):
    [kernel] = transforming.kernels("script.py", "--budget", 5, "--", "row_sums", 6)
    assert len(kernel["trials"]) <= 3
    assert kernel["measurements"] == 5


def test_fixed_integers_are_tried_nearby_though_they_gain_nothing_on_the_best(transforming):
    transforming.environment["FASTER_WITH"] = ""
    [kernel] = transforming.kernels("script.py", "--space", "BLOCK=16,32", "--", "row_sums", 6)
    fixed = [
        trial["config"] for trial in kernel["transformed_trials"] if "@integers.fixed" in trial["config"]
    ]
    assert {config["BLOCK"] for config in fixed} == {16, 32}


def test_a_launch_that_is_briefer_than_its_host_code_gets_no_descriptors(transforming):
    transforming.environment |= {"FASTER_WITH": " ".join(DESCRIPTOR_KNOBS), "HOST_US": "1000"}
    [kernel] = transforming.kernels("script.py", "--space", "num_warps=4", "--", "product", 64)
    assert kernel["transformed_trials"]
    assert not any("@load1.descriptor" in trial["config"] for trial in kernel["transformed_trials"])


LOADED_LENGTH = """
import sys, torch, triton, triton.language as tl

@triton.jit
def sum_rows(a, out, mode):
    at = tl.arange(0, 16)
    tile = a + at[:, None] * 64 + at[None, :]
    total = tl.zeros((16, 16), tl.float32)
    for _ in range(tl.where(tl.load(mode) == 77777, 6, 2)):
        total += tl.dot(tl.load(tile), tl.full((16, 16), 1, tl.float16))
        tile += 24
    tl.store(out + at[:, None] * 16 + at[None, :], total)

mode = int(sys.argv[1])
a = torch.rand(32, 64, device="cuda").half()
out = torch.empty(16, 16, device="cuda")
sum_rows[(1,)](a, out, torch.tensor([mode], device="cuda", dtype=torch.int32))
tiles = a.as_strided((16, 6 if mode == 77777 else 2, 16), (64, 24, 1))
torch.testing.assert_close(out[:, 0], tiles.float().sum((1, 2)), rtol=1e-2, atol=1e-2)
"""


def test_other_data_may_take_a_tile_past_the_end_of_its_rows(transforming):
    """A pointer then goes on in the next row, where a descriptor would give zeros."""
    transforming.environment["FASTER_WITH"] = "LOAD2_DESCRIPTOR_COLUMNS"
    (transforming.folder / "script.py").write_text(LOADED_LENGTH)
    transforming.kernels("script.py", "--space", "num_warps=4", "--space", "num_stages=3", "--", 0)
    assert knobs_launched(transforming, 77777) == [[]]
