"""`tuner exec`: runs a program as Python would, with stored results served in each of its processes.

The command saves a snapshot of the results, and puts the folder `startup` on the program's `PYTHONPATH`. The
`sitecustomize` module there calls `serve_snapshot` in every Python process that imports Triton or CuPy.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from types import CodeType

from collectors.backends.host.marking import mark_functions, marked_code
from collectors.backends.serving import KERNEL_LIBRARIES
from collectors.errors import InputError, RunError
from collectors.imports import ROOT
from collectors.records.script import Script
from tuner.serving.apply import Importer, servable_results, serve
from tuner.serving.counters import CounterFile, read_stats
from tuner.store.winners import as_json, outdated_notice, read_tuned
from tuner.winners.call_stats import CallStats
from tuner.winners.tuned import Tuned

STARTUP_FOLDER = Path(__file__).with_name("startup")
SIGNALLED_STATUS = 128
"""A shell adds the number of the signal that ended a program to this."""
NO_GPU_FILE = "no-gpu.txt"
"""In this file, `sitecustomize` leaves the error of a program that ended for want of a GPU."""


class NoGpu(RunError):
    """A program that needs a GPU, on a machine where it finds none."""


def execute(
    script: Script, results: Path | None, fallback: str, exact: bool, counting: bool
) -> tuple[int, list[CallStats]]:
    """Run a script. Return its exit status, and with `counting`, how each process's calls were served.

    Raises NoGpu if the script ends because it finds no GPU.
    """
    if script.problem:
        raise InputError(f"{script.path} is no script, so there is nothing to serve. Use `tuner export`.")
    tuned = servable_results(results, exact, optional=counting or fallback == "predicted")
    if notice := outdated_notice(tuned):
        print(notice, file=sys.stderr)
    is_serving = bool(tuned.worth_serving.results or counting or fallback == "predicted")
    with tempfile.TemporaryDirectory() as folder:
        snapshot = Path(folder, "winners.json")
        snapshot.write_text(as_json(tuned.winners, tuned.rules))
        status = _run(_command(script, tuned), _environment(snapshot, fallback, counting, is_serving))
        if status and Path(folder, NO_GPU_FILE).exists():
            cause = Path(folder, NO_GPU_FILE).read_text()
            raise NoGpu(
                f"{os.path.basename(script.path)} needs a GPU, and finds none: {cause}. "
                "`tuner exec` really runs the script, so use it on a machine with a GPU. "
                "If this is one, `tuner doctor` says what is missing."
            )
        stats = [replace(call, arguments=script.arguments) for call in read_stats(Path(folder))]
    return status, stats


def _command(script: Script, tuned: Tuned) -> list[str]:
    """Return the command line. Python itself cannot compile a main script with marks, so we do."""
    if script.module:
        return [sys.executable, "-m", script.path, *script.arguments]
    marked_files = {function.file_name for function in tuned.marked_functions}
    if os.path.basename(script.path) in marked_files:
        return [sys.executable, str(STARTUP_FOLDER / "tuner_marked_main.py"), script.path, *script.arguments]
    return [sys.executable, script.path, *script.arguments]


def _environment(snapshot: Path, fallback: str, counting: bool, is_serving: bool) -> dict[str, str]:
    settings = {
        "root": ROOT,
        "libraries": KERNEL_LIBRARIES if is_serving else [],
        "command_pid": os.getpid(),
        "no_gpu_file": str(snapshot.with_name(NO_GPU_FILE)),
        "snapshot": str(snapshot),
        "fallback": fallback,
        "counting": counting,
    }
    paths = filter(None, [str(STARTUP_FOLDER), os.environ.get("PYTHONPATH")])
    return {**os.environ, "TUNER_EXEC": json.dumps(settings), "PYTHONPATH": os.pathsep.join(paths)}


def _run(command: list[str], environment: dict[str, str]) -> int:
    """Run a program to its end, passing signals on, and return its exit status as a shell would."""
    with subprocess.Popen(command, env=environment) as process:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends that to the program too.
        for passed_on in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(passed_on, lambda number, _: process.send_signal(number))
        status = process.wait()
    return SIGNALLED_STATUS - status if status < 0 else status


def serve_snapshot(snapshot: str, fallback: str, counting: bool, importer: Importer) -> None:
    """Serve, in one process of the program. With `counting`, it leaves its counts beside the snapshot."""
    counters = CounterFile(Path(snapshot).parent) if counting else None
    serve(read_tuned(Path(snapshot)), fallback, counters, importer)


def compile_main(snapshot: str, path: str) -> CodeType:
    """Compile a main script, with the marks of any of its functions that has a winner."""
    mark_functions(read_tuned(Path(snapshot)).marked_functions)
    return marked_code(path) or compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
