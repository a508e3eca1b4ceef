"""Makes the launch that a problem file describes: a CUDA kernel's source, arguments and parameters."""

import math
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
from collectors.runtime.arguments import Tensor


def launch_problem(problem: Problem) -> None:
    """Make the problem's arguments, and announce its launch in the first configuration that is allowed."""

    def allows(config: Config) -> bool:
        return all(problem.evaluate(constraint, config) for constraint in problem.constraints)

    name = plain_name(problem.kernel)
    choices = {parameter: tuple(values) for parameter, values in problem.parameters.items()}
    kernel = SourceKernel(
        name=name,
        file=problem.source,
        constants=first_allowed(choices, allows, name),
        variant=partial(_variant, problem),
        choices=choices,
        constraints=tuple(substituted(constraint, problem.sizes) for constraint in problem.constraints),
        allows=allows,
    )
    parameters = []
    symbols = {}
    for argument_name, argument in problem.arguments.items():  # An argument may be both.
        value = _value(problem, argument)
        if argument.memory != "constant":
            parameters.append(value)
        if argument.memory != "argument":
            symbols[argument_name] = value
    announce(kernel, parameters, symbols)


def _variant(problem: Problem, config: Config) -> Variant:
    return Variant(
        source=with_macros(problem.text, config),
        name=substituted(problem.kernel, {**problem.sizes, **config}),
        options=tuple(problem.options),
        grid=three_axes(problem.evaluate(size, config) for size in problem.grid),
        block=three_axes(problem.evaluate(size, config) for size in problem.block),
        shared_bytes=int(problem.evaluate(problem.shared_bytes, config)),
    )


def _value(problem: Problem, argument: ProblemArgument) -> Any:
    """Return an argument as one of numpy's numbers, or as a tensor on the GPU."""
    if argument.shape is None:
        return np.dtype(argument.type).type(problem.evaluate(argument.value, {}))
    shape = [int(problem.evaluate(size, {})) for size in argument.shape]
    signed_type = argument.type if argument.type == "uint8" else argument.type.removeprefix("u")
    dtype = getattr(torch, signed_type)  # Torch has few operators for wider unsigned types.
    if argument.value != "random":
        return _filled(problem, argument, shape, dtype)
    if dtype.is_floating_point:
        return torch.rand(shape, dtype=dtype, device="cuda")
    return torch.randint(int(problem.evaluate(argument.below, {})), shape, dtype=dtype, device="cuda")


def _filled(problem: Problem, argument: ProblemArgument, shape: list[int], dtype: torch.dtype) -> Tensor:
    """Return a tensor of an expression's values. The expression may read each element's index."""
    variables = {}
    if INDEX in str(argument.value):
        variables[INDEX] = torch.arange(math.prod(shape), device="cuda")
    value = problem.evaluate(argument.value, variables)
    if torch.is_tensor(value):
        return value.to(dtype).view(shape)
    return torch.full(shape, value, dtype=dtype, device="cuda")
