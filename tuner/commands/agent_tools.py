"""The tools that `tuner mcp` offers to a coding agent. Each is a public method of `AgentTools`.

The agent reads a method's docstring and parameters as the tool's description, and gets its result as JSON.
An empty `gpu` means the server's default, and an empty `kernel` means all of the script's kernels.

An agent asks the same question many times while it edits a script, so answers are remembered. Every call
still runs the script on a fake GPU, which is quick, to see whether its launches or its files have changed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar, cast

from collectors.capture.find_script import find_script
from collectors.errors import InputError
from collectors.io.digests import file_digest
from collectors.io.specs import read_gpu
from collectors.records.config import Setting
from collectors.records.extraction import describe
from collectors.worker_pool import WorkerPool
from tuner.commands.optimize.open_launch import open_launch
from tuner.commands.optimize.verdict import verdict as judge_rewrite
from tuner.commands.predict import api
from tuner.commands.predict.answers import Answer, Explanation, Ranking, ScriptAnswer
from tuner.results import ProgramResult
from tuner.rewrite.prompts import RULES
from tuner.tuning.context import Observer
from tuner.tuning.request import RunRequest
from tuner.tuning.run import run

MAX_REMEMBERED_ANSWERS = 64
CANDIDATES_SHOWN = 10
TUNED_KERNEL_FIELDS = ("name", "signature", "baseline", "best", "measurements", "frozen", "notes")
"""The parts of a kernel's result that the agent gets. All its trials would fill the agent's context."""

ScriptArguments = list[str] | None
Settings = dict[str, Setting]
"""A configuration: values for a kernel's block sizes and compiler options."""
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class _TuningSummary:
    """The short form of a run's result."""

    gpu: str
    mode: str
    kernels: list[dict[str, object]]
    warnings: tuple[str, ...]
    program: ProgramResult | None


class AgentTools:
    """The tools of one server, with the answers that it remembers."""

    def __init__(self, default_gpu: str, sandboxed: bool) -> None:
        """Start with no answers. `sandboxed` confines the code that the agent passes to `verdict`."""
        self._default_gpu = default_gpu
        self._sandboxed = sandboxed
        self._answers: dict[str, object] = {}
        """By a text of all that an answer depends on, the oldest first."""

    def predict(
        self,
        script: str,
        arguments: ScriptArguments = None,
        gpu: str = "",
        kernel: str = "",
        config: Settings | None = None,
    ) -> ScriptAnswer:
        """Predict the time of each Triton kernel and PyTorch operator of a script, with a 90% interval.

        `config` replaces block sizes, `num_warps` or `num_stages`. Nothing is measured.
        """
        return self._answer(api.predict, script, arguments, gpu, kernel=kernel or None, config=config)

    def explain(
        self,
        script: str,
        arguments: ScriptArguments = None,
        gpu: str = "",
        kernel: str = "",
        config: Settings | None = None,
    ) -> Answer[Explanation]:
        """Say what limits each kernel, its speed of light, and which line to change for what gain."""
        return self._answer(api.explain, script, arguments, gpu, kernel=kernel or None, config=config)

    def check(
        self, script: str, arguments: ScriptArguments = None, gpu: str = "", kernel: str = ""
    ) -> Answer[Ranking]:
        """Compile each configuration that a script lists. One whose status is not `ok` cannot run there."""
        return self._answer(api.check, script, arguments, gpu, kernel=kernel or None)

    def rank(
        self,
        script: str,
        arguments: ScriptArguments = None,
        gpu: str = "",
        kernel: str = "",
        candidates: list[Settings] | None = None,
    ) -> Answer[Ranking]:
        """Order configurations by predicted time: those given, or else the best ten of the kernel's space."""
        answer = self._answer(api.rank, script, arguments, gpu, kernel=kernel or None, candidates=candidates)
        count = len(candidates) if candidates else CANDIDATES_SHOWN
        shortened = [replace(ranking, candidates=ranking.candidates[:count]) for ranking in answer.kernels]
        return replace(answer, kernels=tuple(shortened))

    def tune(
        self,
        script: str,
        arguments: ScriptArguments = None,
        gpu: str = "",
        kernel: str = "",
        budget: int = 25,
    ) -> _TuningSummary:
        """Find each kernel's fastest configuration in at most `budget` measurements, and store it.

        With no GPU here, `best` is a prediction, with `measured` false.
        """
        if budget < 0:
            raise InputError("the budget must be 0 or more.")
        return self._answer(_tune, script, arguments, gpu, kernel=kernel or None, budget=budget)

    def verdict(
        self,
        script: str,
        code: str = "",
        plan: str = "",
        arguments: ScriptArguments = None,
        gpu: str = "",
        kernel: str = "",
    ) -> object:
        """Judge a rewrite of a script's costliest kernel against the original, and get it as a patch.

        Call it first with no `code`, for the module to rewrite and the rules. `stage` says where a rewrite
        ended: `measured` means right and timed on the GPU, and `forecast` that its time is only predicted.
        """
        program = find_script(script, tuple(arguments or ()))
        with open_launch(program, kernel or None, gpu or None, budget=1, sandboxed=self._sandboxed) as launch:
            if code.strip():
                return judge_rewrite(launch, code, plan)
            extraction = launch.extraction  # The kernel and its launcher, cut out as a module of their own.
            return {"module": extraction.source, "arguments": describe(extraction.cases[0]), "rules": RULES}

    def _answer(
        self,
        command: Callable[..., _Result],
        script: str,
        arguments: ScriptArguments,
        gpu: str,
        **options: object,
    ) -> _Result:
        """Call a command, unless it has already answered this question for the script as it now is."""
        gpu = gpu or self._default_gpu
        script_arguments = tuple(arguments or ())
        script_state = _describe_script(script, script_arguments, gpu)
        key = repr((command.__name__, script, script_arguments, options, script_state))
        if key not in self._answers:
            if len(self._answers) >= MAX_REMEMBERED_ANSWERS:
                oldest_key = next(iter(self._answers))
                del self._answers[oldest_key]
            self._answers[key] = command(script, gpu, arguments=script_arguments, **options)
        return cast(_Result, self._answers[key])


def _describe_script(script: str, arguments: tuple[str, ...], gpu: str) -> str:
    """Run a script on a fake GPU, and return a text that changes with its work, its files or the GPU."""
    with WorkerPool() as workers:
        program = find_script(script, arguments)
        spec = read_gpu(gpu)
        capture = workers.capture(program, spec, on_gpu=False, operators=True)
    kernel_files = {launch.source.rpartition(":")[0] for launch in capture.launches}  # From `file:line`.
    file_digests = [file_digest(file) for file in sorted(kernel_files.union(capture.sources))]
    return repr((spec, capture.launches, capture.operators, file_digests))


def _tune(
    script: str, gpu: str, arguments: tuple[str, ...], kernel: str | None, budget: int
) -> _TuningSummary:
    request = RunRequest(Path(script), argument_lists=(arguments,), kernel=kernel, budget=budget, gpu=gpu)
    result = run(request, Observer())  # The plain observer shows no progress.
    kernels = []
    for tuned_kernel in result.kernels:
        kernels.append({field: getattr(tuned_kernel, field) for field in TUNED_KERNEL_FIELDS})
    return _TuningSummary(
        gpu=result.gpu, mode=result.mode, kernels=kernels, warnings=result.warnings, program=result.program
    )
