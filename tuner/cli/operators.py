"""The commands for library operators, `tuner ops` and `tuner headroom`.

An operator is a standard piece of work, such as a matrix product or attention, that is given by its kind and
sizes and not by code. Both commands read a table with one on each line, and need no GPU. Anything heavy is
imported inside a command.
"""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.options import Gpu, Json, named_gpu
from tuner.cli.output import finish, open_console


def ops(
    *, table: Annotated[Path, typer.Argument(metavar="OPS.csv")], gpu: Gpu, as_json: Json = False
) -> None:
    """Predict library operators: GEMM, attention, MoE, norms and collectives."""
    from tuner.cli.display_inference import show_operators
    from tuner.inference.operators import predict_operators

    spec = named_gpu(gpu)
    predictions = predict_operators(table, spec)
    if not as_json:
        show_operators(predictions, spec.name, open_console(as_json))
    finish({"gpu": spec.name, "timing": "graph", "ops": predictions}, as_json)


def headroom(
    *,
    table: Annotated[Path, typer.Argument(metavar="OPS.csv", help="As for `ops`, with your own time_us.")],
    gpu: Gpu,
    top: Annotated[int, typer.Option(min=1, help="How many to show. JSON has them all.")] = 20,
    as_json: Json = False,
) -> None:
    """List the measured operators that are furthest below what well-tuned kernels reach."""
    from tuner.cli.display_inference import show_headroom
    from tuner.inference.operators import find_headroom

    spec = named_gpu(gpu)
    operators = find_headroom(table, spec)
    show_headroom(operators[:top], spec.name, open_console(as_json))
    finish({"gpu": spec.name, "ops": operators}, as_json)
