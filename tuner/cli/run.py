"""The command `tuner run`, which finds the fastest configuration of each kernel that a script launches.

This module gathers the options into a `RunRequest`, hands that to `tuner.tuning.run`, prints the result, and
writes any files that were asked for. Anything heavy is imported inside a function.
"""

import math
import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError, RunError
from collectors.io.atomic_write import check_writable
from surrogate.llm.settings import LlmSettings
from tuner.cli import next_steps
from tuner.cli.command_line import ScriptCall
from tuner.cli.llm_options import with_llm_options
from tuner.cli.options import (
    GPU_HELP,
    Arguments,
    Devices,
    Json,
    KernelName,
    ModelFile,
    Ray,
    ScriptPath,
    SpaceValues,
    parse_devices,
    single_threaded_blas,
    split_gpus,
)
from tuner.cli.output import (
    document_for_gpus,
    open_terminal,
    print_json,
    suggest,
    tell,
    tell_of_fake_gpu,
    write_text,
)
from tuner.tuning.ranges import expand_ranges, expand_tables
from tuner.tuning.request import RunRequest

if TYPE_CHECKING:
    from tuner.results import RunResult
    from tuner.winners.call_stats import CallStats

LEAST_TIME_S = 1.0
"""The time limit of a GPU's run if those before it have used up `--time-limit`."""


class Objective(StrEnum):
    """A value of `--objective`: the cost that the search minimises."""

    TIME = "time"
    ENERGY = "energy"


class TimingMethod(StrEnum):
    """A value of `--timing`: with the L2 cache flushed, with it left warm, or in a CUDA graph."""

    COLD = "cold"
    WARM = "warm"
    GRAPH = "graph"


@dataclass(frozen=True)
class _RunOutputs:
    """The forms in which the user wants a run's result, beside the text on the terminal."""

    as_json: bool
    report: Path | None
    decisions: Path | None
    t4: Path | None

    def check_files(self, gpu_count: int) -> None:
        """Raise now, and not after a long run, if a file cannot be written."""
        paths_by_flag = {"--report": self.report, "--decisions": self.decisions, "--t4": self.t4}
        for flag, path in paths_by_flag.items():
            if path and gpu_count > 1:
                raise InputError(f"{flag} describes one GPU's run. Give one --gpu, or drop the flag.")
            if path:
                check_writable(path, flag)

    def write(
        self, results: "Sequence[RunResult]", decision_lines: Sequence[str], steps: Sequence[next_steps.Step]
    ) -> None:
        if self.as_json:  # First, so that a failure to write a file cannot cost the user the result.
            print_json(document_for_gpus(results))
        result = results[0]
        if self.decisions:
            write_text(self.decisions, "".join(decision_lines))
        if self.t4:
            from tuner.export.t4 import as_t4

            write_text(self.t4, as_t4(result))
        if self.report:
            from tuner.report.page import render

            next_commands = {step.purpose: step.command for step in steps}
            write_text(self.report, render(result, _describe_run(result), next_commands))
        for path in filter(None, (self.decisions, self.t4, self.report)):
            tell(f"Wrote {path}.")
        if not self.as_json:
            suggest(steps)


@with_llm_options()
def run(
    *,
    script: ScriptPath,
    arguments: Arguments = None,
    budget: Annotated[
        int,
        typer.Option(
            min=0,
            help="The most configurations to measure for each kernel and shape. "
            "With --range, it is for all shapes.",
        ),
    ] = 50,
    total_budget: Annotated[
        int | None, typer.Option(min=1, help="The most configurations to measure in the whole run.")
    ] = None,
    time_limit: Annotated[
        float | None, typer.Option(min=1, metavar="SECONDS", help="Stop the whole run after this long.")
    ] = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            "--args",
            metavar="'A B'",
            help="Run the script with these arguments. Repeat it to tune several shapes.",
        ),
    ] = None,
    ranges: Annotated[
        list[str] | None,
        typer.Option(
            "--range",
            metavar="NAME=1..8192",
            help="Tune for all these sizes. Write {NAME} where the size goes in the script's arguments.",
        ),
    ] = None,
    misses: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tune the calls that `exec --save-misses` saved.")
    ] = None,
    kernel: KernelName = None,
    space: SpaceValues = None,
    constraint: Annotated[
        list[str] | None,
        typer.Option(metavar="'A*B<=4096'", help="Try only configurations that meet this condition."),
    ] = None,
    bitwise: Annotated[
        bool, typer.Option("--bitwise", help="Accept only results that equal the script's own, bit for bit.")
    ] = False,
    constants_only: Annotated[
        bool,
        typer.Option(
            "--constants-only",
            envvar="TUNER_CONSTANTS_ONLY",
            help="Tune only constants, and never transform the kernels' code.",
        ),
    ] = False,
    kernels_only: Annotated[
        bool, typer.Option("--kernels-only", help="Do not profile the whole program, or time it afterwards.")
    ] = False,
    objective: Annotated[Objective, typer.Option(help="What to minimise.")] = Objective.TIME,
    timing: Annotated[
        TimingMethod | None,
        typer.Option(help="Time with the L2 cache flushed (the default), left warm, or in a CUDA graph."),
    ] = None,
    cover: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="PERCENT",
            help="Find the fewest configurations that keep every shape this close to its best.",
        ),
    ] = None,
    gpu: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help=f"{GPU_HELP} Any but this machine's is only predicted."),
    ] = None,
    devices: Devices = None,
    ray: Ray = None,
    replay: Annotated[
        list[Path] | None,
        typer.Option(metavar="TABLE.csv", help="Look up times in this table, in place of a GPU."),
    ] = None,
    past_results: Annotated[
        list[Path] | None,
        typer.Option(
            "--from", metavar="RESULTS", help="Start from earlier results: a .tuner folder, or a run's JSON."
        ),
    ] = None,
    decisions: Annotated[
        Path | None,
        typer.Option(metavar="FILE.jsonl", help="Write why each candidate was measured or dropped."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Write a web page with charts.")
    ] = None,
    t4: Annotated[
        Path | None,
        typer.Option(
            metavar="OUT.json", help="Write the measurements in T4, the format that autotuners share."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of the search, and of the script's random data.")] = 0,
    model: ModelFile = None,
    llm: LlmSettings | None = None,
    as_json: Json = False,
) -> None:
    """Find the fastest configuration of each kernel in a script.

    It measures the candidates that are predicted to be fastest, checks their results, and stores the winners
    in ./.tuner. With no GPU, it only predicts.

    For example:
      tuner run train.py -- --batch 32
      tuner run norm.py --range ROWS=1..8192 -- {ROWS} 4096
    """
    with single_threaded_blas():
        from tuner.space.overrides import parse_overrides
        from tuner.store.misses import read_misses

    missed_calls = read_misses(misses) if misses else ()
    argument_lists = _argument_lists(shapes or (), arguments or (), missed_calls)
    request = RunRequest(
        script=script,
        argument_lists=expand_ranges(ranges, argument_lists) if ranges else argument_lists,
        ranged=bool(ranges),
        missed=missed_calls,
        kernel=kernel,
        seed=seed,
        overrides=parse_overrides(space or ()),
        constraints=tuple(constraint or ()),
        objective=objective.value,
        timing=timing.value if timing else None,
        cover_pct=cover,
        bitwise=bitwise,
        constants_only=constants_only,
        kernels_only=kernels_only,
        budget=budget,
        total_budget=total_budget,
        time_limit_s=time_limit or math.inf,
        devices=parse_devices(devices),
        ray=ray,
        replay=expand_tables(ranges or (), replay or ()),
        model=model,
        past_results=tuple(past_results or ()),
        llm=llm,
    )
    outputs = _RunOutputs(as_json=as_json, report=report, decisions=decisions, t4=t4)
    with single_threaded_blas():
        gpus = split_gpus([value for value in gpu or () if value])
    _tune_and_report(request, gpus or [None], outputs)


def _tune_and_report(request: RunRequest, gpus: Sequence[str | None], outputs: _RunOutputs) -> None:
    """Do a run for each GPU. Exit with 1 if one has no best configuration, or a script's own one faulted."""
    if request.replay and len(gpus) > 1:
        raise InputError("a table records one GPU. Give one --gpu with --replay.")
    outputs.check_files(len(gpus))
    deadline = time.monotonic() + request.time_limit_s
    results = []
    for gpus_left, gpu in zip(range(len(gpus), 0, -1), gpus, strict=True):
        time_limit_s = max(LEAST_TIME_S, (deadline - time.monotonic()) / gpus_left)
        result, decision_lines = _tune_and_show(replace(request, gpu=gpu, time_limit_s=time_limit_s), outputs)
        results.append(result)
    if any(result.mode == "predicted" for result in results):
        tell_of_fake_gpu()
    call = ScriptCall(Path(str(request.script)), request.argument_lists[0])
    outputs.write(results, decision_lines, next_steps.after_run(results, call, gpus[0]))
    for result in results:
        has_a_best = any(kernel.best for kernel in result.kernels)
        script_is_broken = any(kernel.baseline_failed for kernel in result.kernels)
        if script_is_broken or not has_a_best:
            raise typer.Exit(1)


def _tune_and_show(request: RunRequest, outputs: _RunOutputs) -> "tuple[RunResult, Sequence[str]]":
    """Do the run for one GPU, and print its result. Return that, and the lines for `--decisions`."""
    with single_threaded_blas():
        from collectors.process.worker import ForkServer

    # The fork server is the parent of all child processes. It imports torch while we import the tuner.
    with closing(ForkServer()) as fork_server:
        with single_threaded_blas():
            from tuner.cli.display import show_run
            from tuner.cli.progress import Progress
            from tuner.tuning.run import run as tune_script

        terminal = open_terminal(outputs.as_json)
        with closing(Progress(terminal, keep_decisions=bool(outputs.decisions))) as progress:
            try:
                result = tune_script(request, progress, fork_server)
            except KeyboardInterrupt:
                raise RunError("interrupted. Every measurement is saved; the same command resumes.") from None
    show_run(result, terminal)
    return result, progress.decisions


def _argument_lists(
    shapes: Sequence[str], common_arguments: Sequence[str], missed_calls: "Sequence[CallStats]"
) -> tuple[tuple[str, ...], ...]:
    """Return the distinct lists of arguments to run the script with.

    Each value of `--args` in `shapes` gives one list, to which the `common_arguments` from after `--` are
    added. With neither, the lists are those with which the script made the calls in `--misses`.
    """
    if missed_calls and not (shapes or common_arguments):
        return tuple(dict.fromkeys(stats.arguments for stats in missed_calls))
    try:
        lists = [(*shlex.split(shape), *common_arguments) for shape in shapes or [""]]
    except ValueError as error:
        raise InputError(f"cannot split --args: {error}. Quote it as a shell would.") from None
    return tuple(dict.fromkeys(lists))


def _describe_run(result: "RunResult") -> dict[str, str]:
    """Return the command, date and versions that the HTML report lists at its end."""
    from tuner.commands.doctor import tuner_version

    machine = result.machine
    about = {
        "command": shlex.join(["tuner", *sys.argv[1:]]),
        "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "tuner": tuner_version(),
        "Triton": machine.triton_version,
        "torch": machine.torch_version,
    }
    if machine.gpu_name:
        about["GPU"] = machine.gpu_name
        about["driver"] = machine.driver_version
    return about
