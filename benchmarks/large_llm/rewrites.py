"""Keeps the rewrites of `benchmarks/rewrites` as `tuner optimize` leaves them before it uses the GPU.

Screening them takes many minutes, so its results are stored in `screened/`: each rewrite at the configuration
that the product chose, with its forecast. The prompts, the timings and the scores all start from those files.
"""

import contextlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from benchmarks.large_llm.replies import DEVELOPMENT, GPU, HELD_OUT
from benchmarks.optimize import REWRITES, RIGHT_KINDS, code_of, offered_order, optimize, read_rewrites
from benchmarks.processes import results_folder
from collectors.capture.find_script import find_script
from collectors.errors import ScriptError
from collectors.process.isolated_server import choose_mechanism
from collectors.process.worker import WorkerTimeout
from surrogate.model.storage import shipped_model
from tuner.commands.optimize.open_launch import open_launch
from tuner.rewrite.attempt import Attempt
from tuner.rewrite.forecast import CompiledRewrite
from tuner.rewrite.funnel import Baseline
from tuner.rewrite.sandbox import RewriteSandbox

SCREENED = Path(__file__).with_name("screened")
SCRIPTS = {
    DEVELOPMENT: ("column_sum", "distances", "layer_norm", "transpose"),
    HELD_OUT: ("convolution", "histogram", "matmul", "softmax"),
}
ALL_SCRIPTS = (*SCRIPTS[DEVELOPMENT], *SCRIPTS[HELD_OUT])
RETUNED = "original"
"""The name of the attempt that changes only the script's configuration."""


@dataclass(frozen=True)
class ScreenedScript:
    """A script's launch and its rewrites, none of which has been measured."""

    baseline: Baseline
    attempts: dict[str, Attempt]
    """By the rewrite's name, in the order of their numbers. `source` is the module that a prompt shows."""

    @property
    def source(self):
        """The script's own module."""
        return self.baseline.variants[0]

    @property
    def rewrites(self):
        """The attempts that change the code, by name."""
        return {name: attempt for name, attempt in self.attempts.items() if name != RETUNED}


def script_path(script):
    return REWRITES / f"{script}.py"


def wrong_names(script):
    """Return the names of the rewrites that their author, a language model, labelled broken or cheating."""
    rewrites = read_rewrites(script_path(script))
    return {name for name, rewrite in rewrites.items() if rewrite["kind"] not in RIGHT_KINDS}


def read_screened(script):
    return msgspec.json.decode((SCREENED / f"{script}.json").read_bytes(), type=ScreenedScript)


def screen_all(keep):
    """Run `tuner optimize` on each script with no GPU, and store the results. `keep` gets the journals."""
    SCREENED.mkdir(exist_ok=True)
    with results_folder(keep) as folder, contextlib.chdir(folder):
        for script in ALL_SCRIPTS:
            document = msgspec.to_builtins(_screen(script_path(script)))
            for name, attempt in document["attempts"].items():
                filled = {field: value for field, value in attempt.items() if value}
                document["attempts"][name] = {"plan": "", "number": attempt["number"], **filled}
            (SCREENED / f"{script}.json").write_text(json.dumps(document, indent=1) + "\n")


def _screen(path):
    rewrites = read_rewrites(path)
    order = offered_order(path, rewrites)
    optimize(path, rewrites, order, GPU)
    attempts = {}
    with open_launch(find_script(path), kernel=None, gpu=GPU, budget=1, sandboxed=True) as launch:
        gpu = launch.target.gpu
        sandbox = RewriteSandbox(launch.extraction, gpu, launch.folder, choose_mechanism(True))
        with contextlib.closing(sandbox):
            for name, attempt in zip([RETUNED, *order], launch.attempts, strict=True):
                if attempt.is_sound:
                    attempt = replace(attempt, source=attempt.variants[0])
                elif not attempt.source:  # The product could not parse it.
                    attempt = replace(attempt, source=code_of(name, rewrites, launch.extraction.source))
                else:  # A prompt with no forecast would give away that a check had failed.
                    attempt = replace(attempt, forecast_us=_forecast_us(attempt.source, sandbox, gpu))
                attempts[name] = replace(attempt, plan="", parent=0, digests=(), variants=(), findings=())
        baseline = replace(launch.funnel.baseline, variants=(launch.extraction.source,))
    return ScreenedScript(baseline=baseline, attempts=attempts)


def _forecast_us(source, sandbox, gpu):
    """Return the forecast of a module as it is written, or None if it does not compile."""
    with contextlib.suppress(ScriptError, WorkerTimeout), sandbox.captured(source) as capture:
        if capture.launches and not capture.failure:
            total = CompiledRewrite.as_written(source, capture, gpu, shipped_model()).total()
            return total.time_us if total else None
    return None
