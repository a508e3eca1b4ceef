"""From a script at several sizes to launches that are served at others, on the interpreted GPU."""

import json
import runpy
import subprocess

import pytest
import torch

from collectors.records.outcomes import Status
from tuner.results import Trial
from tuner.tuning.family_results import bars_from_rule

ONLY_BLOCKS = ("--space", "num_warps=4", "--space", "num_stages=3")
SERVED = """
import runpy, sys, tuner
from tests import interpreted_gpu
{start}
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def tune(interpreted, *arguments, blocks="32,128,512"):
    space = ("--space", f"BLOCK={blocks}") if blocks else ()
    return interpreted.document("run", interpreted.script("families"), *ONLY_BLOCKS, *space, *arguments)


def served(interpreted, *arguments, start="tuner.apply()", script=None):
    """The programs and the block of each launch. The script checks its own results."""
    (interpreted.folder / "main.py").write_text(SERVED.format(start=start))
    interpreted.environment["SHOW_LAUNCHES"] = "1"
    done = interpreted.python("main.py", script or interpreted.script("families"), *arguments)
    interpreted.environment["SHOW_LAUNCHES"] = ""
    assert done.returncode == 0, done.stderr
    return [tuple(map(int, line.split()[2:])) for line in done.stdout.splitlines()]


def test_a_range_gives_a_rule_that_serves_any_length_and_seed(interpreted):
    result = tune(interpreted, "--range", "N=128..2048", "--budget", 24, "--", "seeded", "{N}")
    [rule] = result["rules"]
    assert (list(rule["axes"]), rule["free_integers"]) == (["n"], ["seed"])
    assert 1 < len(result["kernels"]) < 7
    assert sum(kernel["measurements"] for kernel in result["kernels"]) <= 24

    small, large, outside = served(interpreted, "seeded", 101, 2001, 8193)
    assert (small, outside) == ((4, 32), (257, 32))
    assert large == (16, 128)
    assert served(interpreted, "seeded", 2001, start="tuner.apply(exact=True)") == [(63, 32)]

    del interpreted.environment["INTERPRETED_GPU"]  # The rest needs no GPU.
    command = (interpreted.script("families"), "--gpu", "H100", "--", "seeded", 2001, 8193)
    inside, beyond = interpreted.document("pick", *command)["kernels"]
    assert (inside["source"], inside["config"]["BLOCK"]) == ("rule", large[1])
    assert (beyond["source"], beyond["reason"]) == ("script", "n = 8193 is outside 32..8192")

    assert interpreted("--format", "python", "--out", "rules.py", verb="export").returncode == 0
    choose = runpy.run_path(str(interpreted.folder / "rules.py"))["masked_config"]
    for n, dtype, block in (
        (2001, torch.float32, large[1]),
        (8193, torch.float32, 0),
        (2001, torch.half, 0),
    ):
        x = torch.empty(n, dtype=dtype)
        config = choose({"x": x, "y": torch.empty_like(x), "n": n, "seed": 7})
        assert (config.kwargs["BLOCK"] if config else 0) == block
        assert choose({"x": x, "y": x, "n": n, "seed": 7}) is None, "it was never checked in place"


def test_an_unmasked_tile_is_served_only_where_it_divides_the_length(interpreted):
    tune(interpreted, "--", "unmasked", 1024, 2048, blocks="32,128")
    assert served(interpreted, "unmasked", 1536, 1536 + 32) == [(12, 128), (49, 32)]


@pytest.mark.slow
def test_a_grid_that_the_host_computed_follows_the_block_over_two_sizes(interpreted):
    result = tune(interpreted, "--", "rows", "2x400", "5x400", "2x1000", blocks=None)
    assert [kernel["frozen"] for kernel in result["kernels"]] == [{}] * 3
    assert set(result["rules"][0]["axes"]) == {"width", "x.shape[0]"}
    [(programs, block)] = served(interpreted, "rows", "3x777")
    assert block > 32
    assert programs == 3 * -(-777 // block)


@pytest.mark.slow
def test_missed_shapes_are_counted_saved_and_tuned_by_the_next_run(interpreted):
    tune(interpreted, "--", "host_grid", 1000, blocks="32,128")
    (interpreted.folder / "whole.py").write_text(
        "from tests import interpreted_gpu\ninterpreted_gpu.install()\n"
        + interpreted.script("families").read_text()
    )
    done = interpreted(
        "whole.py",
        "--stats",
        "--save-misses",
        "missed.json",
        "--",
        "host_grid",
        1000,
        2200,
        2200,
        verb="exec",
    )
    assert done.returncode == 0, done.stderr
    assert "masked: 1 exact, 0 by rule, 2 missed" in done.stderr
    assert "1 call ran with BLOCK=128" in " ".join(done.stderr.split())
    assert "2 calls ran untuned" in done.stderr

    [kernel] = tune(interpreted, "--misses", "missed.json", blocks="32,128")["kernels"]
    assert kernel["sizes"]["n"] == 2200
    assert served(interpreted, "host_grid", 1501) == [(12, 128)]


def test_a_function_that_is_briefer_than_its_python_is_patched_and_not_served(interpreted):
    interpreted.environment["HOST_US"] = "40"
    script = interpreted.script("families")
    interpreted.kernels(script, "--", "host_buffer", 1000)
    assert served(interpreted, "host_buffer", 1000) == [(32, 32)]
    assert 'tuned.get("BLOCK"' in interpreted("--format", "patch", verb="export").stdout


def test_a_block_that_sizes_a_buffer_is_tuned_served_and_patched_with_its_function(interpreted):
    (script := interpreted.folder / "own.py").write_text(interpreted.script("families").read_text())
    command = (
        script,
        "--budget",
        3,
        "--kernel",
        "total",
        "--space",
        "num_warps=4",
        "--space",
        "BLOCK=32,128",
    )
    kernels = interpreted.kernels(*command, "--", "host_buffer", 1000)
    assert [(kernel["name"], kernel["best"]["config"]["BLOCK"]) for kernel in kernels] == [("total", 128)]
    assert served(interpreted, "host_buffer", 1000, 1001, script=script) == [(8, 128), (32, 32)]

    patch = interpreted("--format", "patch", verb="export").stdout
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=interpreted.folder, check=True)
    assert served(interpreted, "host_buffer", 1000, 1001, start="", script=script) == [(8, 128), (32, 32)]


def test_a_function_with_a_backward_pass_is_checked_by_its_gradients(interpreted):
    flags = ("--kernel", "step", "--space", "BLOCK=32,128,256")
    [step] = interpreted.kernels(interpreted.script("host_backward"), *flags)
    statuses = {trial["config"]["BLOCK"]: trial["status"] for trial in step["trials"]}
    assert statuses == {32: "ok", 128: "ok", 256: "wrong_result"}


def test_a_frozen_block_has_its_cost_told_and_a_stride_has_none(tuner):
    sums, windows = tuner.kernels(tuner.script("frozen_block"), "--gpu", "H100")
    assert any("BLOCK=256 would take a predicted" in note for note in sums["notes"])
    assert "STRIDE" in windows["frozen"] and not any("STRIDE" in note for note in windows["notes"])


def test_a_function_with_nothing_to_check_is_not_tuned_whole(interpreted):
    source = interpreted.script("families").read_text().replace("def total(x):", "def total():")
    source = source.replace("return partial.sum()", "torch.testing.assert_close(partial.sum(), x.sum())")
    (script := interpreted.folder / "own.py").write_text(
        source.replace("torch.testing.assert_close(total(x), x.sum())", "total()")
    )
    kernels = interpreted.kernels(script, "--budget", 1, *ONLY_BLOCKS, "--", "host_buffer", 1000)
    assert [kernel["name"] for kernel in kernels] == ["partial_sums"]


@pytest.mark.slow
def test_a_rule_is_withdrawn_once_one_of_its_configurations_is_found_wrong(interpreted):
    tune(interpreted, "--", "unmasked", 1024, 2048, blocks="32,128")
    [kernel] = tune(interpreted, "--budget", 2, "--", "unmasked", 1024 + 32, blocks="32,128")["kernels"]
    assert [trial["status"] for trial in kernel["trials"]] == ["ok", "wrong_result"]
    assert served(interpreted, "unmasked", 1536 + 32, 1024) == [(49, 32), (8, 128)]


@pytest.mark.slow
def test_a_script_with_hundreds_of_shapes_has_few_tuned(tuner):
    result = tuner.document("run", tuner.script("families"), *ONLY_BLOCKS, "--", "seeded", *range(100, 2200))
    assert len(result["kernels"]) <= 6
    assert sum(kernel["calls"] for kernel in result["kernels"]) == 2100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--range", "N=1-9", "--", "{N}"), "Write it as TOKENS=1..8192"),
        (("--range", "N=9..1", "--", "{N}"), "must rise"),
        (("--range", "N=1..9", "--", "9"), "no argument uses the range N"),
        (("--range", "N=1..9", "--range", "N=2..4", "--", "{N}"), "two ranges have one name"),
        ((*(word for name in "ABCDE" for word in ("--range", f"{name}=1..2")),), "at most 4"),
        (("--misses", "absent.json"), "absent.json"),
    ],
)
def test_a_bad_range_or_file_of_misses_is_refused(tuner, arguments, message):
    assert message in tuner.refusal("run", tuner.script("families"), *arguments)


def test_a_function_is_not_tuned_whole_for_a_block_that_a_row_must_fit(tuner):
    command = (tuner.script("families"), "--kernel", "fitted", "--", "fitted", 1000)
    assert "It launches: one_block" in tuner.refusal("run", *command)


def test_a_configuration_of_the_scripts_that_timed_out_at_one_shape_may_serve_another():
    barred = {
        (proposer, status): bars_from_rule(Trial({}, status, proposer=proposer))
        for proposer in ("script", "sample")
        for status in (Status.TIMEOUT, Status.WRONG_RESULT)
    }
    assert [case for case, bars in barred.items() if not bars] == [("script", Status.TIMEOUT)]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["os.kill(os.getppid(), 15); time.sleep(600)", "os.kill(os.getpid(), 9)"])
def test_misses_are_kept_however_a_server_and_its_workers_end(interpreted, ending):
    (interpreted.folder / "server.py").write_text(f"""
import os, runpy, sys, time
from tests import interpreted_gpu
interpreted_gpu.install()

def launch(size):
    sys.argv = ["families.py", "host_grid", str(size)]
    runpy.run_path({str(interpreted.script("families"))!r}, run_name="__main__")

launch(1000)
if not os.fork():
    launch(1000)
    launch(2200)
    os._exit(0)
os.wait()
launch(1000)
{ending}
""")
    done = interpreted("server.py", "--stats", "--save-misses", "missed.json", verb="exec")
    misses = json.loads((interpreted.folder / "missed.json").read_text())["misses"]
    assert (done.returncode > 128, [miss["calls"] for miss in misses]) == (True, [3, 1])
    assert "4 missed" in done.stderr


def test_a_range_is_replayed_from_a_table_for_each_size(tuner):
    for size in range(1, 5):
        (tuner.folder / f"{size}.csv").write_text(f"BLOCK,time_us\n32,{10 * size}\n64,{size}\n")
    command = (tuner.script("families"), "--gpu", "H100", "--range", "N=1..4", "--args", "seeded {N}000")
    kernels = tuner.kernels(*command, "--replay", "{N}.csv")
    assert all(kernel["best"]["time_us"] == kernel["sizes"]["n"] / 1000 for kernel in kernels)
    assert "Put '{N}' in the name" in tuner.refusal("run", *command, "--replay", "1.csv")
