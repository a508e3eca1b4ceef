"""Makes the launch that a problem file describes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from collectors.backends.cuda.call import announce
from collectors.backends.cuda.source import (
    SourceKernel,
    Variant,
    first_allowed,
    plain_name,
    substituted,
    three_axes,
    with_macros,
)
from collectors.io.problems import INDEX, Problem, ProblemArgument
from collectors.records.config import Config


def launch_problem(problem: Problem) -> None:
    def allows(config: Config) -> bool:
        return all(problem.evaluate(rule, config) for rule in problem.constraints)

    name, choices = plain_name(problem.kernel), {key: tuple(own) for key, own in problem.parameters.items()}
    constraints = tuple(substituted(rule, problem.sizes) for rule in problem.constraints)
    own, variant = first_allowed(choices, allows, name), partial(_variant, problem)
    values = {key: _value(problem, argument) for key, argument in problem.arguments.items()}
    announce(
        SourceKernel(name, problem.source, own, variant, choices, constraints, allows),
        [values[key] for key, argument in problem.arguments.items() if argument.memory != "constant"],
        {key: values[key] for key, argument in problem.arguments.items() if argument.memory != "argument"},
    )


def _variant(problem: Problem, config: Config) -> Variant:
    def sizes(texts: Sequence[str | int]) -> tuple[int, ...]:
        return three_axes(problem.evaluate(text, config) for text in texts)

    return Variant(
        with_macros(problem.text, config),
        substituted(problem.kernel, {**problem.sizes, **config}),
        tuple(problem.options),
        *(sizes(problem.grid), sizes(problem.block), sizes([problem.shared_bytes])[0]),
    )


def _value(problem: Problem, argument: ProblemArgument) -> Any:
    if argument.shape is None:
        return np.dtype(argument.type).type(problem.evaluate(argument.value, {}))
    shape = [int(problem.evaluate(size, {})) for size in argument.shape]
    dtype = getattr(torch, argument.type if argument.type == "uint8" else argument.type.removeprefix("u"))
    if argument.value != "random":
        index = (
            {INDEX: torch.arange(torch.Size(shape).numel(), device="cuda")}
            if INDEX in str(argument.value)
            else {}
        )
        value = problem.evaluate(argument.value, index)
        return (
            value.to(dtype).view(shape)
            if torch.is_tensor(value)
            else torch.full(shape, value, dtype=dtype, device="cuda")
        )
    if dtype.is_floating_point:
        return torch.rand(shape, dtype=dtype, device="cuda")
    return torch.randint(int(problem.evaluate(argument.below, {})), shape, dtype=dtype, device="cuda")
