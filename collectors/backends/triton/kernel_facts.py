"""What the IR of one configuration says about the places in a kernel's source."""

import ast
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property

from collectors.backends.triton.source_lines import source_path
from collectors.backends.triton.transformed_kernel import KernelCall, code_of, kernel_from
from collectors.blame import foreign_code
from collectors.runtime import triton_api
from collectors.runtime.triton_api import JITFunction
from collectors.transforms.hints import range_of
from collectors.transforms.kernel_code import Place
from collectors.transforms.wide_ids import is_wide_id, library_id_calls, with_ids_written_out
from perfmodel.analysis.analyse import analyse
from perfmodel.analysis.ranges import Ranges
from perfmodel.equivalence.triton_schedule import is_wait
from perfmodel.ir.dataflow import ACCESSES, Dataflow
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import Operation
from perfmodel.program import Program
from perfmodel.workload import Access

_ID_READS = ("tt.get_program_id", "tt.get_num_programs")


class KernelFacts:
    """A call of a kernel as it is written, with its source, its IR and the bounds on its integers."""

    def __init__(
        self,
        call: KernelCall,
        program_of: Callable[[KernelCall], tuple[Program, list[str]]],
        free_integers: Collection[str],
    ) -> None:
        """Raises Unpatchable, IRError, or what Triton's front end raises."""
        code = code_of(call.kernel)
        self.knows_its_ids = all(
            _is_wide_id(place.node.func, call.kernel) for place in library_id_calls(code)
        )
        """Whether each function that is named like `tl.program_id` is known to do what that does."""
        self.code = (with_ids_written_out(code) if self.knows_its_ids else code).with_accesses_apart()
        with foreign_code:
            self.call = replace(call, kernel=kernel_from(self.code, call.kernel))  # Its lines are the code's.
        self.program, names = program_of(self.call)
        self.kernel = parse(self.program.ir)
        self.flow = Dataflow(self.kernel)
        self.parameters = dict(zip(names, self.kernel.body().arguments, strict=True))
        """The IR's parameter for each argument that has one."""
        free_positions = [position for position, name in enumerate(names) if name in free_integers]
        self.ranges = Ranges(self.program, self.kernel, free_positions)

    @property
    def warps(self) -> int:
        return int(self.call.arguments.get("num_warps") or triton_api.default_options()["num_warps"])

    def operations_at(self, place: Place[ast.Call], name: str) -> list[Operation]:
        """Return the operations of one name on a call's lines. Some may belong to other calls there."""
        lines = self._lines_of(place)
        return [
            operation
            for operation in self.flow.operations
            if operation.name == name and operation.line in lines
        ]

    def loop_at(self, place: Place[ast.For]) -> Operation | None:
        """Return a loop's operation, unless the compiler has done away with the loop."""
        return next(iter(self.operations_at(range_of(place), "scf.for")), None)

    def accesses_at(self, place: Place[ast.Call]) -> list[Access]:
        """Return the analysis of the loads on a call's lines."""
        lines = self._lines_of(place)
        return [access for access in self.accesses if access.kind == "load" and access.line in lines]

    @cached_property
    def programs_are_free(self) -> bool:
        """Whether the programs may run in any order, and only the kernel's own body reads their ids."""
        if not self.knows_its_ids or any(map(_may_depend_on_schedule, self.flow.operations)):
            return False
        reads = [operation for operation in self.flow.operations if operation.name in _ID_READS]
        written = [
            place for builtin in ("program_id", "num_programs") for place in self.code.calls_of(builtin)
        ]
        own_lines = [self._lines_of(place) for place in written if place.function == self.code.kernel]
        return {read.line for read in reads} <= set().union(*own_lines)

    def row_length(self) -> int | None:
        """Return the number by which the kernel divides its first program id, if that gives whole rows."""
        for operation in self.flow.operations:
            if operation.name != "arith.divsi":
                continue
            dividend, divisor = operation.operands
            source = dividend.producer
            low, high = self.ranges[divisor]
            is_of_id = source and (source.name, source.keyword) == ("tt.get_program_id", "x")
            if is_of_id and low == high > 1 and self.call.grid[0] % low == 0:
                return low
        return None

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return analyse(self.program).accesses

    def _lines_of(self, place: Place[ast.Call]) -> set[str]:
        path = source_path(self.code.texts[place.function])
        return {f"{path}:{line}" for line in place.lines}


def _may_depend_on_schedule(operation: Operation) -> bool:
    """Return whether an operation may wait for another program, or tell where or when its own runs."""
    if ACCESSES.get(operation.name) == "atomic" and any(result.users for result in operation.results):
        return True
    reads_special_register = (
        operation.name == "tt.elementwise_inline_asm" and "%" in operation.text.split('"')[1]
    )
    has_hidden_effect = operation.word("isVolatile") == "true" or operation.word("pure") == "false"
    return reads_special_register or has_hidden_effect or is_wait(operation)


def _is_wide_id(callee: ast.expr, kernel: JITFunction) -> bool:
    first, *attributes = ast.unparse(callee).split(".")
    function = triton_api.scope_of(kernel).get(first)
    for attribute in attributes:
        function = getattr(function, attribute, None)
    return isinstance(function, JITFunction) and is_wide_id(code_of(function))
