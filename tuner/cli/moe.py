"""The command that tunes an engine's fused-MoE kernel. Anything heavy is imported inside it."""

import math
import shlex
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError, RunError
from tuner.cli.options import (
    GPU_HELP,
    Devices,
    Json,
    finish,
    open_console,
    parse_devices,
    single_threaded_blas,
    tell,
)

if TYPE_CHECKING:
    from rich.console import Console

    from collectors.records.launch import Launch
    from tuner.cli.progress import Progress
    from tuner.moe.records import MoeResult

MAX_TOKENS = 2**17
COLUMNS = {
    "M": "BLOCK_SIZE_M",
    "N": "BLOCK_SIZE_N",
    "K": "BLOCK_SIZE_K",
    "group": "GROUP_SIZE_M",
    "warps": "num_warps",
    "stages": "num_stages",
}
"""The tuned parameters, by their headings in the table."""


class MoeEngine(StrEnum):
    VLLM = "vllm"
    SGLANG = "sglang"


def moe(
    config: Annotated[Path, typer.Argument(help="A Hugging Face config.json, or its folder.")],
    engine: Annotated[MoeEngine, typer.Option(help="It must be installed.")],
    dtype: Annotated[
        str | None,
        typer.Option(help="bf16, fp16, fp8_w8a8, int8_w8a8 or int8_w8a16. Default: the model's."),
    ] = None,
    scales: Annotated[
        str | None, typer.Option(help="tensor, channel, or a block such as 128,128. Default: the model's.")
    ] = None,
    tp: Annotated[int, typer.Option(min=1, help="The GPUs that share the layer.")] = 1,
    ep: Annotated[bool, typer.Option("--ep", help="Give each of them whole experts.")] = False,
    fuse_shared: Annotated[
        bool, typer.Option("--fuse-shared", help="The engine runs shared experts in the same kernel.")
    ] = False,
    tokens: Annotated[
        str | None, typer.Option(metavar="1,2,4", help="Token counts. Default: 18, from 1 to 4096.")
    ] = None,
    budget: Annotated[int, typer.Option(min=0, help="The most configurations to run, for each count.")] = 50,
    time_limit: Annotated[
        float | None, typer.Option(min=1, metavar="SECONDS", help="For the whole run.")
    ] = None,
    gpu: Annotated[str | None, typer.Option(help=GPU_HELP)] = None,
    devices: Devices = None,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="For the engine's files.")] = Path(
        "moe-configs"
    ),
    as_json: Json = False,
) -> None:
    """Tune vLLM's or SGLang's fused-MoE kernel for a model, and write the engine's files."""
    with single_threaded_blas():
        from collectors.process.worker import ForkServer
        from tuner.inference.hugging_face import read_experts
        from tuner.moe.layer import layer_on_one_gpu
        from tuner.moe.records import MoeRequest

    model = read_experts(config)
    request = MoeRequest(
        engine=engine.value,
        layer=layer_on_one_gpu(model, dtype, scales, tp, ep, fuse_shared),
        out=out,
        token_counts=MoeRequest.token_counts if tokens is None else _token_counts(tokens),
        budget=budget,
        time_limit_s=time_limit or math.inf,
        gpu=gpu,
        devices=parse_devices(devices),
    )
    if engine == MoeEngine.SGLANG and model.shared and not (fuse_shared or ep):
        fused = model.routed + model.shared
        tell(f"SGLang may fuse this model's shared experts. If its log names E={fused}, add --fuse-shared.")
    with closing(ForkServer()) as fork_server:  # It imports torch while this process imports the rest.
        with single_threaded_blas():
            from tuner.moe.tune import tune_moe

        console = open_console(as_json)
        with closing(_progress(console)) as progress:
            try:
                result = tune_moe(request, progress, fork_server)
            except KeyboardInterrupt:
                raise RunError("interrupted. Every measurement is saved; the same command resumes.") from None
    _show(result, console)
    finish(result if as_json else None, all(entry.best for entry in result.entries))


COMMANDS: dict[str, Callable[..., None]] = {"moe": moe}


def _token_counts(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and len(part) < 9 and 0 < int(part) <= MAX_TOKENS for part in parts):
        raise InputError(f"--tokens is {text!r:.60}. Give numbers from 1 to {MAX_TOKENS}, as in 1,64,4096.")
    return tuple(sorted(set(map(int, parts))))


def _progress(console: "Console") -> "Progress":
    from tuner.cli.progress import Progress

    class LayerProgress(Progress):
        def kernel(self, launch: "Launch", budget: int) -> None:
            """Names the tokens and the first weights, and not the many tensors of the routing."""
            super().kernel(replace(launch, tensors=launch.tensors[:2]), budget)

    return LayerProgress(console, keep_decisions=False)


def _show(result: "MoeResult", console: "Console") -> None:
    from tuner.cli.display import plain_table, show_table
    from tuner.formatting import format_time

    table = plain_table("tokens", result.baseline, "best", "gain", *COLUMNS)
    for entry in result.entries:
        default_us, best_us = (choice.time_us if choice else None for choice in (entry.default, entry.best))
        gain = f"{default_us / best_us:.2f}x" if default_us and best_us else ""
        best = (
            [format_time(best_us), gain, *(str(entry.best.config[name]) for name in COLUMNS.values())]
            if entry.best
            else ["not tuned"]
        )
        table.add_row(str(entry.tokens), format_time(default_us), *best)
    title = f"{result.engine} {result.engine_version} on the {result.gpu}: both products, {result.mode}"
    show_table(console, title, table, ())
    for warning in result.warnings:
        console.print(warning, style="yellow")
    label = " (predicted: no entry was timed or checked)" if result.mode == "predicted" else ""
    for path in result.files:
        console.print(f"Wrote {path}{label}")
    for name, value in result.environment.items() if result.files else ():
        console.print(f"export {name}={shlex.quote(value)}", style="green")
