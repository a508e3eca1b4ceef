"""The tools of `tuner mcp`. Their docstrings are what a coding agent reads."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from collectors.capture.find_script import find_script
from collectors.errors import InputError
from collectors.io.digests import file_digest
from collectors.io.specs import read_gpu
from collectors.process.worker_pool import WorkerPool
from collectors.records.config import Setting
from collectors.records.extraction import describe
from tuner.commands.optimize.open_launch import open_launch
from tuner.commands.optimize.verdict import verdict as judge
from tuner.commands.predict import api
from tuner.rewrite.prompts import RULES
from tuner.tuning.context import Observer
from tuner.tuning.request import RunRequest
from tuner.tuning.run import run

MAX_REMEMBERED, SHOWN = 64, 10
Words = list[str] | None
Settings = dict[str, Setting]


class AgentTools:
    """Every call runs its script again, which is quick. The rest is repeated only if that has changed."""

    def __init__(self, default_gpu: str, sandboxed: bool) -> None:
        self._default_gpu = default_gpu
        self._sandboxed = sandboxed
        self._answers: dict[str, Any] = {}

    def predict(
        self,
        script: str,
        arguments: Words = None,
        gpu: str = "",
        kernel: str = "",
        config: Settings | None = None,
    ) -> Any:
        """Predict the time of each Triton kernel and PyTorch operator of a script, with a 90% interval.

        `config` replaces block sizes, `num_warps` or `num_stages`. Nothing is measured.
        """
        return self._ask(api.predict, script, arguments, gpu, kernel=kernel or None, config=config)

    def explain(
        self,
        script: str,
        arguments: Words = None,
        gpu: str = "",
        kernel: str = "",
        config: Settings | None = None,
    ) -> Any:
        """Say what limits each kernel, its speed of light, and which line to change for what gain."""
        return self._ask(api.explain, script, arguments, gpu, kernel=kernel or None, config=config)

    def check(self, script: str, arguments: Words = None, gpu: str = "", kernel: str = "") -> Any:
        """Compile each configuration that a script lists. One whose status is not `ok` cannot run there."""
        return self._ask(api.check, script, arguments, gpu, kernel=kernel or None)

    def rank(
        self,
        script: str,
        arguments: Words = None,
        gpu: str = "",
        kernel: str = "",
        candidates: list[Settings] | None = None,
    ) -> Any:
        """Order configurations by predicted time: those given, or else the best ten of the kernel's space."""
        answer = self._ask(api.rank, script, arguments, gpu, kernel=kernel or None, candidates=candidates)
        shown = len(candidates or ()) or SHOWN
        return replace(
            answer, kernels=[replace(own, candidates=own.candidates[:shown]) for own in answer.kernels]
        )

    def tune(
        self, script: str, arguments: Words = None, gpu: str = "", kernel: str = "", budget: int = 25
    ) -> Any:
        """Find each kernel's fastest configuration in at most `budget` measurements, and store it.

        With no GPU here, `best` is a prediction, with `measured` false.
        """
        if budget < 0:
            raise InputError("the budget must be 0 or more.")
        return self._ask(_tune, script, arguments, gpu, kernel=kernel or None, budget=budget)

    def verdict(
        self,
        script: str,
        code: str = "",
        plan: str = "",
        arguments: Words = None,
        gpu: str = "",
        kernel: str = "",
    ) -> Any:
        """Judge a rewrite of a script's costliest kernel against the original, and get it as a patch.

        Call it first with no `code`, for the module to rewrite and the rules. `stage` says where a rewrite
        ended: `measured` means right and timed on the GPU, and `forecast` that its time is only predicted.
        """
        found = find_script(script, tuple(arguments or ()))
        with open_launch(found, kernel or None, gpu or None, budget=1, sandboxed=self._sandboxed) as launch:
            if code.strip():
                return judge(launch, code, plan)
            extraction = launch.extraction
            return {"module": extraction.source, "arguments": describe(extraction.cases[0]), "rules": RULES}

    def _ask(
        self, command: Callable[..., Any], script: str, arguments: Words, gpu: str, **options: Any
    ) -> Any:
        gpu, words = gpu or self._default_gpu, tuple(arguments or ())
        with WorkerPool() as workers:
            capture = workers.capture(
                find_script(script, words), spec := read_gpu(gpu), False, operators=True
            )
        files = sorted({*capture.sources, *(launch.source.rpartition(":")[0] for launch in capture.launches)})
        state = capture.launches, capture.operators, list(map(file_digest, files))
        if (key := repr((command.__name__, script, words, spec, options, state))) not in self._answers:
            self._answers = dict(list(self._answers.items())[1 - MAX_REMEMBERED :])
            self._answers[key] = command(script, gpu, arguments=words, **options)
        return self._answers[key]


def _tune(script: str, gpu: str, arguments: tuple[str, ...], kernel: str | None, budget: int) -> Any:
    result = run(RunRequest(Path(script), (arguments,), kernel=kernel, budget=budget, gpu=gpu), Observer())
    fields = ("name", "signature", "baseline", "best", "measurements", "frozen", "notes")
    kernels = [{name: getattr(own, name) for name in fields} for own in result.kernels]
    return {"gpu": result.gpu, "mode": result.mode, "kernels": kernels, "warnings": result.warnings}
