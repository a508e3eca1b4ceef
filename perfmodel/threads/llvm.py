"""Reads one kernel of the LLVM IR that hipRTC makes for AMD GPUs."""

import math
import re
import struct
from dataclasses import replace
from typing import Any

from perfmodel.ir.syntax import IRError
from perfmodel.threads.code import RAW, BasicBlock, Instruction, Kind, Operand, ThreadCode
from perfmodel.threads.llvm_types import Types, split, typed
from perfmodel.threads.llvm_vectors import elements_of, scalar_statements
from perfmodel.threads.operations import COMPARISONS, OPERATIONS

_SPACES = {"1": "global", "3": "shared", "4": "constant", "5": "local"}
_BINARY = {
    **{name: (name, "b") for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{"sdiv": ("div", "s"), "udiv": ("div", "u"), "srem": ("rem", "s"), "urem": ("rem", "u")},
    **{"ashr": ("shr", "s"), "lshr": ("shr", "u")},
    **{f"f{name}": (name, "f") for name in ("add", "sub", "mul", "div", "neg")},
}
_CASTS = {
    **dict.fromkeys(("trunc", "bitcast", "ptrtoint", "inttoptr", "addrspacecast"), "bb"),
    **{"zext": "ub", "sext": "sb", "sitofp": "sf", "uitofp": "uf", "fptosi": "fs", "fptoui": "fs"},
    **{"fpext": "ff", "fptrunc": "ff"},
}
_FUNCTIONS = {
    **{f"{sign}{name}": (name, sign) for name in ("min", "max") for sign in "su"},
    **{"minnum": ("min", "f"), "maxnum": ("max", "f"), "fabs": ("abs", "f"), "abs": ("abs", "s")},
    **{"fma": ("mad", "f"), "fmuladd": ("mad", "f"), "exp2": ("ex2", "f"), "log2": ("lg2", "f")},
}
_SPECIAL = ("div", "rem", "sqrt", "rsqrt", "rcp", "sin", "cos", "tanh", "exp", "log", "ex2", "lg2", "pow")
_INDICES = {"local_id": "tid", "local_size": "ntid", "group_id": "ctaid", "num_groups": "nctaid"}
_INDICES |= {"workitem.id": "tid", "workgroup.id": "ctaid"}
_FLAGS = re.compile(
    r"\b(?:tail|nsw|nuw|nusw|exact|disjoint|nneg|samesign|inbounds|volatile|atomic|fast|contract|nnan|ninf|nsz|arcp|afn|reassoc)\s"
)


def read_llvm(ir: str, name: str) -> ThreadCode:
    """`name` is the kernel's, mangled."""
    if not (entry := re.search(rf"^define .*@{re.escape(name)}\((.*)\) .*\{{\n((?s:.*?))^\}}", ir, re.M)):
        raise IRError(f"the IR has no kernel {name}")
    parameters, types = [parameter.split()[-1] for parameter in split(entry[1])], Types(ir)
    reader, lines = _Reader(types, str(len(parameters))), _source_lines(ir)
    for text in re.sub(
        r"\[\n(.*?)\n  \]", lambda cases: f", {' '.join(cases[1].split())}", entry[2], flags=re.S
    ).splitlines():
        if label := re.match(r"([\w.$-]+):", text):
            reader.start(label[1])
        elif (statement := re.split(r", !| #\d", text)[0].strip()) and not statement.startswith(
            (";", "uselist")
        ):
            reader.read(
                _FLAGS.sub("", statement), lines.get(next(iter(re.findall(r"!dbg (!\d+)", text)), ""), 0)
            )
    variables = re.findall(r"^(@[\w.$]+) = .*?addrspace\((\d)\) .*?(?:global|constant) (.*)", ir, re.M)
    used = set(re.findall(r"@[\w.$]+", entry[2]))
    symbols = {
        own: (_SPACES[space], types.size(typed(rest)[0])) for own, space, rest in variables if own in used
    }
    return ThreadCode(reader.finished(), parameters, symbols | reader.locals, tuple(reader.unknown))


def _source_lines(ir: str) -> dict[str, int]:
    """Of each location, the line of the kernel itself that it was inlined into."""
    found = re.findall(
        r"^(!\d+) = (?:distinct )?!DILocation\(line: (\d+).*?(?:inlinedAt: (!\d+))?\)$", ir, re.M
    )
    places = {name: (int(line), caller) for name, line, caller in found}

    def outermost(name: str) -> int:
        line, caller = places[name]
        return outermost(caller) if caller else line

    return {name: outermost(name) for name in places}


class _Reader:
    def __init__(self, types: Types, entry: str) -> None:
        self._types, self._line = types, 0
        self._blocks: dict[str, BasicBlock] = {}
        self._incoming: list[tuple[str, Instruction]] = []
        self.unknown: dict[str, None] = {}
        self.locals: dict[str, tuple[str, int]] = {}
        self.start(entry)

    def start(self, label: str) -> None:
        self._block = self._blocks[f"%{label}"] = BasicBlock()

    def finished(self) -> dict[str, BasicBlock]:
        """Each block ends by setting what its successors' phis will read."""
        entry = next(iter(self._blocks.values()))
        for label, move in self._incoming:
            self._blocks.get(label, entry).instructions.append(move)
        return self._blocks

    def read(self, statement: str, line: int) -> None:
        result, _, text = statement.partition(" = ") if statement.startswith("%") else ("", "", statement)
        self._line = line
        for scalar in scalar_statements(result, text):
            self._read_scalar(*scalar)

    def _read_scalar(self, result: str, text: str) -> None:
        name, _, rest = text.partition(" ")
        fields = split(rest)
        if name in ("br", "switch"):
            self._branch(name, fields)
        elif name in ("load", "store", "atomicrmw", "cmpxchg"):
            self._access(name, result, fields)
        elif name == "call":
            self._call(result, rest)
        elif name == "getelementptr":
            self._element_address(result, fields)
        elif name == "alloca":
            self.locals[result] = "local", self._types.size(fields[0])
        elif name == "phi":
            kind, first = typed(fields[0])
            for value, label in (split(pair.strip("[ ]")) for pair in (first, *fields[1:])):
                self._incoming.append(
                    (label, Instruction("mov", (f"{result}.next",), (_constant(kind, value),)))
                )
            self._emit("mov", result, f"{result}.next")
        elif result:
            self._arithmetic(name, result, fields)

    def _emit(self, operation: str, result: str, *operands: Operand, **rest: Any) -> str:
        plain = Instruction(operation, (result,) * bool(result), operands, line=self._line)
        self._block.instructions.append(replace(plain, **rest))
        return result

    def _value(self, field: str) -> Operand:
        """Of a type and a value. A constant expression is computed first."""
        kind, value = typed(field)
        if expression := re.search(r"(getelementptr|addrspacecast|ptrtoint) \((.*)\)$", value):
            self.read(
                f"{(name := f'%constant{len(self._block.instructions)}')} = {' '.join(expression.groups())}",
                self._line,
            )
            return name
        return _constant(kind, value.split()[-1])

    def _branch(self, name: str, fields: list[str]) -> None:
        self._emit("branch", "", unit="other")
        labels = re.findall(r"label (%[\w.$-]+)", ", ".join(fields))
        if name == "switch":
            value, kind = self._value(fields[0]), _kind("s", typed(fields[0])[0])
            cases = re.findall(r"i\d+ (-?\d+), label", ", ".join(fields[1:]))
            flags = [self._emit("eq", f"%case{case}", value, int(case), kind=kind) for case in cases]
            self._block.exits += [*zip(flags, labels[1:], strict=True), ("", labels[0])]
        else:
            flags = (
                [self._emit("mov", f"%taken{len(self._blocks)}", self._value(fields[0]))]
                if labels[1:]
                else []
            )
            self._block.exits += zip([*flags, ""], labels, strict=True)

    def _access(self, name: str, result: str, fields: list[str]) -> None:
        if name == "atomicrmw":
            fields[0] = fields[0].partition(" ")[2]
        pointer, datum = (fields[1], fields[0]) if name in ("load", "store") else fields[:2]
        pointer, kind = (
            re.split(r" (?:syncscope|monotonic|seq_cst|acquire|release)", pointer)[0],
            typed(datum)[0],
        )
        stored = list(map(self._value, elements_of(datum))) if name == "store" else []
        operation = name if name in ("load", "store") else "atomic"
        self._move(operation, result, pointer, self._types.size(kind), _kind("s", kind), *stored)
        if name == "cmpxchg" or (name == "load" and kind.startswith("<")):
            count = len(elements_of(f"{kind} poison"))
            parts = tuple(f"{result}.{index}" for index in range(count))
            self._block.instructions.append(replace(self._block.instructions.pop(), results=parts))
        if name == "cmpxchg":
            self._emit("mov", f"{result}.1", 1)

    def _move(
        self, operation: str, result: str, pointer: str, size: int, kind: Kind, *stored: Operand
    ) -> None:
        space = _SPACES.get(next(iter(re.findall(r"^ptr addrspace\((\d)", pointer)), ""), "")
        unit = {"shared": "shared", "local": "spill", "constant": "other"}.get(
            space, operation.replace("atomic", "store")
        )
        address = self._value(pointer)
        self._emit(operation, result, address, 0, *stored, kind=kind, unit=unit, space=space, size_bytes=size)

    def _element_address(self, result: str, fields: list[str]) -> None:
        kind, address = f"[0 x {fields[0]}]", self._value(fields[1])
        for step, field in enumerate(fields[2:]):
            index = self._value(field)
            kind, stride_bytes, offset_bytes = self._types.member(kind, index)
            if isinstance(index, str):
                index = self._emit("mov", f"{result}.index{step}", index, kind=_kind("s", typed(field)[0]))
                address = self._emit("mad", f"{result}.{step}", index, stride_bytes, address, unit="integer")
            elif offset_bytes := offset_bytes + index * stride_bytes:
                address = self._emit("add", f"{result}.{step}", address, offset_bytes)
        self._emit("mov", result, address)

    def _arithmetic(self, name: str, result: str, fields: list[str]) -> None:
        test, _, first = fields[0].partition(" ") if name.endswith("cmp") else ("", "", fields[0])
        first, _, target = first.rpartition(" to ") if name in _CASTS else (first, "", "")
        own = typed(first)[0]
        if name == "select":
            return self._compute("select", result, "b", "i32", *map(self._value, (*fields[1:], fields[0])))
        if name in _CASTS:
            before, after = map(_kind, _CASTS[name], (own, target))
            unit = "float" * ("f" in _CASTS[name])
            self._emit("mov", result, self._value(first), kind=before, result_kind=after, unit=unit)
        elif test or name in _BINARY:
            operands = [self._value(first), *(self._value(f"{own} {field}") for field in fields[1:])]
            sign = "f" if name == "fcmp" else "u" if test.startswith("u") else "s"
            relation = test[-2:] if test[-2:] in COMPARISONS else "isnan" if test == "uno" else "eq"
            operation, letter = (relation, sign) if test else _BINARY[name]
            self._compute(operation, result, letter, own, *operands)
        else:
            self._emit("mov", result, self._value(fields[0]))
        return None

    def _compute(self, operation: str, result: str, letter: str, own: str, *operands: Operand) -> None:
        kind = _kind(letter, own)
        lanes = "integer" if letter != "f" else "double" if kind.bits == 64 else "float"
        result_kind = kind if letter == "f" and operation not in (*COMPARISONS, "isnan") else RAW
        unit = "special" if operation in _SPECIAL else lanes
        self._emit(operation, result, *operands, kind=kind, result_kind=result_kind, unit=unit)

    def _call(self, result: str, rest: str) -> None:
        if not (call := re.search(r"(\S+) @([\w.$]+)\((.*)\)$", rest)):
            self.unknown["inline assembly"] = None
            return
        own, callee, fields = call[1], call[2], split(call[3])
        name = re.sub(r"^(llvm\.(amdgcn\.)?|__ocml_(native_)?|__ockl_(get_)?)|[._][fi]\d+$", "", callee)
        if index := next((_INDICES[key] for key in _INDICES if name.startswith(key)), None):
            self._emit("mov", result, f"%{index}.{'xyz'[int(fields[0].split()[-1])] if fields else name[-1]}")
        elif shape := re.match(r"(?:mfma|wmma)\.\w+\.(\d+)x(\d+)x(\d+)(.*)", name):
            dtypes = {"bf16": "bf16", "f16": "fp16", "8": "int8", "f64": "fp64"}
            dtype = next((dtypes[key] for key in dtypes if key in shape[4]), "fp32")
            self._emit(
                name, result, unit="tensor", tensor=(dtype, 2 * math.prod(map(int, shape.groups()[:3])))
            )
        elif name.startswith(("memcpy", "memset")) and isinstance(size := self._value(fields[2]), int):
            if name.startswith("memcpy"):
                self._move("load", "", fields[1], size, RAW)
            self._move("store", "", fields[0], size, RAW)
        elif name.startswith(("ds.bpermute", "readlane", "readfirstlane")):
            self._emit(
                "mov", result, self._value(fields[name.startswith("ds")]), unit="shuffle", approximate=True
            )
        elif name.startswith("mbcnt"):
            self._emit("mov", result, "%laneid")
        elif name == "s.barrier":
            self._emit("barrier", "", unit="barrier")
        elif result and (name in _FUNCTIONS or name in OPERATIONS or name in _SPECIAL):
            operation, letter = _FUNCTIONS.get(name, (name, "f"))
            self._compute(
                operation, result, letter, own, *map(self._value, fields[: 1 if name == "abs" else 3])
            )
        elif "atomic" in name and fields[1:]:
            self._move("atomic", result, fields[0], self._types.size(typed(fields[1])[0]), RAW)
        elif result:
            self._emit(name, result, unit="special" if "ocml" in callee else "integer")
        if not re.match(r"llvm\.|__ock?m?l_|__assert", callee):
            self.unknown[f"the function {callee}"] = None


def _kind(letter: str, own: str) -> Kind:
    element = own.strip("<>").split()[-1]
    if bits := {"half": 16, "bfloat": 16, "float": 32, "double": 64}.get(element):
        return Kind("b" if letter == "b" else "f", bits)
    return Kind(letter.replace("f", "b"), int(element[1:]) if re.fullmatch(r"i\d\d?", element) else 64)


def _constant(kind: str, word: str) -> Operand:
    if word.startswith(("%", "@")):
        return word
    if kind in ("float", "double") and re.fullmatch(r"0x\w+|[-\d.e+]+", word):
        number = (
            struct.unpack(">d", bytes.fromhex(word[2:].zfill(16)))[0]
            if word.startswith("0x")
            else float(word)
        )
        return int.from_bytes(struct.pack(f"<{kind[0]}", number), "little", signed=True)
    return int(word) if re.fullmatch(r"-?\d{1,19}", word) else int(word == "true")
