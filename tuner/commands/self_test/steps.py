"""The steps of the self-test, and the judgement of each.

A step runs a real command in a child process and in a temporary folder. So a crash or a hang is recorded like
any other failure, and the user's own results are neither read nor changed.
"""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from collectors.imports import ROOT
from tuner.formatting import format_time

SCRIPT = Path(__file__).with_name("script.py")
MATRIX_SIDE = 2048
VECTOR_LENGTH = 2**24
LOG_COLUMNS = 10_000
"""So wide that a command's error stays on one line, which the summary quotes."""
STEP_TIMEOUT_S = 180
MAX_FORECAST_RATIO = 3.0
"""The median forecast may be this many times too long or too short. Beyond that, the spec is at fault."""
KEPT_LOG_CHARACTERS = 20_000
_KERNELS = ("scale", "matmul")
_RUN = ("run", SCRIPT.name, "--json", "--constants-only", "--kernels-only", "--space", "BLOCK=64,1024,4096")
_TUNING = ("--budget", "5", "--space", "TILE=32,64,128", "--space", "num_stages=2,3")
_POWER = ("--budget", "2", "--kernel", "scale", "--objective", "energy")
_WARPS = ("--space", "num_warps=4,8")


@dataclass(frozen=True)
class CommandRun:
    """A `tuner` command that has ended, with all that it printed."""

    arguments: tuple[str, ...]
    exit_status: int | None
    """None if it was stopped for taking too long."""
    wall_s: float
    document: Any
    """The JSON on the last line of its standard output, or None."""
    log: str
    """The end of its standard error."""


@dataclass(frozen=True)
class Step:
    """The outcome of one step of the self-test."""

    name: str
    passed: bool
    summary: str
    command: CommandRun | None = None


_Judge = Callable[[CommandRun], tuple[bool, str]]
"""Takes a command that succeeded, and returns whether the step passed and a summary."""


def run_steps() -> Iterator[Step]:
    """Yield each step as it ends. Those that need a tuning are left out if the tuning fails."""
    with TemporaryDirectory(prefix="tuner-self-test-") as scratch:
        folder = Path(scratch)
        shutil.copy(SCRIPT, folder)
        tuning = _run_tuner([*_RUN, *_TUNING, *_WARPS], folder)
        tuned = _judged("tune", tuning, _judge_tuning)
        yield tuned
        if tuned.passed:
            yield Step("forecast", *judge_forecasts(tuning.document["kernels"]))
            serving = _run_tuner(["exec", SCRIPT.name, "--stats"], folder)
            yield _judged("serve", serving, _judge_serving)
        yield _judged("power", _run_tuner([*_RUN, *_POWER, *_WARPS], folder), _judge_power)


def _run_tuner(arguments: Sequence[str], folder: Path) -> CommandRun:
    """Run this copy of tuner on the script."""
    arguments = (*arguments, "--", str(MATRIX_SIDE), str(VECTOR_LENGTH))
    users_paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = [*map(os.path.abspath, users_paths), ROOT]  # The command runs in another folder.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    environment["COLUMNS"] = str(LOG_COLUMNS)
    output_file = folder / "output.txt"
    log_file = folder / "log.txt"
    start_s = time.monotonic()
    # Files and not pipes, which a process that hangs in the GPU's driver would hold open.
    with output_file.open("w") as output, log_file.open("w") as log:
        command = [sys.executable, "-m", "tuner", *arguments]
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=log)
    try:
        exit_status = process.wait(STEP_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        exit_status = None
    finally:
        process.terminate()  # `tuner exec` passes this on to its script.
    return CommandRun(
        arguments=arguments,
        exit_status=exit_status,
        wall_s=round(time.monotonic() - start_s, 1),
        document=_parse_last_line(output_file.read_text(errors="replace")),
        log=log_file.read_text(errors="replace")[-KEPT_LOG_CHARACTERS:],
    )


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _parse_last_line(output: str) -> Any:
    try:
        return json.loads(_last_line(output))
    except ValueError:
        return None


def _judged(name: str, command: CommandRun, judge: _Judge) -> Step:
    if command.exit_status is None:
        return Step(name, passed=False, summary=f"It did not end in {STEP_TIMEOUT_S} s.", command=command)
    if command.exit_status:
        summary = f"It exited with {command.exit_status}: {_last_line(command.log)}"
        return Step(name, passed=False, summary=summary, command=command)
    passed, summary = judge(command)
    return Step(name, passed, summary, command)


def _judge_tuning(command: CommandRun) -> tuple[bool, str]:
    """Pass if both kernels were measured, and no configuration crashed, hung or gave a wrong result."""
    gains = []
    for kernel in command.document["kernels"]:
        for trial in kernel["trials"]:
            if trial["status"] not in ("ok", "out_of_resources"):
                return False, f"{kernel['name']} with {trial['config']}: {trial['status']}. {trial['detail']}"
        if not (kernel["best"] and kernel["best"]["measured"]):
            return False, f"{kernel['name']} was not tuned. {' '.join(kernel['notes'])}"
        before = format_time(kernel["baseline"]["time_us"])
        after = format_time(kernel["best"]["time_us"])
        gains.append(f"{kernel['name']} from {before} to {after}")
    return len(gains) == len(_KERNELS), ", ".join(gains)


def judge_forecasts(kernels: Sequence[Any]) -> tuple[bool, str]:
    """Compare each trial's time with the forecast that was made before anything was measured."""
    trials = [trial for kernel in kernels for trial in kernel["trials"]]
    timed = [trial for trial in trials if trial["time_us"] and trial["forecast_us"]]
    if not timed:
        return False, "No trial has a forecast."
    log_errors = [abs(math.log(trial["forecast_us"] / trial["time_us"])) for trial in timed]
    ratio = math.exp(statistics.median(log_errors))
    inside = sum(trial["forecast_low_us"] <= trial["time_us"] <= trial["forecast_high_us"] for trial in timed)
    summary = f"off by {ratio:.2f}x at the median, with {inside} of {len(timed)} times in their 90% intervals"
    if ratio > MAX_FORECAST_RATIO:
        return False, f"{summary}. `tuner calibrate` corrects the spec."
    return True, summary


def _judge_serving(command: CommandRun) -> tuple[bool, str]:
    """Pass if the script, which checks its own results, was served a winner for each kernel."""
    missed = [name for name in _KERNELS if f"{name}: 1 exact" not in command.log]
    if missed:
        return False, f"No winner was served to {' or '.join(missed)}."
    return True, "the winners were served, and their results are right"


def _judge_power(command: CommandRun) -> tuple[bool, str]:
    trials = [trial for kernel in command.document["kernels"] for trial in kernel["trials"]]
    powers_w = [trial["energy_uj"] / trial["time_us"] for trial in trials if trial["energy_uj"]]
    if not powers_w:
        return False, "No power was read."
    return True, f"{max(powers_w):.0f} W while scale runs"
