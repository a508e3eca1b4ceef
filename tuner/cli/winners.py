"""The commands that use stored winners. Anything heavy is imported inside a command."""

import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError
from collectors.io.atomic_write import check_writable
from tuner.cli.options import (
    Arguments,
    Gpu,
    Json,
    KernelName,
    ScriptPath,
    finish,
    open_console,
    tell,
    tell_of_fake_gpu,
    write_text,
)

if TYPE_CHECKING:
    from tuner.winners.tuned import Tuned

Results = Annotated[
    Path | None,
    typer.Option(
        "--from", metavar="RESULTS", help="A .tuner folder, exported JSON or a run's. Default: ./.tuner"
    ),
]
OneGpu = Annotated[str | None, typer.Option(help="Keep only this GPU's winners.")]
Exact = Annotated[bool, typer.Option("--exact", help="Use no rule: only calls that were tuned are served.")]


class Fallback(StrEnum):
    SCRIPT = "script"
    PREDICTED = "predicted"


def execute(
    script: ScriptPath,
    arguments: Arguments = None,
    results: Results = None,
    fallback: Annotated[Fallback, typer.Option(help="For an autotuner with no winner.")] = Fallback.SCRIPT,
    exact: Exact = False,
    stats: Annotated[bool, typer.Option("--stats", help="Report each kernel's hits and misses.")] = False,
    misses: Annotated[
        Path | None,
        typer.Option("--save-misses", metavar="FILE", help="Add them to a file for `run --misses`."),
    ] = None,
) -> None:
    """Run a script with the stored winners and rules."""
    from collectors.capture.find_script import find_script
    from tuner.serving import execute as executing
    from tuner.store.misses import read_misses, save_misses, summed

    recipe = find_script(script, tuple(arguments or ()))
    if misses:
        check_writable(misses, "--save-misses")
        read_misses(misses, optional=True)
    status, tallies = executing.execute(recipe, results, fallback.value, exact, stats or bool(misses))
    if misses:
        save_misses(misses, tallies)
    if stats:
        from tuner.cli.display_serving import show_tallies

        show_tallies(summed(tallies), open_console(True))
    raise typer.Exit(status)


def pick(
    script: ScriptPath,
    gpu: Gpu,
    arguments: Arguments = None,
    results: Results = None,
    kernel: KernelName = None,
    exact: Exact = False,
    as_json: Json = False,
) -> None:
    """Show what serving would launch for each of a script's calls, and why."""
    from tuner.cli.display_serving import show_picks
    from tuner.commands import pick as picking

    answer = picking.pick(script, gpu, arguments or (), kernel, results, exact)
    for warning in answer.warnings:
        tell(warning)
    tell_of_fake_gpu()
    show_picks(answer, open_console(as_json))
    finish(as_json and answer, True)


def show(
    results: Results = None, kernel: KernelName = None, gpu: OneGpu = None, as_json: Json = False
) -> None:
    """List the stored winners and rules."""
    from tuner.cli.display import show_winners
    from tuner.cli.display_serving import show_rules
    from tuner.store.winners import as_json as json_text

    tuned = _chosen(results, kernel, gpu)
    if as_json:
        print(json_text(tuned.winners, tuned.rules), end="")
    else:
        show_winners(tuned.winners, open_console(as_json))
        show_rules(tuned.rules, open_console(as_json))


def export(
    kind: Annotated[
        str, typer.Option("--format", help="configs, python, patch, json, csv, vllm or sglang.")
    ] = "configs",
    out: Annotated[Path | None, typer.Option(help="A file, or for vllm and sglang a folder.")] = None,
    results: Results = None,
    kernel: KernelName = None,
    gpu: OneGpu = None,
) -> None:
    """Write the stored winners for use elsewhere."""
    from tuner.export.formats import FORMATS, RECORDS
    from tuner.export.moe_engines import find_engine
    from tuner.export.moe_folder import MoeFolder
    from tuner.store.winners import outdated_notice
    from tuner.winners.tuned import is_outdated

    if kind not in FORMATS:
        raise InputError(f"--format is {kind!r}. Give one of: {', '.join(FORMATS)}.")
    tuned = _chosen(results, kernel, gpu)
    if kind not in RECORDS and (notice := outdated_notice(tuned)):
        tuned = tuned.where(lambda result: not is_outdated(result))
        if not tuned.winners:
            raise InputError(notice)
        tell(notice)
    if not tuned.winners:
        raise InputError("there is no such winner to export. `tuner show` lists those that are stored.")
    if replayed := sum(not winner.device_name for winner in tuned.winners):
        tell(f"{replayed} of these winners come from a replay, and were not checked on a GPU.")
    if not isinstance(text := FORMATS[kind](tuned, tell), str):
        print(*MoeFolder(out or Path(), find_engine(kind)).write(text), sep="\n")
    elif out:
        write_text(out, text)
    else:
        sys.stdout.buffer.write(text.encode())


COMMANDS: dict[str, Callable[..., None]] = {"exec": execute, "pick": pick, "show": show, "export": export}


def _chosen(results: Path | None, kernel: str | None, gpu: str | None) -> "Tuned":
    from collectors.io.specs import read_gpu
    from tuner.store.winners import read_tuned

    tuned = read_tuned(results).where(lambda result: kernel in (None, result.kernel))
    name = gpu if gpu is None or any(result.gpu == gpu for result in tuned.results) else read_gpu(gpu).name
    return tuned.where(lambda result: name in (None, result.gpu))
