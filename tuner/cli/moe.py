"""The command `tuner moe`, which tunes an inference engine's kernel for mixture-of-experts (MoE) layers.

vLLM and SGLang each read that kernel's configuration from a JSON file, which has an entry for each of several
numbers of tokens. `tuner.moe` finds the entries and writes the file. Anything heavy is imported late.
"""

import math
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError, RunError
from tuner.cli import next_steps
from tuner.cli.options import GPU_HELP, Devices, Json, parse_devices, single_threaded_blas
from tuner.cli.output import finish, open_terminal, tell

if TYPE_CHECKING:
    from tuner.cli.terminal import Terminal
    from tuner.moe.records import MoeRequest, MoeResult

MAX_TOKENS = 2**17
MAX_TOKEN_DIGITS = 8
"""A longer number is refused unread, since `int` raises an error of its own for a huge one."""
DEFAULT_FOLDER = Path("moe-configs")


class MoeEngine(StrEnum):
    """A value of `--engine`: the program whose kernel is tuned."""

    VLLM = "vllm"
    SGLANG = "sglang"


def moe(
    *,
    config: Annotated[Path, typer.Argument(help="A Hugging Face config.json, or its folder.")],
    engine: Annotated[MoeEngine, typer.Option(help="The engine to tune for, which must be installed.")],
    dtype: Annotated[
        str | None,
        typer.Option(help="bf16, fp16, fp8_w8a8, int8_w8a8 or int8_w8a16. Default: the model's."),
    ] = None,
    scales: Annotated[
        str | None,
        typer.Option(
            help="What one quantisation scale covers: tensor, channel, or a block such "
            "as 128,128. Default: the model's."
        ),
    ] = None,
    tp: Annotated[int, typer.Option(min=1, help="The GPUs that share the layer.")] = 1,
    ep: Annotated[
        bool, typer.Option("--ep", help="Expert parallelism: give each GPU whole experts.")
    ] = False,
    fuse_shared: Annotated[
        bool,
        typer.Option("--fuse-shared", help="Give this if the engine runs shared experts in the same kernel."),
    ] = False,
    tokens: Annotated[
        str | None,
        typer.Option(
            metavar="1,2,4", help="The numbers of tokens to tune for. Default: 18 sizes up to 4096."
        ),
    ] = None,
    budget: Annotated[
        int, typer.Option(min=0, help="The most configurations to measure for each of those.")
    ] = 50,
    time_limit: Annotated[
        float | None, typer.Option(min=1, metavar="SECONDS", help="Stop the whole run after this long.")
    ] = None,
    gpu: Annotated[str | None, typer.Option(help=GPU_HELP)] = None,
    devices: Devices = None,
    out: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where to write the engine's files.")
    ] = DEFAULT_FOLDER,
    as_json: Json = False,
) -> None:
    """Tune the fused-MoE kernel of vLLM or SGLang for a model.

    It writes the JSON files from which the engine reads that kernel's configurations.

    For example:
      tuner moe config.json --engine vllm --tp 8
    """
    with single_threaded_blas():
        from tuner.inference.hugging_face import read_experts
        from tuner.moe.layer import layer_on_one_gpu
        from tuner.moe.records import MoeRequest

    experts = read_experts(config)
    request = MoeRequest(
        engine=engine.value,
        layer=layer_on_one_gpu(experts, dtype, scales, tp=tp, expert_parallel=ep, fuse_shared=fuse_shared),
        out=out,
        token_counts=MoeRequest.token_counts if tokens is None else _parse_token_counts(tokens),
        budget=budget,
        time_limit_s=time_limit or math.inf,
        gpu=gpu,
        devices=parse_devices(devices),
    )
    if engine == MoeEngine.SGLANG and experts.shared and not (fuse_shared or ep):
        fused = experts.routed + experts.shared
        tell(f"SGLang may fuse this model's shared experts. If its log names E={fused}, add --fuse-shared.")
    terminal = open_terminal(as_json)
    result = _tune_with_progress(request, terminal)

    from tuner.cli.display_moe import show_moe

    show_moe(result, terminal)
    finish(
        result, as_json, next_steps.after_moe(result), succeeded=all(entry.best for entry in result.entries)
    )


def _parse_token_counts(text: str) -> tuple[int, ...]:
    """Read `--tokens`, such as `1,64,4096`, into distinct numbers in rising order."""
    counts = set()
    for part in text.split(","):
        digits = part.strip()
        is_number = digits.isdecimal() and len(digits) <= MAX_TOKEN_DIGITS
        if not is_number or not 0 < int(digits) <= MAX_TOKENS:
            raise InputError(
                f"--tokens is {text!r:.60}. Give numbers from 1 to {MAX_TOKENS}, as in 1,64,4096."
            )
        counts.add(int(digits))
    return tuple(sorted(counts))


def _tune_with_progress(request: "MoeRequest", terminal: "Terminal") -> "MoeResult":
    with single_threaded_blas():
        from collectors.process.worker import ForkServer

    # The fork server is the parent of all child processes. It imports torch while we import the tuner.
    with closing(ForkServer()) as fork_server:
        with single_threaded_blas():
            from tuner.cli.display_moe import LayerProgress
            from tuner.moe.tune import tune_moe

        with closing(LayerProgress(terminal, keep_decisions=False)) as progress:
            try:
                return tune_moe(request, progress, fork_server)
            except KeyboardInterrupt:
                raise RunError("interrupted. Every measurement is saved; the same command resumes.") from None
