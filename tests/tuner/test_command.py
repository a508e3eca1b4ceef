"""The real command, with no GPU."""

import itertools
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

from tuner.cli.display import show_run
from tuner.cli.terminal import Terminal
from tuner.commands import doctor
from tuner.results import Ending, KernelResult, RunResult


def write_table(path, time_of, blocks=(32, 128, 512, 2048), warps=(1, 2, 4, 8)):
    lines = ["BLOCK,num_warps,status,time_us,_note"]
    for block, count in itertools.product(blocks, warps):
        time_us = time_of(block, count)
        outcome = f"{time_us}," if isinstance(time_us, str) else f"ok,{time_us}"
        lines.append(f"{block},{count},{outcome},anything")
    path.write_text("\n".join(lines))
    return path


def bowl(block, warps):
    """Made-up times, least at 512 and 4."""
    return 20 + 3 * math.log2(block / 512) ** 2 + math.log2(warps / 4) ** 2


def test_without_a_gpu_the_first_line_says_so_and_the_result_is_labelled(tuner):
    done = tuner(tuner.script("in_place"))
    assert done.returncode == 0, done.stderr
    assert (
        done.stdout.splitlines()[0] == "No GPU found: predicting for the H100. Nothing is measured or stored."
    )
    assert "own assertions prove nothing" in done.stderr
    assert "x as fast as the baseline" in done.stdout
    assert "predicted to be" in done.stdout
    assert done.stdout.count("accumulate(") + done.stderr.count("accumulate(") == 1
    assert 'triton.Config({"BLOCK": ' in done.stdout
    assert not (tuner.folder / ".tuner").exists()


def test_json_is_all_that_reaches_standard_output(tuner):
    done = tuner(tuner.script("in_place"), "--json", "--gpu", "mi300x", "--space", "BLOCK=32,1024")
    result = json.loads(done.stdout)
    (kernel,) = result["kernels"]
    assert "the script's own output" in done.stderr
    assert result["gpu"] == "MI300X"
    assert kernel["space"]["BLOCK"] == [32, 1024]
    assert kernel["trials"] == []
    assert kernel["best"]["measured"] is False
    assert kernel["best"]["config"]["BLOCK"] == 1024
    assert kernel["best"]["low_us"] < kernel["best"]["time_us"] < kernel["best"]["high_us"]


def test_a_winner_can_be_passed_to_triton_as_it_is(tuner):
    fixed = [f"--space={name}=64" for name in ("BLOCK_M", "BLOCK_N", "BLOCK_K", "GROUP_M")]
    (kernel,) = tuner.kernels(tuner.script("matmul"), *fixed, "--space", "num_warps=4")
    assert 128 in kernel["space"]["maxnreg"]
    assert "maxnreg" not in kernel["best"]["config"] | kernel["baseline"]["config"]


def test_a_replay_keeps_its_budget_and_reads_no_time_that_it_did_not_pay_for(tuner):
    arguments = (tuner.script("in_place"), "--budget", 7, "--replay")
    (kernel,) = tuner.kernels(*arguments, write_table(tuner.folder / "a.csv", bowl))
    tried = [tuple(trial["config"].values()) for trial in kernel["trials"]]
    assert len(set(tried)) == len(tried) <= 7
    assert kernel["baseline"]["config"] == {"BLOCK": 32, "num_warps": 4} == kernel["trials"][0]["config"]
    assert (kernel["best"]["config"], kernel["best"]["time_us"]) == ({"BLOCK": 512, "num_warps": 4}, 20)
    hidden = write_table(tuner.folder / "b.csv", lambda *key: bowl(*key) if key in tried else 0.01)
    assert tuner.kernels(*arguments, hidden)[0]["trials"] == kernel["trials"]
    assert (tuner.folder / ".tuner/results.sqlite").exists()


def test_energy_has_its_own_winner_and_every_decision_is_written(tuner):
    rows = (f"{block},4,{time_us},{power_w}" for block, time_us, power_w in ((512, 20, 600), (1024, 21, 400)))
    (tuner.folder / "a.csv").write_text(
        "\n".join(["BLOCK,num_warps,time_us,power_w", *rows, "32,4,90,300", "16,4,99,9"])
    )
    command = (tuner.script("in_place"), "--replay", "a.csv", "--constraint", "BLOCK >= 32")
    assert tuner.kernels(*command)[0]["best"]["config"]["BLOCK"] == 512
    result = tuner.document("run", *command, "--objective", "energy", "--decisions", "why.jsonl")
    (kernel,) = result["kernels"]
    assert (result["objective"], result["timing"], kernel["ending"]) == ("energy", "graph", "settled")
    assert (kernel["best"]["config"]["BLOCK"], kernel["best"]["energy_uj"]) == (1024, 8400)
    assert (kernel["dropped"], kernel["gain_left_pct"]) == ({"it is outside the space": 1}, 0)
    decisions = list(map(json.loads, (tuner.folder / "why.jsonl").read_text().splitlines()))
    assert [decision["config"] for decision in decisions if decision["action"] == "measured"] == [
        trial["config"] for trial in kernel["trials"]
    ]


def test_earlier_results_steer_a_search_but_are_measured_again(tuner):
    command = (tuner.script("in_place"), "--budget", 2, "--replay", write_table(tuner.folder / "a.csv", bowl))
    trials = [
        {"config": {"BLOCK": block, "num_warps": warps}, "status": "ok", "time_us": time_us, "forecast_us": 9}
        for block, warps, time_us in ((128, 8, 0.01), (32, 4, 9), (512, 4, 9), (128, 4, 9))
    ]
    kernels = [{"name": "accumulate", "signature": "float32[9]", "trials": trials}]
    (tuner.folder / "old.json").write_text(json.dumps({"gpu": "A100", "kernels": kernels}))
    (kernel,) = tuner.kernels(*command, "--from", "old.json")
    assert (kernel["trials"][1]["config"], kernel["trials"][1]["time_us"]) == (
        trials[0]["config"],
        bowl(128, 8),
    )
    assert "seeded with results for (float32[9]) on the A100" in kernel["notes"][-1]


def test_with_no_gpu_named_and_none_here_the_flag_is_asked_for(tuner):
    assert "Name one with --gpu" in tuner.refusal("predict", tuner.script("in_place"))


def test_ctrl_c_among_the_first_imports_prints_no_traceback(tuner):
    (tuner.folder / "typer.py").write_text("import os, signal\nos.kill(os.getpid(), signal.SIGINT)")
    tuner.environment["PYTHONPATH"] = f"{tuner.folder}:{tuner.environment['PYTHONPATH']}"
    with tuner.start(tuner.script("in_place")) as process:
        assert (process.communicate()[1], process.returncode) == ("", 130)


def test_several_argument_lists_are_taken_by_what_they_could_save(tuner):
    shapes = ("--args", "64 512", "--args", "8192 4096", "--args", "64  512")
    space = ("--space=num_warps=4", "--space=ROWS=1,4", "--space=COLUMNS=512")
    done = tuner(tuner.script("row_norm"), *shapes, *space, "--timing", "graph", "--json", "--verbose")
    result = json.loads(done.stdout)
    assert [kernel["arguments"] for kernel in result["kernels"]] == [["64", "512"], ["8192", "4096"]]
    first, second = (line for line in done.stderr.splitlines() if line.startswith("Tuning "))
    assert "[8192, 4096]" in first
    assert "[64, 512]" in second
    assert result["kernels"][0]["best"]["time_us"] < 3.5  # Below the floor of a cold timing.


def test_shapes_share_a_budget_their_results_and_a_cover(tuner):
    command = [tuner.script("callers"), "--kernel", "listed", "--total-budget", 20, "--cover", 6]
    for size, ideal in ((2**16, 128), (2**24, 512), (2**22, 512)):
        table = write_table(
            tuner.folder / f"{size}.csv",
            lambda block, warps, ideal=ideal: bowl(512, warps) + (block != ideal),
        )
        command += ["--args", size, "--replay", table]
    result = tuner.document("run", *command)
    small, large, _ = kernels = result["kernels"]
    assert sum(kernel["measurements"] for kernel in kernels) <= 20
    assert small["budget"] < large["budget"]
    assert "seeded" in small["notes"][-1]
    [share] = result["covers"][0]["configs"]
    assert share["kernels"] == [0, 1, 2]
    assert all(share["config"] in [trial["config"] for trial in kernel["trials"]] for kernel in kernels)
    assert "one --replay for each" in tuner.refusal("run", *command, "--args", 64)


def test_a_script_that_outlasts_the_time_limit_is_stopped(tuner):
    (tuner.folder / "script.py").write_text("import time; time.sleep(600)")
    assert "Raise --time-limit" in tuner.refusal("run", "script.py", "--time-limit", 1, status=1)


def test_rejections_are_free_and_crashes_are_not(tuner):
    kinds = {1: "out_of_resources", 2: "compile_error", 4: "crash"}
    table = write_table(tuner.folder / "a.csv", lambda _, warps: kinds.get(warps, 9), blocks=(512,))
    (kernel,) = tuner.kernels(tuner.script("in_place"), "--budget", 3, "--replay", table)
    assert kernel["baseline"] is None
    assert {trial["status"] for trial in kernel["trials"]} == {"ok", *kinds.values()}
    assert kernel["measurements"] == 2
    assert kernel["best"]["config"]["num_warps"] == 8


def test_a_table_in_which_nothing_works_exits_with_1(tuner):
    table = write_table(tuner.folder / "a.csv", lambda *_: "wrong_result", blocks=(512,), warps=(4,))
    done = tuner(tuner.script("in_place"), "--replay", table)
    assert done.returncode == 1
    assert "No configuration that was tried works" in done.stdout


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        (None, ["missing.py"], "missing.py does not exist"),
        ("x = 1\n1 / 0", [], "line 2 raised ZeroDivisionError"),
        ("def broken(:", [], "SyntaxError"),
        ("print('hello')", [], "launched no Triton kernel"),
        ("import os; os.abort()", [], "killed by SIGABRT"),
        (None, ["--kernel", "other"], "no kernel named 'other'. It launches: accumulate"),
        (None, ["--gpu", "H1000"], "H100"),
        (None, ["--space", "BLOK=1,2"], "no parameter 'BLOK'"),
        (None, ["--space", "BLOCK=big"], "'big' is not of the same kind"),
        (None, ["--space", "BLOCK"], "NAME=1,2,4"),
        (None, ["--replay", "bad.csv"], "bad.csv, line 2: time_us is 'fast'"),
        (None, ["--budget", "-1"], "--budget"),
        (None, ["--constraint", "BLOK > 1"], "no parameter 'BLOK' (named in a constraint)"),
        (None, ["--objective", "energy", "--timing", "cold"], "Drop --timing"),
        (None, ["--devices", "0;1"], "as in 0,1"),
        (None, ["--devices", "7"], "finds no GPU"),
        (None, ["--args", "'open"], "cannot split --args"),
    ],
)
def test_bad_input_gets_a_short_message(tuner, source, flags, message):
    (tuner.folder / "bad.csv").write_text("BLOCK,status,time_us\n32,ok,fast")
    (tuner.folder / "script.py").write_text(source or tuner.script("in_place").read_text())
    done = tuner(*flags) if flags[:1] == ["missing.py"] else tuner("script.py", *flags)
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_the_script_gets_its_arguments(tuner):
    checks = "import sys\nassert (__name__, sys.argv[1:]) == ('__main__', ['--json', 'a b'])\n"
    (tuner.folder / "script.py").write_text(checks + tuner.script("host_grid").read_text())
    assert (
        tuner.document("check", "script.py", "--gpu=L4", "--", "--json", "a b")["kernels"][0]["name"]
        == "scale"
    )


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tuner", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "optuna", "torch", "triton"}


def test_doctor_reports_versions_and_a_missing_gpu_without_failing(tuner, machine):
    findings = {finding["name"]: finding for finding in tuner.document("doctor")["findings"]}
    assert findings["triton"]["found"].startswith(machine.triton_version)
    assert (findings["GPU"]["found"], "Predictions work" in findings["GPU"]["cure"]) == (None, True)


def test_doctor_names_two_distributions_of_one_module_and_an_old_version(tuner):
    for name, version in {"xgboost": "3.0.0", "pytorch_triton_rocm": "3.5.1+git0a"}.items():
        (record := tuner.folder / f"{name}-{version}.dist-info").mkdir()
        (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    tuner.environment["PYTHONPATH"] += f":{tuner.folder}"
    findings = json.loads((process := tuner.start("--json", verb="doctor")).communicate()[0])["findings"]
    conflicts = [finding["found"] for finding in findings if finding["name"] == "conflict"]
    assert conflicts == ["xgboost and xgboost-cpu", "pytorch-triton-rocm and triton"]
    [cure] = (finding["cure"] for finding in findings if finding["name"] == "triton")
    assert (cure, process.returncode) == (
        "3.5.1+git0a is too old. Run: pip install 'pytorch-triton-rocm>=3.6'",
        1,
    )


@pytest.mark.parametrize(
    ("version", "is_accepted"),
    [("2.10.0+cpu", True), ("2.10.0.dev20260101", True), ("2.9.1", False), ("vendor-build", True)],
)
def test_doctor_compares_releases_and_ignores_the_build(monkeypatch, version, is_accepted):
    monkeypatch.setattr(doctor.metadata, "requires", lambda name: ["torch>=2.10"])
    monkeypatch.setattr(doctor.metadata, "version", lambda name: version)
    [torch] = (finding for finding in doctor._examine_packages() if finding.name == "torch")
    assert torch.found == (version if is_accepted else None)


def test_the_limit_on_rejections_is_named_when_no_configuration_works(capsys):
    kernel = KernelResult("scale", "", 1, {}, {}, ending=Ending.REJECTIONS)
    show_run(RunResult("H100", "replayed", "cold", 50, (kernel,), ()), Terminal(to_stderr=False))
    assert "the compiler has refused 200, which is the limit" in capsys.readouterr().out
