"""The commands that use stored winners. Anything heavy is imported inside a command."""

import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError, RunError
from tuner.cli.options import Arguments, Json, Kernel, Script, open_console, tell, write_text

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


class Format(StrEnum):
    CONFIGS = "configs"
    PATCH = "patch"
    JSON = "json"
    CSV = "csv"
    VLLM = "vllm"
    SGLANG = "sglang"


def execute(
    script: Script,
    arguments: Arguments = None,
    results: Results = None,
    fallback: Annotated[Fallback, typer.Option(help="For an autotuner with no winner.")] = Fallback.SCRIPT,
) -> None:
    """Run a script with the stored winners."""
    from collectors.capture import find_script
    from tuner.deploy import apply

    raise typer.Exit(apply.execute(find_script(script, tuple(arguments or ())), results, fallback.value))


def show(results: Results = None, kernel: Kernel = None, gpu: OneGpu = None, as_json: Json = False) -> None:
    """List the stored winners."""
    from tuner.cli.display import show_winners
    from tuner.deploy import export as exporting

    winners = _chosen(results, kernel, gpu)
    if as_json:
        print(exporting.as_json(winners), end="")
    else:
        show_winners(winners, open_console(as_json))


def export(
    kind: Annotated[Format, typer.Option("--format")] = Format.CONFIGS,
    out: Annotated[Path | None, typer.Option(help="A file, or for vllm and sglang a folder.")] = None,
    results: Results = None,
    kernel: Kernel = None,
    gpu: OneGpu = None,
) -> None:
    """Write the stored winners for use elsewhere."""
    from tuner.deploy import export as exporting
    from tuner.deploy.moe import as_moe_files
    from tuner.deploy.patch import as_patch

    if not (winners := _chosen(results, kernel, gpu)):
        raise InputError("there is no such winner to export. `tuner show` lists those that are stored.")
    if replayed := sum(not each.device_name for each in winners):
        tell(f"{replayed} of these winners come from a replay, and were not checked on a GPU.")
    if kind in (Format.VLLM, Format.SGLANG):
        for name, text in as_moe_files(winners, kind.value).items():
            write_text(path := (out or Path()) / name, text)
            print(path)
        return
    writers = {
        Format.CONFIGS: exporting.as_configs,
        Format.JSON: exporting.as_json,
        Format.CSV: exporting.as_csv,
    }
    if not (text := writers[kind](winners) if kind in writers else as_patch(winners, tell)):
        raise RunError("there is nothing to patch.")
    if out:
        write_text(out, text)
    else:
        sys.stdout.buffer.write(text.encode())


COMMANDS: dict[str, Callable[..., None]] = {"exec": execute, "show": show, "export": export}


def _chosen(results: Path | None, kernel: str | None, gpu: str | None) -> "list[Winner]":
    from collectors.files.specs import read_gpu
    from tuner.deploy.export import read_winners

    winners = [each for each in read_winners(results) if kernel in (None, each.kernel)]
    name = gpu if gpu is None or any(each.gpu == gpu for each in winners) else read_gpu(gpu).name
    return [each for each in winners if name in (None, each.gpu)]
