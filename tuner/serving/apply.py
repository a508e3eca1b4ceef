"""`tuner.apply()` and `tuner exec`."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

from collectors.errors import InputError
from collectors.logs import configure_logging
from collectors.records.script import Script
from tuner.imports import ROOT, import_ours
from tuner.serving.counters import CounterFile, read_tallies
from tuner.store.winners import as_json, outdated_notice, read_tuned
from tuner.winners.call_stats import CallStats
from tuner.winners.tuned import Tuned, is_outdated

FALLBACKS = ("script", "predicted")
File = str | os.PathLike[str]


def apply(results: File | None = None, *, fallback: str = "script", exact: bool = False) -> int:
    """Use stored winners and rules for this process's launches, and return how many winners there are.

    `results` is a `.tuner` folder or an exported JSON file, and is read once, now. With `fallback` set to
    `predicted`, an autotuner with no winner takes the model's pick from its list, and times nothing. With
    `exact`, no rule is used: a winner serves only the call that it was checked on.
    """
    if fallback not in FALLBACKS:
        raise InputError(f"fallback is {fallback!r}. Give one of: {', '.join(FALLBACKS)}.")
    tuned = _servable(results, fallback, exact)
    if notice := outdated_notice(tuned):
        warnings.warn(notice, stacklevel=2)
    _serve(tuned, fallback, counters=None)
    return sum(not is_outdated(winner) for winner in tuned.winners)


def apply_for_exec(results: str, fallback: str, counting: bool) -> None:
    """In each process below `execute`. With `counting`, it leaves its tallies beside `results`."""
    counters = CounterFile(Path(results).parent) if counting else None
    _serve(read_tuned(Path(results)), fallback, counters)


def execute(
    script: Script, results: Path | None, fallback: str, exact: bool, counting: bool
) -> tuple[int, list[CallStats]]:
    """Run it as Python would. It and every Python process that it starts get one snapshot of the results.

    Returns its exit status, and with `counting`, how each distinct call of each process was served.
    """
    if script.problem:
        raise InputError(
            f"{script.path} is no script, and only Triton kernels are served. Use `tuner export`."
        )
    tuned = _servable(results, fallback, exact, optional=counting)
    if notice := outdated_notice(tuned):
        print(notice, file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        (snapshot := Path(folder, "winners.json")).write_text(as_json(tuned.winners, tuned.rules))
        settings = {"root": str(ROOT), "results": str(snapshot), "fallback": fallback, "counting": counting}
        paths = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {**os.environ, "TUNER_EXEC": json.dumps(settings), "PYTHONPATH": os.pathsep.join(paths)}
        command = [sys.executable, *["-m"] * script.module, script.path, *script.arguments]
        with subprocess.Popen(command, env=environment) as process:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends that to the script too.
            for passed_on in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(passed_on, lambda number, _: process.send_signal(number))
            status = process.wait()
        tallies = [replace(tally, arguments=script.arguments) for tally in read_tallies(Path(folder))]
    return 128 - status if status < 0 else status, tallies


def _serve(tuned: Tuned, fallback: str, counters: CounterFile | None) -> None:
    configure_logging()
    choose = import_ours("tuner.serving.in_process_search").by_forecast if fallback == "predicted" else None
    import_ours("collectors.backends.triton.serving").serve(tuned, choose, counters)


def _servable(results: File | None, fallback: str, exact: bool, optional: bool = False) -> Tuned:
    found = read_tuned(Path(results) if results else None, optional or fallback == "predicted")
    winners = tuple(winner for winner in found.winners if winner.kind != "cuda")
    return Tuned(winners, () if exact else found.rules).where(lambda result: result.device_name)
