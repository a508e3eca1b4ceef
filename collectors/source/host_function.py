"""Reads a host function's source, to find where it sets the constants that it passes to a kernel.

A host function is the Python function that launches a kernel. If it computes a grid or a buffer's size from
a block size, the block size can be tuned only by changing it in the function. This module finds the place for
that change, and returns it as a `Mark`. `mark_edits.py` later turns marks into edits. Nothing is executed.
"""

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

from collectors.records.launch import Launch
from collectors.records.marks import Mark
from collectors.source.edits import start_of
from collectors.source.syntax import find_function, last_name, launches_in, tree_digest
from collectors.source.text import read_source

_CALLS_THAT_DO_NOT_DIVIDE = ("min", "max", "int", "range", "print", "next_power_of_2")
_SIZE_READERS = ("shape", "size", "numel", "len")
"""The attributes and functions that give a tensor's dimensions."""

Assignment = ast.Assign | ast.AnnAssign


@dataclass(frozen=True)
class Variable:
    """A variable of the host function, or one entry of a dictionary that a variable holds."""

    name: str
    key: str = ""
    """The entry's key. Empty for a plain variable."""

    @staticmethod
    def of(node: ast.AST) -> "Variable | None":
        """Return the variable that a node is, if it has the form `name` or `name["key"]`."""
        match node:
            case ast.Name(id=name):
                return Variable(name)
            case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=str() as key)):
                return Variable(name, key)
        return None


@dataclass(frozen=True)
class HostSource:
    """The syntax of a host function, and of one launch in it."""

    function: ast.FunctionDef
    call: ast.Call
    """The launch, `kernel[grid](...)`."""
    parameters: Sequence[str]
    """The names of the kernel's parameters, in order."""
    tree_digest: str
    """The digest of the whole file's syntax tree."""

    @staticmethod
    def of(launch: Launch) -> "HostSource | None":
        """Find a launch in its source. Return None unless a function makes it as `kernel[grid](...)`."""
        caller = launch.details.caller
        if not caller:
            return None
        parsed = _parse(read_source(caller.file))
        if not parsed:
            return None
        tree, digest = parsed
        function = find_function(tree, caller.function)
        if not function:
            return None
        for call in launches_in(function):
            if call.lineno <= caller.line <= (call.end_lineno or 0):
                return HostSource(
                    function=function, call=call, parameters=launch.details.parameters, tree_digest=digest
                )
        return None

    def argument(self, name: str) -> ast.expr | None:
        """Return the expression that the launch passes for a parameter, unless it uses `*` or `**`."""
        for keyword in self.call.keywords:
            if keyword.arg == name:
                return keyword.value
        if any(isinstance(value, ast.Starred) for value in self.call.args):
            return None
        return dict(zip(self.parameters, self.call.args, strict=False)).get(name)

    def variable(self, name: str) -> Variable | None:
        """Return the variable that holds a parameter's value in the function, if there is one."""
        argument = self.argument(name)
        if argument is not None:
            return Variable.of(argument)
        dictionaries = [keyword.value for keyword in self.call.keywords if not keyword.arg]
        if len(dictionaries) == 1 and isinstance(dictionaries[0], ast.Name):
            return Variable(dictionaries[0].id, key=name)
        return None

    def divides_by(self, name: str) -> bool:
        """Return whether the function divides by a parameter's value, or hands it to a function that may."""
        variable = self.variable(name)
        if not variable:
            return False
        return any(variable in map(Variable.of, _possible_divisors(node)) for node in ast.walk(self.function))

    def host_mark(self, name: str) -> Mark | None:
        """Return a mark that sets the variable behind a parameter, so that the whole function follows it.

        Return None if the function does not choose the value itself, or if no one place can set it.
        """
        variable = self.variable(name)
        nodes = list(ast.walk(self.function))
        parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
        if not variable or variable.name in parameters:
            return None
        targets = self._targets_before_launch(variable.name)
        if not targets:  # The variable is a global. Node 0, the function itself, stands for its start.
            return Mark(name=name, kind="variable", node=0, variable=variable.name, key=variable.key)

        assignments = [node for node in nodes if isinstance(node, Assignment) and _holds_any(node, targets)]
        if len(assignments) < len(targets):  # A loop or a `with` sets the variable too.
            return None
        for assignment in assignments:
            if not assignment.value or _is_chosen_by_caller(assignment.value, parameters):
                return None
        if len(targets) == 1 and (value := _assigned_value(assignments[0], targets[0], variable.key)):
            return Mark(name=name, kind="expression", node=nodes.index(value))
        last = _last_to_hold(self.function, assignments)
        if _holds_any(last, [self.call]):
            return None
        return Mark(
            name=name, kind="variable", node=nodes.index(last), variable=variable.name, key=variable.key
        )

    def launch_mark(self, name: str) -> Mark:
        """Return a mark that sets a parameter for this launch alone, or in the dictionary that it unpacks."""
        nodes = list(ast.walk(self.function))
        argument = self.argument(name)
        if argument is not None:
            return Mark(name=name, kind="expression", node=nodes.index(argument))
        if not self.divides_by(name):
            entry_mark = self.host_mark(name)
            if entry_mark and entry_mark.kind == "expression":
                return entry_mark
        return Mark(name=name, kind="keyword", node=nodes.index(self.call))

    def returns_a_value(self) -> bool:
        """Return whether the function has a `return` with a value, which a check could compare."""
        return any(isinstance(node, ast.Return) and node.value for node in ast.walk(self.function))

    def keeps_values_to_itself(self) -> bool:
        """Return False if the function may leave a value for later code, unseen by a check of its result."""
        local_names = self._local_names()
        for node in ast.walk(self.function):
            match node:
                case ast.Global() | ast.Nonlocal() | ast.Yield() | ast.YieldFrom():
                    return False
                case ast.Attribute(ctx=ast.Store()):
                    return False
                case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()) if name not in local_names:
                    return False
        return True

    def _local_names(self) -> set[str]:
        names = set()
        for node in ast.walk(self.function):
            if isinstance(node, ast.arg):
                names.add(node.arg)
            elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                names.add(node.id)
        return names

    def _targets_before_launch(self, variable_name: str) -> list[ast.Name]:
        """Return the places before the launch at which a variable is given a value."""
        mentions = [node for node in ast.walk(self.function) if isinstance(node, ast.Name)]
        targets = [node for node in mentions if node.id == variable_name and isinstance(node.ctx, ast.Store)]
        return [target for target in targets if start_of(target) < start_of(self.call)]


@cache
def _parse(source: str) -> tuple[ast.Module, str] | None:
    """Return a file's syntax tree with its digest, or None if the file is not Python."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return None
    return tree, tree_digest(tree)


def _possible_divisors(node: ast.AST) -> list[ast.AST]:
    """Return the expressions that a node divides by, or passes to a function that we know nothing of."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.Div | ast.Mod):
        return list(ast.walk(node.right))
    if not isinstance(node, ast.Call):
        return []
    if last_name(node.func).endswith("div"):
        return [part for divisor in node.args[1:] for part in ast.walk(divisor)]
    if isinstance(node.func, ast.Name) and node.func.id not in _CALLS_THAT_DO_NOT_DIVIDE:
        return [*node.args, *(keyword.value for keyword in node.keywords)]
    return []


def _holds_any(outer: ast.AST, nodes: Collection[ast.AST]) -> bool:
    """Return whether one of the nodes is `outer` or lies inside it."""
    return any(part in nodes for part in ast.walk(outer))


def _last_to_hold(function: ast.FunctionDef, assignments: Sequence[ast.stmt]) -> ast.stmt:
    """Find the innermost block that holds all the assignments, and return its last statement with one."""
    last = function.body[-1]
    for node in ast.walk(function):  # Outer blocks come before inner ones.
        for block in (getattr(node, "body", None), getattr(node, "orelse", None)):
            if not isinstance(block, list):
                continue
            holders = [statement for statement in block if _holds_any(statement, assignments)]
            held = {part for holder in holders for part in ast.walk(holder)}
            if held.issuperset(assignments):
                last = holders[-1]
    return last


def _is_chosen_by_caller(value: ast.expr, parameters: Collection[str]) -> bool:
    """Return whether an expression only repeats an argument of the function, or a tensor's dimensions."""
    if isinstance(value, ast.Name):
        return value.id in parameters
    elements = value.elts if isinstance(value, ast.Tuple) else [value]
    return all(map(_reads_dimensions, elements))


def _reads_dimensions(value: ast.expr) -> bool:
    """Return whether an expression is like `x.shape[0]`, `*x.shape`, `x.numel()` or `len(x)`."""
    if isinstance(value, ast.Subscript | ast.Starred):
        value = value.value
    if isinstance(value, ast.Call):
        value = value.func
    return last_name(value) in _SIZE_READERS


def _assigned_value(assignment: Assignment, target: ast.Name, key: str) -> ast.expr | None:
    """Return the expression that gives a variable, or its entry `key`, its value, if it has just one."""
    targets = assignment.targets if isinstance(assignment, ast.Assign) else [assignment.target]
    value = assignment.value
    match targets[0], value:
        case ast.Tuple(elts=names), ast.Tuple(elts=values) if len(names) == len(values):
            value = dict(zip(names, values, strict=True)).get(target)
        case _ if targets != [target]:
            return None
    return _entry_of(value, key) if key else value


def _entry_of(dictionary: ast.expr | None, key: str) -> ast.expr | None:
    """Return the expression for one key of a dictionary that is written as `{...}` or as `dict(...)`."""
    entries: dict[object, ast.expr] = {}
    if isinstance(dictionary, ast.Dict):
        for key_node, value in zip(dictionary.keys, dictionary.values, strict=True):
            if isinstance(key_node, ast.Constant):
                entries[key_node.value] = value
    elif isinstance(dictionary, ast.Call) and last_name(dictionary.func) == "dict":
        entries = {keyword.arg: keyword.value for keyword in dictionary.keywords}
    return entries.get(key)
