"""Random tensors for the two products of a layer, already quantised, as the kernel reads them."""

from typing import Any, NamedTuple

import torch

from tuner.moe.layer import Layer

INT8_SPREAD = 73.0
"""The standard deviation of uniformly random bytes."""


class ExpertProduct(NamedTuple):
    """Tensors. The scales are None for what is not quantised."""

    inputs: Any
    weights: Any
    output: Any
    input_scales: Any
    weight_scales: Any


def make_products(layer: Layer, tokens: int, device: str = "cuda") -> tuple[ExpertProduct, ExpertProduct]:
    """Return the up projection with any gate, then the down projection. The second has inputs of its own."""
    first_columns = 2 * layer.width if layer.gated else layer.width
    return (
        _product(layer, tokens, tokens, first_columns, layer.hidden, device),
        _product(layer, tokens, tokens * layer.top_k, layer.hidden, layer.width, device),
    )


def _product(layer: Layer, tokens: int, rows: int, columns: int, depth: int, device: str) -> ExpertProduct:
    wide = torch.bfloat16 if layer.activation_dtype == "bf16" else torch.float16
    narrow = _fp8_dtype() if layer.dtype.startswith("fp8") else torch.int8 if layer.scales else wide
    quantised_inputs = layer.dtype.endswith("a8")
    inputs = _random((rows, depth), narrow if quantised_inputs else wide, device)
    weights = _random((layer.experts, columns, depth), narrow, device)
    output = torch.zeros(tokens, layer.top_k, columns, dtype=wide, device=device)
    if not layer.scales:
        return ExpertProduct(inputs, weights, output, None, None)
    input_shape: tuple[int, ...] = (1,)
    weight_shape: tuple[int, ...] = (layer.experts,)
    if layer.block_shape:
        groups = depth // layer.block_shape[1]
        input_shape, weight_shape = (rows, groups), (layer.experts, columns // layer.block_shape[0], groups)
    elif layer.scales == "channel":
        input_shape, weight_shape = (rows, 1), (layer.experts, columns, 1)

    def scales(shape: tuple[int, ...]) -> Any:
        """Unequal, so that a configuration that reads the wrong one fails the output check."""
        return (0.5 + torch.rand(shape, device=device)) / (INT8_SPREAD if narrow == torch.int8 else 1.0)

    return ExpertProduct(
        inputs, weights, output, scales(input_shape) if quantised_inputs else None, scales(weight_shape)
    )


def _random(shape: tuple[int, ...], dtype: Any, device: str) -> Any:
    if dtype == torch.int8:
        return torch.randint(-127, 128, shape, dtype=dtype, device=device)
    return torch.randn(shape, dtype=dtype if dtype.itemsize == 2 else torch.float16, device=device).to(dtype)


def _fp8_dtype() -> Any:
    cdna3 = torch.version.hip and torch.cuda.get_device_properties(0).gcnArchName.startswith("gfx94")
    return torch.float8_e4m3fnuz if cdna3 else torch.float8_e4m3fn
