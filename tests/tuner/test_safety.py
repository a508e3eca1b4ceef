"""A configuration must be right on data and at sizes that it was not tuned on, and stay repeatable."""

import runpy
import shutil
import subprocess

import pytest
import torch

from collectors.compile.compiler import EvidenceQuestion
from perfmodel.equivalence.evidence import Verdict
from tests.hazards.kinds import KINDS
from tests.hazards.score import score
from tests.tuner.test_many_shapes import served

FOUR_WARPS = ("--space", "num_warps=4")
SERVED_CASES = (
    *("data_branch", "data_decay_overflow", "data_page_table", "data_selector", "data_short_lengths"),
    *("data_zero_weights", "pdl_pipelined", "stale_output", "size_branch"),
    *("batch_invariant", "split_repeatable", "ranks_agree"),
)


def test_no_planted_hazard_is_accepted_and_the_twins_are_tuned(workers, tmp_path):
    outcomes = list(score(range(len(KINDS)), workers, tmp_path))
    assert len({outcome.hazard for outcome in outcomes}) == len(KINDS)
    assert [line for outcome in outcomes for line in outcome.wrongly_accepted] == []
    assert [line for outcome in outcomes for line in outcome.wrongly_frozen] == []


@pytest.mark.parametrize(
    ("case", "name", "most", "input_named"),
    [
        ("data_decay_overflow", "CHUNK", 16, "`log_decay` near -"),
        ("data_page_table", "TILE", 16, "`table` shuffled"),
        ("pdl_pipelined", "num_stages", 1, "before the wait"),
    ],
)
def test_with_no_gpu_a_constant_stops_at_its_limit(tuner, case, name, most, input_named):
    tuner.environment["PHASE"] = "tune"
    kernel = tuner.kernels(tuner.script(case))[-1]
    assert max(kernel["space"][name]) == most >= kernel["best"]["config"][name]
    assert input_named in kernel["limited"][name]


@pytest.mark.parametrize(
    ("case", "name", "input_named"),
    [
        ("data_short_lengths", "BLOCK", "`lengths` at 4096"),
        ("data_zero_weights", "GROUP", "changes the values in `out`"),
        ("data_selector", "MODE", "no atomic update of `overflowed`"),
        ("stale_output", "STAGES", "before the store"),
        ("split_repeatable", "SPLIT", "in no fixed order"),
    ],
)
def test_with_no_gpu_a_constant_is_frozen_with_what_would_break(tuner, case, name, input_named):
    tuner.environment["PHASE"] = "tune"
    [kernel] = tuner.kernels(tuner.script(case))
    assert input_named in kernel["frozen"][name]


@pytest.mark.parametrize(
    ("kernel", "right", "wrong", "input_named"),
    [
        ("short_path", 512, 128, "`offsets`"),
        ("even_path", 16, 64, "`lengths` at 96"),
        ("four_steps", 512, 128, "`lengths` at 1024"),
        ("float_length", 1024, 512, "`shares` near"),
        ("count_in_turn", 1, 2, "`keys` shuffled from 0 to 3"),
        ("first_largest", 1024, 512, "many equal values"),
        ("padded_logits", 128, 512, "`x` near -"),
        ("narrow_counts", 256, 512, "the largest integers"),
    ],
)
def test_the_evidence_names_an_input_that_tells_two_blocks_apart(capture, kernel, right, wrong, input_named):
    captured = capture("data_hazards")
    [launch] = [launch for launch in captured.launches if launch.kernel == kernel]
    same, different = captured.compiler.evidence(
        [EvidenceQuestion(launch, {"BLOCK": block}) for block in (right, wrong)]
    )
    assert (same.verdict, different.verdict) == (Verdict.SAME, Verdict.DIFFERENT)
    assert input_named in different.detail


def test_the_user_can_vouch_for_values_and_sees_what_changed(tuner):
    tuner.environment["PHASE"] = "tune"
    assert "--space" in tuner(tuner.script("data_short_lengths")).stdout
    [kernel] = tuner.kernels(tuner.script("data_short_lengths"), "--space", "BLOCK=64,4096")
    assert kernel["changed"]["BLOCK"] == [4096, 64]


def test_the_gpu_tries_long_lengths_where_the_cpu_cannot_follow(interpreted):
    [kernel] = interpreted.kernels(interpreted.script("reductions"), *FOUR_WARPS, "--", "short_lengths")
    assert kernel["best"]["config"]["BLOCK"] == 512
    details = [trial["detail"] for trial in kernel["trials"] if trial["status"] == "wrong_result"]
    assert "`lengths` at 512" in details[0]


def blocks_served(interpreted, program, **environment):
    interpreted.environment |= environment
    launches = served(interpreted, program, script=interpreted.script("reductions"))
    for name in environment:
        del interpreted.environment[name]
    return [block for _, block in launches]


def test_a_deterministic_process_is_served_only_the_scripts_own_bits(interpreted):
    result = interpreted.document("run", interpreted.script("reductions"), *FOUR_WARPS, "--", "both")
    assert {winner["kernel"]: winner["bitwise"] for winner in result["winners"]} == {
        "row_sums": False,
        "double": True,
    }
    summed, doubled = blocks_served(interpreted, "both")
    assert summed < 512 and doubled > 16
    assert blocks_served(interpreted, "both", DETERMINISTIC="1") == [512, doubled]


@pytest.mark.parametrize("by_flag", [True, False])
def test_bitwise_tuning_keeps_the_order_of_a_sum(interpreted, by_flag):
    flags = ["--bitwise"] if by_flag else []
    interpreted.environment |= {} if by_flag else {"DETERMINISTIC": "1"}
    summed, doubled = interpreted.kernels(interpreted.script("reductions"), *FOUR_WARPS, *flags, "--", "both")
    assert (summed["changed"], "BLOCK" in doubled["changed"]) == ({}, True)


SEVERAL_ROWS = """
import sys, torch, triton, triton.language as tl

@triton.jit
def row_sums(x, sums, rows, ROWS: tl.constexpr):
    for row in range(tl.program_id(0) * ROWS, min(rows, (tl.program_id(0) + 1) * ROWS)):
        tl.store(sums + row, tl.sum(tl.load(x + row * 64 + tl.arange(0, 64))))

for rows in map(int, sys.argv[1:]):
    x = torch.randn(rows, 64, device="cuda")
    row_sums[lambda meta: (triton.cdiv(rows, meta["ROWS"]),)](x, x.new_empty(rows), rows, ROWS=64)
"""


def test_a_stored_winner_that_sums_across_threads_is_not_bitwise_at_other_sizes(interpreted):
    (script := interpreted.folder / "rows.py").write_text(SEVERAL_ROWS)
    command = ("run", script, *FOUR_WARPS, "--space", "ROWS=32,64")
    first = interpreted.document(*command, "--", 100, 200)
    assert [(winner["config"]["ROWS"], winner["bitwise"]) for winner in first["winners"]] == [(32, True)] * 2
    second = interpreted.document(*command, "--budget", 1, "--", 150)
    assert [rule["bitwise"] for rule in (*first["rules"], *second["rules"])] == [False, False]


def test_ranks_get_one_configuration_and_a_larger_job_gets_none(interpreted):
    result = interpreted.document("run", interpreted.script("reductions"), *FOUR_WARPS, "--", "ranks")
    assert [winner["max_ranks"] for winner in result["winners"]] == [3, 3, 3]
    [block] = set(blocks_served(interpreted, "each_rank", WORLD_SIZE="3"))
    assert block < 512
    assert blocks_served(interpreted, "each_rank", WORLD_SIZE="8") == [512] * 3


def test_a_winner_of_rank_zero_alone_is_not_served_among_other_ranks(interpreted):
    interpreted.kernels(interpreted.script("reductions"), *FOUR_WARPS, "--", "sum_rows")
    assert blocks_served(interpreted, "sum_rows")[0] < 512
    assert blocks_served(interpreted, "each_rank", WORLD_SIZE="3") == [512] * 3


SMALLER = {
    "patch_square": [("(4096, 4096)", "(128, 128)"), ("(16, 50000)", "(2, 1000)")],
    "patch_listed": [("(1 << 23, (1 << 22) + 32)", "(2048, 1024 + 32)")],
    "patch_derived": [("8192, 32", "8, 32")],
}


def patched(command, case, *flags):
    """Tune a copy of a case, apply its patch, and return the copy."""
    source = command.script(case).read_text()
    for old, new in SMALLER[case] if "INTERPRETED_GPU" in command.environment else ():
        source = source.replace(old, new)
    (script := command.folder / "case.py").write_text(source)
    command.environment["PHASE"] = "tune"
    command.kernels(script, *flags)
    patch = command("--format", "patch", verb="export").stdout
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=command.folder, check=True)
    return script


def test_a_patch_tuned_on_a_square_keeps_other_shapes_as_they_were(interpreted):
    script = patched(interpreted, "patch_square", *FOUR_WARPS)
    assert served(interpreted, start="", script=script) == [(128, 128)]
    del interpreted.environment["PHASE"]
    assert served(interpreted, start="", script=script) == [(2 * 32, 32)]


def test_a_patch_gives_an_unlisted_block_only_to_the_size_that_it_divides(interpreted):
    script = patched(interpreted, "patch_listed", *FOUR_WARPS)
    first, second = served(interpreted, start="", script=script)
    assert first[1] > 32 and second == (33, 32)


def test_a_patch_keeps_the_expressions_that_the_host_derives(interpreted):
    script = patched(interpreted, "patch_derived", "--space", "num_warps=1,4", "--space", "num_stages=2")
    assert "GROUP=group, BLOCK_Q=block_q" in script.read_text()
    del interpreted.environment["PHASE"]
    assert len(served(interpreted, start="", script=script)) == 1


def test_a_value_that_the_host_derives_from_shapes_is_never_varied(interpreted):
    source = interpreted.script("patch_derived").read_text().replace("8192, 32", "8, 32")
    (script := interpreted.folder / "case.py").write_text(source)
    interpreted.environment["PHASE"] = "tune"
    kernel, host = interpreted.kernels(script, "--budget", 2)
    assert "BLOCK_Q" in host["space"]
    assert "GROUP" in host["frozen"].keys() & kernel["frozen"].keys()


def test_a_block_may_make_the_host_choose_other_kernels(interpreted):
    only_blocks = ("--constraint", "BLOCK == 64 or BLOCK == 256", "--constraint", "num_warps == 4")
    [host] = interpreted.kernels(interpreted.script("optional_pass"), "--kernel", "row_totals", *only_blocks)
    assert [(trial["config"]["BLOCK"], trial["status"]) for trial in host["trials"]] == [
        (64, "ok"),
        (256, "ok"),
    ]


def test_a_kernel_whose_output_already_holds_the_answer_is_tuned(interpreted):
    source = interpreted.script("stale_output").read_text().replace("512, 32768", "4, 1024")
    (script := interpreted.folder / "case.py").write_text(source.replace("torch.randn", "torch.ones"))
    [kernel] = interpreted.kernels(script, *FOUR_WARPS, "--budget", 3)
    assert len({trial["config"]["BLOCK"] for trial in kernel["trials"] if trial["status"] == "ok"}) == 3


def test_a_patch_carries_a_rule_with_its_guards_and_its_grid(interpreted):
    script = shutil.copy(interpreted.script("families"), interpreted.folder / "case.py")
    interpreted.kernels(script, *FOUR_WARPS, "--space", "BLOCK=32,128", "--", "host_grid", 1000, 2000)
    interpreted.kernels(script, *FOUR_WARPS, "--space", "BLOCK=32,128", "--", "unmasked", 1024, 2048)
    patch = interpreted("--format", "patch", verb="export").stdout
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=interpreted.folder, check=True)
    assert served(interpreted, "host_grid", 1501, 9000, start="", script=script) == [(12, 128), (282, 32)]
    assert served(interpreted, "unmasked", 1536, 1568, start="", script=script) == [(12, 128), (49, 32)]


def test_an_exported_config_refuses_a_call_that_it_was_not_checked_for(interpreted):
    interpreted.kernels(interpreted.script("reductions"), *FOUR_WARPS, "--kernel", "double", "--", "both")
    interpreted("--out", "configs.py", verb="export")
    module = runpy.run_path(str(interpreted.folder / "configs.py"))
    winner, baseline = module["CONFIGS"]["double"]
    assert (baseline.kwargs, baseline.pre_hook) == ({"BLOCK": 16}, None)
    winner.pre_hook({"x": torch.empty(2000), "y": torch.empty(2000), "n": 2000})
    with pytest.raises(module["Unchecked"], match="did not check"):
        winner.pre_hook({"x": torch.empty(2001), "y": torch.empty(2001), "n": 2001})


HOST = """
import sys, torch, triton, tuner
sys.path.append(".")
from my_kernels import double

def doubled(x):
    block = tuner.param("BLOCK", [16, 128], default=16)
    y = torch.empty_like(x)
    double[(triton.cdiv(len(x), block),)](x, y, len(x), BLOCK=block)
    return y

doubled(torch.ones(2000, device="cuda"))
"""


@pytest.fixture
def tuned_host(interpreted):
    shutil.copy(interpreted.script("reductions"), interpreted.folder / "my_kernels.py")
    (script := interpreted.folder / "host.py").write_text(HOST)
    interpreted.kernels(script, "--kernel", "doubled")
    assert served(interpreted, script=script) == [(16, 128)]
    return script


def test_a_host_winner_lapses_when_its_kernel_in_another_module_changes(interpreted, tuned_host):
    kernels = interpreted.folder / "my_kernels.py"
    kernels.write_text(f"# A comment changes nothing.\n{kernels.read_text()}")
    assert served(interpreted, script=tuned_host) == [(16, 128)]
    kernels.write_text(kernels.read_text().replace("2 * tl.load", "3 * tl.load"))
    assert served(interpreted, script=tuned_host) == [(125, 16)]


def test_a_second_apply_replaces_the_host_winners_of_the_first(interpreted, tuned_host):
    (interpreted.folder / "none.json").write_text('{"format": 3, "winners": []}')
    assert served(interpreted, start="tuner.apply(); tuner.apply('none.json')", script=tuned_host) == [
        (125, 16)
    ]


@pytest.mark.gpu
@pytest.mark.parametrize("case", SERVED_CASES)
def test_on_a_gpu_a_case_passes_when_served(tuner, case):
    tuner.environment["PHASE"] = "tune"
    tuner.kernels(tuner.script(case), "--budget", 12)
    del tuner.environment["PHASE"]
    done = tuner(tuner.script(case), verb="exec")
    assert done.returncode == 0, done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("case", SMALLER)
def test_on_a_gpu_a_patched_case_passes(tuner, case):
    script = patched(tuner, case, "--budget", 12)
    assert tuner.python(script).returncode == 0
    del tuner.environment["PHASE"]
    assert tuner.python(script).returncode == 0
