"""`tuner.apply()` and `tuner exec`."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from collectors.errors import InputError
from collectors.launch import Script
from collectors.logs import configure_logging
from collectors.winner import Winner
from tuner.imports import ROOT, import_ours
from tuner.store.winners import as_json, read_winners

FALLBACKS = ("script", "predicted")


def apply(results: str | os.PathLike[str] | None = None, *, fallback: str = "script") -> int:
    """Use stored winners for this process's launches, and return how many there are.

    `results` is a `.tuner` folder or an exported JSON file, and is read once, now. With `fallback` set to
    `predicted`, an autotuner with no winner takes the model's pick from its list, and times nothing.
    """
    if fallback not in FALLBACKS:
        raise InputError(f"fallback is {fallback!r}. Give one of: {', '.join(FALLBACKS)}.")
    configure_logging()
    winners = _servable(results, fallback)
    choose = import_ours("tuner.serving.in_process_search").by_forecast if fallback == "predicted" else None
    import_ours("collectors.runtime.serving").serve(winners, choose)
    return len(winners)


def execute(script: Script, results: Path | None, fallback: str) -> int:
    """Run it as Python would. It and every Python process that it starts get one snapshot of the winners."""
    winners = _servable(results, fallback)
    with tempfile.TemporaryDirectory() as folder:
        (snapshot := Path(folder, "winners.json")).write_text(as_json(winners))
        settings = {"root": str(ROOT), "results": str(snapshot), "fallback": fallback}
        paths = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {**os.environ, "TUNER_EXEC": json.dumps(settings), "PYTHONPATH": os.pathsep.join(paths)}
        command = [sys.executable, *["-m"] * script.module, script.path, *script.arguments]
        with subprocess.Popen(command, env=environment) as process:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends that to the script too.
            signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number))
            status = process.wait()
    return 128 - status if status < 0 else status


def _servable(results: str | os.PathLike[str] | None, fallback: str) -> Sequence[Winner]:
    found = read_winners(Path(results) if results else None, optional=fallback == "predicted")
    return [winner for winner in found if winner.device_name]
