"""Translates the statements of NVIDIA's PTX that compute on registers, for `ptx.py`.

The translation is exact where it can be, so that a kernel's results can be checked on the CPU. A statement
with an option that is not known here is marked as approximate. An unknown operation keeps its name, and is
only counted, in a class that is called its unit.
"""

from collections.abc import Sequence
from dataclasses import replace

from perfmodel.threads.code import RAW, Instruction, Operand, RegisterType, arithmetic_unit
from perfmodel.threads.operations import COMPARISONS
from perfmodel.threads.ptx_syntax import PtxStatement, parse_operands

_SIGNLESS = ("add", "sub", "mul", "mad", "and", "or", "xor", "not", "shl")
"""The operations on integers whose low bits do not depend on the operands' sign or width."""
_SPECIAL_FUNCTIONS = (
    *("div", "rem", "rcp", "sqrt", "rsqrt", "sin", "cos", "tanh", "ex2", "lg2"),
    *("popc", "clz", "brev"),
)
_WARP_EXCHANGES = ("shfl", "vote", "redux", "match")
_FREE = ("mov", "cvta", "prefetch", "fence", "activemask", "nanosleep")

_RENAMED_OPERATIONS = {"fma": "mad", "mul24": "mul"}
_RENAMED_COMPARISONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge", "nan": "isnan", "num": "isnumber"}
_WHOLE_ROUNDINGS = {"rmi": "floor", "rpi": "ceil", "rni": "rint", "rzi": "trunc"}
_DIRECTED_ROUNDINGS = {"rm": "down", "rp": "up", "rz": "inward"}
_FOLLOWED_OPTIONS = {"rn", "ftz", "approx", "full", "lo", "hi", "wide", *_WHOLE_ROUNDINGS}
"""The options that the instruction follows, or that change only the last bits of a float."""


def translate_arithmetic(statement: PtxStatement) -> list[Instruction]:
    """Translate a statement whose first field has its results, and whose others are plain operands."""
    results = tuple(statement.fields[0])
    operands = parse_operands([word for field in statement.fields[1:] for word in field])
    match statement.name:
        case "setp":
            return [_compare(statement, results, operands)]
        case "cvt":
            return [_convert(statement, results, operands)]
        case "mov" if len(operands) > 1:
            return _pack(statement, results[0], operands)
        case "mov" if len(results) > 1:
            return _unpack(statement, results, operands[0])
        case "mov" | "cvta":
            return [Instruction("mov", results, operands)]
        case "selp":
            return [Instruction("select", results, operands, unit=_unit_of("selp", statement.types[-1]))]
        case "shfl":
            return [_shuffle(statement, results, operands)]
        case "vote":
            mode = statement.options[-1]
            return [Instruction(f"vote_{mode}", results, operands[:1], unit="shuffle")]
        case "mad" if "wide" in statement.modifiers or "hi" in statement.modifiers:
            # The addend has another width than the factors, so the product is a step of its own.
            product = _compute(replace(statement, name="mul"), ("%product",), operands[:2])
            return [product, Instruction("add", results, ("%product", operands[2]))]
    return [_compute(statement, results, operands)]


def _compare(statement: PtxStatement, results: tuple[str, ...], operands: Sequence[Operand]) -> Instruction:
    relation = statement.modifiers[0]
    operation = _RENAMED_COMPARISONS.get(relation, relation[:2])
    kind = statement.types[-1]
    return Instruction(
        operation,
        results=results[:1],
        operands=tuple(operands[:2]),
        kind=_unsigned_if_raw(kind._replace(is_pair=False)),
        unit=_unit_of(operation, kind),
        passes_nan=operation in COMPARISONS and relation.endswith("u"),
        approximate=len(results) > 1 or len(operands) > 2,
    )


def _convert(statement: PtxStatement, results: tuple[str, ...], operands: tuple[Operand, ...]) -> Instruction:
    types = statement.types
    whole_roundings = [_WHOLE_ROUNDINGS[option] for option in statement.options if option in _WHOLE_ROUNDINGS]
    operation = whole_roundings[0] if whole_roundings else "mov"
    if statement.modifiers == ["rna", "tf32", "f32"]:
        return Instruction("tf32", results, operands, kind=types[-1], result_kind=types[0], unit="special")
    unit = "special" if any(kind.is_float for kind in types) else ""
    if len(operands) > 1:
        operation = "pair" if types[0].is_pair else "cvt"
        unit = arithmetic_unit(types[-1])
    instruction = Instruction(operation, results, operands, kind=types[-1], result_kind=types[0], unit=unit)
    return _with_options(instruction, statement)


def _pack(statement: PtxStatement, result: str, parts: Sequence[Operand]) -> list[Instruction]:
    """Translate a move of several narrow values into one register, the first into its lowest bits."""
    part_bits = statement.types[-1].bits // len(parts)
    instructions = []
    packed = parts[0]
    for position, part in enumerate(parts[1:], start=1):
        instructions.append(Instruction("bfi", (result,), (part, packed, position * part_bits, part_bits)))
        packed = result
    return instructions


def _unpack(statement: PtxStatement, results: Sequence[str], packed: Operand) -> list[Instruction]:
    """Translate a move of one register's parts into several. Their upper bits are never read."""
    part_bits = statement.types[-1].bits // len(results)
    return [Instruction("shr", (result,), (packed, at * part_bits)) for at, result in enumerate(results)]


def _shuffle(statement: PtxStatement, results: tuple[str, ...], operands: Sequence[Operand]) -> Instruction:
    """Translate a shuffle. As a plain `mov`, which is how addresses follow it, each lane keeps its value."""
    value, lane, limits = operands[:3]
    mode = statement.options[-1]
    return Instruction("mov", results, (value,), unit="shuffle", shuffle=(mode, lane), shuffle_limits=limits)


def _compute(statement: PtxStatement, results: tuple[str, ...], operands: tuple[Operand, ...]) -> Instruction:
    """Translate any other arithmetic."""
    operation = _RENAMED_OPERATIONS.get(statement.name, statement.name)
    if "hi" in statement.modifiers:
        operation = "mul_high"
    stated_kind = statement.types[-1]
    if operation in ("mul_high", "clz"):  # Our versions take the width as one more operand.
        operands += (stated_kind.bits,)

    if stated_kind.is_float:
        kind = stated_kind
    elif operation in _SIGNLESS and "wide" not in statement.modifiers:
        kind = RAW
    else:
        kind = _unsigned_if_raw(stated_kind)
    instruction = Instruction(
        operation,
        results=results,
        operands=operands,
        kind=kind,
        result_kind=stated_kind if stated_kind.is_float else RAW,
        unit=_unit_of(statement.name, stated_kind),
        approximate=operation == "bfe" and stated_kind.letter == "s",
    )
    return _with_options(instruction, statement)


def _with_options(instruction: Instruction, statement: PtxStatement) -> Instruction:
    """Apply a statement's options for rounding and clamping, and note any that is not followed."""
    result_kind = instruction.result_kind
    for option in statement.options:
        if option == "sat" and result_kind.is_float:
            instruction = replace(instruction, saturates=True)
        elif option in _DIRECTED_ROUNDINGS and result_kind.letter == "f" and not result_kind.is_pair:
            instruction = replace(instruction, rounding=_DIRECTED_ROUNDINGS[option])
        elif option not in _FOLLOWED_OPTIONS:
            instruction = replace(instruction, approximate=True)
    return instruction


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
