"""Reads a host function's source, to find where it sets the constants that it passes to a kernel."""

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

from collectors.records.launch import Launch
from collectors.records.marks import Mark
from collectors.source.syntax import find_function, tree_digest
from collectors.source.text import read_source

_HARMLESS_CALLS = ("min", "max", "int", "range", "print", "next_power_of_2")


@dataclass(frozen=True)
class Variable:
    name: str
    key: str = ""
    """If it is a dictionary, the entry."""

    def is_read_by(self, node: ast.AST) -> bool:
        return isinstance(node, ast.expr) and _variable(node) == self


@dataclass(frozen=True)
class HostSource:
    function: ast.FunctionDef
    call: ast.Call
    parameters: Sequence[str]
    """The kernel's, in order."""
    tree_digest: str

    @staticmethod
    def of(launch: Launch) -> "HostSource | None":
        """None unless a function whose source is at hand launches it, as `kernel[grid](...)`."""
        if not launch.details.caller or not (parsed := _parse(read_source(launch.details.caller.file))):
            return None
        function, line = find_function(parsed[0], launch.details.caller.function), launch.details.caller.line
        calls = [call for call in launches_in(function) if call.lineno <= line <= (call.end_lineno or 0)]
        return (
            HostSource(function, calls[0], launch.details.parameters, parsed[1])
            if function and calls
            else None
        )

    def argument(self, name: str) -> ast.expr | None:
        """The expression that the launch gives for a parameter, unless it comes through `*` or `**`."""
        plain = [] if any(isinstance(value, ast.Starred) for value in self.call.args) else self.call.args
        given = dict(zip(self.parameters, plain, strict=False))
        return (given | {str(keyword.arg): keyword.value for keyword in self.call.keywords}).get(name)

    def variable(self, name: str) -> Variable | None:
        """What holds a parameter's value in the function."""
        if (argument := self.argument(name)) is not None:
            return _variable(argument)
        spread = [keyword.value for keyword in self.call.keywords if not keyword.arg]
        return Variable(spread[0].id, name) if len(spread) == 1 and isinstance(spread[0], ast.Name) else None

    def divides_by(self, name: str) -> bool:
        """Whether the host divides by a parameter's value, or hands it to another function that may."""
        if not (variable := self.variable(name)):
            return False
        for node in ast.walk(self.function):
            divisors: Sequence[ast.AST] = ()
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.Div | ast.Mod):
                divisors = list(ast.walk(node.right))
            elif isinstance(node, ast.Call) and _callee(node).endswith("div"):
                divisors = [inner for argument in node.args[1:] for inner in ast.walk(argument)]
            elif (
                isinstance(node, ast.Call)
                and isinstance(node.func, ast.Name)
                and node.func.id not in _HARMLESS_CALLS
            ):
                divisors = [*node.args, *(keyword.value for keyword in node.keywords)]
            if any(map(variable.is_read_by, divisors)):
                return True
        return False

    def host_mark(self, name: str) -> Mark | None:
        """Sets the variable behind a parameter for the whole function. None if that is not its to choose."""
        variable, nodes = self.variable(name), list(ast.walk(self.function))
        if not variable or any(isinstance(node, ast.arg) and node.arg == variable.name for node in nodes):
            return None
        stores = [
            node
            for node in nodes
            if isinstance(node, ast.Name) and node.id == variable.name and isinstance(node.ctx, ast.Store)
            if node.lineno < self.call.lineno
        ]
        if not stores:
            return Mark(name, "variable", 0, variable.name, variable.key)
        statements = [
            node
            for node in nodes
            if isinstance(node, ast.Assign | ast.AnnAssign) and any(map(stores.__contains__, ast.walk(node)))
        ]
        if len(statements) < len(stores) or any(
            not statement.value or _is_given(statement.value, nodes) for statement in statements
        ):
            return None
        if not stores[1:] and (value := _assigned(statements[0], stores[0], variable.key)):
            return Mark(name, "expression", nodes.index(value))
        if self.call in ast.walk(last := _last_to_hold(self.function, statements)):
            return None
        return Mark(name, "variable", nodes.index(last), variable.name, variable.key)

    def launch_mark(self, name: str) -> Mark:
        """Sets a parameter for this launch alone, or in the dictionary that only launches read it from."""
        nodes, argument = list(ast.walk(self.function)), self.argument(name)
        if argument is not None:
            return Mark(name, "expression", nodes.index(argument))
        entry = None if self.divides_by(name) else self.host_mark(name)
        return (
            entry if entry and entry.kind == "expression" else Mark(name, "keyword", nodes.index(self.call))
        )

    def returns_a_value(self) -> bool:
        return any(isinstance(node, ast.Return) and node.value for node in ast.walk(self.function))

    def keeps_values_to_itself(self) -> bool:
        """False if it may leave a value where later code finds it, which no check of its result would see."""
        return not any(
            isinstance(node, ast.Global | ast.Nonlocal | ast.Yield | ast.YieldFrom)
            or (isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
            or (
                isinstance(node, ast.Subscript)
                and isinstance(node.ctx, ast.Store)
                and self._is_outer(node.value)
            )
            for node in ast.walk(self.function)
        )

    def _is_outer(self, node: ast.expr) -> bool:
        inner = [found for found in ast.walk(self.function) if isinstance(found, ast.arg | ast.Name)]
        own = {
            found.arg if isinstance(found, ast.arg) else found.id
            for found in inner
            if not isinstance(getattr(found, "ctx", None), ast.Load)
        }
        return isinstance(node, ast.Name) and node.id not in own


def launches_of(tree: ast.AST, kernel: str) -> list[ast.Call]:
    """Return the launches that are written as `kernel[grid](...)`."""
    return [call for call in launches_in(tree) if ast.unparse(call.func).partition("[")[0] == kernel]


def launches_in(scope: ast.AST | None) -> list[ast.Call]:
    nodes = ast.walk(scope) if scope else ()
    return [node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript)]


@cache
def _parse(source: str) -> tuple[ast.Module, str] | None:
    try:
        return (tree := ast.parse(source)), tree_digest(tree)
    except SyntaxError:
        return None


def _variable(node: ast.expr) -> Variable | None:
    match node:
        case ast.Name(id=name):
            return Variable(name)
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=str() as key)):
            return Variable(name, key)
    return None


def _last_to_hold(function: ast.FunctionDef, statements: Sequence[ast.stmt]) -> ast.stmt:
    """In the innermost block that holds all of them, the last statement that is or holds one."""
    blocks = [getattr(node, part, None) for node in ast.walk(function) for part in ("body", "orelse")]
    last = function.body[-1]
    for block in (block for block in blocks if isinstance(block, list)):
        holders = [own for statement in statements for own in block if statement in ast.walk(own)]
        last = max(holders, key=block.index) if len(holders) == len(statements) else last
    return last


def _callee(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _is_given(value: ast.expr, nodes: Collection[ast.AST]) -> bool:
    """Whether it only repeats what the function's caller chose: an argument, or a tensor's dimensions."""
    if isinstance(value, ast.Name):
        return any(isinstance(node, ast.arg) and node.arg == value.id for node in nodes)
    parts = value.elts if isinstance(value, ast.Tuple) else [value]
    cores = [part.value if isinstance(part, ast.Subscript | ast.Starred) else part for part in parts]
    words = [
        ast.unparse(core.func if isinstance(core, ast.Call) else core).rpartition(".")[2] for core in cores
    ]
    return all(word in ("shape", "size", "numel", "len") for word in words)


def _assigned(statement: ast.Assign | ast.AnnAssign, target: ast.Name, key: str) -> ast.expr | None:
    """The expression that gives a variable, or its entry, its value, if there is just one."""
    targets, value = (
        statement.targets if isinstance(statement, ast.Assign) else [statement.target],
        statement.value,
    )
    if (
        isinstance(targets[0], ast.Tuple)
        and isinstance(value, ast.Tuple)
        and len(targets[0].elts) == len(value.elts)
    ):
        value = dict(zip(targets[0].elts, value.elts, strict=True)).get(target)
    elif targets != [target]:
        return None
    if not key:
        return value
    if isinstance(value, ast.Dict):
        return {
            getattr(own, "value", None): entry for own, entry in zip(value.keys, value.values, strict=True)
        }.get(key)
    keywords = value.keywords if isinstance(value, ast.Call) and _callee(value) == "dict" else []
    return next((keyword.value for keyword in keywords if keyword.arg == key), None)
