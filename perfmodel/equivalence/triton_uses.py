"""Follows each value that a Triton kernel loads to where it is used: a taint analysis of the IR."""

import math
from collections import defaultdict
from collections.abc import Iterable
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
MAX_SPECIALS = 4
_CASTS = (*VIEWS, "arith.extsi", "arith.extui", "arith.trunci", "arith.extf", "arith.truncf")
_PIECEWISE = ("cmpf", "maxnumf", "minnumf", "maximumf", "minimumf", "absf", "clampf")
_STEEP = ("exp", "exp2", "expm1", "pow", "divf", "precise_divf", "approx_divf", "log", "log2", "rsqrt")
_NARROW_FLOATS = ("f16", "f8")


def function_name(operation: Operation) -> str:
    """Return an operation's name without its dialect, or the name of the library routine that it calls."""
    return floats.routine_of(operation) or operation.word("symbol") or operation.name.partition(".")[2]


def place_of(operation: Operation) -> str:
    """Name an operation for the user, in the same words for every tiling."""
    return f"`{function_name(operation)}` at {operation.line.rpartition('/')[2]}"


class Taint:
    """Answers where the data of one kernel come from and go to."""

    def __init__(self, program: Program, kernel: Operation, flow: Dataflow) -> None:
        self._program = program
        self._flow = flow
        self._arguments = dict(zip(kernel.body().arguments, program.arguments, strict=True))
        self.accesses = [operation for operation in flow.operations if operation.name in ACCESSES]
        self._loaded = {result for access in self.accesses for result in access.results}
        self.data = flow.downstream(self._loaded)
        """The values that depend on anything loaded."""

    def buffers_of(self, access: Operation) -> list[int]:
        """Return the buffers that an access may touch. A pointer from a table has none."""
        pointers = self._flow.upstream(access.operands[:1], _is_pointer)
        arguments = (self._arguments.get(value) for value in pointers)
        return sorted({argument.buffer for argument in arguments if isinstance(argument, Pointer)})

    def behind(self, values: Iterable[Value]) -> set[Value]:
        """Return the values that these are computed from, back to the nearest loads."""
        return self._flow.upstream(values, lambda value: value not in self._loaded)

    def uniform_value(self, value: Value) -> int | float | None:
        """Return the number that a value is, if that is a constant or a run-time argument."""
        value = _uncast(value)
        if isinstance(argument := self._arguments.get(value), int | float):
            return argument
        if not (value.producer and value.producer.name == "arith.constant"):
            return None
        if (bits := floats.evaluate(value.producer, [])) is not None:
            return float(floats.as_floats(bits).item())
        constant = integers.evaluate(value.producer, [], corners=False)
        return int(constant.data.item()) if constant.known else None

    def moves_with_data(self, access: Operation, loop: Operation) -> bool:
        """Return whether an address depends on a tile of indices, or on an index loaded inside the loop."""
        indices = self._placing([access]) & self._loaded
        inside = set(loop.walk())
        return any(index.type.shape or index.producer in inside for index in indices)

    def is_loaded(self, value: Value) -> bool:
        return _uncast(value) in self._loaded

    @cached_property
    def amplifiers(self) -> set[Operation]:
        """The operations on a sum or a product that may overflow: steep functions, and narrow floats."""
        folded = [result for fold in self._named(*FOLDS, *DOTS) for result in fold.results]
        carried = [value for loop in self._named(*LOOPS) for value in loop.body().arguments]
        accumulated = self._flow.downstream(value for value in (*folded, *carried) if value.type.is_float)
        return {
            operation
            for operation in self._flow.operations
            if operation.results
            and operation.results[0] in accumulated
            and operation.results[0].type.is_float
            if function_name(operation) in _STEEP or _is_narrow_intermediate(operation)
        }

    def uses(self) -> DataUses:
        conditions = [(branch, condition_operands(branch)[0]) for branch in self._named(*BRANCHES)]
        varying = self.data | self._flow.downstream(value for value in self._arguments if value.type.is_float)
        names = {function_name(operation) for operation in self._flow.operations}
        return DataUses(
            buffers=tuple(self._buffer_uses()),
            free_scalars=tuple(self._free_scalars()),
            is_piecewise=not names.isdisjoint(_PIECEWISE),
            thresholds=tuple(sorted(self._thresholds())),
            data_branches=tuple(
                dict.fromkeys(branch.line for branch, value in conditions if value in varying)
            ),
            depends_on_order=any(map(_is_used_atomic, self.accesses)),
        )

    def _named(self, *names: str) -> list[Operation]:
        return [operation for operation in self._flow.operations if operation.name in names]

    @cached_property
    def _addressing(self) -> set[Value]:
        return self._placing(self.accesses)

    def _placing(self, accesses: Iterable[Operation]) -> set[Value]:
        """Return the values behind the addresses of some accesses, without their masks."""
        return self.behind(
            value for access in accesses for value in address_operands(access) if value is not mask_of(access)
        )

    @cached_property
    def _limiting(self) -> set[Value]:
        masks = [mask for access in self.accesses if (mask := mask_of(access))]
        conditions = [value for operation in self._flow.operations for value in condition_operands(operation)]
        described = self._named("tt.make_tensor_descriptor")
        sizes = [size for one in described for size in one.operands[1 : 1 + len(one.results[0].type.shape)]]
        return self.behind([*masks, *conditions, *sizes])

    def _buffer_uses(self) -> Iterable[BufferUse]:
        pointers = self.behind(value for cast in self._named("tt.int_to_ptr") for value in cast.operands)
        locks = {
            buffer for access in filter(_is_used_atomic, self.accesses) for buffer in self.buffers_of(access)
        }
        loaded_by_buffer: dict[int, list[Value]] = defaultdict(list)
        for access in self.accesses:
            for index in self.buffers_of(access) if ACCESSES[access.name] == "load" else ():
                loaded_by_buffer[index] += access.results
        placing_writes = self._placing(access for access in self.accesses if ACCESSES[access.name] != "load")
        selecting = self.behind(choice.operands[0] for choice in self._named("arith.select"))
        measuring = self._measuring_floats()
        amplified = [(place_of(operation), self.behind(operation.results)) for operation in self.amplifiers]
        normalised = self._normalised()
        for index, loaded in sorted(loaded_by_buffer.items()):
            if index in locks or not pointers.isdisjoint(loaded):
                continue
            buffer = self._program.buffers[index]
            kind = loaded[0].type
            yield BufferUse(
                name=buffer.name,
                is_float=kind.is_float,
                bits=1 if buffer.element == "i1" else kind.bits,
                addresses=not self._addressing.isdisjoint(loaded),
                limits=not self._limiting.isdisjoint(loaded),
                selects=not selecting.isdisjoint(loaded),
                places_writes=not placing_writes.isdisjoint(loaded),
                load_sites=len(loaded),
                specials=() if kind.is_float else self._specials(loaded),
                amplifiers=tuple(
                    sorted({place for place, values in amplified if not values.isdisjoint(loaded)})
                ),
                measures=not measuring.isdisjoint(loaded),
                normalised=not normalised.isdisjoint(loaded),
            )

    def _measuring_floats(self) -> set[Value]:
        """Return the floats that act as lengths: they are cut to integers, or compared with positions."""
        casts = [result for cast in self._named("arith.fptosi", "arith.fptoui") for result in cast.results]
        positions = self._flow.downstream(
            result
            for cast in self._named("arith.sitofp")
            for result in cast.results
            if result not in self.data
        )
        tests = [
            test.results[0] for test in self._named("arith.cmpf") if not positions.isdisjoint(test.operands)
        ]
        return self.behind(value for value in (*casts, *tests) if value in self._limiting)

    def _normalised(self) -> set[Value]:
        """Return the values whose maximum an exponential depends on, short of any dot."""
        powers = [
            operation for operation in self._flow.operations if function_name(operation) in ("exp", "exp2")
        ]
        exponents = self.behind(value for operation in powers for value in operation.operands)
        maxima = [
            value
            for fold in self._named("tt.reduce")
            if fold.results[0] in exponents and "max" in fold.body().operations[0].name
            for value in fold.operands
        ]
        return self._flow.upstream(maxima, lambda value: value not in self._flow.near_dot or _is_sum(value))

    def _specials(self, loaded: list[Value]) -> tuple[int, ...]:
        specials: set[int] = set()
        for test in self._named("arith.cmpi"):
            if any(_uncast(value) in loaded for value in test.operands):
                numbers = (self.uniform_value(value) for value in test.operands)
                steps = (0,) if test.keyword in ("eq", "ne") else (-1, 0, 1)
                specials.update(
                    int(number) + step for number in numbers if number is not None for step in steps
                )
        return tuple(sorted(specials)[:MAX_SPECIALS])

    def _thresholds(self) -> set[float]:
        tests = (operation for operation in self._flow.operations if function_name(operation) in _PIECEWISE)
        numbers = (self.uniform_value(value) for test in tests for value in test.operands)
        return {float(number) for number in numbers if number is not None and math.isfinite(number)}

    def _free_scalars(self) -> Iterable[tuple[int, int | float]]:
        """A float may be anything when it is served, and a zero hides whatever it multiplies."""
        for position, (parameter, argument) in enumerate(self._arguments.items()):
            if isinstance(argument, Pointer) or not parameter.users or parameter in self._addressing:
                continue
            if parameter.type.is_float and (argument == 0 or parameter not in self._limiting):
                yield position, ORDINARY_FLOAT + position / 1000
            elif argument == 0 and parameter.type.bits > 1 and parameter not in self._limiting:
                yield position, ORDINARY_INTEGER


def _is_pointer(value: Value) -> bool:
    """Return whether a value is on the way from a pointer argument to an address."""
    producer = value.producer
    if producer and producer.name in ACCESSES:
        return False
    return value.type.pointer or value.type.descriptor or value.type.element == "i64"


def _uncast(value: Value) -> Value:
    while value.producer and value.producer.name in _CASTS:
        value = value.producer.operands[0]
    return value


def _is_sum(value: Value) -> bool:
    return bool(value.producer and value.producer.name in ("arith.addf", "arith.mulf", "arith.select"))


def _is_used_atomic(access: Operation) -> bool:
    return ACCESSES[access.name] == "atomic" and any(result.users for result in access.results)


def _is_narrow_intermediate(operation: Operation) -> bool:
    result = operation.results[0]
    computed = operation.name.startswith(("arith.", "tt.fp_to_fp", *FOLDS, *DOTS))
    goes_on = any(user.name not in ACCESSES for user in result.users)
    return computed and goes_on and result.type.element.startswith(_NARROW_FLOATS)
