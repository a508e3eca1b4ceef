"""Random arguments for an extracted launch, and the function that takes them."""

import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from collectors.blame import foreign_code
from collectors.capture.extracted_shapes import free_sizes
from collectors.records.extraction import CallArguments, Extraction, TensorSpec


@dataclass(frozen=True)
class Draw:
    """How values are chosen."""

    positive: bool = False
    shuffled: bool = False
    """Whether the script's integers change places. Those in order stay as they are."""
    scale: float = 1.0


@foreign_code
def load_function(path: str, extraction: Extraction) -> Callable[..., Any]:
    sys.path.insert(0, extraction.import_folder)
    function: Callable[..., Any] = runpy.run_path(path, run_name=Path(path).stem)[extraction.function]
    return function


def allocate(case: CallArguments) -> dict[str, Any]:
    """Tensors keep their strides, their alignment and their aliases."""
    specs = [argument.tensor for argument in case if argument.tensor]
    storages = {
        number: torch.empty(
            -(-max(_end_bytes(own) for own in specs if own.storage == number) // 4), device="cuda"
        )
        for number in {spec.storage for spec in specs}
    }

    def tensor(spec: TensorSpec) -> Any:
        empty = torch.empty(0, dtype=getattr(torch, spec.dtype), device="cuda")
        return empty.set_(storages[spec.storage].untyped_storage(), spec.offset, spec.shape, spec.strides)

    def plain(value: Any) -> Any:
        return tuple(map(plain, value)) if type(value) is list else value

    return {
        own.name: tensor(own.tensor)
        if own.tensor
        else getattr(torch, own.dtype)
        if own.dtype
        else plain(own.value)
        for own in case
    }


def _end_bytes(spec: TensorSpec) -> int:
    last = sum((length - 1) * stride for length, stride in zip(spec.shape, spec.strides, strict=True))
    return (spec.offset + max(0, last + 1)) * int(getattr(torch, spec.dtype).itemsize)


def fill(
    arguments: dict[str, Any], case: CallArguments, extraction: Extraction, draw: Draw, floats: bool = True
) -> None:
    """Outputs get random values too, so an element that a rewrite skips or assumes to be zero shows."""
    with np.load(extraction.contents_file) as contents:
        for name, spec in ((own.name, own.tensor) for own in case if own.tensor):
            shape = [
                length if stride else min(length, 1)
                for length, stride in zip(spec.shape, spec.strides, strict=True)
            ]
            target = arguments[name].as_strided(shape, spec.strides, spec.offset)
            if spec.contents:
                values = _integers(contents[spec.contents], spec, _new_sizes(case, extraction), draw)
                target.copy_(torch.from_numpy(values)[tuple(map(slice, shape))])
            elif floats and target.is_floating_point():
                values = torch.randn(shape, device="cuda")
                target.copy_(draw.scale * (0.1 + values.abs() / 3 if draw.positive else values))
            elif floats:
                target.copy_(torch.randint(2 if spec.dtype == "bool" else 100, shape, device="cuda"))


def _new_sizes(case: CallArguments, extraction: Extraction) -> dict[int, int]:
    if case in extraction.cases:
        return {}
    pairs = (
        (old.tensor.shape, new.tensor.shape) if old.tensor and new.tensor else ([old.value], [new.value])
        for old, new in zip(extraction.cases[0], case, strict=True)
    )
    free = free_sizes(extraction.cases[0])
    return {old: new for pair in pairs for old, new in zip(*pair, strict=True) if old in free}


def _integers(own: Any, spec: TensorSpec, sizes: dict[int, int], draw: Draw) -> Any:
    """The script's values, resampled. Those that look like indices into a size that has changed follow it."""
    values, count, top = own.ravel(), int(np.prod(spec.shape)), int(own.max())
    in_order = bool((values[1:] >= values[:-1]).all())
    if sizes:
        distinct = top < 2 * len(values) and len(np.unique(values)) == len(values)
        values = values[np.linspace(0, len(values) - 1, count).round().astype(np.int64)]
        if size := next((size for size in sorted(sizes) if size // 2 <= top <= size), 0):
            values = (values.astype(np.int64) * sizes[size] // size).astype(own.dtype)
            if distinct and not in_order and count <= sizes[size]:
                values = values.argsort().argsort().astype(own.dtype)
    if draw.shuffled and not in_order:
        values = np.random.default_rng(int(torch.randint(2**31, (1,)))).permutation(values)
    return np.array(values).reshape(spec.shape)


def call_once(path: str, extraction: Extraction) -> Callable[[], Any]:
    """For a capture with no GPU, where floats do not matter."""
    function, arguments = load_function(path, extraction), allocate(extraction.cases[0])
    fill(arguments, extraction.cases[0], extraction, Draw(), floats=False)
    return lambda: function(*arguments.values())
