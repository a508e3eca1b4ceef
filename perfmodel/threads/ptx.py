"""Reads one kernel of NVIDIA's PTX."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from perfmodel.ir.syntax import IRError
from perfmodel.threads.code import FLAG, RAW, BasicBlock, Instruction, Kind, Operand, ThreadCode

_VARIABLE = re.compile(
    r"\.(shared|const|global|local)\s+(?:\.align \d+\s+)?\.[a-z](\d+)\s+([\w$]+)(?:\[(\d*)\])?"
)
_STATEMENT = re.compile(r"[\s{}]*(?:([\w$]+):(?!:)|(?:@(!?)([%\w]+)\s+)?([\w.:]+)([^;]*);)")
_LOCATION = re.compile(r"\.loc\s+\d+ (\d+) \d+(.*)")
"""A line, and for code that was inlined, where from."""
_TYPE = re.compile(r"(?:([subf])|bf|tf)(8|16|32|64)(x2)?|pred")
_SPECIAL = ("div", "rem", "rcp", "sqrt", "rsqrt", "sin", "cos", "tanh", "ex2", "lg2", "popc", "clz", "brev")
_UNITS = {
    **dict.fromkeys(_SPECIAL, "special"),
    **dict.fromkeys(("shfl", "vote", "redux", "match"), "shuffle"),
    **dict.fromkeys(("mov", "cvta", "prefetch", "fence", "activemask", "nanosleep"), ""),
}
_COPIES = ("mov", "cvta", "selp", "shfl")
"""A shuffle is taken to leave each lane its own value."""
_ATOMICS = ("add", "min", "max", "and", "or", "xor", "inc", "dec", "cas", "exch")
_SIGNLESS = ("add", "sub", "mul", "mad", "and", "or", "xor", "not", "shl")
_OTHER_COMPARISONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge", "nan": "isnan", "num": "eq"}
_ROUNDINGS = {"rmi": "floor", "rpi": "ceil", "rni": "rint", "rzi": "trunc"}
_TENSOR_DTYPES = {"bf16": "bf16", "tf32": "tf32", "s8": "int8", "u8": "int8", "e4m3": "fp8", "f64": "fp64"}
_NOT_FOLLOWED = ("tex", "tld4", "suld", "sust", "tcgen05", "brx", "multimem")


def read_ptx(ptx: str, name: str) -> ThreadCode:
    """`name` is the kernel's, mangled."""
    text = re.sub(r"//.*", "", ptx)
    if not (entry := re.search(rf"\.entry {re.escape(name)}\(([^)]*)\)[^{{]*", text)):
        raise IRError(f"the PTX has no kernel {name}")
    body = _LOCATION.sub(
        lambda own: "" if own[2].strip() else f".loc {own[1]};", _braced(text[entry.end() :])
    )
    words = set(re.findall(r"[\w$]+", body))
    symbols = {
        found[3]: (
            found[1].replace("const", "constant"),
            int(found[2]) // 8 * int(found[4] or found[4] is None),
        )
        for found in _VARIABLE.finditer(text)
        if found[3] in words
    }
    reader = _Reader()
    for statement in _STATEMENT.finditer(body):
        reader.read(*statement.groups())
    parameters = re.findall(r"([\w$]+)(?:\[\d+\])?\s*(?:,|$)", entry[1].strip())
    return ThreadCode(reader.blocks, parameters, symbols, tuple(reader.unknown))


def _braced(text: str) -> str:
    """Up to the brace that closes the first."""
    depth = 0
    for brace in re.finditer("[{}]", text):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return text[: brace.start()]
    raise IRError("the PTX ends within a kernel")


class _Reader:
    def __init__(self) -> None:
        self.blocks = {"entry": (entry := BasicBlock())}
        self.unknown: dict[str, None] = {}
        self._block, self._line, self._guard = entry, 0, ""

    def read(self, label: str | None, negated: str, guard: str | None, opcode: str, rest: str) -> None:
        if label:
            return self._start(label)
        name, *modifiers = opcode.split(".")
        if not name:
            self._line = int(rest) if opcode == ".loc" else self._line
            return None
        self._guard = ""
        self._guard = self._emit("not", [f"!{guard}"], [guard]) if guard and negated else guard or ""
        if name in ("bra", "ret", "exit", "trap"):
            self._emit("branch", unit="other")
            self._block.exits.append((self._guard, rest.strip() if name == "bra" else ""))
            return self._start(f"after {len(self.blocks)}")
        fields = [
            re.findall(r"[^\s,{}|]+", own) for own in re.findall(r"\{[^}]*\}|\[[^\]]*\]|[^,\s][^,]*", rest)
        ]
        if name in ("ld", "ldu", "st", "atom", "red"):
            return self._access(name, modifiers, _kinds(modifiers)[0], fields)
        if name in ("wmma", "mma", "wgmma", "ldmatrix", "stmatrix"):
            return self._matrix(name, modifiers, fields)
        if name in ("cp", "call", "bar", "barrier", "mbarrier", *_NOT_FOLLOWED):
            return self._other(name, modifiers, fields, rest)
        operands = [word for field in fields[1:] for word in field]
        return self._arithmetic(name, modifiers, fields[0], operands) if fields else None

    def _start(self, label: str) -> None:
        if all(flag for flag, _ in self._block.exits):
            self._block.exits.append(("", label))
        self._block = self.blocks[label] = BasicBlock()

    def _emit(
        self, operation: str, results: Sequence[str] = (), operands: Sequence[str] = (), **rest: Any
    ) -> str:
        plain = Instruction(operation, tuple(results), tuple(map(_operand, operands)))
        self._block.instructions.append(replace(plain, guard=self._guard, line=self._line, **rest))
        return results[0] if results else ""

    def _access(self, name: str, modifiers: list[str], kind: Kind, fields: list[list[str]]) -> None:
        results = [] if name in ("st", "red") else fields.pop(0)
        address, space = _address(fields[0]), _space(modifiers)
        if "param" in modifiers:
            for result in results:
                self._emit("mov", [result], address[:1], kind=Kind(kind.letter.replace("f", "b"), kind.bits))
            return
        operation = "store" if name == "st" else "load" if name.startswith("ld") else "atomic"
        unit = {"shared": "shared", "local": "spill", "constant": "other"}.get(space)
        elements = next((int(word[1:]) for word in modifiers if re.fullmatch(r"v\d", word)), 1)
        self._emit(
            *(operation, results, [*address, *(fields[-1] if fields[1:] else ())]),
            kind=kind,
            unit=unit or ("load" if operation == "load" else "store"),
            space=space,
            size_bytes=elements * kind.bits // 8,
            atomic=next((word for word in modifiers if word in _ATOMICS), ""),
        )

    def _matrix(self, name: str, modifiers: list[str], fields: list[list[str]]) -> None:
        shapes = (re.fullmatch(r"m(\d+)n(\d+)k(\d+)", word) for word in modifiers)
        sides = [int(side) for shape in shapes if shape for side in shape.groups()]
        stores = name == "stmatrix" or modifiers[0] == "store"
        if name.endswith("matrix"):  # Eight lanes each give a row of 16 bytes, for each matrix.
            matrices = next(word[1:] for word in modifiers if re.fullmatch(r"x\d", word))
            self._guard = self._emit("lt", ["%guard"], ["%laneid", str(8 * int(matrices))])
            self._tile(stores, fields, _address(fields[not stores]), "shared", 16)
        elif modifiers[0] in ("load", "store"):
            (m, n, k), element_bytes = sides, max(1, int(re.findall(r"\d+", modifiers[-1])[0]) // 8)
            tile = {"a": (m, k), "b": (k, n)}.get(modifiers[1], (m, n))
            row, lane_bytes = tile["row" in modifiers], math.prod(tile) * element_bytes // 32
            base = self._emit("add", ["%base"], _address(fields[not stores]))
            stride = self._emit(
                "mul", ["%stride"], [fields[2][0] if fields[2:] else str(row), str(element_bytes)]
            )
            operands = [base, stride, "%laneid", str(row * element_bytes), str(lane_bytes)]
            address = self._emit("fragment_address", ["%address"], operands)
            self._tile(stores, fields, [address, "0"], _space(modifiers), lane_bytes)
        elif sides:
            dtype = next((_TENSOR_DTYPES[word] for word in modifiers if word in _TENSOR_DTYPES), "fp16")
            flops = 2 * math.prod(sides) / (4 if name == "wgmma" else 1)
            self._emit(name, fields[0], unit="tensor", tensor=(dtype, flops))

    def _tile(self, stores: bool, fields: list[list[str]], address: list[str], space: str, size: int) -> None:
        operation, results = ("store", []) if stores else ("load", fields[0])
        unit = "shared" if space == "shared" else operation
        self._emit(operation, results, address, kind=Kind("f", 32), unit=unit, space=space, size_bytes=size)

    def _other(self, name: str, modifiers: list[str], fields: list[list[str]], rest: str) -> None:
        if name == "cp" and modifiers[1] in ("ca", "cg"):
            size = int(fields[2][0])
            self._emit("load", [], _address(fields[1]), unit="load", space="global", size_bytes=size)
            self._emit("store", [], _address(fields[0]), space="shared", size_bytes=size)
        elif name == "cp" and modifiers[1].startswith("wait"):
            self._emit("wait", unit="other", round_trips=1 / (1 + int(rest.strip() or 0)))
        elif name in ("bar", "barrier"):
            results = fields[0] if "red" in modifiers else []
            self._emit("barrier", results, unit="other" if "warp" in modifiers else "barrier")
        elif name == "call" and not re.search(r"vprintf|__assert", rest):
            callee = re.search(r"[\w$]+", re.sub(r"\([^)]*\)", "", rest))
            self.unknown[f"the function {callee and callee[0]}"] = None
        elif name in _NOT_FOLLOWED or "bulk" in modifiers:
            self.unknown[f"the instruction {name}"] = None

    def _arithmetic(self, name: str, modifiers: list[str], results: list[str], operands: list[str]) -> None:
        kinds = _kinds(modifiers)
        if name == "setp":
            self._compare(modifiers[0], kinds[-1], results[0], operands[:2])
        elif name == "cvt" and len(operands) == 1:
            rounding = next((_ROUNDINGS[word] for word in modifiers if word in _ROUNDINGS), "mov")
            unit = "special" if any(kind.letter == "f" for kind in kinds) else ""
            self._emit(rounding, results, operands, kind=kinds[-1], result_kind=kinds[0], unit=unit)
        elif name == "mad" and {"wide", "hi"} & {*modifiers}:
            self._arithmetic("mul", modifiers, ["%product"], operands[:2])
            self._emit("add", results, ["%product", operands[2]])
        elif name in _COPIES:
            operation, count = ("select", 3) if name == "selp" else ("mov", 1)
            shuffle = (modifiers[1], _operand(operands[1])) if name == "shfl" else None
            packs = name == "mov" and len(results) + len(operands) > 2
            unit = _unit(name, kinds[-1])
            self._emit(
                operation, results[:1], operands[:count], unit=unit, shuffle=shuffle, approximate=packs
            )
        else:
            self._compute(name, modifiers, results, operands)

    def _compare(self, relation: str, kind: Kind, result: str, operands: list[str]) -> None:
        test = _OTHER_COMPARISONS.get(relation, relation[:2])
        self._emit(test, [result], operands, kind=_unsigned_if_raw(kind), unit=_unit(test, kind))

    def _compute(self, name: str, modifiers: list[str], results: list[str], operands: list[str]) -> None:
        operation = "mul_high" if "hi" in modifiers else {"fma": "mad", "mul24": "mul"}.get(name, name)
        kind = result_kind = _kinds(modifiers)[-1]
        unit, width = _unit(name, kind), [str(kind.bits)] * (operation in ("mul_high", "clz"))
        if kind.letter != "f":
            signless = operation in _SIGNLESS and "wide" not in modifiers
            kind, result_kind = RAW if signless else _unsigned_if_raw(kind), RAW
        self._emit(operation, results, [*operands, *width], kind=kind, result_kind=result_kind, unit=unit)


def _unit(name: str, kind: Kind) -> str:
    lanes = "integer" if kind.letter != "f" else "double" if kind.bits == 64 else "float"
    return _UNITS.get(name, lanes)


def _unsigned_if_raw(kind: Kind) -> Kind:
    return Kind(kind.letter.replace("b", "u"), kind.bits)


def _kinds(modifiers: list[str]) -> list[Kind]:
    return [_kind(word) for word in modifiers if _TYPE.fullmatch(word)] or [RAW]


def _kind(word: str) -> Kind:
    found = _TYPE.fullmatch(word)
    assert found
    return Kind(found[1] or "f", int(found[2]) * (2 if found[3] else 1)) if found[2] else FLAG


def _space(modifiers: list[str]) -> str:
    spaces = (word.partition(":")[0] for word in modifiers)
    found = next((word for word in spaces if word in ("global", "shared", "const", "local")), "")
    return found.replace("const", "constant")


def _address(field: list[str]) -> list[str]:
    base, _, offset = "".join(field).strip("[]").partition("+")
    return [base, offset or "0"]


def _operand(word: str) -> Operand:
    if not re.match(r"-?\d", word):
        return word
    digits = word.rstrip("U")
    bits = int(digits[2:], 16) if re.match("0[fdx]", digits, re.I) else int(digits.partition(".")[0])
    return (bits + 2**63) % 2**64 - 2**63
