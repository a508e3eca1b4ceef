"""The commands that predict a script. Anything heavy is imported inside a command."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from collectors.errors import InputError
from collectors.io.json_text import to_json
from hardware_specs import list_gpus
from surrogate.llm.settings import LlmSettings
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
    finish,
    open_console,
    split_gpus,
    tell,
    tell_of_fake_gpu,
)

if TYPE_CHECKING:
    from tuner.commands.predict.answers import Answer


def predict(
    script: ScriptPath,
    gpu: Gpus,
    arguments: Arguments = None,
    kernel: KernelName = None,
    config: Changes = None,
    results: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="RESULTS", help="Correct the time by a run's: a .tuner folder, or JSON."
        ),
    ] = None,
    step: Annotated[
        bool, typer.Option("--all", help="One training step: time, peak memory and wasteful sizes.")
    ] = False,
    model: ModelFile = None,
    as_json: Json = False,
) -> None:
    """Predict a script's kernels and operators on one or more GPUs."""
    from tuner.cli import display_answers
    from tuner.commands.predict import api

    options: dict[str, Any] = {"arguments": arguments or (), "kernel": kernel, "config": _settings(config)}
    answers = [
        api.predict(script, name, results=results, model=model, step=step, **options)
        for name in split_gpus(gpu)
    ]
    display_answers.show_predictions(answers, console := open_console(as_json))
    if not config and answers[0].kernels:
        console.print("\nThese are the script's own configurations. `tuner run --gpu GPU` predicts the best.")
    timed = (kernel.time_us for answer in answers for kernel in answer.kernels or answer.operators)
    finish(_document(answers, as_json), any(timed))


@with_llm_options()
def rank(
    script: ScriptPath,
    gpu: Gpu,
    arguments: Arguments = None,
    kernel: KernelName = None,
    candidates: Annotated[
        Path | None, typer.Option(metavar="CONFIGS.csv", help="Default: the inferred space.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many to show. JSON has them all.")] = 10,
    compile_s: Annotated[
        float, typer.Option("--compile-seconds", min=0, help="Of one core, to compile beyond the first few.")
    ] = 40,
    budget: Annotated[int, typer.Option(min=0, help="Of several scripts, the most to measure.")] = 0,
    reference: Annotated[Path | None, typer.Option(metavar="FILE", help="What they must agree with.")] = None,
    model: ModelFile = None,
    llm: LlmSettings | None = None,
    as_json: Json = False,
) -> None:
    """Order a script's configurations, or several scripts, by their predicted time."""
    from tuner.cli import display_answers
    from tuner.commands.predict import api

    others, script_arguments = _split_scripts(arguments or [])
    if others or reference or budget:
        if kernel or candidates:
            raise InputError("--kernel and --candidates rank configurations of one script. Drop them.")
        from surrogate.llm.client import Client
        from surrogate.llm.forecaster import Forecaster
        from tuner.commands.rank.implementations import rank_implementations

        client = Client(llm, tell) if llm else None
        forecaster = Forecaster.of(client)
        scripts = [script, *others]
        ranking = rank_implementations(scripts, gpu, script_arguments, reference, budget, model, forecaster)
        ranking = replace(ranking, llm=client.spend if client else None)
        display_answers.show_implementations(ranking, open_console(as_json))
        return finish(ranking if as_json else None, ranking.implementations[0].status == "ok")
    if llm:
        raise InputError("--llm ranks whole scripts. For one script's configurations, use `tuner run --llm`.")
    options: dict[str, Any] = {"arguments": arguments or (), "kernel": kernel, "candidates": candidates}
    answer = api.rank(script, gpu, compile_s=compile_s, model=model, **options)
    display_answers.show_ranking(answer, open_console(as_json), top)
    finish(_document([answer], as_json), True)


def explain(
    script: ScriptPath,
    gpu: Gpu,
    arguments: Arguments = None,
    kernel: KernelName = None,
    config: Changes = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Also read this machine's counters, with Nsight Compute.")
    ] = False,
    model: ModelFile = None,
    as_json: Json = False,
) -> None:
    """Say what limits each kernel, which lines cost most, and what to change."""
    from tuner.cli import display_answers
    from tuner.commands.predict import api

    options: dict[str, Any] = {"arguments": arguments or (), "kernel": kernel, "config": _settings(config)}
    answer = api.explain(script, gpu, profile=profile, model=model, **options)
    display_answers.show_explanation(answer, open_console(as_json))
    finish(_document([answer], as_json), any(explanation.time_us for explanation in answer.kernels))


def check(
    script: ScriptPath,
    gpu: Gpus,
    arguments: Arguments = None,
    kernel: KernelName = None,
    as_json: Json = False,
) -> None:
    """Exit with 1 if a configuration in the script does not compile or fit on a GPU."""
    from tuner.cli import display_answers
    from tuner.commands.predict import api

    answers = [api.check(script, name, arguments=arguments or (), kernel=kernel) for name in split_gpus(gpu)]
    display_answers.show_check(answers, open_console(as_json))
    kernels = [ranking for answer in answers for ranking in answer.kernels]
    statuses = {prediction.status for ranking in kernels for prediction in ranking.candidates}
    finish(_document(answers, as_json), statuses == {"ok"})


def gpus(as_json: Json = False) -> None:
    """List the GPUs that have a spec file."""
    from tuner.cli.display_answers import show_gpus

    if as_json:
        print(to_json({"gpus": list_gpus()}))
    else:
        show_gpus(list_gpus(), open_console(as_json))


COMMANDS: dict[str, Callable[..., None]] = {
    "predict": predict,
    "rank": rank,
    "explain": explain,
    "check": check,
    "gpus": gpus,
}


def _split_scripts(words: Sequence[str]) -> tuple[list[Path], tuple[str, ...]]:
    """Separate further scripts from the arguments after `--`, which the parser gives as one list."""
    following = len(sys.argv) - 1 - sys.argv.index("--") if "--" in sys.argv else 0
    others = list(takewhile(lambda word: word.lower().endswith(".py"), words[: len(words) - following]))
    return list(map(Path, others)), tuple(words[len(others) :])


def _settings(options: Sequence[str] | None) -> dict[str, str]:
    pairs = [option.partition("=") for option in options or ()]
    for name, _, value in pairs:
        if not name.strip() or not value.strip():
            raise InputError(f"--config {name!r} has no value. Write it as NAME=VALUE.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _document(answers: "Sequence[Answer[Any]]", as_json: bool) -> Any:
    """Print the warnings, and return the JSON: the first GPU's answer, with all under `gpus` if several."""
    for warning in dict.fromkeys(warning for answer in answers for warning in answer.warnings):
        tell(warning)
    tell_of_fake_gpu()
    if not as_json:
        return None
    return vars(answers[0]) | ({"gpus": answers} if len(answers) > 1 else {})
