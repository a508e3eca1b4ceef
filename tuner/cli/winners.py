"""The commands that use what `tuner run` has stored: `tuner exec`, `pick`, `show` and `export`.

A winner is the best configuration for one exact call of a kernel. A rule chooses a configuration by a call's
sizes, for calls that were never tuned. To serve a call is to launch it in such a configuration, and a call
that gets none is a miss. Anything heavy is imported inside a command.
"""

import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError
from collectors.io.atomic_write import check_writable
from tuner.cli import next_steps
from tuner.cli.command_line import ScriptCall
from tuner.cli.options import Arguments, Gpu, Json, KernelName, ScriptPath, named_gpu
from tuner.cli.output import finish, open_terminal, suggest, tell, tell_warnings, write_text

if TYPE_CHECKING:
    from tuner.winners.tuned import Tuned

RESULTS_HELP = "Read a .tuner folder, or JSON from `export` or `run`. Default: ./.tuner."
Results = Annotated[Path | None, typer.Option("--from", metavar="RESULTS", help=RESULTS_HELP)]
GpuFilter = Annotated[str | None, typer.Option(help="Keep only this GPU's winners.")]
Exact = Annotated[
    bool, typer.Option("--exact", help="Use no rule, so that calls at other sizes run untuned.")
]


class Fallback(StrEnum):
    """A value of `--fallback`: an autotuner with no winner times its list as usual, or takes a forecast."""

    SCRIPT = "script"
    PREDICTED = "predicted"


def execute(
    *,
    script: ScriptPath,
    arguments: Arguments = None,
    results: Results = None,
    fallback: Annotated[
        Fallback,
        typer.Option(
            help="An autotuner with no winner times its list (script), or takes the predicted best."
        ),
    ] = Fallback.SCRIPT,
    exact: Exact = False,
    stats: Annotated[
        bool,
        typer.Option("--stats", help="At the end, say how many calls ran tuned, and why others did not."),
    ] = False,
    misses: Annotated[
        Path | None,
        typer.Option(
            "--save-misses",
            metavar="FILE",
            help="Add the calls that ran untuned to a file, for `run --misses`.",
        ),
    ] = None,
) -> None:
    """Run a script with its tuned kernels.

    The script runs as under Python, and needs no edit. A call of a kernel gets the winner that `tuner run`
    stored for it. At other sizes it gets the choice of a rule, if there is one, and otherwise runs untuned.

    For example:
      tuner exec train.py --stats -- --batch 32
    """
    from collectors.capture.find_script import find_script
    from tuner.serving.execute import NoGpu
    from tuner.serving.execute import execute as execute_served
    from tuner.store.misses import merge_stats, read_misses, save_misses

    program = find_script(script, tuple(arguments or ()))
    if misses:  # Refuse a file that is unwritable or damaged now, and not after the script has run.
        check_writable(misses, "--save-misses")
        read_misses(misses, optional=True)
    counts_calls = stats or bool(misses)
    call = ScriptCall(script, arguments or ())
    try:
        exit_status, call_stats = execute_served(program, results, fallback.value, exact, counts_calls)
    except NoGpu as error:
        from tuner.target import DEFAULT_GPU

        tell(f"tuner: {error}")
        suggest(next_steps.instead_of_exec(call, DEFAULT_GPU), to_stderr=True)
        raise typer.Exit(1) from None
    if misses:
        save_misses(misses, call_stats)
    if stats:
        from tuner.cli.display_serving import show_call_stats

        show_call_stats(merge_stats(call_stats), open_terminal(to_stderr=True))
        suggest(next_steps.after_exec(call_stats, call, misses), to_stderr=True)
    raise typer.Exit(exit_status)


def pick(
    *,
    script: ScriptPath,
    gpu: Gpu,
    arguments: Arguments = None,
    results: Results = None,
    kernel: KernelName = None,
    exact: Exact = False,
    as_json: Json = False,
) -> None:
    """Show which configuration each call would get, and why.

    This is a dry run of `tuner exec`. It needs no GPU, and measures nothing.

    For example:
      tuner pick train.py --gpu H100 -- --batch 48
    """
    from tuner.cli.display_serving import show_picks
    from tuner.commands.pick import pick as pick_configs

    answer = pick_configs(script, gpu, arguments or (), kernel, results, exact)
    show_picks(answer, open_terminal(as_json))
    tell_warnings([answer])
    finish(answer, as_json, next_steps.after_pick(answer, ScriptCall(script, arguments or ())))


def show(
    *, results: Results = None, kernel: KernelName = None, gpu: GpuFilter = None, as_json: Json = False
) -> None:
    """List the stored results of tuning.

    A winner is the best configuration for one call of a kernel. A rule chooses a configuration for sizes that
    were not measured.
    """
    from tuner.cli.display_serving import show_rules, show_winners
    from tuner.store.winners import as_json as json_text

    tuned = _read_filtered([results], kernel, gpu)
    if as_json:
        print(json_text(tuned.winners, tuned.rules), end="")
    else:
        terminal = open_terminal(as_json)
        show_winners(tuned.winners, terminal)
        show_rules(tuned.rules, terminal)
        suggest(next_steps.after_show(tuned))


def export(
    *,
    format_name: Annotated[
        str,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="configs, python, module, patch, inductor, json, csv, vllm or sglang.",
        ),
    ] = "configs",
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For vllm and sglang, a folder. Default: standard output."),
    ] = None,
    results: Annotated[
        list[Path] | None, typer.Option("--from", metavar="RESULTS", help=f"{RESULTS_HELP} May be repeated.")
    ] = None,
    kernel: KernelName = None,
    gpu: GpuFilter = None,
) -> None:
    """Write the results as a patch, as Python, or as data.

    The formats patch, configs, python, module and inductor give code that runs without tuner: a diff of your
    source, lists for `triton.autotune`, functions that choose by size, a decorator that chooses by GPU and
    size, and a table for `torch.compile`. json is for --from, csv is for a spreadsheet, and vllm and sglang
    are those engines' MoE files.

    For example:
      tuner export --format patch --out tuned.patch
    """
    from tuner.export.formats import FORMATS, RECORDS, WITH_PREDICTIONS
    from tuner.export.moe_engines import find_engine
    from tuner.export.moe_folder import MoeFolder

    if format_name not in FORMATS:
        raise InputError(f"--format is {format_name!r}. Give one of: {', '.join(FORMATS)}.")
    tuned = _read_filtered(results or [None], kernel, gpu)
    if format_name not in RECORDS:  # A format that only lists results may keep those unfit to run.
        tuned = _without_outdated(tuned)
    if tuned.predicted and not tuned.winners and format_name != WITH_PREDICTIONS:
        raise InputError(f"these picks are predictions, which only --format {WITH_PREDICTIONS} exports.")
    if not (tuned.winners or tuned.predicted):
        raise InputError("there is no such winner to export. `tuner show` lists those that are stored.")
    replayed = sum(not winner.device_name for winner in tuned.winners)
    if replayed:
        tell(f"{replayed} of these winners come from a replay, and were not checked on a GPU.")

    exported = FORMATS[format_name](tuned, tell)
    if not isinstance(exported, str):  # vLLM and SGLang read a folder, so this is several files' texts.
        paths = MoeFolder(out or Path(), find_engine(format_name)).write(exported)
        print(*paths, sep="\n")
    elif out:
        write_text(out, exported)
        tell(f"Wrote {out}.")
    else:
        sys.stdout.buffer.write(exported.encode())
    sys.stdout.flush()
    suggest(next_steps.after_export(format_name, out), to_stderr=True)


def _read_filtered(results: Sequence[Path | None], kernel: str | None, gpu: str | None) -> "Tuned":
    """Read the winners and rules that `--from` names, and keep those that match `--kernel` and `--gpu`."""
    from tuner.store.winners import read_tuned
    from tuner.winners.tuned import Tuned

    tuned = Tuned.joined([read_tuned(path) for path in results])
    if kernel is not None:
        tuned = tuned.where(lambda result: result.kernel == kernel)
    if gpu is not None:
        # A stored name is taken as it is, because its GPU may have no spec file on this machine.
        is_stored_name = any(result.gpu == gpu for result in (*tuned.results, *tuned.predicted))
        gpu_name = gpu if is_stored_name else named_gpu(gpu).name
        tuned = tuned.where(lambda result: result.gpu == gpu_name)
    return tuned


def _without_outdated(tuned: "Tuned") -> "Tuned":
    """Drop the results that passed only an older release's weaker check, and tell the user so."""
    from tuner.store.winners import outdated_notice
    from tuner.winners.tuned import is_outdated

    notice = outdated_notice(tuned)
    if not notice:
        return tuned
    current = tuned.where(lambda result: not is_outdated(result))
    if not (current.winners or current.predicted):
        raise InputError(notice)
    tell(notice)
    return current
