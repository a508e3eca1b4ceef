"""Makes random tensors for `tuner moe` to time a mixture-of-experts kernel on.

Each expert of a layer does two matrix products: the up projection from `hidden` to `width` values, and the
down projection back. The kernel is launched once for each product, for all experts together. The tensors are
made already quantised, as the kernel reads them. A scale turns an 8-bit value back into a real number.
"""

from typing import NamedTuple

import torch

from tuner.moe.layer import Layer

INT8_SPREAD = 73.0
"""The standard deviation of uniformly random bytes. Dividing their scales by it keeps results near 1."""

_Shape = tuple[int, ...]


class ExpertProduct(NamedTuple):
    """The tensors of one launch. The scales are None for an operand that is not quantised."""

    inputs: torch.Tensor
    """[rows, depth]."""
    weights: torch.Tensor
    """[experts, columns, depth]."""
    output: torch.Tensor
    """[tokens, top_k, columns]."""
    input_scales: torch.Tensor | None
    weight_scales: torch.Tensor | None


def make_products(layer: Layer, tokens: int, device: str = "cuda") -> tuple[ExpertProduct, ExpertProduct]:
    """Return the up projection with any gate, and then the down projection.

    The second has random inputs of its own, with a row for each visit of a token to an expert.
    """
    up_columns = 2 * layer.width if layer.gated else layer.width
    visits = tokens * layer.top_k
    up = _make_product(layer, tokens, rows=tokens, columns=up_columns, depth=layer.hidden, device=device)
    down = _make_product(layer, tokens, rows=visits, columns=layer.hidden, depth=layer.width, device=device)
    return up, down


def _make_product(
    layer: Layer, tokens: int, rows: int, columns: int, depth: int, device: str
) -> ExpertProduct:
    activation_dtype = torch.bfloat16 if layer.activation_dtype == "bf16" else torch.float16
    weight_dtype = _quantised_dtype(layer) if layer.scales else activation_dtype
    inputs_are_quantised = layer.dtype.endswith("a8")
    input_dtype = weight_dtype if inputs_are_quantised else activation_dtype
    inputs = _random_values((rows, depth), input_dtype, device)
    weights = _random_values((layer.experts, columns, depth), weight_dtype, device)
    output = torch.zeros(tokens, layer.top_k, columns, dtype=activation_dtype, device=device)

    input_scales = None
    weight_scales = None
    if layer.scales:
        input_scales_shape, weight_scales_shape = _shapes_of_scales(layer, rows, columns, depth)
        if inputs_are_quantised:
            input_scales = _random_scales(input_scales_shape, input_dtype, device)
        weight_scales = _random_scales(weight_scales_shape, weight_dtype, device)
    return ExpertProduct(
        inputs=inputs, weights=weights, output=output, input_scales=input_scales, weight_scales=weight_scales
    )


def _quantised_dtype(layer: Layer) -> torch.dtype:
    if not layer.dtype.startswith("fp8"):
        return torch.int8
    # AMD's CDNA 3 GPUs, such as the MI300X, have an 8-bit float of their own.
    is_cdna3 = torch.version.hip and torch.cuda.get_device_properties(0).gcnArchName.startswith("gfx94")
    return torch.float8_e4m3fnuz if is_cdna3 else torch.float8_e4m3fn


def _shapes_of_scales(layer: Layer, rows: int, columns: int, depth: int) -> tuple[_Shape, _Shape]:
    """Return the shape of the inputs' scales, and that of the weights' scales."""
    if layer.block_shape:
        block_columns, block_depth = layer.block_shape
        depth_blocks = depth // block_depth
        return (rows, depth_blocks), (layer.experts, columns // block_columns, depth_blocks)
    if layer.scales == "channel":
        return (rows, 1), (layer.experts, columns, 1)
    return (1,), (layer.experts,)


def _random_values(shape: _Shape, dtype: torch.dtype, device: str) -> torch.Tensor:
    if dtype == torch.int8:
        return torch.randint(-127, 128, shape, dtype=dtype, device=device)
    drawn_dtype = dtype if dtype.itemsize == 2 else torch.float16  # torch cannot draw 8-bit floats.
    return torch.randn(shape, dtype=drawn_dtype, device=device).to(dtype)


def _random_scales(shape: _Shape, scaled_dtype: torch.dtype, device: str) -> torch.Tensor:
    """Draw unequal scales, so that a configuration that reads the wrong one fails the output check."""
    spread = INT8_SPREAD if scaled_dtype == torch.int8 else 1.0
    return (0.5 + torch.rand(shape, device=device)) / spread
