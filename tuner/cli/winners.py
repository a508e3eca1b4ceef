"""The commands that use stored winners. Anything heavy is imported inside a command."""

import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError
from tuner.cli.options import Arguments, Json, KernelName, ScriptPath, open_console, tell, write_text

if TYPE_CHECKING:
    from collectors.winner import Winner

Results = Annotated[
    Path | None,
    typer.Option("--from", metavar="RESULTS", help="A .tuner folder, or exported JSON. Default: ./.tuner"),
]
OneGpu = Annotated[str | None, typer.Option(help="Keep only this GPU's winners.")]


class Fallback(StrEnum):
    SCRIPT = "script"
    PREDICTED = "predicted"


def execute(
    script: ScriptPath,
    arguments: Arguments = None,
    results: Results = None,
    fallback: Annotated[Fallback, typer.Option(help="For an autotuner with no winner.")] = Fallback.SCRIPT,
) -> None:
    """Run a script with the stored winners."""
    from collectors.capture.find_script import find_script
    from tuner.serving import apply

    raise typer.Exit(apply.execute(find_script(script, tuple(arguments or ())), results, fallback.value))


def show(
    results: Results = None, kernel: KernelName = None, gpu: OneGpu = None, as_json: Json = False
) -> None:
    """List the stored winners."""
    from tuner.cli.display import show_winners
    from tuner.export.formats import FORMATS

    winners = _chosen(results, kernel, gpu)
    if as_json:
        print(FORMATS["json"](winners, tell), end="")
    else:
        show_winners(winners, open_console(as_json))


def export(
    kind: Annotated[
        str, typer.Option("--format", help="configs, patch, json, csv, vllm or sglang.")
    ] = "configs",
    out: Annotated[Path | None, typer.Option(help="A file, or for vllm and sglang a folder.")] = None,
    results: Results = None,
    kernel: KernelName = None,
    gpu: OneGpu = None,
) -> None:
    """Write the stored winners for use elsewhere."""
    from tuner.export.formats import FORMATS

    if kind not in FORMATS:
        raise InputError(f"--format is {kind!r}. Give one of: {', '.join(FORMATS)}.")
    if not (winners := _chosen(results, kernel, gpu)):
        raise InputError("there is no such winner to export. `tuner show` lists those that are stored.")
    if replayed := sum(not winner.device_name for winner in winners):
        tell(f"{replayed} of these winners come from a replay, and were not checked on a GPU.")
    if not isinstance(text := FORMATS[kind](winners, tell), str):
        for name, content in text.items():
            write_text(path := (out or Path()) / name, content)
            print(path)
    elif out:
        write_text(out, text)
    else:
        sys.stdout.buffer.write(text.encode())


COMMANDS: dict[str, Callable[..., None]] = {"exec": execute, "show": show, "export": export}


def _chosen(results: Path | None, kernel: str | None, gpu: str | None) -> "list[Winner]":
    from collectors.io.specs import read_gpu
    from tuner.store.winners import read_winners

    winners = [winner for winner in read_winners(results) if kernel in (None, winner.kernel)]
    name = gpu if gpu is None or any(winner.gpu == gpu for winner in winners) else read_gpu(gpu).name
    return [winner for winner in winners if name in (None, winner.gpu)]
