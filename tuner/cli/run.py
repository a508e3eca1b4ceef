"""The command that tunes. Anything heavy is imported inside it."""

import math
import shlex
import sys
from contextlib import closing
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError, RunError
from collectors.io.atomic_write import check_writable
from surrogate.llm.settings import LlmSettings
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
    finish,
    open_console,
    parse_devices,
    single_threaded_blas,
    tell_of_fake_gpu,
    write_text,
)
from tuner.tuning.ranges import expand_ranges
from tuner.tuning.request import RunRequest

if TYPE_CHECKING:
    from tuner.results import RunResult


class Objective(StrEnum):
    TIME = "time"
    ENERGY = "energy"


class TimingMethod(StrEnum):
    COLD = "cold"
    WARM = "warm"
    GRAPH = "graph"


@with_llm_options()
def run(
    script: ScriptPath,
    arguments: Arguments = None,
    budget: Annotated[
        int,
        typer.Option(
            min=0, help="The most configurations to run for each launch, or with --range, each kernel."
        ),
    ] = 50,
    total_budget: Annotated[int | None, typer.Option(min=1, help="The most over all launches.")] = None,
    time_limit: Annotated[
        float | None, typer.Option(min=1, metavar="SECONDS", help="For the whole run.")
    ] = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option("--args", metavar="'A B'", help="A list of arguments; may be repeated."),
    ] = None,
    ranges: Annotated[
        list[str] | None,
        typer.Option("--range", metavar="NAME=1..8192", help="Tune for any {NAME} in the arguments."),
    ] = None,
    misses: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tune the calls that `exec --save-misses` saved.")
    ] = None,
    kernel: KernelName = None,
    space: SpaceValues = None,
    constraint: Annotated[
        list[str] | None, typer.Option(metavar="'A*B<=4096'", help="On the parameters.")
    ] = None,
    bitwise: Annotated[
        bool, typer.Option("--bitwise", help="Accept only configurations that give the script's own bits.")
    ] = False,
    objective: Annotated[Objective, typer.Option(help="What to minimise.")] = Objective.TIME,
    timing: Annotated[TimingMethod | None, typer.Option(help="Default: cold, with L2 flushed.")] = None,
    cover: Annotated[
        float | None,
        typer.Option(min=0, metavar="PERCENT", help="Find the fewest that lose at most this on all shapes."),
    ] = None,
    gpu: Annotated[str | None, typer.Option(help=GPU_HELP)] = None,
    devices: Devices = None,
    ray: Ray = None,
    replay: Annotated[
        list[Path] | None, typer.Option(metavar="TABLE.csv", help="Recorded times, in place of a GPU.")
    ] = None,
    earlier: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="RESULTS", help="Seed with a .tuner folder, or a run's JSON."),
    ] = None,
    decisions: Annotated[
        Path | None, typer.Option(metavar="FILE.jsonl", help="Log each decision and why.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write a page with charts.")] = None,
    t4: Annotated[
        Path | None, typer.Option(metavar="OUT.json", help="Write the trials in the T4 format.")
    ] = None,
    seed: Annotated[int, typer.Option(help="For the search and the script's random data.")] = 0,
    model: ModelFile = None,
    llm: LlmSettings | None = None,
    as_json: Json = False,
) -> None:
    """Find the fastest configuration of each kernel that a script launches."""
    with single_threaded_blas():
        from collectors.process.worker import ForkServer
        from tuner.space.overrides import parse_overrides
        from tuner.store.misses import read_misses

    missed = read_misses(misses) if misses else ()
    argument_lists = _argument_lists(shapes or [], tuple(arguments or ()))
    if missed and not (shapes or arguments):
        argument_lists = tuple(dict.fromkeys(tally.arguments for tally in missed))
    request = RunRequest(
        script=script,
        argument_lists=expand_ranges(ranges, argument_lists) if ranges else argument_lists,
        ranged=bool(ranges),
        missed=missed,
        kernel=kernel,
        seed=seed,
        overrides=parse_overrides(space or ()),
        constraints=tuple(constraint or ()),
        objective=objective.value,
        timing=timing.value if timing else None,
        cover_pct=cover,
        bitwise=bitwise,
        budget=budget,
        total_budget=total_budget,
        time_limit_s=time_limit or math.inf,
        gpu=gpu,
        devices=parse_devices(devices),
        ray=ray,
        replay=tuple(replay or ()),
        model=model,
        earlier=tuple(earlier or ()),
        llm=llm,
    )
    for path, flag in ((report, "--report"), (decisions, "--decisions"), (t4, "--t4")):
        if path:
            check_writable(path, flag)
    with closing(ForkServer()) as fork_server:  # It imports torch while this process imports the rest.
        with single_threaded_blas():
            from tuner.cli.display import show_run
            from tuner.cli.progress import Progress
            from tuner.tuning import run as running

        console = open_console(as_json)
        with closing(Progress(console, keep_decisions=bool(decisions))) as progress:
            try:
                result = running.run(request, progress, fork_server)
            except KeyboardInterrupt:
                raise RunError("interrupted. Every measurement is saved; the same command resumes.") from None
    show_run(result, console)
    if result.mode == "predicted":
        tell_of_fake_gpu()
    finish(result if as_json else None, True)  # First, so that a failure to write cannot cost it.
    if decisions:
        write_text(decisions, "".join(progress.decisions))
    if t4:
        from tuner.export.t4 import as_t4

        write_text(t4, as_t4(result))
    if report:
        from tuner.report.page import render

        write_text(report, render(result, _about(result)))
    broken = any(kernel.baseline_failed for kernel in result.kernels)
    finish(None, any(kernel.best for kernel in result.kernels) and not broken)


def _about(result: "RunResult") -> dict[str, str]:
    from tuner.commands.doctor import own_version

    machine = result.machine
    return {
        "command": shlex.join(["tuner", *sys.argv[1:]]),
        "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "tuner": own_version(),
        "Triton": machine.triton_version,
        "torch": machine.torch_version,
        **({"GPU": machine.gpu_name, "driver": machine.driver_version} if machine.gpu_name else {}),
    }


def _argument_lists(shapes: list[str], common: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    """Split each `--args`, and append the `common` arguments that follow `--`."""
    try:
        return tuple(dict.fromkeys((*shlex.split(shape), *common) for shape in shapes or [""]))
    except ValueError as error:
        raise InputError(f"cannot split --args: {error}. Quote it as a shell would.") from None
