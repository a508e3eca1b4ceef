"""Reads one kernel of the LLVM IR that hipRTC makes for AMD GPUs, into our own instruction set, `ThreadCode`.

This module finds the kernel in the IR's text, and cuts its body into labels and statements. It strips each
statement of what does not affect its value, and looks up its line in the source. `llvm_statements.py` then
translates the statements.
"""

import re

from perfmodel.ir.syntax import IRError
from perfmodel.threads.code import ThreadCode
from perfmodel.threads.llvm_statements import ADDRESS_SPACES, LlvmTranslator
from perfmodel.threads.llvm_types import LlvmTypes, split_fields, type_of
from perfmodel.threads.local_memory import name_local_accesses

_LABEL = re.compile(r"([\w.$-]+):")
_ANNOTATIONS = re.compile(r", !| #\d")
"""The start of the metadata or the attributes that may end a statement."""
_HINTS = re.compile(
    r"\b(?:tail|nsw|nuw|nusw|exact|disjoint|nneg|samesign|inbounds|volatile|atomic"
    r"|fast|contract|nnan|ninf|nsz|arcp|afn|reassoc)\s"
)
"""Words in a statement that only tell the optimiser what it may assume or do."""
_SWITCH_CASES = re.compile(r"\[\n(?P<cases>.*?)\n  \]", re.DOTALL)
_VARIABLE = re.compile(
    r"^(?P<name>@[\w.$]+) = .*?addrspace\((?P<space>\d)\) .*?(?:global|constant) (?P<definition>.*)",
    re.MULTILINE,
)
_LOCATION_USE = re.compile(r"!dbg (!\d+)")
_LOCATION = re.compile(
    r"^(?P<id>!\d+) = (?:distinct )?!DILocation\(line: (?P<line>\d+).*?(?:inlinedAt: (?P<caller>!\d+))?\)$",
    re.MULTILINE,
)


def read_llvm(ir: str, name: str) -> ThreadCode:
    """Translate the kernel whose mangled name is `name`. Raises IRError if the IR has no such kernel."""
    pattern = rf"^define .*@{re.escape(name)}\((?P<parameters>.*)\) .*\{{\n(?P<body>(?s:.*?))^\}}"
    kernel = re.search(pattern, ir, re.MULTILINE)
    if not kernel:
        raise IRError(f"the IR has no kernel {name}")
    parameters = [field.split()[-1] for field in split_fields(kernel["parameters"])]
    types = LlvmTypes(ir)
    source_lines = _source_lines(ir)

    # LLVM numbers the unnamed parameters from 0, and gives the next number to the first basic block.
    translator = LlvmTranslator(types, entry_label=str(len(parameters)))
    for text in _with_switches_on_one_line(kernel["body"]).splitlines():
        if label := _LABEL.match(text):
            translator.start_block(label[1])
            continue
        statement = _ANNOTATIONS.split(text)[0].strip()
        if not statement or statement.startswith((";", "uselist")):
            continue
        location = _LOCATION_USE.search(text)
        line = source_lines.get(location[1], 0) if location else 0
        translator.translate(_HINTS.sub("", statement), line)

    code = ThreadCode(
        blocks=translator.finish(),
        parameters=parameters,
        symbols=_used_variables(ir, kernel["body"], types) | translator.local_arrays,
        unknown_operations=tuple(translator.unknown_operations),
    )
    name_local_accesses(code)
    return code


def _with_switches_on_one_line(body: str) -> str:
    """Append the cases of each `switch`, which have a line each, to the statement's own line."""
    return _SWITCH_CASES.sub(lambda switch: ", " + " ".join(switch["cases"].split()), body)


def _used_variables(ir: str, body: str, types: LlvmTypes) -> dict[str, tuple[str, int]]:
    """Return the memory space and the bytes of each of the module's variables that the kernel names."""
    used_names = set(re.findall(r"@[\w.$]+", body))
    variables = {}
    for variable in _VARIABLE.finditer(ir):
        if variable["name"] in used_names:
            size_bytes = types.size_bytes(type_of(variable["definition"]))
            variables[variable["name"]] = (ADDRESS_SPACES[variable["space"]], size_bytes)
    return variables


def _source_lines(ir: str) -> dict[str, int]:
    """Return the source line for each debug location's id. Inlined code gets the line of its call."""
    locations = {location["id"]: location for location in _LOCATION.finditer(ir)}

    def outermost_line(location_id: str) -> int:
        location = locations[location_id]
        if location["caller"]:
            return outermost_line(location["caller"])
        return int(location["line"])

    return {location_id: outermost_line(location_id) for location_id in locations}
