"""The command line. Anything heavy is imported inside a command, so that `--help` is instant."""

import gc
import os
import sys
from typing import Annotated

import typer

from collectors import logs
from collectors.errors import InputError, RunError
from hardware_specs import SpecError
from tuner.cli import data, inference, moe, optimize, predict, run, winners
from tuner.cli.options import Json, finish, open_console

app = typer.Typer(
    help="Tune Triton kernels with few measurements, and predict them on GPUs that you do not have.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from tuner.commands.doctor import own_version

        print(own_version())
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Log each step. Every command takes it.")
    ] = False,
) -> None:
    if verbose:
        os.environ[logs.VARIABLE] = "1"
    logs.configure_logging()


def doctor(as_json: Json = False) -> None:
    """Report versions, the GPU, and what is missing."""
    from tuner.cli.display import plain_table
    from tuner.commands.doctor import examine

    findings, table = examine(), plain_table("", "", "")
    for finding in findings:
        table.add_row(finding.name, finding.found or ("missing" if finding.required else "-"), finding.cure)
    open_console(as_json).print(table, soft_wrap=False)
    finish(as_json and {"findings": findings}, all(finding.found for finding in findings if finding.required))


_MODULES = (optimize, moe, predict, inference, winners, data)
_COMMANDS = {name: command for module in _MODULES for name, command in module.COMMANDS.items()}
for _name, _command in {"run": run.run, **_COMMANDS, "doctor": doctor}.items():
    app.command(_name)(_command)


def _with_module_as_script(words: list[str]) -> list[str]:
    """`-m NAME` becomes the one argument that names a script, so that every command takes it."""
    end = words.index("--") if "--" in words else len(words)
    if "-m" not in words[: max(0, end - 1)]:
        return words
    at = words.index("-m")
    return [*words[:at], *words[at + 2 : end], "--", f"-m {words[at + 1]}", *words[end + 1 :]]


def _verbose_first(words: list[str]) -> list[str]:
    """Moves `--verbose` ahead of the command's name, where the option is declared."""
    end = words.index("--") if "--" in words else len(words)
    return [*sorted(words[:end], key="--verbose".__ne__), *words[end:]]


def main() -> None:
    gc.set_threshold(50_000)  # A short command would otherwise keep sifting all that it imports.
    try:
        try:
            app(_verbose_first(_with_module_as_script(sys.argv[1:])), prog_name="tuner")
        finally:
            sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python would try what is left there again.
        place = error.filename or "the output, or a temporary file"
        cure = "Check the permissions and the free space there."
        typer.echo(f"tuner: cannot use {place}: {error.strerror or error}. {cure}", err=True)
        sys.exit(1)
    except (InputError, SpecError, RunError) as error:
        typer.echo(f"tuner: {error}", err=True)
        sys.exit(1 if isinstance(error, RunError) else 2)
