"""Finds the loads of a kernel that a tensor descriptor could make: whole blocks of a matrix, for a dot."""

from collections import defaultdict

import numpy as np

from collectors.backends.triton.kernel_facts import KernelFacts
from collectors.records.sizes import cdiv
from collectors.transforms.descriptors import TileSource
from collectors.transforms.knobs import DescriptorOf
from perfmodel.analysis.integers import Array
from perfmodel.analysis.interpreter import Interpreter, MemoryEvent
from perfmodel.analysis.memory import address_of
from perfmodel.analysis.ranges import TRUE
from perfmodel.ir.dataflow import ACCESSES, condition_operands, mask_of
from perfmodel.ir.syntax import Operation
from perfmodel.program import Pointer

TMA_ALIGNMENT_BYTES = 16
MAX_BLOCK_SIDE = 256
SAMPLED_PROGRAMS = 16
_AFFINE_STEPS = ("arith.addi", "arith.subi", "arith.muli", "arith.extsi", "arith.remsi", "arith.constant")


def tile_sources(facts: KernelFacts) -> dict[int, TileSource]:
    """Return the matrix and the block of each such load, by the load's number."""
    if _data_steer_control(facts):
        return {}
    loads = {}
    for number, place in enumerate(facts.code.calls_of("load"), start=1):
        operations = facts.operations_at(place, "tt.load")
        accesses = facts.accesses_at(place)
        if place.function != facts.code.kernel or len(operations) != 1 or len(accesses) != 1:
            continue
        [access] = accesses
        is_aligned = access.vector_elements * access.element_bytes >= TMA_ALIGNMENT_BYTES
        is_tile_of_dot = access.feeds_dot and access.loop >= 0 and len(access.shape) == 2
        is_written = any(
            other.kind != "load" and other.buffer in ("", access.buffer) for other in facts.accesses
        )
        if is_aligned and is_tile_of_dot and not is_written and _is_whole_and_fixed(operations[0], facts):
            loads[number] = operations[0]
    addresses = _sampled_addresses(facts) if loads else {}
    sources = {number: _source_of(load, addresses[load], facts) for number, load in loads.items()}
    return {number: source for number, source in sources.items() if source}


def _data_steer_control(facts: KernelFacts) -> bool:
    """Return whether loaded values decide a branch or a loop's length.

    Other data could then reach other tiles.
    """
    conditions = [value for operation in facts.flow.operations for value in condition_operands(operation)]
    return any(
        value.producer and value.producer.name in ACCESSES for value in facts.flow.upstream(conditions)
    )


def _is_whole_and_fixed(load: Operation, facts: KernelFacts) -> bool:
    """Return whether a load is never masked, no data steer it, and no index in its tile wraps round."""
    mask = mask_of(load)
    if mask and facts.ranges[mask] != TRUE:
        return False
    for value in facts.flow.upstream(load.operands[:1]):
        step = value.producer
        if step and step.name in ACCESSES:
            return False
        if not (step and value.type.shape and step.name.startswith("arith.")):
            continue
        if step.name not in _AFFINE_STEPS:
            return False
        if step.name == "arith.remsi" and facts.ranges[value] != facts.ranges[step.operands[0]]:
            return False
    return True


def _sampled_addresses(facts: KernelFacts) -> dict[Operation, list[Array]]:
    """Return each access's tiles of addresses, in programs spread from the first to the last."""
    addresses: dict[Operation, list[Array]] = defaultdict(list)

    def note(event: MemoryEvent) -> None:
        shape = event.operation.operands[0].type.shape
        tiles = np.broadcast_to(event.addresses.data, (len(event.weights), *shape))
        addresses[event.operation].append(tiles[event.weights > 0])

    programs = int(np.prod(facts.program.grid))
    ids = np.unique(np.linspace(0, programs - 1, SAMPLED_PROGRAMS).astype(np.int64))
    with np.errstate(all="ignore"):
        Interpreter(facts.program, facts.flow, ids, corners=False, observe=note).run(facts.kernel)
    return addresses


def _source_of(load: Operation, samples: list[Array], facts: KernelFacts) -> TileSource | None:
    """Describe the matrix of which a load's tiles are blocks, or return None if they are not."""
    behind = facts.flow.upstream(load.operands[:1])
    bases = [name for name, value in facts.parameters.items() if value in behind and value.type.pointer]
    if len(bases) != 1 or not samples:
        return None
    [argument] = bases
    tensor = facts.call.arguments[argument]
    pointer = facts.program.arguments[facts.kernel.body().arguments.index(facts.parameters[argument])]
    element_bytes = load.operands[0].type.element_bytes
    if not isinstance(pointer, Pointer) or getattr(tensor, "itemsize", None) != element_bytes:
        return None

    offsets = (np.concatenate(samples) - address_of(pointer)) // element_bytes
    is_transposed = bool(offsets[0, 1:2, 0].tolist() == [offsets[0, 0, 0] + 1])
    if is_transposed:
        offsets = offsets.transpose(0, 2, 1)
    _, block_rows, block_columns = offsets.shape
    if min(block_rows, block_columns) < 2 or max(block_rows, block_columns) > MAX_BLOCK_SIDE:
        return None
    columns = int(offsets[0, 1, 0] - offsets[0, 0, 0])
    corners = offsets[:, :1, :1]
    is_block = (
        offsets == corners + columns * np.arange(block_rows)[:, None] + np.arange(block_columns)
    ).all()
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    if not is_block or columns < block_columns or columns * element_bytes % TMA_ALIGNMENT_BYTES:
        return None
    if span >= 2**31 or corners.min() < 0 or (corners % columns + block_columns).max() > columns:
        return None
    descriptor = DescriptorOf(argument, (cdiv(span, columns), columns), (block_rows, block_columns))
    return TileSource(descriptor, is_transposed)
