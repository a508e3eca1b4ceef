"""Follows each value that a Triton kernel loads to where it is used: a taint analysis of the IR.

The result, a `DataUses`, says for each buffer whether it holds lengths, indices, logits and so on. From that,
inputs are chosen that could tell two configurations of the kernel apart.

Most questions are answered in one way. The values of some kind, such as all addresses, are followed backwards
through the dataflow graph as far as the nearest loads. A buffer has that use if one of its loads is reached.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from perfmodel.analysis import floats, integers
from perfmodel.equivalence.inputs import ORDINARY_FLOAT, BufferUse, DataUses
from perfmodel.ir.dataflow import (
    ACCESSES,
    BRANCHES,
    DOTS,
    FOLDS,
    LOOPS,
    VIEWS,
    Dataflow,
    address_operands,
    condition_operands,
    mask_of,
)
from perfmodel.ir.syntax import Operation, Value
from perfmodel.program import Pointer, Program

ORDINARY_INTEGER = 3
"""Stands for an integer argument that the script left at zero."""
MAX_SPECIALS = 4
"""How many of the integers that a buffer's values are compared with are kept."""

_CASTS = (*VIEWS, "arith.extsi", "arith.extui", "arith.trunci", "arith.extf", "arith.truncf")
_PIECEWISE = ("cmpf", "maxnumf", "minnumf", "maximumf", "minimumf", "absf", "clampf")
_STEEP = ("exp", "exp2", "expm1", "pow", "divf", "precise_divf", "approx_divf", "log", "log2", "rsqrt")
"""The functions that can turn moderate operands into an infinite result."""
_NARROW_FLOATS = ("f16", "f8")


def function_name(operation: Operation) -> str:
    """Return an operation's name without its dialect, or the name of the library routine that it calls."""
    return floats.routine_of(operation) or operation.word("symbol") or operation.name.partition(".")[2]


def file_and_line(operation: Operation) -> str:
    """Return the place of an operation in the kernel's source, without the file's folder."""
    return operation.line.rpartition("/")[2]


def describe_operation(operation: Operation) -> str:
    """Name an operation for the user, in the same words for every configuration of the kernel."""
    return f"`{function_name(operation)}` at {file_and_line(operation)}"


class TritonTaint:
    """An analysis of where the data of one kernel come from and go to."""

    def __init__(self, program: Program, kernel: Operation, flow: Dataflow) -> None:
        self._program = program
        self._flow = flow
        self._arguments = dict(zip(kernel.body().arguments, program.arguments, strict=True))
        self.accesses = self._operations_named(*ACCESSES)
        self.loads = [access for access in self.accesses if ACCESSES[access.name] == "load"]
        self.writes = [access for access in self.accesses if ACCESSES[access.name] != "load"]
        """The stores and the atomics."""
        self._loaded = set(_results_of(self.accesses))
        self.depending_on_loads = flow.downstream(self._loaded)

    def uses(self) -> DataUses:
        """Summarise what the kernel does with its data."""
        return DataUses(
            buffers=tuple(self._buffer_uses()),
            free_scalars=tuple(self._free_scalars()),
            is_piecewise=bool(self._calls_of(*_PIECEWISE)),
            thresholds=tuple(sorted(self._thresholds())),
            data_branches=self._data_branches(),
            depends_on_order=any(_is_used_atomic(access) for access in self.accesses),
        )

    def buffers_of(self, access: Operation) -> list[int]:
        """Return the indices of the buffers that an access may touch. A pointer from a table has none."""
        sources = self._flow.upstream(access.operands[:1], _carries_pointer)
        arguments = [self._arguments.get(value) for value in sources]
        return sorted({argument.buffer for argument in arguments if isinstance(argument, Pointer)})

    def constant_operands(self, operation: Operation) -> list[int | float]:
        """Return the numbers in those of an operation's operands that are constants or scalar arguments."""
        numbers = [self._constant_value(operand) for operand in operation.operands]
        return [number for number in numbers if number is not None]

    def moves_with_data(self, access: Operation, loop: Operation) -> bool:
        """Return whether an address depends on a loaded tile, or on an index that the loop loads."""
        loaded_indices = self._address_sources([access]) & self._loaded
        loop_operations = set(loop.walk())
        return any(index.type.shape or index.producer in loop_operations for index in loaded_indices)

    def is_loaded(self, value: Value) -> bool:
        """Return whether a value comes straight from memory, apart from casts and changes of shape."""
        return _before_casts(value) in self._loaded

    @cached_property
    def amplifiers(self) -> set[Operation]:
        """The operations that may overflow sooner with another size of tile.

        They are the steep functions and the narrow floats that depend on a sum or a product. That is the
        result of a reduction, a scan or a matrix product, or a value that a loop carries.
        """
        totals = _results_of(self._operations_named(*FOLDS, *DOTS))
        for loop in self._operations_named(*LOOPS):
            totals += loop.body().arguments
        depending_on_totals = self._flow.downstream(value for value in totals if value.type.is_float)

        amplifiers = set()
        for operation in self._flow.operations:
            if not (operation.results and operation.results[0].type.is_float):
                continue
            if operation.results[0] not in depending_on_totals:
                continue
            if function_name(operation) in _STEEP or _is_narrow_intermediate(operation):
                amplifiers.add(operation)
        return amplifiers

    def _buffer_uses(self) -> Iterator[BufferUse]:
        """Yield the use of each buffer that is loaded from, except locks and tables of pointers."""
        lock_buffers = set()
        for access in self.accesses:
            if _is_used_atomic(access):
                lock_buffers.update(self.buffers_of(access))
        loaded_by_buffer: dict[int, list[Value]] = defaultdict(list)
        for load in self.loads:
            for buffer_index in self.buffers_of(load):
                loaded_by_buffer[buffer_index] += load.results

        made_pointers = self._sources(_operands_of(self._operations_named("tt.int_to_ptr")))
        placing_writes = self._address_sources(self.writes)
        selecting = self._sources(select.operands[0] for select in self._operations_named("arith.select"))
        measuring = self._floats_used_as_lengths()
        logits = self._logits()
        sources_by_amplifier = {amplifier: self._sources(amplifier.results) for amplifier in self.amplifiers}

        for buffer_index, loaded in sorted(loaded_by_buffer.items()):
            if buffer_index in lock_buffers or not made_pointers.isdisjoint(loaded):
                continue
            buffer = self._program.buffers[buffer_index]
            kind = loaded[0].type
            amplifier_names = {
                describe_operation(amplifier)
                for amplifier, sources in sources_by_amplifier.items()
                if not sources.isdisjoint(loaded)
            }
            yield BufferUse(
                name=buffer.name,
                is_float=kind.is_float,
                bits=1 if buffer.element == "i1" else kind.bits,
                addresses=not self._addressing.isdisjoint(loaded),
                limits=not self._limiting.isdisjoint(loaded),
                selects=not selecting.isdisjoint(loaded),
                places_writes=not placing_writes.isdisjoint(loaded),
                load_sites=len(loaded),
                specials=() if kind.is_float else self._special_integers(loaded),
                amplifiers=tuple(sorted(amplifier_names)),
                measures=not measuring.isdisjoint(loaded),
                normalised=not logits.isdisjoint(loaded),
            )

    @cached_property
    def _addressing(self) -> set[Value]:
        """The values that any address is computed from."""
        return self._address_sources(self.accesses)

    @cached_property
    def _limiting(self) -> set[Value]:
        """The values that any mask, condition, loop bound or size of a tensor descriptor is computed from."""
        limits = [mask for access in self.accesses if (mask := mask_of(access))]
        for operation in self._flow.operations:
            limits += condition_operands(operation)
        for descriptor in self._operations_named("tt.make_tensor_descriptor"):
            rank = len(descriptor.results[0].type.shape)
            limits += descriptor.operands[1 : 1 + rank]
        return self._sources(limits)

    def _floats_used_as_lengths(self) -> set[Value]:
        """Return the sources of limits that are floats cut to integers, or compared with positions."""
        cut_to_integers = _results_of(self._operations_named("arith.fptosi", "arith.fptoui"))
        converted_integers = _results_of(self._operations_named("arith.sitofp"))
        positions = self._flow.downstream(
            value for value in converted_integers if value not in self.depending_on_loads
        )
        position_tests = [
            test.results[0]
            for test in self._operations_named("arith.cmpf")
            if not positions.isdisjoint(test.operands)
        ]
        return self._sources(
            value for value in (*cut_to_integers, *position_tests) if value in self._limiting
        )

    def _logits(self) -> set[Value]:
        """Return the values whose maximum an exponential depends on, as in a softmax.

        Of what follows a matrix product, only sums, products and selections are traced further back. So an
        attention's bias counts, and its queries and keys do not.
        """
        exponents = self._sources(_operands_of(self._calls_of("exp", "exp2")))
        maxima = [
            reduction
            for reduction in self._operations_named("tt.reduce")
            if reduction.results[0] in exponents and "max" in reduction.body().operations[0].name
        ]

        def is_traced(value: Value) -> bool:
            if value not in self._flow.near_dot:
                return True
            return bool(
                value.producer and value.producer.name in ("arith.addf", "arith.mulf", "arith.select")
            )

        return self._flow.upstream(_operands_of(maxima), is_traced)

    def _special_integers(self, loaded: list[Value]) -> tuple[int, ...]:
        """Return the constants that loaded values are compared with. An ordering adds both neighbours."""
        specials: set[int] = set()
        for test in self._operations_named("arith.cmpi"):
            if not any(_before_casts(operand) in loaded for operand in test.operands):
                continue
            offsets = (0,) if test.keyword in ("eq", "ne") else (-1, 0, 1)
            for number in self.constant_operands(test):
                specials.update(int(number) + offset for offset in offsets)
        return tuple(sorted(specials)[:MAX_SPECIALS])

    def _thresholds(self) -> set[float]:
        """Return the finite numbers that floats are compared with or clamped to."""
        thresholds: set[float] = set()
        for operation in self._calls_of(*_PIECEWISE):
            numbers = self.constant_operands(operation)
            thresholds.update(float(number) for number in numbers if math.isfinite(number))
        return thresholds

    def _data_branches(self) -> tuple[str, ...]:
        """Return the source lines of the branches that depend on loaded data or on a float argument."""
        float_parameters = [parameter for parameter in self._arguments if parameter.type.is_float]
        varying = self.depending_on_loads | self._flow.downstream(float_parameters)
        branches = self._operations_named(*BRANCHES)
        lines = [branch.line for branch in branches if condition_operands(branch)[0] in varying]
        return tuple(dict.fromkeys(lines))

    def _free_scalars(self) -> Iterator[tuple[int, int | float]]:
        """Yield the position of each scalar argument that is to be changed, with an ordinary value for it.

        A float may have any value when the tuned launch is later run, and a zero hides whatever it
        multiplies. An argument that an address depends on is left alone. So is one that limits the kernel,
        unless it is a float that is zero.
        """
        for position, (parameter, argument) in enumerate(self._arguments.items()):
            if isinstance(argument, Pointer) or not parameter.users or parameter in self._addressing:
                continue
            is_limit = parameter in self._limiting
            if parameter.type.is_float and (argument == 0 or not is_limit):
                yield position, ORDINARY_FLOAT + position / 1000  # No two arguments get the same value.
            elif argument == 0 and parameter.type.bits > 1 and not is_limit:
                yield position, ORDINARY_INTEGER

    def _operations_named(self, *names: str) -> list[Operation]:
        return [operation for operation in self._flow.operations if operation.name in names]

    def _calls_of(self, *functions: str) -> list[Operation]:
        """Return the operations that compute any of the functions, directly or through a library routine."""
        return [operation for operation in self._flow.operations if function_name(operation) in functions]

    def _sources(self, values: Iterable[Value]) -> set[Value]:
        """Return the values that the given ones are computed from, back to the nearest loads."""
        return self._flow.upstream(values, lambda value: value not in self._loaded)

    def _address_sources(self, accesses: Iterable[Operation]) -> set[Value]:
        """Return the values that the addresses of some accesses are computed from, without their masks."""
        addresses: list[Value] = []
        for access in accesses:
            addresses += [value for value in address_operands(access) if value is not mask_of(access)]
        return self._sources(addresses)

    def _constant_value(self, value: Value) -> int | float | None:
        """Return the number in a value that is a constant or a scalar argument, and None for any other."""
        value = _before_casts(value)
        argument = self._arguments.get(value)
        if isinstance(argument, int | float):
            return argument
        if not (value.producer and value.producer.name == "arith.constant"):
            return None
        float_bits = floats.evaluate(value.producer, [])
        if float_bits is not None:
            return float(floats.as_floats(float_bits).item())
        constant = integers.evaluate(value.producer, [], corners=False)
        return int(constant.data.item()) if constant.known else None


def _results_of(operations: Iterable[Operation]) -> list[Value]:
    return [result for operation in operations for result in operation.results]


def _operands_of(operations: Iterable[Operation]) -> list[Value]:
    return [operand for operation in operations for operand in operation.operands]


def _carries_pointer(value: Value) -> bool:
    """Return whether a value may lie on the way from a pointer argument to an address."""
    if value.producer and value.producer.name in ACCESSES:
        return False
    return value.type.pointer or value.type.descriptor or value.type.element == "i64"


def _before_casts(value: Value) -> Value:
    """Return the value of which the given one is a cast or a change of shape, or else the given one."""
    while value.producer and value.producer.name in _CASTS:
        value = value.producer.operands[0]
    return value


def _is_used_atomic(access: Operation) -> bool:
    """Return whether an access is an atomic whose result is read, as that of a lock or a queue is."""
    return ACCESSES[access.name] == "atomic" and any(result.users for result in access.results)


def _is_narrow_intermediate(operation: Operation) -> bool:
    """Return whether an operation computes an fp16 or fp8 value that is used for more than being stored."""
    result = operation.results[0]
    is_computed = operation.name.startswith(("arith.", "tt.fp_to_fp", *FOLDS, *DOTS))
    is_used_further = any(user.name not in ACCESSES for user in result.users)
    return is_computed and is_used_further and result.type.element.startswith(_NARROW_FLOATS)
