"""Times every command, Python call and MCP tool that needs no GPU, on a small and a large input.

Everything runs on two cores, first and then again. Each size starts with empty caches, and its rows share one
compile cache, as a user's commands would. Left out are `calibrate`, which needs a GPU, `moe`, which needs an
engine, and `optimize`, which needs a language model.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks import ROOT
from benchmarks.command_line import new_parser
from benchmarks.processes import python_command, with_compile_cache
from benchmarks.speed.commands import COMMANDS, time_command
from benchmarks.speed.inputs import LARGE, SMALL, write_inputs
from benchmarks.speed.mcp_tools import TOOLS, time_tools

PARTS = ("commands", "python", "mcp")
REPEATED_COMMANDS = ("predict", "check", "explain", "rank", "pick", "run")
"""The other commands keep nothing from one run to the next, and are timed once."""


def print_row(title, size, times_s, peak_bytes=None):
    cells = [f"{time_s:7.1f} s" for time_s in times_s]
    cells += [" " * 9] * (3 - len(cells))
    memory = f"{peak_bytes / 1e9:5.1f} GB" if peak_bytes else ""
    print(f"{title:24} {size.name:5}", *cells, memory, flush=True)


def report_commands(size, folder, environment, options):
    for title, line in COMMANDS.items():
        if options.only and title not in options.only:
            continue
        count = 2 if title in REPEATED_COMMANDS else 1
        runs = [time_command(line, size, folder, environment) for _ in range(count)]
        times_s = [run.cpu_s if options.cpu else run.wall_s for run in runs]
        print_row(title, size, times_s, runs[0].peak_bytes)


def report_python_calls(size, folder, environment, options):
    command = python_command("-P", "-m", "benchmarks.speed.python_calls", size.name, *options.only)
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    for title, times_s in map(json.loads, done.stdout.splitlines()):
        print_row(title, size, times_s)
    if done.returncode:
        raise RuntimeError(done.stderr)


def report_tools(size, folder, environment, options):
    tools = [tool for tool in TOOLS if not options.only or tool in options.only]
    for tool, times_s in time_tools(size, folder, environment, tools).items():
        print_row(f"mcp {tool}", size, times_s)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--part", choices=PARTS, action="append", help="time only this; may be repeated")
    parser.add_argument("--size", choices=("small", "large"), help="take only this input")
    parser.add_argument("--only", nargs="+", default=(), metavar="TITLE", help="time only these rows")
    parser.add_argument("--cpu", action="store_true", help="give the commands' CPU time, on a busy machine")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    reports = {"commands": report_commands, "python": report_python_calls, "mcp": report_tools}
    print(f"{'':24} input     first  repeated    edited   memory")
    for size in (SMALL, LARGE):
        if options.size not in (None, size.name):
            continue
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "work")
            folder.mkdir()
            write_inputs(size, folder)
            environment = with_compile_cache(f"{temporary}/compiled")
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, (str(ROOT), os.getenv("PYTHONPATH"))))
            environment.pop("TUNER_FRESH", None)
            for part in options.part or PARTS:
                answers = {"TUNER_CACHE_DIR": f"{temporary}/answers-of-{part}"}
                reports[part](size, folder, environment | answers, options)
