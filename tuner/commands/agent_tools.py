"""The tools that `tuner mcp` offers to a coding agent. Each is a public method of `AgentTools`.

The agent reads a method's docstring and parameters as the tool's description, and gets its result as JSON.

An agent asks the same question many times while it edits a script. `tuner.commands.remembering` answers a
repeated one, as it does for the command line.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import Field

from collectors.capture.find_script import find_script
from collectors.errors import InputError
from collectors.io.json_text import JsonObject, to_json
from collectors.io.specs import read_gpu
from collectors.records.config import Setting
from collectors.records.extraction import describe
from tuner.commands.optimize.open_launch import open_launch
from tuner.commands.optimize.verdict import verdict as judge_rewrite
from tuner.commands.predict import api
from tuner.commands.predict.answers import Answer, Explanation, Ranking, ScriptAnswer
from tuner.commands.rank.implementations import RankRequest, rank_implementations
from tuner.commands.rank.results import ImplementationRanking
from tuner.commands.remembering import Question, recall_or_compute
from tuner.results import ProgramResult
from tuner.rewrite.prompts import RULES
from tuner.store.database import DEFAULT_PATH
from tuner.tuning.context import Observer
from tuner.tuning.request import RunRequest
from tuner.tuning.run import run

CANDIDATES_SHOWN = 10
TUNED_KERNEL_FIELDS = ("name", "signature", "baseline", "best", "measurements", "frozen", "notes")
"""The parts of a kernel's result that the agent gets. All its trials would fill the agent's context."""

Settings = dict[str, Setting]
"""A configuration: values for a kernel's block sizes and compiler options."""
_Result = TypeVar("_Result")

ScriptPath = Annotated[
    str, Field(description="The path of a Python file that launches the kernels. It is executed.")
]
ScriptArguments = Annotated[list[str] | None, Field(description="The script's command-line arguments.")]
GpuName = Annotated[
    str, Field(description="A name such as H100 or MI300X. It need not be present. Default: the server's.")
]
KernelName = Annotated[str, Field(description="The name of the one kernel to look at. Default: all of them.")]
Changes = Annotated[
    Settings | None,
    Field(description='Values that replace those of the script, such as {"BLOCK": 256, "num_warps": 8}.'),
]
Candidates = Annotated[
    list[Settings] | None,
    Field(description="The configurations to order. Default: the best ten of the kernel's space."),
]
Files = Annotated[
    list[str] | None,
    Field(
        description="In place of `script`: the paths of whole implementations of one job. Each is a plain "
        "script, or defines `ModelNew` in KernelBench's format."
    ),
]
Reference = Annotated[
    str,
    Field(description="The path of an implementation that is right. Each of `files` is checked against it."),
]
Budget = Annotated[
    int, Field(ge=0, description="The most measurements to make, if this machine has the GPU.")
]
Code = Annotated[
    str, Field(description="The whole rewritten module. Leave it out to get the module and the rules.")
]
Plan = Annotated[str, Field(description="One sentence on what the rewrite changes, which is kept with it.")]


@dataclass(frozen=True)
class _TuningSummary:
    """The short form of a run's result."""

    gpu: str
    mode: str
    kernels: list[dict[str, object]]
    warnings: tuple[str, ...]
    program: ProgramResult | None


class AgentTools:
    """The tools of one server."""

    def __init__(self, default_gpu: str, sandboxed: bool) -> None:
        """`sandboxed` confines the code that the agent passes to `verdict`."""
        self._default_gpu = default_gpu
        self._sandboxed = sandboxed

    def predict(
        self,
        script: ScriptPath,
        arguments: ScriptArguments = None,
        gpu: GpuName = "",
        kernel: KernelName = "",
        config: Changes = None,
    ) -> ScriptAnswer:
        """Predict the time of each Triton kernel and PyTorch operator of a script, with a 90% interval.

        Nothing is measured.
        """
        return self._answer(api.predict, script, arguments, gpu, kernel=kernel or None, config=config)

    def explain(
        self,
        script: ScriptPath,
        arguments: ScriptArguments = None,
        gpu: GpuName = "",
        kernel: KernelName = "",
        config: Changes = None,
    ) -> Answer[Explanation]:
        """Say what limits each kernel, its speed of light, and which line to change for what gain."""
        return self._answer(api.explain, script, arguments, gpu, kernel=kernel or None, config=config)

    def check(
        self,
        script: ScriptPath,
        arguments: ScriptArguments = None,
        gpu: GpuName = "",
        kernel: KernelName = "",
    ) -> Answer[Ranking]:
        """Compile each configuration that a script lists. One whose status is not `ok` cannot run there."""
        return self._answer(api.check, script, arguments, gpu, kernel=kernel or None)

    def rank(
        self,
        *,
        script: ScriptPath = "",
        arguments: ScriptArguments = None,
        gpu: GpuName = "",
        kernel: KernelName = "",
        candidates: Candidates = None,
        files: Files = None,
        reference: Reference = "",
        budget: Budget = 0,
    ) -> Answer[Ranking] | ImplementationRanking:
        """Order the configurations of a `script`, or whole implementations in `files`, by predicted time.

        With a `reference`, each file's output is checked, even with no GPU, and the wrong ones come last.
        """
        if files or reference or budget:
            if kernel or candidates:
                raise InputError("`kernel` and `candidates` are for one `script`. Drop them to rank files.")
            paths = [Path(path) for path in (script, *(files or ())) if path]
            return self._rank_files(paths, arguments, gpu, reference, budget)
        if not script:
            raise InputError("there is nothing to rank. Give a `script`, or `files` and a `reference`.")
        answer = self._answer(api.rank, script, arguments, gpu, kernel=kernel or None, candidates=candidates)
        count = len(candidates) if candidates else CANDIDATES_SHOWN
        shortened = [replace(ranking, candidates=ranking.candidates[:count]) for ranking in answer.kernels]
        return replace(answer, kernels=tuple(shortened))

    def tune(
        self,
        script: ScriptPath,
        arguments: ScriptArguments = None,
        gpu: GpuName = "",
        kernel: KernelName = "",
        budget: Budget = 25,
    ) -> JsonObject:
        """Find each kernel's fastest configuration in at most `budget` measurements, and store it.

        With no GPU here, `best` is a prediction, with `measured` false.
        """
        return self._answer(_tune, script, arguments, gpu, kernel=kernel or None, budget=budget)

    def verdict(
        self,
        script: ScriptPath,
        code: Code = "",
        plan: Plan = "",
        arguments: ScriptArguments = None,
        gpu: GpuName = "",
        kernel: KernelName = "",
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

    def _rank_files(
        self, paths: list[Path], arguments: list[str] | None, gpu: str, reference: str, budget: int
    ) -> ImplementationRanking:
        if not paths:
            raise InputError("there is nothing to rank. Give the implementations' paths in `files`.")
        request = RankRequest(
            paths=paths,
            gpu=read_gpu(gpu or self._default_gpu),
            arguments=tuple(arguments or ()),
            reference=Path(reference) if reference else None,
            budget=budget,
        )
        return rank_implementations(request)

    def _answer(
        self,
        command: Callable[..., _Result],
        script: str,
        arguments: list[str] | None,
        gpu: str,
        **options: object,
    ) -> _Result:
        return command(script, gpu or self._default_gpu, arguments=tuple(arguments or ()), **options)


def _tune(script: str, gpu: str, arguments: tuple[str, ...], kernel: str | None, budget: int) -> JsonObject:
    """Tune a script. Only a run that predicts is remembered: one that measures resumes from the store."""

    def compute() -> JsonObject:
        summary: JsonObject = json.loads(to_json(_run_briefly(script, gpu, arguments, kernel, budget)))
        return summary

    store_files = sorted(DEFAULT_PATH.parent.glob(f"{DEFAULT_PATH.name}*"))
    question = Question("tune", find_script(script, arguments), (read_gpu(gpu), kernel, budget), store_files)
    return recall_or_compute(question, dict, compute)


def _run_briefly(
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
