"""The commands that change a kernel's code. Anything heavy is imported inside a command."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError
from collectors.io.atomic_write import check_writable
from surrogate.llm.settings import LlmSettings
from tuner.cli.llm_options import with_llm_options
from tuner.cli.options import (
    GPU_HELP,
    Arguments,
    Json,
    KernelName,
    ModelFile,
    ScriptPath,
    finish,
    local_gpu,
    open_console,
    tell,
    write_text,
)

if TYPE_CHECKING:
    from rich.console import Console

    from tuner.commands.optimize.results import Optimized

MAX_REWRITES = 1000
AnyGpu = Annotated[str | None, typer.Option(help=f"{GPU_HELP} Default: this machine's.")]
NoSandbox = Annotated[
    bool, typer.Option("--no-sandbox", help="Let code that a model wrote use your files and the network.")
]


@with_llm_options()
def optimize(
    script: ScriptPath,
    arguments: Arguments = None,
    llm: LlmSettings | None = None,
    budget: Annotated[int, typer.Option(min=0, help="The most rewrites to run on the GPU.")] = 8,
    rewrites: Annotated[int, typer.Option(min=1, max=MAX_REWRITES, help="How many to ask for.")] = 24,
    kernel: KernelName = None,
    gpu: AnyGpu = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For the patch. Default: KERNEL.patch.")
    ] = None,
    model: ModelFile = None,
    no_sandbox: NoSandbox = False,
    as_json: Json = False,
) -> None:
    """Have a language model rewrite a script's costliest kernel, and write the best rewrite as a patch."""
    if not llm:
        raise InputError("optimize needs a language model. Name one with --llm.")
    if out and out.suffix == ".py":
        raise InputError(f"--out is {out}, and would get a patch, not Python. Give a name such as new.patch.")
    check_writable(out or Path("any.patch"), "--out")
    from collectors.capture.find_script import find_script
    from tuner.commands.optimize.optimize import OptimizeRequest
    from tuner.commands.optimize.optimize import optimize as search

    request = OptimizeRequest(
        find_script(script, tuple(arguments or ())), llm, kernel, gpu, budget, rewrites, model, not no_sandbox
    )
    result = search(request, tell)
    out = out or Path(f"{result.kernel}.patch")
    files = {own.number: out.with_stem(f"{out.stem}-unchecked-{own.number}") for own in result.shortlist}
    files |= {result.best.number: out} if result.best else {}
    for own in filter(None, (result.best, *result.shortlist)):
        write_text(files[own.number], own.patch)
    _show(result, files, open_console(as_json))
    finish(as_json and result, True)


def _show(result: "Optimized", files: dict[int, Path], console: "Console") -> None:
    from tuner.cli.display import plain_table, show_table
    from tuner.formatting import format_time

    how = "measured" if result.mode == "measured" else "predicted"
    table = plain_table("", how, "speed-up", "patch", "plan")
    table.add_row("original", format_time(result.original_us), "", "", "")
    for own in filter(None, (result.best, *result.shortlist)):
        speedup = f"{own.speedup:.2f}x" if own.speedup else ""
        table.add_row(
            f"rewrite {own.number}", format_time(own.time_us), speedup, str(files[own.number]), own.plan
        )
    table.add_row("speed of light", format_time(result.speed_of_light_us or None), "", "", "")
    ended = ", ".join(f"{stage} {count}" for stage, count in result.funnel.items())
    notes = [result.reason, f"Rewrites that ended at each stage: {ended}." * any(result.funnel.values())]
    if best := result.best:
        shapes = best.shapes_checked["gpu"]
        notes.append(
            f"Shapes checked on the GPU: {shapes}. Read the patch, then: patch -p1 < {files[best.number]}"
        )
    if result.shortlist:
        notes.append("These are unchecked: none has run on a GPU. There, the same command goes on from here.")
    show_table(
        console,
        f"{result.kernel} on the {result.gpu}",
        table,
        [*filter(None, notes), *result.warnings, str(result.llm)],
    )


def suite(
    problems: Annotated[Path, typer.Argument(help="A folder of files with `Model` and `get_inputs`.")],
    solutions: Annotated[Path, typer.Argument(help="A folder of files with `ModelNew`. They are executed.")],
    gpu: AnyGpu = None,
    model: ModelFile = None,
    no_sandbox: NoSandbox = False,
    as_json: Json = False,
) -> None:
    """Score solutions to problems in KernelBench's format."""
    from tuner.cli.display import plain_table, show_table
    from tuner.commands.rank.suite import score_suite
    from tuner.formatting import format_time

    score = score_suite(problems, solutions, gpu, model, not no_sandbox, tell)
    table = plain_table("problem", "status", score.mode, "speed-up", "of the speed of light", "")
    for own in score.problems:
        figures = format_time(own.time_us), f"{own.speedup or 0:.2f}x", f"{own.speed_of_light_share or 0:.0%}"
        table.add_row(own.problem, own.status, *(figures if own.speedup else ("",) * 3), own.detail)
    totals = [f"fast_{p} = {share:.2f}" for p, share in score.fast_p.items()]
    totals += [f"{share:.0%} of the speed of light" for share in [score.speed_of_light_share] if share]
    correct = "Predicted, and unchecked" if score.correct is None else f"{score.correct:.0%} correct"
    notes = [f"{correct}: {', '.join(totals)}.", *score.warnings]
    show_table(open_console(as_json), f"On the {score.gpu}", table, notes)
    finish(as_json and score, True)


def mcp(
    time_limit: Annotated[float, typer.Option(min=1, metavar="SECONDS", help="For each call.")] = 900,
    no_sandbox: NoSandbox = False,
) -> None:
    """Serve explain, predict, check, rank, tune and a verdict on a rewrite to a coding agent."""
    if not find_spec("mcp"):
        raise InputError("this needs the MCP SDK. Run: pip install 'tuner[mcp]'")
    from collectors.isolation.policy import keyless_environment
    from collectors.process.worker import keep_warm

    keep_warm(keyless_environment())
    from tuner.cli.mcp_server import serve
    from tuner.target import DEFAULT_GPU

    try:
        gpu = local_gpu()
    except InputError:
        gpu = DEFAULT_GPU
    serve(gpu, time_limit, sandboxed=not no_sandbox)


COMMANDS: dict[str, Callable[..., None]] = {"optimize": optimize, "suite": suite, "mcp": mcp}
