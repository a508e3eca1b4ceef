"""`tuner rank a.py b.py` and `tuner suite`."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from collectors.records.outcomes import Measurement, Status
from tuner.commands.rank.implementations import fast_p, measure_uncertain, with_measurement
from tuner.commands.rank.results import Implementation

REFERENCE = """
import torch

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.randn(width))

    def forward(self, x):
        return torch.relu(x + self.bias) * 2

def get_inputs():
    return [torch.randn(ROWS, 1024)]

def get_init_inputs():
    return [1024]
"""
CANDIDATE = """
import torch, triton, triton.language as tl

@triton.jit
def fused(x, bias, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.maximum(tl.load(x + at) + tl.load(bias + at % 1024), 0) * 2)

def launch(x, bias, block):
    fused[(x.numel() // block,)](x, bias, y := torch.empty_like(x), block)
    return y

class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.randn(width))

    def forward(self, x):
        return BODY
"""


def write(tuner, rows, **bodies):
    (tuner.folder / "reference.py").write_text(REFERENCE.replace("ROWS", str(rows)))
    for name, body in bodies.items():
        (tuner.folder / f"{name}.py").write_text(CANDIDATE.replace("BODY", body))
    return [*(f"{name}.py" for name in bodies), "--reference", "reference.py"]


def test_models_are_ordered_by_forecast_and_the_broken_come_last(tuner):
    files = write(
        tuner,
        16384,
        raises="1 / 0",
        refused="launch(x, self.bias, 1000)",
        tiny="launch(x, self.bias, 16)",
        eager="torch.relu(x + self.bias) * 2",
        good="launch(x, self.bias, 1024)",
    )
    result = tuner.document("rank", *files, "--gpu", "H100")
    ranked = result["implementations"]
    assert [entry["script"][:-3] for entry in ranked] == ["good", "eager", "tiny", "raises", "refused"]
    assert ranked[1]["time_us"] == result["reference"]["time_us"]
    assert not any(entry["measured"] for entry in ranked)
    assert "ZeroDivisionError" in ranked[3]["detail"]
    assert ranked[4]["status"] == "compile_error"
    assert "has no H100" in tuner.refusal("rank", *files, "--gpu", "H100", "--budget", 1)


def test_plain_scripts_get_their_arguments(tuner):
    source = tuner.script("row_norm").read_text()
    (tuner.folder / "a.py").write_text(source.replace("COLUMNS=64", "COLUMNS=8"))
    (tuner.folder / "b.py").write_text(source.replace("COLUMNS=64", "COLUMNS=1024"))
    (tuner.folder / "c.py").write_text("def broken(:")
    lines = tuner("c.py", "a.py", "b.py", "--gpu", "H100", "--", 64, 4096, verb="rank").stdout.splitlines()
    assert lines[-1].endswith("--gpu H100 --reference FILE -- 64 4096")
    lines = lines[2:5]
    assert [line.split()[0] for line in lines] == ["b.py", "a.py", "c.py"]
    assert float(lines[0].split()[1]) < 10
    assert "predicted" in lines[0]
    assert "SyntaxError" in lines[2]


def test_the_reference_check_names_each_kind_of_wrong_output(tuner):
    bodies = {
        "right": "(x + self.bias).clamp(min=0) * 2",
        "off": "x * 2",
        "deaf": "torch.ones_like(x)",
        "cut": "x[1:]",
    }
    write(tuner, 8, **bodies)
    plain = {
        "plain": "y = 2 * x\nz = (y - 1).abs()\nw = x.exp()\nerror = (y - 2 * x).max()",
        "fused": "z = (2 * x - 1).abs()\nrenamed = x.exp()",
        "other": "y = 3 * x\nz = (2 * x - 1).abs()\nw = x.exp()",
        "dropped": "y = 2 * x\nz = (y - 1).abs()",
        "idle": "",
        "coarse": "z = (2 * x - 1).abs()\nw = x.exp() * 1.0005",
    }
    for name, body in plain.items():
        (tuner.folder / f"{name}.py").write_text(f"import torch\nx = torch.randn(9)\n{body}")
    code = f"""
import json
from collectors.reference.on_gpu import check_against_reference as check
from collectors.records.launch import Script
reference = Script("reference.py", task="reference.py", model="Model")
outcomes = [check(Script(name + ".py", task="reference.py"), reference, "cpu") for name in {list(bodies)}]
outcomes += [check(Script(name + ".py"), Script("plain.py"), "cpu") for name in {list(plain)}]
print(json.dumps([outcome.detail.split(" by ")[0] for outcome in outcomes]))
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tuner.folder, env=tuner.environment, capture_output=True
    )
    assert json.loads(done.stdout) == [
        "",
        "`output 1` is off",
        "`output 1` ignores the input",
        "`output 1` has the shape [7, 1024], and the reference's has [8, 1024]",
        "",
        "",
        "`y` is off",
        "it never computes `w`",
        "it never computes `z`",
        "`w` is off",
    ]


@pytest.mark.parametrize(
    ("reference", "candidate", "is_right"),
    [
        ("x.argsort()", "x.argsort() + 0.9", False),
        ("x.argsort()", "x.argsort().float()", True),
        ("x > 0", "(x > 0) * 2", False),
        ("x.argsort().int()", "x.argsort() + 2**32", False),
        ("x.exp()", "x.exp() + 1j", False),
        ("torch.fft.fft(x)", "torch.fft.fft(x.double())", True),
        ("torch.fft.fft(x)", "torch.fft.fft(x).conj()", False),
    ],
)
def test_results_of_other_types_are_compared_by_value(tuner, reference, candidate, is_right):
    for name, body in (("want", reference), ("got", candidate)):
        (tuner.folder / f"{name}.py").write_text(f"import torch\nx = torch.randn(99)\ny = {body}")
    (tuner.folder / "check.py").write_text("""
from collectors.reference.on_gpu import check_against_reference as check
from collectors.records.launch import Script
print(check(Script("got.py"), Script("want.py"), "cpu").status)
""")
    assert tuner.python("check.py").stdout.strip() == ("ok" if is_right else "wrong_result")


def test_only_the_leader_and_those_in_doubt_are_measured():
    forecasts_us = {"wrong": 10, "cheat": 30, "a": 100, "b": 105, "far": 900}
    outcomes = {"wrong": Measurement(Status.WRONG_RESULT), "cheat": Measurement(time_us=1.0)}
    outcomes |= {"a": Measurement(time_us=110.0), "b": Measurement(time_us=90.0)}
    entries = [
        Implementation(name, Status.OK, "", forecast_us, forecast_us / 1.2, forecast_us * 1.2)
        for name, forecast_us in forecasts_us.items()
    ]
    settled = measure_uncertain(
        entries, lambda entry: with_measurement(entry, outcomes[entry.script], True, 5.0), budget=9
    )
    assert [(entry.script, entry.measured) for entry in settled] == [
        ("b", True),
        ("a", True),
        ("far", False),
        ("cheat", True),
        ("wrong", True),
    ]
    assert "speed of light" in settled[3].flags[0]
    assert fast_p(settled, replace(entries[0], time_us=200.0)) == {"0": 0.5, "1": 0.5, "2": 0.25}


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_on_a_gpu_a_wrong_leader_is_found_out(tuner, machine):
    files = write(tuner, 16384, good="launch(x, self.bias, 1024)", wrong="launch(x, x, 1024)")
    result = tuner.document("rank", *files, "--gpu", machine.gpu_name, "--budget", 2)
    assert [implementation["status"] for implementation in result["implementations"]] == [
        "ok",
        "wrong_result",
    ]
    assert (result["implementations"][0]["checked"], result["fast_p"]["1"]) == (True, 0.5)
    script = tuner.script("row_norm")
    [plain] = tuner.document("rank", script, "--reference", script, "--gpu", machine.gpu_name, "--budget", 1)[
        "implementations"
    ]
    assert (plain["status"], plain["measured"]) == ("ok", True)


def write_suite(tuner, rows, bodies):
    for folder in ("problems", "solutions"):
        (tuner.folder / folder).mkdir()
    for name in ("1_fused", "2_Broken", "10_unsolved"):
        (tuner.folder / f"problems/{name}.py").write_text(REFERENCE.replace("ROWS", str(rows)), newline="\r")
    for name, body in bodies.items():
        (tuner.folder / f"solutions/{name}.py").write_text(CANDIDATE.replace("BODY", body))
    return "problems", "solutions"


def test_a_suite_is_scored_over_all_its_problems(tuner):
    samples = {
        f"level_1_problem_1_sample_{block}_kernel": f"launch(x, self.bias, {block})" for block in (16, 1024)
    }
    folders = write_suite(tuner, 16384, samples | {"2_broken": "1 / 0", "stray": "x"})
    score = tuner.document("suite", *folders, "--gpu", "H100")
    fused, broken, unsolved = score["problems"]
    assert fused["solution"] == f"{min(samples)}.py"
    assert (broken["status"], unsolved["status"]) == ("crash", "missing")
    assert (score["mode"], score["correct"], score["fast_p"]["1"]) == ("predicted", None, 1 / 3)
    assert 0.6 < score["speed_of_light_share"] <= 1
    assert score["warnings"] == ["stray.py matches no problem, and is left out."]
    assert "not a folder" in tuner.refusal("suite", "problems", "absent")


LEAVES_A_NOTE = """
import os, pathlib, triton
cache = pathlib.Path(triton.knobs.cache.dir)
cache.mkdir(parents=True, exist_ok=True)
notes = [cache / "note", pathlib.Path.home() / "note"]
seen = [note.name for note in notes if note.exists()]
for note in notes:
    note.write_text("left behind")
try:
    seen += os.listdir(pathlib.Path.home().parent)
except PermissionError:
    pass
class ModelNew: ...
raise ValueError([name for name in seen if name != pathlib.Path.home().name])
"""


def test_a_suites_solutions_see_nothing_that_another_left(tuner):
    folders = write_suite(tuner, 8, {})
    for name in ("1_fused", "2_broken"):
        (tuner.folder / f"solutions/{name}.py").write_text(LEAVES_A_NOTE)
    first, second, _ = tuner.document("suite", *folders, "--gpu", "H100")["problems"]
    assert "ValueError: []" in first["detail"]
    assert "ValueError: []" in second["detail"]


@pytest.mark.gpu
def test_on_a_gpu_a_suite_counts_only_right_solutions(tuner):
    bodies = {"1_fused": "launch(x, self.bias, 1024)", "2_broken": "launch(x, -self.bias, 1024)"}
    score = tuner.document("suite", *write_suite(tuner, 16384, bodies))
    assert [problem["status"] for problem in score["problems"]] == ["ok", "wrong_result", "missing"]
    assert (score["correct"], score["fast_p"]["1"]) == (1 / 3, 1 / 3)


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_on_a_gpu_a_plain_script_pays_for_the_work_that_it_hands_to_torch(tuner, machine):
    start = "import torch\nx = torch.rand(4096, 4096, device='cuda')\n"
    (tuner.folder / "once.py").write_text(start + "y = x.sin()\n")
    (tuner.folder / "often.py").write_text(start + "for _ in range(20):\n    y = x.sin()\n")
    flags = "--reference", "once.py", "--gpu", machine.gpu_name, "--budget", 1
    once, often = (
        tuner.document("rank", name, *flags)["implementations"][0] for name in ("once.py", "often.py")
    )
    assert once["measured"] and often["measured"]
    assert often["time_us"] / once["time_us"] == pytest.approx(20, rel=0.4)


def test_a_solution_that_is_run_without_its_problem_is_told_what_it_lacks(tuner):
    solution = tuner.script("row_norm").parent / "generated/one_pass.py"
    assert "Copy `get_inputs`" in tuner.refusal("predict", solution, "--gpu", "H100")
