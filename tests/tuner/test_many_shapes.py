"""From a script at several sizes to launches that are served at others, on the interpreted GPU."""

import runpy
import subprocess

import pytest
import torch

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
    result = tune(interpreted, "--range", "N=256..16384", "--budget", 24, "--", "seeded", "{N}")
    [rule] = result["rules"]
    assert (list(rule["axes"]), rule["free_integers"]) == (["n"], ["seed"])
    assert 1 < len(result["kernels"]) < 7
    assert sum(kernel["measurements"] for kernel in result["kernels"]) <= 24

    small, large, outside = served(interpreted, "seeded", 201, 15001, 65537)
    assert (small, outside) == ((7, 32), (2049, 32))
    assert large in [(118, 128), (30, 512)]
    assert served(interpreted, "seeded", 15001, start="tuner.apply(exact=True)") == [(469, 32)]

    del interpreted.environment["INTERPRETED_GPU"]  # The rest needs no GPU.
    command = (interpreted.script("families"), "--gpu", "H100", "--", "seeded", 15001, 65537)
    inside, beyond = interpreted.document("pick", *command)["kernels"]
    assert (inside["source"], inside["config"]["BLOCK"]) == ("rule", large[1])
    assert (beyond["source"], beyond["reason"]) == ("script", "n = 65537 is outside 64..65536")

    assert interpreted("--format", "python", "--out", "rules.py", verb="export").returncode == 0
    choose = runpy.run_path(str(interpreted.folder / "rules.py"))["masked_config"]
    for n, dtype, block in (
        (15001, torch.float32, large[1]),
        (65537, torch.float32, 0),
        (15001, torch.half, 0),
    ):
        config = choose({"x": (x := torch.empty(n, dtype=dtype)), "y": x, "n": n, "seed": 7})
        assert (config.kwargs["BLOCK"] if config else 0) == block


def test_an_unmasked_tile_is_served_only_where_it_divides_the_length(interpreted):
    tune(interpreted, "--", "unmasked", 4096, 8192, blocks="32,128")
    assert served(interpreted, "unmasked", 6144, 6144 + 32) == [(48, 128), (193, 32)]


def test_a_grid_that_the_host_computed_follows_the_block_over_two_sizes(interpreted):
    result = tune(interpreted, "--", "rows", "2x1000", "5x1000", "2x3000", blocks=None)
    assert [kernel["frozen"] for kernel in result["kernels"]] == [{}] * 3
    assert set(result["rules"][0]["axes"]) == {"width", "x.shape[0]"}
    [(programs, block)] = served(interpreted, "rows", "3x1777")
    assert block > 32
    assert programs == 3 * -(-1777 // block)


def test_missed_shapes_are_counted_saved_and_tuned_by_the_next_run(interpreted):
    tune(interpreted, "--", "host_grid", 3000, blocks="32,128")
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
        3000,
        9000,
        9000,
        verb="exec",
    )
    assert done.returncode == 0, done.stderr
    assert "masked: 1 exact, 0 by rule, 2 missed" in done.stderr

    [kernel] = tune(interpreted, "--misses", "missed.json", blocks="32,128")["kernels"]
    assert kernel["sizes"]["n"] == 9000
    assert served(interpreted, "host_grid", 5001) == [(40, 128)]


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
    kernels = interpreted.kernels(*command, "--", "host_buffer", 4000)
    assert [(kernel["name"], kernel["best"]["config"]["BLOCK"]) for kernel in kernels] == [("total", 128)]
    assert served(interpreted, "host_buffer", 4000, 4001, script=script) == [(32, 128), (126, 32)]

    patch = interpreted("--format", "patch", verb="export").stdout
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=interpreted.folder, check=True)
    assert served(interpreted, "host_buffer", 4000, start="", script=script) == [(32, 128)]


def test_a_rule_is_withdrawn_once_one_of_its_configurations_is_found_wrong(interpreted):
    tune(interpreted, "--", "unmasked", 4096, 8192, blocks="32,128")
    [kernel] = tune(interpreted, "--budget", 2, "--", "unmasked", 4096 + 32, blocks="32,128")["kernels"]
    assert [trial["status"] for trial in kernel["trials"]] == ["ok", "wrong_result"]
    assert served(interpreted, "unmasked", 6144 + 32, 4096) == [(193, 32), (32, 128)]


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
