"""A launch is tuned on the data that it usually gets, once, and is checked even if they hide its work."""

import pytest

from collectors.capture.find_script import find_script
from hardware_specs import load_gpu


def served_launches(interpreted, *arguments):
    """Return a line for each launch that `stepped.py` makes with the stored winners."""
    interpreted.environment["SHOW_LAUNCHES"] = "1"
    main = interpreted.folder / "main.py"
    main.write_text(f"import runpy, tuner\ntuner.apply()\nrunpy.run_path('{interpreted.script('stepped')}')")
    done = interpreted.python(main, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize(("kind", "name"), [("kernel", "add_scaled"), ("function", "residual")])
def test_an_update_that_is_scaled_to_nothing_is_tuned_and_checked(interpreted, kind, name):
    space = ("--space", "BLOCK=16,64,128")
    if kind == "kernel":
        space += ("--space", "num_warps=4")
    [kernel] = interpreted.kernels(
        interpreted.script("scaled_residual"), "--kernel", name, *space, "--", kind
    )
    assert kernel["best"]["config"]["BLOCK"] == 64


@pytest.mark.parametrize(
    ("phases", "length"),
    [
        (("1:1", "512:1"), 512),
        (("1:30", "512:8"), 512),
        (("1024:2", "64:50"), 64),
        (("512:200", "64:3"), 512),
        (("512:2", "64:3", "500:2"), 512),
        (("1:1", "64:2", "512:9"), 512),
    ],
)
def test_a_launch_is_analysed_on_the_data_of_its_steady_state(workload, phases, length):
    [loop] = workload("bags", *phases).loops
    assert loop.iterations == length / 32


@pytest.mark.parametrize(
    ("phases", "block", "fault"),
    [
        (("1:1", "512:3"), 16, None),
        (("512:1", "3:3"), 32, "`out` is off"),
        (("3:1", "512:3"), 32, "another of the script's calls"),
    ],
)
def test_a_launch_is_measured_on_its_usual_data_and_checked_on_the_others(interpreted, phases, block, fault):
    space = ("--space", "BLOCK=16,32", "--space", "num_warps=4", "--space", "num_stages=3")
    [kernel] = interpreted.kernels(interpreted.script("bags"), *space, "--", *phases)
    assert kernel["best"]["config"]["BLOCK"] == block
    details = [trial["detail"] for trial in kernel["trials"] if trial["status"] != "ok"]
    assert fault in details[0] if fault else not details
    assert any("another" in detail for detail in details) == ("another" in (fault or ""))


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        ("as_integer", [3]),
        ("as_length", [1, 1, 1]),
        ("in_rare_branch", [1, 1, 1]),
        ("as_float_bound", [1, 1, 1]),
    ],
)
def test_a_step_makes_new_calls_only_if_it_may_steer(workers, tuner, function, calls):
    script = find_script(tuner.script("stepped"), (function, "1", "2", "3"))
    found = workers.capture_all([script], load_gpu("H100"), on_gpu=False, hosts=True)
    assert [launch.calls for launch in found.launches if launch.kernel == function] == calls


@pytest.mark.parametrize(
    ("function", "tuned", "kernel"),
    [("as_scale", "as_scale", "partial_sums"), ("to_kernel", "decay", "decay")],
)
def test_a_call_with_a_counter_is_searched_once_and_served_at_every_step(
    interpreted, function, tuned, kernel
):
    script = interpreted.script("stepped")
    [result] = interpreted.kernels(script, "--kernel", tuned, "--budget", 4, "--", function, 1, 2, 3)
    block = result["best"]["config"]["BLOCK"]
    assert result["calls"] == 3
    assert block > 16
    launches = served_launches(interpreted, function, 1, 5, 16, 70000)
    assert launches == [f"launch {kernel} {2048 // block} {block}"] * 4


def test_a_step_that_may_steer_is_served_only_at_the_value_that_was_tuned(interpreted):
    script = interpreted.script("stepped")
    interpreted.kernels(script, "--kernel", "as_length", "--", "as_length", 1)
    assert (
        served_launches(interpreted, "as_length", 5000, 1, 6000, 1)
        == [
            "launch partial_sums 128 16",
            "launch partial_sums 16 128",
        ]
        * 2
    )


def test_a_launch_on_a_tensor_with_no_room_for_a_copy_gets_a_winner(interpreted):
    space = ("--space", "num_warps=4", "--constraint", "16 <= BLOCK and BLOCK <= 64")
    [kernel] = interpreted.kernels(interpreted.script("large_cache"), *space)
    assert {trial["status"] for trial in kernel["trials"]} == {"ok"}
    assert kernel["best"]["config"]["BLOCK"] > 16


def test_a_library_may_put_its_kernels_behind_the_operators_that_check_outputs(interpreted):
    space = ("--space", "BLOCK=16,64", "--space", "num_warps=4")
    [kernel] = interpreted.kernels(interpreted.script("overriding"), "--kernel", "total", *space)
    assert [trial["status"] for trial in kernel["trials"]] == ["ok", "ok"]


def test_no_winner_replaces_an_autotuner_whose_listed_configuration_crashed(interpreted):
    run = interpreted.document("run", interpreted.script("overriding"), "--kernel", "listed", "--budget", 4)
    assert "crash" in [trial["status"] for trial in run["kernels"][0]["trials"]]
    assert run["winners"] == []
