"""The commands that judge a script without its GPU: `tuner predict`, `rank`, `explain` and `gpus`.

The script runs against a fake GPU, which records its kernel launches and executes none. A configuration is
one choice of a kernel's block sizes and compiler options. `tuner.commands.predict.api` does the work, and
gives an answer for each GPU. Anything heavy is imported inside a command.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from collectors.errors import InputError
from hardware_specs import list_gpus
from surrogate.llm.settings import LlmSettings
from tuner.cli import next_steps
from tuner.cli.command_line import ScriptCall
from tuner.cli.llm_options import with_llm_options
from tuner.cli.options import (
    Arguments,
    Changes,
    Gpu,
    Gpus,
    Json,
    KernelName,
    ModelFile,
    ScriptPath,
    named_gpu,
    split_gpus,
)
from tuner.cli.output import document_for_gpus, finish, open_terminal, tell, tell_warnings

if TYPE_CHECKING:
    from tuner.commands.predict.answers import Answer, ScriptAnswer
    from tuner.commands.rank.implementations import RankRequest


def predict(
    *,
    script: ScriptPath,
    gpu: Gpus,
    arguments: Arguments = None,
    kernel: KernelName = None,
    config: Changes = None,
    results: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="RESULTS",
            help="Correct the prediction with times from any GPU: a .tuner folder, or a run's JSON.",
        ),
    ] = None,
    step: Annotated[
        bool,
        typer.Option(
            "--all", help="Predict one whole training step: its time, peak memory and wasteful sizes."
        ),
    ] = False,
    model: ModelFile = None,
    as_json: Json = False,
) -> None:
    """Predict the time of a script's kernels on any GPU.

    The script runs on the CPU, with its kernels skipped. Each kernel is predicted in the script's own
    configuration. PyTorch's operators are predicted too, except those that only feed a check such as
    `assert_close`.

    For example:
      tuner predict matmul.py --gpu H100,MI300X -- 4096 4096 4096
    """
    from tuner.cli.display_answers import show_predictions
    from tuner.commands.predict import api

    changes = _parse_changes(config or ())
    gpu_names = split_gpus(gpu)
    answers = [
        api.predict(
            script,
            gpu_name,
            arguments=arguments or (),
            kernel=kernel,
            config=changes,
            results=results,
            model=model,
            step=step,
        )
        for gpu_name in gpu_names
    ]
    show_predictions(answers, open_terminal(as_json))
    steps = next_steps.after_predict(answers, ScriptCall(script, arguments or ()), gpu_names[0])
    _finish_answers(answers, as_json, steps, succeeded=any(map(_has_a_time, answers)))


def _has_a_time(answer: "ScriptAnswer") -> bool:
    """Return whether any kernel was predicted, or in a script that has none, any of PyTorch's operators."""
    return any(prediction.time_us for prediction in answer.kernels or answer.operators)


@with_llm_options()
def rank(
    *,
    script: ScriptPath,
    gpu: Gpu,
    arguments: Arguments = None,
    kernel: KernelName = None,
    candidates: Annotated[
        Path | None,
        typer.Option(
            metavar="CONFIGS.csv", help="Rank this table's rows. Default: all that `run` would consider."
        ),
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many to show. JSON has them all.")] = 10,
    compile_s: Annotated[
        float,
        typer.Option(
            "--compile-seconds",
            min=0,
            help="CPU time for compiling the leaders, which sharpens their predictions.",
        ),
    ] = 40,
    budget: Annotated[
        int, typer.Option(min=0, help="With several scripts, measure this many on the GPU.")
    ] = 0,
    reference: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A trusted script, whose outputs the others must match."),
    ] = None,
    model: ModelFile = None,
    llm: LlmSettings | None = None,
    as_json: Json = False,
) -> None:
    """Order configurations, or whole scripts, by predicted time.

    Given one script, it ranks each kernel's configurations. Given several scripts that do the same job, it
    ranks the scripts, and with --reference checks their outputs.

    For example:
      tuner rank matmul.py --gpu H100
      tuner rank a.py b.py c.py --reference torch_version.py --gpu H100
    """
    from tuner.cli.display_answers import show_ranking
    from tuner.commands.predict import api

    further_scripts, script_arguments = _split_off_scripts(arguments or [])
    ranks_whole_scripts = further_scripts or reference or budget
    if ranks_whole_scripts:
        from tuner.commands.rank.implementations import RankRequest

        if kernel or candidates:
            raise InputError("--kernel and --candidates rank configurations of one script. Drop them.")
        request = RankRequest(
            paths=(script, *further_scripts),
            gpu=named_gpu(gpu),
            arguments=script_arguments,
            reference=reference,
            budget=budget,
            model=model,
        )
        _rank_whole_scripts(request, llm, as_json)
        return
    if llm:
        raise InputError("--llm ranks whole scripts. For one script's configurations, use `tuner run --llm`.")
    answer = api.rank(
        script,
        gpu,
        arguments=script_arguments,
        kernel=kernel,
        candidates=candidates,
        compile_s=compile_s,
        model=model,
    )
    show_ranking(answer, open_terminal(as_json), top)
    steps = next_steps.after_rank(answer, ScriptCall(script, script_arguments))
    _finish_answers([answer], as_json, steps, succeeded=True)


def _rank_whole_scripts(request: "RankRequest", llm: LlmSettings | None, as_json: bool) -> None:
    from surrogate.llm.client import Client
    from surrogate.llm.forecaster import Forecaster
    from tuner.cli.display_answers import show_implementations
    from tuner.commands.rank.implementations import rank_implementations

    client = Client(llm, tell) if llm else None
    ranking = rank_implementations(request, Forecaster.of(client))
    if client:
        ranking = replace(ranking, llm=client.spend)
    show_implementations(ranking, open_terminal(as_json))
    steps = next_steps.after_ranking_scripts(ranking, request.arguments)
    finish(ranking, as_json, steps, succeeded=ranking.implementations[0].status == "ok")


def _split_off_scripts(words: Sequence[str]) -> tuple[list[Path], tuple[str, ...]]:
    """Separate any further scripts to rank from the scripts' arguments.

    For `rank a.py b.py -- x.py`, the parser gives `b.py x.py` as one list. Only `sys.argv` still shows where
    the `--` was, and so that `x.py` is an argument.
    """
    count_after_dashes = 0
    if "--" in sys.argv:
        count_after_dashes = len(sys.argv) - 1 - sys.argv.index("--")
    before_dashes = words[: len(words) - count_after_dashes]
    scripts = [Path(word) for word in takewhile(lambda word: word.lower().endswith(".py"), before_dashes)]
    return scripts, tuple(words[len(scripts) :])


def explain(
    *,
    script: ScriptPath,
    gpu: Gpu,
    arguments: Arguments = None,
    kernel: KernelName = None,
    config: Changes = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Also measure on this machine's GPU, with Nsight Compute.")
    ] = False,
    model: ModelFile = None,
    as_json: Json = False,
) -> None:
    """Say what limits each kernel, and what to change.

    It shows the busiest parts of the GPU, the costliest lines of the source, and changes with their predicted
    gains.

    For example:
      tuner explain norm.py --gpu H100
    """
    from tuner.cli.display_answers import show_explanation
    from tuner.commands.predict import api

    changes = _parse_changes(config or ())
    answer = api.explain(
        script, gpu, arguments=arguments or (), kernel=kernel, config=changes, profile=profile, model=model
    )
    show_explanation(answer, open_terminal(as_json))
    steps = next_steps.after_explain(answer, ScriptCall(script, arguments or ()))
    _finish_answers([answer], as_json, steps, succeeded=any(entry.time_us for entry in answer.kernels))


def gpus(*, as_json: Json = False) -> None:
    """List the GPUs that can be predicted.

    Any of these names, the name that a driver reports, or a spec file from `tuner calibrate` can follow
    --gpu.
    """
    from tuner.cli.display_answers import show_gpus

    if not as_json:
        show_gpus(list_gpus(), open_terminal(as_json))
    finish({"gpus": list_gpus()}, as_json, next_steps.after_gpus())


def _parse_changes(options: Sequence[str]) -> dict[str, str]:
    """Read each `--config NAME=VALUE` into the text of a parameter's new value."""
    changes = {}
    for option in options:
        name, _, value = option.partition("=")
        if not name.strip() or not value.strip():
            raise InputError(f"--config {name!r} has no value. Write it as NAME=VALUE.")
        changes[name.strip()] = value.strip()
    return changes


def _finish_answers(
    answers: "Sequence[Answer[Any]]", as_json: bool, steps: Sequence[next_steps.Step], succeeded: bool
) -> None:
    """Print the warnings, and end. The JSON is the first GPU's answer, with all under `gpus` if several."""
    tell_warnings(answers)
    finish(document_for_gpus(answers), as_json, steps, succeeded)
