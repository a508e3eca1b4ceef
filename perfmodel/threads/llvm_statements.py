"""Translates the statements of a HIP kernel's LLVM IR into our own small instruction set.

`llvm.py` supplies the labels and the statements, as text. A statement such as `%5 = add i32 %3, 1` has a
result (`%5`), a name (`add`) and fields, which commas separate. Most fields are a type and a value. Each
statement becomes none, one or a few of our instructions.

The translation must be exact for what addresses and branches depend on. Other statements, such as matrix
products, only have to be counted in the right class, which is called their unit.

A phi chooses its value by the basic block that a thread came from. It becomes a copy from a second register,
`RESULT.next`, which each of those basic blocks sets at its end. So phis that read each other's results all
see the values from before the branch.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from perfmodel.threads.code import (
    RAW,
    BasicBlock,
    Instruction,
    Operand,
    RegisterType,
    access_unit,
    arithmetic_unit,
)
from perfmodel.threads.llvm_types import (
    LlvmTypes,
    parse_operand,
    register_type,
    split_fields,
    split_type,
    type_of,
)
from perfmodel.threads.llvm_vectors import element_count, elements_of, scalar_statements
from perfmodel.threads.operations import COMPARISONS, OPERATIONS

ADDRESS_SPACES = {"1": "global", "3": "shared", "4": "constant", "5": "local"}
"""The memory that each of AMD's numbered address spaces is."""

# In these tables, a letter says how values are read: as `s`igned, `u`nsigned, `f`loats or raw `b`its.
_ARITHMETIC = {
    "add": ("add", "b"),
    "sub": ("sub", "b"),
    "mul": ("mul", "b"),
    "and": ("and", "b"),
    "or": ("or", "b"),
    "xor": ("xor", "b"),
    "shl": ("shl", "b"),
    "ashr": ("shr", "s"),
    "lshr": ("shr", "u"),
    "sdiv": ("div", "s"),
    "udiv": ("div", "u"),
    "srem": ("rem", "s"),
    "urem": ("rem", "u"),
    "fadd": ("add", "f"),
    "fsub": ("sub", "f"),
    "fmul": ("mul", "f"),
    "fdiv": ("div", "f"),
    "fneg": ("neg", "f"),
}
"""Our operation and its letter, for each arithmetic statement."""
_FUNCTIONS = {
    "smin": ("min", "s"),
    "smax": ("max", "s"),
    "umin": ("min", "u"),
    "umax": ("max", "u"),
    "abs": ("abs", "s"),
    "minnum": ("min", "f"),
    "maxnum": ("max", "f"),
    "fabs": ("abs", "f"),
    "fma": ("mad", "f"),
    "fmuladd": ("mad", "f"),
    "exp2": ("ex2", "f"),
    "log2": ("lg2", "f"),
}
"""Our operation and its letter, for each function that has another name than ours, or is not on floats."""
_CASTS = {
    "trunc": ("b", "b"),
    "bitcast": ("b", "b"),
    "ptrtoint": ("b", "b"),
    "inttoptr": ("b", "b"),
    "addrspacecast": ("b", "b"),
    "zext": ("u", "b"),
    "sext": ("s", "b"),
    "sitofp": ("s", "f"),
    "uitofp": ("u", "f"),
    "fptosi": ("f", "s"),
    "fptoui": ("f", "s"),
    "fpext": ("f", "f"),
    "fptrunc": ("f", "f"),
}
"""The letters of each cast's operand and of its result."""

_SPECIAL_FUNCTIONS = (
    "div",
    "rem",
    "sqrt",
    "rsqrt",
    "rcp",
    "sin",
    "cos",
    "tanh",
    "exp",
    "log",
    "ex2",
    "lg2",
    "pow",
)
_INDEX_REGISTERS = {
    "local_id": "tid",
    "workitem.id": "tid",
    "local_size": "ntid",
    "group_id": "ctaid",
    "workgroup.id": "ctaid",
    "num_groups": "nctaid",
}
"""The register, named as in NVIDIA's PTX, for each function that gives a thread's or a block's place."""
_TENSOR_DTYPES = {"bf16": "bf16", "f16": "fp16", "8": "int8", "f64": "fp64"}
"""A matrix product's data type, by the first of these texts that follows the shape in its name."""

_CALL = re.compile(r"(?P<result_type>\S+) @(?P<callee>[\w.$]+)\((?P<arguments>.*)\)$")
_NAME_DECORATIONS = re.compile(r"^(llvm\.(amdgcn\.)?|__ocml_(native_)?|__ockl_(get_)?)|[._][fi]\d+$")
"""The library's prefix and the type's suffix in a name such as `llvm.fabs.f32`."""
_KNOWN_LIBRARIES = re.compile(r"llvm\.|__ock?m?l_|__assert")
_MATRIX_PRODUCT = re.compile(r"(?:mfma|wmma)\.\w+\.(?P<m>\d+)x(?P<n>\d+)x(?P<k>\d+)(?P<types>.*)")
_CONSTANT_EXPRESSION = re.compile(r"(?P<name>getelementptr|addrspacecast|ptrtoint) \((?P<fields>.*)\)$")
_MEMORY_ORDERING = re.compile(r" (?:syncscope|monotonic|seq_cst|acquire|release)")
_POINTER_SPACE = re.compile(r"ptr addrspace\((\d)")


class LlvmTranslator:
    """A builder of basic blocks, which is given a kernel's labels and statements in order."""

    def __init__(self, types: LlvmTypes, entry_label: str) -> None:
        self._types = types
        self._blocks: dict[str, BasicBlock] = {}
        self._phi_copies: list[tuple[str, Instruction]] = []
        """The label of a basic block, with a copy that is to end it."""
        self._line = 0
        """The current statement's line in the source."""
        self.unknown_operations: dict[str, None] = {}
        """As an ordered set, descriptions of what cannot be followed."""
        self.local_arrays: dict[str, tuple[str, int]] = {}
        """The memory space and the bytes of each array on a thread's stack."""
        self.start_block(entry_label)

    def start_block(self, label: str) -> None:
        self._block = BasicBlock()
        self._blocks[f"%{label}"] = self._block

    def translate(self, statement: str, line: int) -> None:
        """Append the instructions for one statement, which comes from a given line of the source."""
        result = ""
        text = statement
        if statement.startswith("%"):
            result, _, text = statement.partition(" = ")
        self._line = line
        for scalar_result, scalar_text in scalar_statements(result, text):
            self._translate_scalar(scalar_result, scalar_text)

    def finish(self) -> dict[str, BasicBlock]:
        """End each basic block with the copies for its successors' phis, and return the blocks by label."""
        entry = next(iter(self._blocks.values()))
        for label, copy in self._phi_copies:
            self._blocks.get(label, entry).instructions.append(copy)  # Only the entry's label is not written.
        return self._blocks

    def _translate_scalar(self, result: str, text: str) -> None:
        name, _, operand_text = text.partition(" ")
        fields = split_fields(operand_text)
        match name:
            case "br":
                self._branch(fields)
            case "switch":
                self._switch(fields)
            case "phi":
                self._phi(result, fields)
            case "load":
                self._load(result, fields)
            case "store":
                self._store(fields)
            case "atomicrmw" | "cmpxchg":
                self._atomic(name, result, fields)
            case "getelementptr":
                self._element_address(result, fields)
            case "alloca":
                self.local_arrays[result] = ("local", self._types.size_bytes(fields[0]))
            case "call":
                self._call(result, operand_text)
            case _ if result:
                self._arithmetic(name, result, fields)

    def _emit(self, instruction: Instruction) -> None:
        self._block.instructions.append(replace(instruction, line=self._line))

    def _emit_copy(self, result: str, source: Operand) -> None:
        self._emit(Instruction("mov", results=_results(result), operands=(source,)))

    def _operand(self, field: str) -> Operand:
        """Return the value in a field. A constant expression is first computed into a register of its own."""
        llvm_type, value = split_type(field)
        if expression := _CONSTANT_EXPRESSION.search(value):
            register = f"%constant{len(self._block.instructions)}"
            self.translate(f"{register} = {expression['name']} {expression['fields']}", self._line)
            return register
        return parse_operand(llvm_type, value.split()[-1])

    def _operands(self, fields: Sequence[str]) -> tuple[Operand, ...]:
        return tuple(self._operand(field) for field in fields)

    # Control flow.

    def _branch(self, fields: list[str]) -> None:
        """Translate `br label %a`, or `br i1 %condition, label %a, label %b`."""
        self._emit(Instruction("branch", unit="other"))
        labels = _labels_in(fields)
        flags = [""]
        if len(labels) > 1:
            flag = f"%taken{len(self._blocks)}"
            self._emit_copy(flag, self._operand(fields[0]))
            flags = [flag, ""]
        self._block.exits += zip(flags, labels, strict=True)

    def _switch(self, fields: list[str]) -> None:
        """Translate `switch VALUE, DEFAULT, CASES` as a test for each case."""
        self._emit(Instruction("branch", unit="other"))
        default_label, *case_labels = _labels_in(fields)
        value = self._operand(fields[0])
        kind = register_type("s", type_of(fields[0]))
        cases = re.findall(r"i\d+ (-?\d+), label", ", ".join(fields[1:]))
        for case, label in zip(cases, case_labels, strict=True):
            flag = f"%case{case}"
            self._emit(Instruction("eq", results=(flag,), operands=(value, int(case)), kind=kind))
            self._block.exits.append((flag, label))
        self._block.exits.append(("", default_label))

    def _phi(self, result: str, fields: list[str]) -> None:
        """Translate `phi TYPE [ VALUE, LABEL ], [ VALUE, LABEL ]`, as the module's docstring describes."""
        llvm_type, first_choice = split_type(fields[0])
        next_register = f"{result}.next"
        for choice in (first_choice, *fields[1:]):
            value, label = split_fields(choice.strip("[ ]"))
            copy = Instruction("mov", results=(next_register,), operands=(parse_operand(llvm_type, value),))
            self._phi_copies.append((label, copy))
        self._emit_copy(result, next_register)

    # Memory.

    def _load(self, result: str, fields: list[str]) -> None:
        """Translate `load TYPE, POINTER`. A vector is loaded into a register for each element."""
        llvm_type = type_of(fields[0])
        results = _results(result)
        if llvm_type.startswith("<"):
            results = _element_registers(result, llvm_type)
        self._emit_typed_access("load", fields[1], llvm_type, results=results)

    def _store(self, fields: list[str]) -> None:
        """Translate `store VALUE, POINTER`."""
        stored_values = self._operands(elements_of(fields[0]))
        self._emit_typed_access("store", fields[1], type_of(fields[0]), stored_values=stored_values)

    def _atomic(self, name: str, result: str, fields: list[str]) -> None:
        """Translate `atomicrmw OPERATION POINTER, VALUE` or `cmpxchg POINTER, EXPECTED, NEW`."""
        llvm_type = type_of(fields[1])
        if name == "atomicrmw":
            _, _, pointer = fields[0].partition(" ")
            self._emit_typed_access("atomic", pointer, llvm_type, results=_results(result))
        else:  # The result is a pair: the old value, and a flag. The exchange is taken to succeed at once.
            self._emit_typed_access(
                "atomic", fields[0], llvm_type, results=_element_registers(result, llvm_type)
            )
            self._emit_copy(f"{result}.1", 1)

    def _emit_typed_access(
        self,
        operation: str,
        pointer_field: str,
        llvm_type: str,
        results: tuple[str, ...] = (),
        stored_values: tuple[Operand, ...] = (),
    ) -> None:
        """Emit an access that moves one value of a type."""
        pointer_field = _MEMORY_ORDERING.split(pointer_field)[0]
        size_bytes = self._types.size_bytes(llvm_type)
        kind = register_type("s", llvm_type)
        self._emit_access(operation, pointer_field, size_bytes, kind, results, stored_values)

    def _emit_access(
        self,
        operation: str,
        pointer_field: str,
        size_bytes: int,
        kind: RegisterType = RAW,
        results: tuple[str, ...] = (),
        stored_values: tuple[Operand, ...] = (),
    ) -> None:
        """Emit an access that moves some bytes. A pointer with no address space leaves the memory open."""
        numbered_space = _POINTER_SPACE.match(pointer_field)
        space = ADDRESS_SPACES.get(numbered_space[1], "") if numbered_space else ""
        address = self._operand(pointer_field)
        self._emit(
            Instruction(
                operation,
                results=results,
                operands=(address, 0, *stored_values),
                kind=kind,
                unit=access_unit(operation, space),
                space=space,
                size_bytes=size_bytes,
            )
        )

    def _element_address(self, result: str, fields: list[str]) -> None:
        """Translate `getelementptr TYPE, POINTER, INDEX...`. Each index steps one level into the type."""
        llvm_type = f"[0 x {fields[0]}]"  # The first index steps over whole values, as in an array.
        address = self._operand(fields[1])
        for step, index_field in enumerate(fields[2:]):
            index = self._operand(index_field)
            member = self._types.member(llvm_type, index)
            llvm_type = member.llvm_type
            next_address = f"{result}.{step}"
            if isinstance(index, str):
                wide_index = f"{result}.index{step}"
                index_kind = register_type("s", type_of(index_field))
                self._emit(Instruction("mov", results=(wide_index,), operands=(index,), kind=index_kind))
                operands = (wide_index, member.stride_bytes, address)
                self._emit(Instruction("mad", results=(next_address,), operands=operands, unit="integer"))
                address = next_address
            elif offset_bytes := member.offset_bytes + index * member.stride_bytes:
                # It costs nothing, since a machine's access holds a constant offset.
                self._emit(Instruction("add", results=(next_address,), operands=(address, offset_bytes)))
                address = next_address
        self._emit_copy(result, address)

    # Arithmetic.

    def _arithmetic(self, name: str, result: str, fields: list[str]) -> None:
        """Translate any other statement with a result. One that we do not know copies its first operand."""
        if name == "select":
            condition, *choices = fields
            self._compute("select", result, "b", "i32", self._operands([*choices, condition]))
        elif name in _CASTS:
            self._cast(name, result, fields[0])
        elif name in ("icmp", "fcmp"):
            self._compare(name, result, fields)
        elif name in _ARITHMETIC:
            operation, letter = _ARITHMETIC[name]
            self._compute_on_one_type(operation, result, letter, fields)
        else:
            self._emit_copy(result, self._operand(fields[0]))

    def _cast(self, name: str, result: str, field: str) -> None:
        """Translate a cast, whose one field is `TYPE VALUE to TYPE`."""
        source_field, _, target_type = field.rpartition(" to ")
        source_letter, target_letter = _CASTS[name]
        self._emit(
            Instruction(
                "mov",
                results=(result,),
                operands=(self._operand(source_field),),
                kind=register_type(source_letter, type_of(source_field)),
                result_kind=register_type(target_letter, target_type),
                unit="float" if "f" in (source_letter, target_letter) else "",
            )
        )

    def _compare(self, name: str, result: str, fields: list[str]) -> None:
        """Translate a comparison, whose first field starts with a predicate such as `slt`, `ule` or `oeq`."""
        predicate, _, first_field = fields[0].partition(" ")
        if predicate[-2:] in COMPARISONS:
            operation = predicate[-2:]
        elif predicate == "uno":  # Unordered: either operand is a NaN.
            operation = "isnan"
        else:
            operation = "eq"

        if name == "fcmp":
            letter = "f"
        elif predicate.startswith("u"):
            letter = "u"
        else:
            letter = "s"
        self._compute_on_one_type(operation, result, letter, [first_field, *fields[1:]])

    def _compute_on_one_type(self, operation: str, result: str, letter: str, fields: list[str]) -> None:
        """Emit arithmetic for a statement that gives its type once, in its first field."""
        llvm_type = type_of(fields[0])
        typed_fields = [fields[0], *(f"{llvm_type} {value}" for value in fields[1:])]
        self._compute(operation, result, letter, llvm_type, self._operands(typed_fields))

    def _compute(
        self, operation: str, result: str, letter: str, llvm_type: str, operands: tuple[Operand, ...]
    ) -> None:
        kind = register_type(letter, llvm_type)
        gives_flag = operation in COMPARISONS or operation == "isnan"
        gives_float = letter == "f" and not gives_flag
        unit = (
            "special" if operation in _SPECIAL_FUNCTIONS else arithmetic_unit(RegisterType(letter, kind.bits))
        )
        self._emit(
            Instruction(
                operation,
                results=(result,),
                operands=operands,
                kind=kind,
                result_kind=kind if gives_float else RAW,
                unit=unit,
            )
        )

    # Calls.

    def _call(self, result: str, operand_text: str) -> None:
        """Translate a call. Only those of LLVM's intrinsics and of AMD's device libraries can be followed."""
        call = _CALL.search(operand_text)
        if not call:
            self.unknown_operations["inline assembly"] = None
            return
        callee = call["callee"]
        name = _NAME_DECORATIONS.sub("", callee)
        arguments = split_fields(call["arguments"])

        if index_register := _index_register(name, arguments):
            self._emit_copy(result, index_register)
        elif product := _MATRIX_PRODUCT.match(name):
            self._emit(Instruction(name, _results(result), unit="tensor", tensor=_tensor_work(product)))
        elif name.startswith(("memcpy", "memset")):
            self._copy_or_fill_memory(name, arguments)
        elif name.startswith(("ds.bpermute", "readlane", "readfirstlane")):
            self._shuffle(name, result, arguments)
        elif name.startswith("mbcnt"):  # A count of the lanes below this one.
            self._emit_copy(result, "%laneid")
        elif name == "s.barrier":
            self._emit(Instruction("barrier", unit="barrier"))
        elif result and (name in _FUNCTIONS or name in OPERATIONS or name in _SPECIAL_FUNCTIONS):
            operation, letter = _FUNCTIONS.get(name, (name, "f"))
            numbers = arguments[:1] if name == "abs" else arguments[:3]  # The second of `abs` is only a hint.
            self._compute(operation, result, letter, call["result_type"], self._operands(numbers))
        elif "atomic" in name and len(arguments) > 1:
            size_bytes = self._types.size_bytes(type_of(arguments[1]))
            self._emit_access("atomic", arguments[0], size_bytes, results=_results(result))
        elif result:  # It is only counted. OCML is AMD's library of mathematical functions.
            self._emit(
                Instruction(name, results=(result,), unit="special" if "ocml" in callee else "integer")
            )

        if not _KNOWN_LIBRARIES.match(callee):
            self.unknown_operations[f"the function {callee}"] = None

    def _copy_or_fill_memory(self, name: str, arguments: list[str]) -> None:
        """Translate `memcpy` or `memset` as wide accesses. One whose size is not a constant is left out."""
        size_bytes = self._operand(arguments[2])
        if not isinstance(size_bytes, int):
            return
        if name.startswith("memcpy"):
            self._emit_access("load", arguments[1], size_bytes)
        self._emit_access("store", arguments[0], size_bytes)

    def _shuffle(self, name: str, result: str, arguments: list[str]) -> None:
        """Translate a move between lanes as if it left each lane its own value."""
        value = self._operand(arguments[1] if name.startswith("ds.") else arguments[0])
        self._emit(Instruction("mov", _results(result), operands=(value,), unit="shuffle", approximate=True))


def _results(register: str) -> tuple[str, ...]:
    """Return an instruction's results for a statement that sets this register. An empty name gives none."""
    return (register,) if register else ()


def _element_registers(register: str, llvm_type: str) -> tuple[str, ...]:
    return tuple(f"{register}.{index}" for index in range(element_count(llvm_type)))


def _labels_in(fields: Sequence[str]) -> list[str]:
    return re.findall(r"label (%[\w.$-]+)", ", ".join(fields))


def _index_register(function: str, arguments: Sequence[str]) -> str | None:
    """Return the register, such as `%tid.x`, for a function that gives a place in the grid, or else None.

    The axis is the function's argument, or else the last letter of its name.
    """
    for prefix, register in _INDEX_REGISTERS.items():
        if function.startswith(prefix):
            axis = "xyz"[int(arguments[0].split()[-1])] if arguments else function[-1]
            return f"%{register}.{axis}"
    return None


def _tensor_work(product: re.Match[str]) -> tuple[str, float]:
    """Return the data type and one warp's FLOPs of a matrix product, from the parts of its name."""
    dtypes = [dtype for text, dtype in _TENSOR_DTYPES.items() if text in product["types"]]
    flops = 2 * math.prod(int(side) for side in product.group("m", "n", "k"))
    return dtypes[0] if dtypes else "fp32", flops
