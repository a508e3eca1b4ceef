"""The commands for library operators, `tuner ops` and `tuner headroom`.

An operator is a standard piece of work, such as a matrix product or attention, that is given by its kind and
sizes and not by code. Both commands read a table with one on each line, and need no GPU. Anything heavy is
imported inside a command.
"""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import next_steps
from tuner.cli.options import Gpu, Json, named_gpu
from tuner.cli.output import finish, open_terminal

MAX_OPERATORS_SHOWN = 200


def ops(
    *,
    table: Annotated[
        Path, typer.Argument(metavar="OPS.csv", help="A table with columns such as op, m, n, k and dtype.")
    ],
    gpu: Gpu,
    as_json: Json = False,
) -> None:
    """Predict standard operators, such as GEMM and attention.

    It covers GEMM, attention, MoE, norms and collectives, as the usual libraries run them.

    For example:
      tuner ops operators.csv --gpu H100
    """
    from tuner.cli.display_inference import show_operators
    from tuner.inference.operators import predict_operators

    spec = named_gpu(gpu)
    predictions = predict_operators(table, spec)
    if not as_json:
        title = f"Predicted on the {spec.name}, as in a CUDA graph"
        show_operators(title, predictions, MAX_OPERATORS_SHOWN, open_terminal(as_json))
    finish({"gpu": spec.name, "timing": "graph", "ops": predictions}, as_json, next_steps.after_ops(table))


def headroom(
    *,
    table: Annotated[
        Path, typer.Argument(metavar="OPS.csv", help="A table as for `ops`, with your own times in time_us.")
    ],
    gpu: Gpu,
    top: Annotated[int, typer.Option(min=1, help="How many to show. JSON has them all.")] = 20,
    as_json: Json = False,
) -> None:
    """Show which of your measured operators could gain most.

    It compares your times with those that are predicted for well-tuned kernels.

    For example:
      tuner headroom measured.csv --gpu H100
    """
    from tuner.cli.display_inference import show_headroom
    from tuner.inference.operators import find_headroom

    spec = named_gpu(gpu)
    operators = find_headroom(table, spec)
    show_headroom(operators[:top], spec.name, open_terminal(as_json))
    finish({"gpu": spec.name, "ops": operators}, as_json, next_steps.after_headroom())
