"""Assembles the `tuner` command, and turns errors into one line of text and an exit status.

The status is 0 for success, 1 if the work failed, and 2 for bad usage or input. Every command's module is
imported here, so each imports anything heavy only inside its functions. That keeps `--help` instant.
"""

import gc
import os
import sys
from typing import Annotated, Any

import typer

from collectors import logs
from collectors.errors import InputError, RunError
from hardware_specs import SpecError
from tuner.cli import (
    check,
    data,
    doctor,
    help_page,
    inference,
    moe,
    operators,
    optimize,
    predict,
    run,
    winners,
)
from tuner.cli.command_line import MODULE_PREFIX, count_tuner_words
from tuner.cli.output import tell

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
ALLOCATIONS_PER_COLLECTION = 50_000
"""The garbage collector's threshold. At Python's own, a short command keeps sifting all that it imports."""

COMMANDS_BY_JOB: dict[str, dict[str, Any]] = {
    "Speed up a program on a GPU, and ship the result": {
        "run": run.run,
        "exec": winners.execute,
        "show": winners.show,
        "pick": winners.pick,
        "export": winners.export,
        "moe": moe.moe,
    },
    "Predict and check kernels, with no GPU": {
        "predict": predict.predict,
        "explain": predict.explain,
        "rank": predict.rank,
        "check": check.check,
    },
    "Choose GPUs for a language model, with no GPU": {
        "model": inference.model,
        "compare": inference.compare,
        "ops": operators.ops,
        "headroom": operators.headroom,
        "gpus": predict.gpus,
    },
    "Work with kernels that a language model writes": {
        "optimize": optimize.optimize,
        "suite": optimize.suite,
        "mcp": optimize.mcp,
    },
    "Fit the predictor to your own GPUs and kernels": {
        "calibrate": data.calibrate,
        "collect": data.collect,
        "import": data.import_files,
        "train": data.train,
        "evaluate": data.evaluate,
    },
    "Find out why something does not work": {"doctor": doctor.doctor},
}
"""Every command by its name, under its heading in `tuner --help`."""

app = typer.Typer(
    cls=help_page.Overview,
    help="Tune GPU kernels with few measurements, and predict their time on GPUs that you do not have.",
    epilog="To start, give it a script that launches your kernels:\n  tuner run SCRIPT\n\n"
    "`tuner COMMAND --help` explains a command and its options.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _job, _commands in COMMANDS_BY_JOB.items():
    for _name, _command in _commands.items():
        app.command(_name, cls=help_page.Command, rich_help_panel=_job)(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from tuner.commands.doctor import tuner_version

        print(tuner_version())
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Log each step. Every command takes it.")
    ] = False,
) -> None:
    if verbose:
        os.environ[logs.VARIABLE] = "1"  # A variable, so that child processes log too.
    logs.configure_logging()


def main() -> None:
    """Run the command that `sys.argv` names, and exit."""
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    words = _with_module_as_script(sys.argv[1:])
    words = _with_verbose_first(words)
    try:
        try:
            app(words, prog_name="tuner")
        finally:
            sys.stdout.flush()  # Here, a full disk or a closed pipe can still be reported.
    except OSError as error:
        _discard_standard_output()
        place = error.filename or "the output, or a temporary file"
        cure = "Check the permissions and the free space there."
        tell(f"tuner: cannot use {place}: {error.strerror or error}. {cure}")
        sys.exit(EXIT_FAILED)
    except (InputError, SpecError, RunError) as error:
        tell(f"tuner: {error}")
        sys.exit(EXIT_FAILED if isinstance(error, RunError) else EXIT_BAD_INPUT)


def _discard_standard_output() -> None:
    """Point standard output at the null device, or Python would retry the unwritten text as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _with_module_as_script(words: list[str]) -> list[str]:
    """Turn `-m NAME` into the single argument that names a script, so that every command takes a module.

    `run -m pkg --budget 5 -- x` becomes `run --budget 5 -- "-m pkg" x`. After `--`, the parser does not take
    the new word for an option.
    """
    end = count_tuner_words(words)
    tuner_words = words[:end]
    script_words = words[end + 1 :]
    if "-m" not in tuner_words[:-1]:
        return words
    flag_index = tuner_words.index("-m")
    module = tuner_words[flag_index + 1]
    del tuner_words[flag_index : flag_index + 2]
    return [*tuner_words, "--", MODULE_PREFIX + module, *script_words]


def _with_verbose_first(words: list[str]) -> list[str]:
    """Move `--verbose` ahead of the command's name, where the option is declared."""
    end = count_tuner_words(words)
    flags = [word for word in words[:end] if word == "--verbose"]
    other_words = [word for word in words[:end] if word != "--verbose"]
    return [*flags, *other_words, *words[end:]]
