"""Computes torch's operators for a check with no GPU, where the fake GPU would skip the large ones.

Three things differ from plain torch on a CPU. New memory is filled with NaN, so that an element which no
kernel writes shows. What is computed from unknown elements is unknown. And work is limited, by a count that
does not depend on the machine's speed.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import torch

from collectors.errors import NotEmulated
from collectors.fake_gpu.lazy_tensors import LazyArithmetic, created_elements
from collectors.reference import knowledge
from collectors.runtime.arguments import Args, Kwargs, Tensor
from collectors.runtime.torch_api import TorchOperator, nested_tensors, tree_map, written_tensors

ALLOWANCE = 1_500_000_000
"""The work of one attempt, in elements of a simple operator. It takes a core about two seconds."""
RANDOM_ELEMENT_WORK = 5
MULTIPLICATIONS_PER_ELEMENT = 24
TOO_LARGE = "it is too large to emulate"
POISON_BYTE = 0xFF
"""A float of any width that is made of these is NaN."""

_RANDOM_WORDS = ("rand", "normal", "uniform")
_MATRIX_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_SHAPE_ONLY_WORDS = ("_like", "new_")
"""Parts of the names of operators that read no value of their tensor."""
_HALVES = (torch.float16, torch.bfloat16)


@dataclass
class _Progress:
    allowance: float = ALLOWANCE
    is_misled: bool = False
    """Whether Python has read an unknown number, on which anything that follows may depend."""

    def restart(self) -> None:
        self.allowance = ALLOWANCE
        self.is_misled = False


PROGRESS = _Progress()
"""The state of the current attempt, which all threads share."""


class CheckedArithmetic(LazyArithmetic):
    """The dispatch mode of a fake GPU on which results count."""

    def compute(self, operator: TorchOperator, args: Args, kwargs: Kwargs) -> object:
        inputs = nested_tensors((args, kwargs))
        if operator.is_view or any(tensor.is_meta for tensor in inputs):
            return operator(*args, **kwargs)
        name = operator.overloadpacket.__name__
        multiplications = _multiplications(name, inputs)
        PROGRESS.allowance -= (
            _elements(operator, args, inputs) + multiplications / MULTIPLICATIONS_PER_ELEMENT
        )
        if PROGRESS.allowance < 0:
            raise NotEmulated(TOO_LARGE)

        written = written_tensors(operator, args, kwargs)
        is_half_product = multiplications and inputs[0].dtype in _HALVES and not written
        result = _in_float32(operator, args, kwargs) if is_half_product else operator(*args, **kwargs)
        outputs = nested_tensors(result)
        if "empty" in name and outputs and not outputs[0].is_meta:
            outputs[0].untyped_storage().fill_(POISON_BYTE)
        elif name == "_unsafe_view" or torch.Tag.inplace_view in operator.tags:
            return result
        elif PROGRESS.is_misled or _reads_unknown(name, inputs):
            knowledge.forget([*outputs, *written])
            PROGRESS.is_misled |= not (outputs or written) or torch.Tag.dynamic_output_shape in operator.tags
        return result


def _reads_unknown(name: str, inputs: list[Tensor]) -> bool:
    return not any(word in name for word in _SHAPE_ONLY_WORDS) and any(map(knowledge.record_of, inputs))


def _elements(operator: TorchOperator, args: Args, inputs: list[Tensor]) -> int:
    """Return the work of an operator, apart from any products, before it has allocated anything."""
    name = operator.overloadpacket.__name__
    elements = created_elements(name, args)
    if elements is None and torch.Tag.pointwise in operator.tags:
        shapes = [reversed(tensor.shape) for tensor in inputs]
        elements = math.prod(map(max, itertools.zip_longest(*shapes, fillvalue=1)))
    if elements is None:
        elements = sum(tensor.numel() for tensor in inputs)
    return elements * RANDOM_ELEMENT_WORK if any(word in name for word in _RANDOM_WORDS) else elements


def _multiplications(name: str, inputs: list[Tensor]) -> int:
    """Return at least the multiplications of a matrix product, a convolution or attention, and else 0."""
    if name in _MATRIX_PRODUCTS:
        left, right = inputs[-2:]
        return int(left.numel() * right.shape[-1])
    if name == "convolution":
        images, weights = inputs[:2]
        return int(images.numel() * weights.numel() // max(1, images.shape[1]))
    if "scaled_dot_product" in name and "backward" not in name:
        queries, keys = inputs[:2]
        return int(2 * queries.numel() * keys.shape[-2])
    return 0


def _in_float32(operator: TorchOperator, args: Args, kwargs: Kwargs) -> object:
    """Compute a product of 16-bit floats as a GPU does. A CPU's own would take minutes."""

    def widened(value: Any) -> object:
        return value.float() if torch.is_tensor(value) and value.dtype in _HALVES else value

    result = operator(*tree_map(widened, args), **tree_map(widened, kwargs))
    dtype = nested_tensors(args)[0].dtype
    return (result[0].to(dtype), *result[1:]) if isinstance(result, tuple) else result.to(dtype)
