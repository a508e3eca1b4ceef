"""Translates one kernel of NVIDIA's PTX into our own small instruction set, `ThreadCode`.

PTX is the assembly language that NVRTC compiles CUDA to. `ptx_syntax.py` splits its text into statements.
Each statement becomes none, one or a few of our instructions here, and labels and branches cut them into
basic blocks.

The translation must be exact for what addresses and branches depend on. Other statements, such as matrix
products, only have to be counted in the right class, which is called their unit. A statement that cannot be
followed, such as a call or a texture fetch, is listed in `ThreadCode.unknown_operations`.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from perfmodel.ir.syntax import IRError
from perfmodel.threads.code import (
    RAW,
    BasicBlock,
    Instruction,
    Operand,
    RegisterType,
    ThreadCode,
    access_unit,
    arithmetic_unit,
)
from perfmodel.threads.local_memory import name_local_accesses
from perfmodel.threads.ptx_syntax import (
    PtxLabel,
    PtxStatement,
    parse_address,
    parse_body,
    parse_operand,
    parse_operands,
    simplify_locations,
    space_named,
)

_VARIABLE = re.compile(
    r"\.(?P<space>shared|const|global|local)\s+(?:\.align \d+\s+)?"
    r"\.[a-z](?P<bits>\d+)\s+(?P<name>[\w$]+)(?:\[(?P<length>\d*)\])?"
)
_PARAMETER_NAME = re.compile(r"([\w$]+)(?:\[\d+\])?\s*(?:,|$)")

_BRANCHES = ("bra", "ret", "exit", "trap")
_LOADS = ("ld", "ldu")
_ACCESSES = (*_LOADS, "st", "atom", "red")
_MATRIX_STATEMENTS = ("wmma", "mma", "wgmma", "ldmatrix", "stmatrix")
_NOT_FOLLOWED = ("tex", "tld4", "suld", "sust", "tcgen05", "brx", "multimem")
_COPIES = ("mov", "cvta", "selp", "shfl")
"""The statements that pass a value on. For addresses, a shuffle is taken to leave each lane its value."""
_ATOMICS = ("add", "min", "max", "and", "or", "xor", "inc", "dec", "cas", "exch")
_SIGNLESS = ("add", "sub", "mul", "mad", "and", "or", "xor", "not", "shl")
"""The operations on integers whose low bits do not depend on the operands' sign or width."""

_SPECIAL_FUNCTIONS = (
    "div",
    "rem",
    "rcp",
    "sqrt",
    "rsqrt",
    "sin",
    "cos",
    "tanh",
    "ex2",
    "lg2",
    "popc",
    "clz",
    "brev",
)
_WARP_EXCHANGES = ("shfl", "vote", "redux", "match")
_FREE = ("mov", "cvta", "prefetch", "fence", "activemask", "nanosleep")

_RENAMED_OPERATIONS = {"fma": "mad", "mul24": "mul"}
_RENAMED_COMPARISONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge", "nan": "isnan", "num": "eq"}
_ROUNDINGS = {"rmi": "floor", "rpi": "ceil", "rni": "rint", "rzi": "trunc"}
_TENSOR_DTYPES = {"bf16": "bf16", "tf32": "tf32", "s8": "int8", "u8": "int8", "e4m3": "fp8", "f64": "fp64"}

_LANES = 32
_WARPS_IN_GROUP = 4
"""The warps that share one `wgmma`."""
_MATRIX_ROWS = 8
_MATRIX_ROW_BYTES = 16
"""`ldmatrix` and `stmatrix` move matrices of this size. One lane gives the address of each row."""


def read_ptx(ptx: str, name: str) -> ThreadCode:
    """Translate the kernel whose mangled name is `name`. Raises IRError if the PTX has no such kernel."""
    text = re.sub(r"//.*", "", ptx)
    entry = re.search(rf"\.entry {re.escape(name)}\((?P<parameters>[^)]*)\)[^{{]*", text)
    if not entry:
        raise IRError(f"the PTX has no kernel {name}")
    body = simplify_locations(_up_to_closing_brace(text[entry.end() :]))

    translator = _PtxTranslator()
    for item in parse_body(body):
        if isinstance(item, PtxLabel):
            translator.start_block(item.name)
        else:
            translator.translate(item)
    code = ThreadCode(
        blocks=translator.blocks,
        parameters=_PARAMETER_NAME.findall(entry["parameters"].strip()),
        symbols=_used_variables(text, body),
        unknown_operations=tuple(translator.unknown_operations),
    )
    name_local_accesses(code)
    return code


def _up_to_closing_brace(text: str) -> str:
    """Return the text up to the brace that closes its first one."""
    depth = 0
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[: brace.start()]
    raise IRError("the PTX ends within a kernel")


def _used_variables(text: str, body: str) -> dict[str, tuple[str, int]]:
    """Return the memory space and the bytes of each variable that `text` declares and `body` names."""
    used_words = set(re.findall(r"[\w$]+", body))
    variables = {}
    for variable in _VARIABLE.finditer(text):
        if variable["name"] not in used_words:
            continue
        # A scalar has no brackets, and dynamic shared memory has empty ones.
        length = 1 if variable["length"] is None else int(variable["length"] or 0)
        element_bytes = int(variable["bits"]) // 8
        variables[variable["name"]] = (space_named(variable["space"]), element_bytes * length)
    return variables


class _PtxTranslator:
    """A builder of basic blocks, which is given a kernel's labels and statements in order."""

    def __init__(self) -> None:
        self._block = BasicBlock()
        self.blocks = {"entry": self._block}
        self.unknown_operations: dict[str, None] = {}
        """As an ordered set, descriptions of what cannot be followed."""
        # These two are stamped on each instruction that the current statement becomes.
        self._line = 0
        self._guard = ""

    def start_block(self, label: str) -> None:
        """Start a basic block. The previous one falls through to it, unless it ends with a certain branch."""
        if all(flag for flag, _ in self._block.exits):
            self._block.exits.append(("", label))
        self._block = BasicBlock()
        self.blocks[label] = self._block

    def translate(self, statement: PtxStatement) -> None:
        """Append the instructions for one statement."""
        self._line = statement.line
        self._set_guard(statement)
        name = statement.name
        if name in _BRANCHES:
            self._branch(statement)
        elif name in _ACCESSES:
            self._access(statement)
        elif name in _MATRIX_STATEMENTS:
            self._matrix(statement)
        elif name == "cp":
            self._asynchronous_copy(statement)
        elif name in ("bar", "barrier"):
            self._barrier(statement)
        elif name == "call":
            self._call(statement)
        elif name in _NOT_FOLLOWED:
            self._note_unknown_instruction(statement)
        elif name != "mbarrier" and statement.fields:
            self._arithmetic(statement)

    def _emit(self, instruction: Instruction) -> None:
        self._block.instructions.append(replace(instruction, guard=self._guard, line=self._line))

    def _emit_helper(self, operation: str, register: str, *operands: Operand) -> str:
        """Emit arithmetic that the PTX only implies, and that costs nothing. Return its result's register."""
        self._emit(Instruction(operation, results=(register,), operands=operands))
        return register

    def _set_guard(self, statement: PtxStatement) -> None:
        if statement.is_guard_negated:
            self._guard = ""  # All threads compute the negation.
            self._guard = self._emit_helper("not", f"!{statement.guard}", parse_operand(statement.guard))
        else:
            self._guard = statement.guard

    def _note_unknown_instruction(self, statement: PtxStatement) -> None:
        self.unknown_operations[f"the instruction {statement.name}"] = None

    # Control flow.

    def _branch(self, statement: PtxStatement) -> None:
        self._emit(Instruction("branch", unit="other"))
        # An exit with an empty label ends the thread.
        target = statement.operand_text.strip() if statement.name == "bra" else ""
        self._block.exits.append((self._guard, target))
        self.start_block(f"after {len(self.blocks)}")

    def _barrier(self, statement: PtxStatement) -> None:
        results = tuple(statement.fields[0]) if "red" in statement.modifiers else ()
        unit = "other" if "warp" in statement.modifiers else "barrier"
        self._emit(Instruction("barrier", results=results, unit=unit))

    def _call(self, statement: PtxStatement) -> None:
        """Note a call as unknown, unless it prints or reports a failed assertion."""
        if re.search(r"vprintf|__assert", statement.operand_text):
            return
        without_argument_lists = re.sub(r"\([^)]*\)", "", statement.operand_text)
        callee = re.search(r"[\w$]+", without_argument_lists)
        self.unknown_operations[f"the function {callee[0] if callee else None}"] = None

    # Memory.

    def _access(self, statement: PtxStatement) -> None:
        """Translate a load, a store or an atomic. Its fields are any results, the address, and any values."""
        fields = list(statement.fields)
        results = [] if statement.name in ("st", "red") else fields.pop(0)
        base, offset = parse_address(fields[0])
        kind = statement.types[0]
        if "param" in statement.modifiers:  # We keep each of the kernel's parameters in a register.
            bits_kind = RegisterType("b", kind.bits) if kind.is_float else kind
            for result in results:
                self._emit(Instruction("mov", results=(result,), operands=(base,), kind=bits_kind))
            return

        if statement.name in _LOADS:
            operation = "load"
        elif statement.name == "st":
            operation = "store"
        else:
            operation = "atomic"
        stored_values = parse_operands(fields[-1]) if len(fields) > 1 else ()
        vector_lengths = [int(word[1:]) for word in statement.modifiers if re.fullmatch(r"v\d", word)]
        elements = vector_lengths[0] if vector_lengths else 1
        self._emit(
            Instruction(
                operation,
                results=tuple(results),
                operands=(base, offset, *stored_values),
                kind=kind,
                unit=access_unit(operation, statement.space),
                space=statement.space,
                size_bytes=elements * kind.bits // 8,
                atomic=next((word for word in statement.modifiers if word in _ATOMICS), ""),
            )
        )

    def _asynchronous_copy(self, statement: PtxStatement) -> None:
        """Translate `cp.async`, which copies from global to shared memory, or a wait for such copies."""
        variant = statement.modifiers[1]
        if variant in ("ca", "cg"):
            destination = parse_address(statement.fields[0])
            source = parse_address(statement.fields[1])
            size_bytes = int(statement.fields[2][0])
            self._emit(
                Instruction("load", operands=source, unit="load", space="global", size_bytes=size_bytes)
            )
            self._emit(Instruction("store", operands=destination, space="shared", size_bytes=size_bytes))
        elif variant.startswith("wait"):
            # With n groups of copies left in flight, n + 1 groups share each round trip.
            groups_in_flight = int(statement.operand_text.strip() or 0)
            self._emit(Instruction("wait", unit="other", round_trips=1 / (1 + groups_in_flight)))
        elif "bulk" in statement.modifiers:
            self._note_unknown_instruction(statement)

    # Matrices.

    def _matrix(self, statement: PtxStatement) -> None:
        if statement.name in ("ldmatrix", "stmatrix"):
            self._move_matrix_rows(statement)
        elif statement.modifiers[0] in ("load", "store"):
            self._move_fragment(statement)
        elif sides := _product_shape(statement):
            dtypes = [_TENSOR_DTYPES[word] for word in statement.modifiers if word in _TENSOR_DTYPES]
            warps = _WARPS_IN_GROUP if statement.name == "wgmma" else 1
            tensor = (dtypes[0] if dtypes else "fp16", 2 * math.prod(sides) / warps)
            self._emit(Instruction(statement.name, tuple(statement.fields[0]), unit="tensor", tensor=tensor))

    def _move_matrix_rows(self, statement: PtxStatement) -> None:
        """Translate `ldmatrix` or `stmatrix` as an access by the lanes that each give a row's address."""
        matrix_counts = [int(word[1:]) for word in statement.modifiers if re.fullmatch(r"x\d", word)]
        self._guard = self._emit_helper("lt", "%guard", "%laneid", _MATRIX_ROWS * matrix_counts[0])
        self._emit_tile_access(statement, _tile_address(statement), "shared", _MATRIX_ROW_BYTES)

    def _move_fragment(self, statement: PtxStatement) -> None:
        """Translate `wmma.load` or `wmma.store`, which move a tile by its corner and the stride of its rows.

        Each lane is given an equal, contiguous part of the tile.
        """
        m, n, k = _product_shape(statement)
        rows, columns = {"a": (m, k), "b": (k, n)}.get(statement.modifiers[1], (m, n))
        element_bits = int(re.findall(r"\d+", statement.modifiers[-1])[0])
        element_bytes = max(1, element_bits // 8)
        contiguous_elements = columns if "row" in statement.modifiers else rows
        lane_bytes = rows * columns * element_bytes // _LANES

        stride_elements: Operand = contiguous_elements
        if len(statement.fields) > 2:
            stride_elements = parse_operand(statement.fields[2][0])
        corner = self._emit_helper("add", "%base", *_tile_address(statement))
        stride_bytes = self._emit_helper("mul", "%stride", stride_elements, element_bytes)
        row_bytes = contiguous_elements * element_bytes
        address = self._emit_helper(
            "fragment_address", "%address", corner, stride_bytes, "%laneid", row_bytes, lane_bytes
        )
        self._emit_tile_access(statement, (address, 0), statement.space, lane_bytes)

    def _emit_tile_access(
        self, statement: PtxStatement, address: tuple[Operand, Operand], space: str, size_bytes: int
    ) -> None:
        """Emit each lane's access to its part of a matrix tile. The stored values are left out."""
        is_store = _stores_tile(statement)
        operation = "store" if is_store else "load"
        self._emit(
            Instruction(
                operation,
                results=() if is_store else tuple(statement.fields[0]),
                operands=address,
                kind=RegisterType("f", 32),
                unit="shared" if space == "shared" else operation,
                space=space,
                size_bytes=size_bytes,
            )
        )

    # Arithmetic.

    def _arithmetic(self, statement: PtxStatement) -> None:
        """Translate a statement whose first field has its results, and whose others are plain operands."""
        name = statement.name
        results = tuple(statement.fields[0])
        words = [word for field in statement.fields[1:] for word in field]
        if name == "setp":
            self._compare(statement, results[0], words[:2])
        elif name == "cvt" and len(words) == 1:
            self._convert(statement, results, words[0])
        elif name == "mad" and ("wide" in statement.modifiers or "hi" in statement.modifiers):
            # The addend has another width than the factors, so the product is a step of its own.
            self._compute(replace(statement, name="mul"), ("%product",), words[:2])
            self._emit(Instruction("add", results=results, operands=("%product", parse_operand(words[2]))))
        elif name in _COPIES:
            self._copy(statement, results, words)
        else:
            self._compute(statement, results, words)

    def _compare(self, statement: PtxStatement, result: str, words: Sequence[str]) -> None:
        relation = statement.modifiers[0]
        # A relation that a NaN passes, such as `ltu`, is taken for the plain one.
        operation = _RENAMED_COMPARISONS.get(relation, relation[:2])
        kind = statement.types[-1]
        self._emit(
            Instruction(
                operation,
                results=(result,),
                operands=parse_operands(words),
                kind=_unsigned_if_raw(kind),
                unit=_unit_of(operation, kind),
            )
        )

    def _convert(self, statement: PtxStatement, results: tuple[str, ...], word: str) -> None:
        types = statement.types
        roundings = [_ROUNDINGS[modifier] for modifier in statement.modifiers if modifier in _ROUNDINGS]
        self._emit(
            Instruction(
                roundings[0] if roundings else "mov",
                results=results,
                operands=(parse_operand(word),),
                kind=types[-1],
                result_kind=types[0],
                unit="special" if any(kind.is_float for kind in types) else "",
            )
        )

    def _copy(self, statement: PtxStatement, results: tuple[str, ...], words: Sequence[str]) -> None:
        """Translate a move, a selection or a shuffle. A move that packs or unpacks keeps only one part."""
        name = statement.name
        shuffle = None
        if name == "shfl":
            shuffle = (statement.modifiers[1], parse_operand(words[1]))
        self._emit(
            Instruction(
                "select" if name == "selp" else "mov",
                results=results[:1],
                operands=parse_operands(words[:3] if name == "selp" else words[:1]),
                unit=_unit_of(name, statement.types[-1]),
                shuffle=shuffle,
                approximate=name == "mov" and len(results) + len(words) > 2,
            )
        )

    def _compute(self, statement: PtxStatement, results: tuple[str, ...], words: Sequence[str]) -> None:
        """Translate any other arithmetic. An unknown operation keeps its name, and is only counted."""
        operation = _RENAMED_OPERATIONS.get(statement.name, statement.name)
        if "hi" in statement.modifiers:
            operation = "mul_high"
        stated_kind = statement.types[-1]
        operands = parse_operands(words)
        if operation in ("mul_high", "clz"):  # Our versions take the width as one more operand.
            operands += (stated_kind.bits,)

        if stated_kind.is_float:
            kind = stated_kind
        elif operation in _SIGNLESS and "wide" not in statement.modifiers:
            kind = RAW
        else:
            kind = _unsigned_if_raw(stated_kind)
        self._emit(
            Instruction(
                operation,
                results=results,
                operands=operands,
                kind=kind,
                result_kind=stated_kind if stated_kind.is_float else RAW,
                unit=_unit_of(statement.name, stated_kind),
            )
        )


def _product_shape(statement: PtxStatement) -> list[int]:
    """Return m, n and k from a modifier such as `m16n8k16`, or an empty list if there is none."""
    sides: list[int] = []
    for modifier in statement.modifiers:
        if shape := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", modifier):
            sides += map(int, shape.groups())
    return sides


def _stores_tile(statement: PtxStatement) -> bool:
    return statement.name == "stmatrix" or statement.modifiers[0] == "store"


def _tile_address(statement: PtxStatement) -> tuple[Operand, Operand]:
    """Return the address of a matrix load or store. In a load, it follows the results."""
    return parse_address(statement.fields[0 if _stores_tile(statement) else 1])


def _unit_of(name: str, kind: RegisterType) -> str:
    """Return the class in which a statement on a type is counted, or an empty text if it costs nothing."""
    if name in _SPECIAL_FUNCTIONS:
        return "special"
    if name in _WARP_EXCHANGES:
        return "shuffle"
    if name in _FREE:
        return ""
    return arithmetic_unit(kind)


def _unsigned_if_raw(kind: RegisterType) -> RegisterType:
    """Read raw bits as unsigned, so that the bits above the type's width are cleared."""
    return RegisterType("u", kind.bits) if kind.letter == "b" else kind
