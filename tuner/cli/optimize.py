"""The commands that handle kernels written by a language model: `tuner optimize`, `suite` and `mcp`.

A rewrite is a new version of a kernel's source code. Such code is untrusted, so it runs in a sandbox unless
`--no-sandbox` is given. Anything heavy is imported inside a command.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError
from collectors.io.atomic_write import check_writable
from surrogate.llm.settings import LlmSettings
from tuner.cli import next_steps
from tuner.cli.llm_options import with_llm_options
from tuner.cli.options import LOCAL_GPU_HELP, Arguments, Json, KernelName, ModelFile, ScriptPath, local_gpu
from tuner.cli.output import finish, open_terminal, tell, write_text

if TYPE_CHECKING:
    from tuner.commands.optimize.results import Optimized

MAX_REWRITES = 1000
OptionalGpu = Annotated[str | None, typer.Option(help=LOCAL_GPU_HELP)]
NoSandbox = Annotated[
    bool, typer.Option("--no-sandbox", help="Let code that a model wrote use your files and the network.")
]


@with_llm_options()
def optimize(
    *,
    script: ScriptPath,
    arguments: Arguments = None,
    llm: LlmSettings | None = None,
    budget: Annotated[int, typer.Option(min=0, help="The most rewrites to run on the GPU.")] = 8,
    rewrites: Annotated[
        int, typer.Option(min=1, max=MAX_REWRITES, help="How many rewrites to ask for.")
    ] = 24,
    kernel: KernelName = None,
    gpu: OptionalGpu = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write the patch. Default: KERNEL.patch.")
    ] = None,
    model: ModelFile = None,
    no_sandbox: NoSandbox = False,
    as_json: Json = False,
) -> None:
    """Have a language model rewrite a script's costliest kernel.

    Rewrites are screened on the CPU, and the most promising are checked and timed on the GPU. The best is
    written as a patch.

    For example:
      tuner optimize norm.py --llm MODEL
    """
    if not llm:
        raise InputError("optimize needs a language model. Name one with --llm.")
    if out and out.suffix == ".py":
        raise InputError(f"--out is {out}, and would get a patch, not Python. Give a name such as new.patch.")
    check_writable(out or Path("any.patch"), "--out")  # The kernel's name is not known yet.

    from collectors.capture.find_script import find_script
    from tuner.cli.display_rewrites import show_optimized
    from tuner.commands.optimize.optimize import OptimizeRequest
    from tuner.commands.optimize.optimize import optimize as search_rewrites

    request = OptimizeRequest(
        script=find_script(script, tuple(arguments or ())),
        llm=llm,
        kernel=kernel,
        gpu=gpu,
        budget=budget,
        rewrites=rewrites,
        model=model,
        sandboxed=not no_sandbox,
    )
    result = search_rewrites(request, tell)
    patch_files = _write_patches(result, out or Path(f"{result.kernel}.patch"))
    show_optimized(result, patch_files, open_terminal(as_json))
    best_patch = patch_files[result.best.number] if result.best else None
    finish(result, as_json, next_steps.after_optimize(result, best_patch))


def _write_patches(result: "Optimized", out: Path) -> dict[int, Path]:
    """Write the patches, and return their paths by the number of each rewrite.

    Only a rewrite that passed its checks on a GPU gets the name `out`. The shortlist holds rewrites that have
    never run on one, and their names say so.
    """
    paths = {}
    if result.best:
        paths[result.best.number] = out
        write_text(out, result.best.patch)
    for rewrite in result.shortlist:
        path = paths.setdefault(rewrite.number, out.with_stem(f"{out.stem}-unchecked-{rewrite.number}"))
        write_text(path, rewrite.patch)
    return paths


def suite(
    *,
    problems: Annotated[Path, typer.Argument(help="A folder of files with `Model` and `get_inputs`.")],
    solutions: Annotated[Path, typer.Argument(help="A folder of files with `ModelNew`. They are executed.")],
    gpu: OptionalGpu = None,
    model: ModelFile = None,
    no_sandbox: NoSandbox = False,
    as_json: Json = False,
) -> None:
    """Score solutions to problems in KernelBench's format.

    With a GPU they are checked and timed there. Otherwise they are checked on the CPU, and their times are
    predicted.

    For example:
      tuner suite problems/ solutions/ --gpu H100
    """
    from tuner.cli.display_rewrites import show_suite
    from tuner.commands.rank.suite import score_suite

    score = score_suite(problems, solutions, gpu=gpu, model=model, sandboxed=not no_sandbox, report=tell)
    show_suite(score, open_terminal(as_json))
    finish(score, as_json, next_steps.after_suite(is_measured=score.mode == "measured"))


def mcp(
    *,
    time_limit: Annotated[
        float, typer.Option(min=1, metavar="SECONDS", help="The longest that a call of a tool may take.")
    ] = 900,
    no_sandbox: NoSandbox = False,
) -> None:
    """Offer these tools to a coding agent, as an MCP server.

    The tools are explain, predict, check, rank, tune, and a verdict on a rewrite. Have the agent start this
    command: it speaks the Model Context Protocol on standard input and output.
    """
    if not find_spec("mcp"):
        raise InputError("this needs the MCP SDK. Run: pip install 'tuner[mcp]'")
    from collectors.isolation.policy import keyless_environment
    from collectors.process.worker import keep_warm

    # Start the processes that every call forks from, so that torch is imported once, and while we go on.
    keep_warm(keyless_environment())
    from tuner.cli.mcp_server import serve
    from tuner.target import DEFAULT_GPU

    try:
        default_gpu = local_gpu()
    except InputError:
        default_gpu = DEFAULT_GPU
    serve(default_gpu, time_limit, sandboxed=not no_sandbox)
