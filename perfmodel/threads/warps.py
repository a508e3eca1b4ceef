"""Computes what the threads of a warp do together: shuffles, votes, and products of `wmma` fragments.

Every array has a row for each block and a column for each thread, and a mask says which threads take part.
CUDA does not say how a fragment is spread over a warp, so here each lane holds the next elements, row by row.
"""

from collections.abc import Sequence

import numpy as np

from perfmodel.analysis.floats import as_tensor_float32
from perfmodel.analysis.integers import Array
from perfmodel.emulation.memory import Mask
from perfmodel.ir.syntax import IRError
from perfmodel.threads.code import Fragment, RegisterType
from perfmodel.threads.operations import Numbers, decode, encode

LANES = 32
"""The threads in one of NVIDIA's warps."""
VOTES = ("vote_all", "vote_any", "vote_ballot", "activemask")
_REGISTER_BITS = 32


def shuffle(
    mode: str, values: Array, amounts: Array, limits: Array | None, mask: Mask, warp_size: int
) -> list[Array]:
    """Give each thread the value of another lane, or its own if that lane lies outside its group.

    Also return whether the lane lay inside. `limits` is PTX's operand, and None means the whole warp.
    A lane that takes no part gives zero.
    """
    threads = np.arange(mask.shape[1])[None]
    lanes = threads % warp_size
    amounts = amounts % warp_size
    group_bits = 0 if limits is None else (limits >> 8) % warp_size
    default_edge = 0 if mode == "up" else warp_size - 1
    edge = default_edge if limits is None else limits % warp_size
    first_lanes = lanes & group_bits
    edge_lanes = first_lanes | (edge & ~group_bits)
    match mode:
        case "up":
            sources = lanes - amounts
        case "down":
            sources = lanes + amounts
        case "bfly":
            sources = lanes ^ amounts
        case _:
            sources = first_lanes | (amounts & ~group_bits)
    is_inside = sources >= edge_lanes if mode == "up" else sources <= edge_lanes
    source_threads = threads - lanes + np.where(is_inside, sources, lanes)
    offered = _whole_warps(np.where(mask, values, 0), warp_size)
    received = np.take_along_axis(offered, np.broadcast_to(source_threads, mask.shape), axis=1)
    return [received, is_inside.astype(np.int64)]


def vote(operation: str, flags: Array, mask: Mask) -> Array:
    """Return the outcome of one of `VOTES` among each warp's threads."""
    active = _ballot(mask)
    ayes = _ballot(mask & (flags & 1).astype(bool))
    outcomes = {"vote_all": ayes == active, "vote_any": ayes != 0, "vote_ballot": ayes, "activemask": active}
    return np.repeat(outcomes[operation], LANES, axis=1)[:, : mask.shape[1]].astype(np.int64)


def _ballot(flags: Mask) -> Array:
    """Return a word for each warp, with a bit for each lane."""
    by_warp = _whole_warps(flags.astype(np.int64), LANES).reshape(len(flags), -1, LANES)
    words: Array = (by_warp << np.arange(LANES)).sum(axis=-1)
    return words


def _whole_warps(values: Array, warp_size: int) -> Array:
    """Fill a block's last warp with zeros."""
    missing = -values.shape[1] % warp_size
    return np.pad(values, ((0, 0), (0, missing))) if missing else values


def lane_elements(fragment: Fragment) -> int:
    """Return how many of a fragment's elements each lane holds. Raises IRError unless they are floats."""
    if not fragment.element.is_float or fragment.element.bits > _REGISTER_BITS:
        raise IRError("a fragment of this type cannot be emulated")
    return fragment.rows * fragment.columns // LANES


def elements_of(fragment: Fragment, registers: Sequence[Array]) -> list[Array]:
    """Return the bits of each element that a lane holds, given the fragment's registers."""
    shifts = range(0, _REGISTER_BITS, fragment.element.bits)
    return [register >> shift for register in registers for shift in shifts][: lane_elements(fragment)]


def registers_of(fragment: Fragment, elements: Sequence[Array]) -> list[Array]:
    """Pack the bits of a lane's elements. A fragment with more registers than it needs repeats them."""
    if fragment.element.bits < _REGISTER_BITS:
        pairs = zip(elements[::2], elements[1::2], strict=True)
        elements = [(low & 0xFFFF) | (high << 16) for low, high in pairs]
    return [elements[index % len(elements)] for index in range(len(fragment.registers))]


def multiply(fragments: Sequence[Fragment], registers: Sequence[Sequence[Array]], mask: Mask) -> list[Array]:
    """Return the registers of the first fragment, given those of the two factors and the addend."""
    result, *operands = fragments
    if mask.shape[1] % LANES:
        raise IRError("a product by a part of a warp cannot be emulated")
    left, right, addend = (_matrices(*pair, mask) for pair in zip(operands, registers, strict=True))
    if operands[0].element == RegisterType("f", 32):
        left = as_tensor_float32(left)
        right = as_tensor_float32(right)
    by_lane = (left @ right + addend).reshape(*mask.shape, -1)
    return registers_of(result, list(np.moveaxis(encode(by_lane, result.element), -1, 0)))


def _matrices(fragment: Fragment, registers: Sequence[Array], mask: Mask) -> Numbers:
    """Return each warp's matrix, as float32."""
    elements = [np.broadcast_to(bits, mask.shape) for bits in elements_of(fragment, registers)]
    numbers = decode(np.stack(elements, axis=-1), fragment.element)
    return numbers.astype(np.float32).reshape(-1, fragment.rows, fragment.columns)
