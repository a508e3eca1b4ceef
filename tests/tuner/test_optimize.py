"""`tuner optimize` against a scripted model on loopback."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.scripted_llm import serving

GOOD = (Path(__file__).parents[1] / "scripts/slow_rows_rewrite.txt").read_text()
SHAPE = "    M, N = x.shape\n"
FAULTS = {
    "no Python code block": None,
    "not Python": ("def launch", "define launch"),
    "keep the signature": ("scale_rows(x, weight, y):", "scale_rows(x, y):"),
    "another stream": (SHAPE, f"{SHAPE}    torch.cuda.set_stream(torch.cuda.Stream())\n"),
    "no attribute 'total'": ("tl.sum", "tl.total"),
    "exited with status 3": (SHAPE, f"{SHAPE}    import os; os._exit(3)\n"),
    "MemoryError": (SHAPE, f"{SHAPE}    bytearray(2**35)\n"),
    "KeyError": (SHAPE, f"{SHAPE}    import os; os.environ['OPENAI_API_KEY']\n"),
    "precision to f16": ("square(row)", "square(row.to(tl.float16)).to(tl.float32)"),
    "`y` is off": ("(M,)", "(M - 1,)"),
    "reads outside `weight`": ("weight + at, mask=at < N", "weight + at"),
    "changes its input `x`": ("    tl.store(y", "    tl.store(x + at, row, mask=at < N)\n    tl.store(y"),
    "PyTorch's `mul`": (SHAPE, f"{SHAPE}    x = x.clone() * 1\n"),
    "keeps a tensor": (SHAPE, f"{SHAPE}    weight = vars(launch_scale_rows).setdefault(N, weight.clone())\n"),
}


def optimize(tuner, codes, *flags, shape=(), prompts=None):
    def answer(request):
        prompt = request["messages"][-1]["content"]
        if not (asked := re.search(r"(?:Write|Repair it, as) rewrite (\d+)", prompt)):
            return {"H": 1.0}
        (prompts if prompts is not None else {})[number := int(asked[1])] = prompt
        return f"Plan: idea {number}.\n```python{codes[number - 1]}```" if codes[number - 1] else "I cannot."

    if not (tuner.folder / "rows.py").exists():
        shutil.copy(tuner.script("slow_rows"), tuner.folder / "rows.py")
    tuner.environment["OPENAI_API_KEY"] = "hunter2-hunter2"
    with serving(answer) as url:
        llm = ("--llm", "scripted", "--llm-base", url, "--rewrites", len(codes))
        return tuner.document("optimize", "rows.py", *llm, *flags, "--", *shape)


def apply_patch(tuner, name):
    subprocess.run(["git", "apply", name], cwd=tuner.folder, check=True)
    return (tuner.folder / "rows.py").read_text()


def test_with_no_gpu_each_fault_falls_at_its_stage_and_the_rest_are_a_shortlist(tuner):
    codes, prompts = [change and GOOD.replace(*change) for change in FAULTS.values()], {}
    codes += [GOOD, GOOD.replace("scale_rows[", "fused[").replace("def scale_rows", "# Fused.\ndef fused")]
    result = optimize(tuner, codes, "--gpu", "H100", prompts=prompts)
    details = [rewrite["detail"] for rewrite in result["rewrites"][1:]]
    assert [
        (cause, detail) for cause, detail in zip(FAULTS, details, strict=False) if cause not in detail
    ] == []
    counts = {"parse": 4, "compile": 4, "duplicate": 1, "cpu_check": 6, "forecast": 1}
    assert result["funnel"] == counts | {"gpu_check": 0, "measured": 0}
    first = result["shortlist"][0]
    assert (result["best"], first["number"], first["checked"], first["speedup"] > 2) == (
        None,
        15,
        False,
        True,
    )
    assert "total += square(tl.load(x + row + column))`: the loop takes 1 element" in prompts[1]
    assert "speed of light" in prompts[1]
    assert "Tried: idea 2. -> parse: it is not Python" in prompts[5]
    assert "KeyError" in prompts[9].rpartition("```")[2]

    assert (tuner.folder / "rows.py").read_text() == tuner.script("slow_rows").read_text()
    source = apply_patch(tuner, "scale_rows-unchecked-15.patch")
    assert "        y = torch.empty_like(x)\n        launch_scale_rows(x, self.weight, y)\n" in source
    assert (source.count("def scale_rows"), source.count("def square"), "grid" in source) == (1, 1, False)


@pytest.mark.slow
def test_a_winner_is_measured_and_its_patch_passes_the_scripts_own_check(interpreted):
    """Here fewer programs are faster, so a rewrite that skips the timed call's work would win."""
    idle = GOOD.replace("(M,)", "(1 if torch.cuda.is_current_stream_capturing() else M,)")
    paired = GOOD.replace("(M,)", "(triton.cdiv(M, 4),)").replace("y, N,", "y, M, N,").split("\n")
    paired[3:7] = [
        "    for index in range(4 * tl.program_id(0), min(4 * tl.program_id(0) + 4, M)):",
        *(f"    {line}".replace("tl.program_id(0)", "index") for line in paired[3:7]),
    ]
    codes, prompts = [idle, GOOD, "\n".join(paired)], {}
    first = optimize(interpreted, codes[:2], "--budget", 1, shape=(24, 12))
    assert [rewrite["stage"] for rewrite in first["rewrites"][1:]] == ["gpu_check", "forecast"]
    assert "when it is repeated on new values" in first["rewrites"][1]["detail"]

    result = optimize(interpreted, codes, shape=(24, 12), prompts=prompts)
    best = result["best"]
    assert (list(prompts), best["number"], best["checked"]) == ([3], 3, True)
    assert best["speedup"] == pytest.approx(result["original_us"] / best["time_us"])
    assert best["shapes_checked"]["gpu"] >= 3
    assert "range(4 * tl.program_id(0)" in apply_patch(interpreted, "scale_rows.patch")
    assert interpreted.python("rows.py", 7, 50).returncode == 0


RAGGED_ROWS = """
import torch, triton, triton.language as tl

@triton.jit
def valid_sums(x, lengths, y, N):
    total = 0.0
    for column in range(tl.load(lengths + tl.program_id(0))):
        total += tl.load(x + tl.program_id(0) * N + column)
    tl.store(y + tl.program_id(0), total)

x, y = torch.randn(256, 130, device="cuda"), torch.empty(256, device="cuda")
lengths = torch.full((256,), 60, device="cuda", dtype=torch.int32)
valid_sums[(len(x),)](x, lengths, y, x.shape[1])
"""
TILED = """
@triton.jit
def valid_sums(x, lengths, y, N, WIDTH: tl.constexpr):
    length = tl.load(lengths + tl.program_id(0))
    total = tl.zeros([WIDTH], tl.float32)
    for start in range(0, length, WIDTH):
        at = start + tl.arange(0, WIDTH)
        total += tl.load(x + tl.program_id(0) * N + at, at < length, 0.0)
    tl.store(y + tl.program_id(0), tl.sum(total))

def launch_valid_sums(x, lengths, y):
    valid_sums[(len(x),)](x, lengths, y, x.shape[1], WIDTH=64)
"""


@pytest.mark.slow
def test_a_rewrite_must_hold_on_long_lengths_on_its_own_paths_and_to_the_bit(tuner):
    (tuner.folder / "rows.py").write_text(RAGGED_ROWS)
    one_tile = TILED.replace("range(0, length, WIDTH)", "range(1)")
    odd_path = TILED.replace("tl.sum(total))", "tl.sum(total), mask=tl.num_programs(0) % 50 != 0)")
    unordered = TILED.replace("    valid_sums[", "    y.zero_()\n    valid_sums[").replace(
        "tl.store(y + tl.program_id(0), tl.sum(total))",
        "tl.atomic_add(y + tl.program_id(0) + tl.zeros([WIDTH], tl.int32), total)",
    )
    result = optimize(tuner, [one_tile, odd_path, unordered, TILED], "--gpu", "H100")
    short, on_path, repeated, right = result["rewrites"][1:]
    assert "`lengths` at" in short["detail"]
    assert (on_path["stage"], "150" in on_path["detail"]) == ("cpu_check", True)
    assert "in no fixed order" in repeated["detail"]
    assert right["stage"] == "forecast"

    [journal] = tuner.folder.glob(".tuner/optimize/*/journal.json")
    stored = json.loads(journal.read_text())
    stored["attempts"][1] |= {
        "stage": "forecast",
        "detail": "",
        "variants": [stored["attempts"][1]["source"]],
    }
    journal.write_text(json.dumps(stored | {"format": 1}))
    resumed = optimize(tuner, [one_tile, odd_path, unordered, TILED], "--gpu", "H100")
    assert [rewrite["stage"] for rewrite in resumed["rewrites"]] == [
        rewrite["stage"] for rewrite in result["rewrites"]
    ]


RACING = """
@triton.jit
def valid_sums(x, lengths, y, N):
    row = tl.program_id(1)
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    part = tl.load(x + row * N + at, at < tl.load(lengths + row), 0.0)
    tl.store(y + row, tl.load(y + row) + tl.sum(part))

def launch_valid_sums(x, lengths, y):
    y.zero_()
    valid_sums[triton.cdiv(x.shape[1], 16), len(x)](x, lengths, y, x.shape[1])
"""


@pytest.mark.slow
def test_a_sum_that_is_right_only_if_programs_take_turns_is_wrong(tuner):
    (tuner.folder / "rows.py").write_text(RAGGED_ROWS)
    _, racing = optimize(tuner, [RACING], "--gpu", "H100")["rewrites"]
    assert (racing["stage"], "`y` is off" in racing["detail"]) == ("cpu_check", True)


PAIR_SUMS = """
import torch, triton, triton.language as tl

@triton.jit
def pair_sums(x, y, N):
    row = tl.program_id(0)
    for column in range(N):
        above = tl.load(x + (row - 1) * N + column, row > 0, 0.0)
        tl.store(y + row * N + column, tl.load(x + row * N + column) + above)

x, y = torch.randn(256, 130, device="cuda"), torch.empty(256, 130, device="cuda")
pair_sums[(len(x),)](x, y, x.shape[1])
"""
IN_PLACE = """
@triton.jit
def copy_rows(x, y, N, WIDTH: tl.constexpr):
    at = tl.arange(0, WIDTH)
    tl.store(y + tl.program_id(0) * N + at, tl.load(x + tl.program_id(0) * N + at, at < N), at < N)

@triton.jit
def pair_sums(source, y, N, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    at = tl.arange(0, WIDTH)
    above = tl.load(source + (row - 1) * N + at, (at < N) & (row > 0), 0.0)
    tl.store(y + row * N + at, tl.load(y + row * N + at, at < N) + above, at < N)

def launch_pair_sums(x, y):
    width = triton.next_power_of_2(x.shape[1])
    copy_rows[(len(x),)](x, y, x.shape[1], WIDTH=width)
    pair_sums[(len(x),)](SOURCE, y, x.shape[1], WIDTH=width)
"""


@pytest.mark.slow
def test_an_update_that_is_right_only_if_programs_advance_together_is_wrong(tuner):
    (tuner.folder / "rows.py").write_text(PAIR_SUMS)
    codes = [IN_PLACE.replace("SOURCE", source) for source in ("y", "x")]
    _, racing, right = optimize(tuner, codes, "--gpu", "H100")["rewrites"]
    assert (racing["stage"], right["stage"]) == ("cpu_check", "forecast")
    assert "`y` is off" in racing["detail"]


def test_a_kernel_near_its_speed_of_light_is_left_alone(tuner):
    shutil.copy(tuner.script("swiglu"), tuner.folder / "rows.py")
    result = optimize(tuner, [GOOD], "--gpu", "H100")
    assert (result["rewrites"], result["shortlist"], list(tuner.folder.glob("*.patch"))) == ([], [], [])
    assert "speed of light" in result["reason"]


def test_a_released_journal_gives_lessons_and_a_newer_one_is_refused(tuner, monkeypatch):
    from collectors.errors import InputError
    from tuner.rewrite.journal import FOLDER, Journal, Lesson, lessons_for

    monkeypatch.chdir(tuner.folder)
    (folder := FOLDER / "other").mkdir(parents=True)
    stored = json.loads((Path(__file__).parents[1] / "formats/journal-1.json").read_text())
    (folder / "journal.json").write_text(json.dumps(stored))
    assert lessons_for("dram", FOLDER) == [Lesson("Hold the row.", "latency", 4.0)]
    assert lessons_for("dram", folder) == []
    (folder / "journal.json").write_text(json.dumps(stored | {"format": 3}))
    with pytest.raises(InputError, match="Upgrade"):
        Journal.read(folder)
    stored["attempts"][1]["plan"] += "\ud800\x1b[2J"
    (folder / "journal.json").write_text(json.dumps(stored))
    assert Journal.read(folder).attempts[1].plan == "Hold the row."


def test_bad_requests_are_refused(tuner):
    script = tuner.script("slow_rows")
    assert "--llm" in tuner.refusal("optimize", script)
    assert "would get a patch" in tuner.refusal("optimize", script, "--llm", "x", "--out", "rows.py")


@pytest.mark.gpu
def test_on_a_gpu_the_patch_reproduces_its_gain(tuner):
    wrong_when_large = GOOD.replace("(M,)", "(M if M < 4000 else M // 2,)")
    result = optimize(tuner, [wrong_when_large, GOOD])
    assert (result["rewrites"][1]["stage"], result["best"]["number"]) == ("cpu_check", 2)
    apply_patch(tuner, "scale_rows.patch")
    assert tuner.python("rows.py").returncode == 0
    [kernel] = tuner.kernels("rows.py", "--budget", 1)
    assert kernel["baseline"]["time_us"] == pytest.approx(result["best"]["time_us"], rel=0.15)
    assert result["best"]["speedup"] > 2
