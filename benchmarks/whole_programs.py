"""Tunes whole programs, and times each by its own clock in fresh processes, served and not.

Needs a GPU, transformers, timm, liger-kernel, fla-core and flag_gems. The programs are the scripts in
`benchmarks/programs`. Each is first run once, to fill its compile caches, and is then tuned. After that,
plain Python and `tuner exec` take turns, and their median times give the measured gain.

A program under `torch.compile` also runs with Inductor's own tuning of its pointwise and reduction kernels,
with coordinate descent. Matrix products stay with the vendor's library, so the Triton kernels are the same.
Inductor's extra time is what that adds to a run from empty caches. Ours is the whole of `tuner run`.
"""

import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from benchmarks import ROOT
from benchmarks.command_line import new_parser
from benchmarks.processes import new_folder, python_command, results_folder, tuner_command

PROGRAMS = {script.stem: script for script in sorted((ROOT / "benchmarks/programs").glob("*.py"))}
del PROGRAMS["clock"]
TURNS = 3
"""Each process is timed this often, and its best time counts."""
CACHE_VARIABLES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "FLAGGEMS_CACHE_DIR")
INDUCTOR_TUNING = {
    "TORCHINDUCTOR_MAX_AUTOTUNE_POINTWISE": "1",
    "TORCHINDUCTOR_COORDINATE_DESCENT_TUNING": "1",
}


class Finished(NamedTuple):
    """A process that has ended without an error."""

    output: str
    wall_s: float


@dataclass
class Comparison:
    """What has been measured of one program so far."""

    program: str
    first_run_s: float | None = None
    """The wall time of a plain run from empty caches."""
    tuning_s: float | None = None
    printed_gain: float | None = None
    """The program's gain by `tuner run`, if that gave one."""
    inductor_extra_s: float | None = None
    steps_us: dict[str, list[float]] = field(default_factory=dict)
    """A step's time in each fresh process, by how it ran: `plain`, `served` or `inductor`."""

    def gain(self, way: str) -> float:
        return statistics.median(self.steps_us["plain"]) / statistics.median(self.steps_us[way])

    def summary(self) -> str:
        plain_us = self.steps_us["plain"]
        median_us = statistics.median(plain_us)
        spread = (max(plain_us) - min(plain_us)) / median_us
        printed = f"{self.printed_gain:.3f}x" if self.printed_gain else "none"
        parts = [
            f"{self.program}: {median_us:.0f} us a step (spread {spread:.1%})",
            f"measured {self.gain('served'):.3f}x, printed {printed}, tuned in {self.tuning_s:.0f} s",
        ]
        if "inductor" in self.steps_us:
            parts.append(f"Inductor {self.gain('inductor'):.3f}x in {self.inductor_extra_s:.0f} s more")
        return "; ".join(parts)


class ProgramRuns:
    """Runs one program in its own folder, which keeps the log, the run's JSON and `comparison.json`."""

    def __init__(self, name: str, folder: Path) -> None:
        self.comparison = Comparison(name)
        self._script = PROGRAMS[name]
        self._folder = folder
        self._environment = self._with_caches("caches")
        self._ways = {
            "plain": (python_command(self._script), self._environment),
            "served": (tuner_command("exec", self._script), self._environment),
        }

    def fill_caches(self) -> None:
        self.comparison.first_run_s = self._run(*self._ways["plain"]).wall_s
        self._save()

    def tune(self, flags: list[str]) -> None:
        tuning = self._run(tuner_command("run", "--json", *flags, self._script), self._environment)
        (self._folder / "run.json").write_text(tuning.output)
        program = json.loads(tuning.output).get("program")
        self.comparison.printed_gain = program and program["speedup"]
        self.comparison.tuning_s = tuning.wall_s
        self._save()

    def tune_with_inductor(self) -> None:
        """Have Inductor tune its kernels, if the program has any, and add that to the ways of running it."""
        if not re.search(r"\.compile\b", self._script.read_text()):
            return
        environment = self._with_caches("inductor_caches") | INDUCTOR_TUNING
        self._ways["inductor"] = (python_command(self._script), environment)
        wall_s = self._run(*self._ways["inductor"]).wall_s
        self.comparison.inductor_extra_s = wall_s - self.comparison.first_run_s
        self._save()

    def time_in_turns(self, rounds: int) -> None:
        """Start `rounds` processes for each way of running. Once all have warmed up, time them in turns."""
        with ExitStack() as stack:
            log = stack.enter_context((self._folder / "log").open("a"))
            ways = {stack.enter_context(self._start(way, log)): way for way in rounds * list(self._ways)}
            for process in ways:
                program_pid = int(_await_line(process, "ready"))  # Under `tuner exec`, it is a child.
                os.sched_setaffinity(program_pid, {max(os.sched_getaffinity(0))})  # Cores differ in speed.
            turns_us = {process: [] for process in ways}
            order = list(ways)
            for _ in range(TURNS):
                for process in order:
                    print(file=process.stdin, flush=True)
                    turns_us[process].append(float(_await_line(process, "time_us=")))
                order.reverse()  # A drift favours no way.
            for process in ways:
                process.stdin.close()
        for process, way in ways.items():
            self.comparison.steps_us.setdefault(way, []).append(min(turns_us[process]))
        self._save()

    def _start(self, way: str, log: IO[str]) -> subprocess.Popen:
        command, environment = self._ways[way]
        return subprocess.Popen(
            command,
            cwd=self._folder,
            env=environment | {"TAKE_TURNS": "1", "PYTHONHASHSEED": "0"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )

    def _with_caches(self, name: str) -> dict[str, str]:
        return os.environ | {variable: str(self._folder / name / variable) for variable in CACHE_VARIABLES}

    def _run(self, command: list[str], environment: dict[str, str]) -> Finished:
        began = time.monotonic()
        with (self._folder / "log").open("a") as log:
            print("$", shlex.join(command), file=log, flush=True)
            output = subprocess.check_output(
                command, cwd=self._folder, env=environment, stderr=log, text=True
            )
        return Finished(output, wall_s=time.monotonic() - began)

    def _save(self) -> None:
        (self._folder / "comparison.json").write_text(json.dumps(asdict(self.comparison), indent=1))


def _await_line(process: subprocess.Popen, start: str) -> str:
    """Return the rest of the next line of a process's output that begins with `start`."""
    for line in process.stdout:
        if line.startswith(start):
            return line.removeprefix(start)
    raise subprocess.CalledProcessError(process.wait(), process.args)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS), help=f"any of {', '.join(PROGRAMS)}")
    parser.add_argument("--rounds", type=int, default=3, help="the fresh processes for each way of running")
    parser.add_argument("--flags", type=shlex.split, default=[], help="for `tuner run`: --flags='--budget 9'")
    parser.add_argument("--no-inductor", action="store_true", help="leave out Inductor's own tuning")
    parser.add_argument("--keep", type=Path, help="a folder for each program's results and caches")
    options = parser.parse_args()
    if unknown := set(options.names) - PROGRAMS.keys():
        parser.error(f"there is no program {', '.join(sorted(unknown))}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    failures = 0
    with results_folder(options.keep) as results:
        for name in options.names:
            folder = new_folder(results, name)
            runs = ProgramRuns(name, folder)
            try:
                runs.fill_caches()
                runs.tune(options.flags)
                if not options.no_inductor:
                    runs.tune_with_inductor()
                runs.time_in_turns(options.rounds)
            except subprocess.CalledProcessError as error:
                failures += 1
                last_lines = (folder / "log").read_text().splitlines()[-10:]
                print(f"{name}: {error}", *last_lines, sep="\n  ", flush=True)
            else:
                print(runs.comparison.summary(), flush=True)
    sys.exit(1 if failures else 0)
