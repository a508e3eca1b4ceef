"""The command `tuner check`, a gate for a kernel library that needs no GPU.

`tuner.commands.check.gate` does the work. Anything heavy is imported inside the command.
"""

import math
from pathlib import Path
from typing import Annotated

import typer

from collectors.errors import InputError
from collectors.io.atomic_write import check_writable
from tuner.cli import next_steps
from tuner.cli.command_line import ScriptCall
from tuner.cli.options import Arguments, Gpus, Json, KernelName, ModelFile, ScriptPath, split_gpus
from tuner.cli.output import document_for_gpus, finish, open_terminal, tell, tell_warnings, write_text


def check(
    *,
    script: ScriptPath,
    gpu: Gpus,
    arguments: Arguments = None,
    kernel: KernelName = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="BASELINE.json", help="Save each launch's predicted time and resources."),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="BASELINE.json", help="Compare with a file from --save, and fail on what is worse."
        ),
    ] = None,
    max_slowdown: Annotated[
        float | None,
        typer.Option(min=0, metavar="PERCENT", help="The slowdown that --baseline allows. Default: 10."),
    ] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="OUT.md", help="Write a summary for a pull request.")
    ] = None,
    model: ModelFile = None,
    as_json: Json = False,
) -> None:
    """Fail if a kernel does not fit a GPU, or has become slower.

    It compiles every configuration that the script lists, for each GPU. The exit status is 1 if one does not
    compile or fit, or the script stops early. With --baseline it is also 1 if a launch is predicted to be
    slower, spills more, or is gone.

    For example:
      tuner check -m pytest --gpu H100,A100 --save baseline.json -- tests
      tuner check -m pytest --gpu H100,A100 --baseline baseline.json -- tests
    """
    from surrogate.model.ratio import MAX_SLOWDOWN_PCT
    from tuner.cli.display_check import show_verdict
    from tuner.commands.check.gate import GateRequest, run_gate
    from tuner.commands.check.markdown import as_markdown

    if max_slowdown is not None and not baseline:
        raise InputError("--max-slowdown limits a comparison. Give --baseline too, or drop it.")
    if max_slowdown and math.isnan(max_slowdown):
        raise InputError("--max-slowdown is no number. Give a percentage, such as 10.")
    if markdown:
        check_writable(markdown, "--markdown")
    request = GateRequest(
        script=script,
        gpus=split_gpus(gpu),
        arguments=tuple(arguments or ()),
        kernel=kernel,
        save=save,
        baseline=baseline,
        max_slowdown_pct=MAX_SLOWDOWN_PCT if max_slowdown is None else max_slowdown,
        model=model,
    )
    verdict = run_gate(request)
    show_verdict(verdict, open_terminal(as_json))
    if save:
        tell(f"Saved {save}." if verdict.is_complete else f"{save} is not written: it may lack launches.")
    tell_warnings(verdict.answers)
    if markdown:
        write_text(markdown, as_markdown(verdict))
    document = document_for_gpus(verdict.answers) | {
        "passed": verdict.passed,
        "failures": verdict.failures,
        "comparisons": verdict.comparisons,
        "notes": verdict.notes,
    }
    steps = next_steps.after_check(
        verdict, ScriptCall(script, request.arguments), request.gpus, save, baseline
    )
    finish(document, as_json, steps, verdict.passed)
