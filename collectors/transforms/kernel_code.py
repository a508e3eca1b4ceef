"""The source of a kernel and of its helpers, with the places in it that a pass can change."""

import ast
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

from collectors.source.edits import (
    Edit,
    PlacedNode,
    Position,
    Unpatchable,
    apply_edits_to_text,
    end_of,
    insertion,
    start_of,
    text_between,
    wrapping,
)
from collectors.source.syntax import first_statement, parameter_names
from collectors.source.syntax_edits import arguments_added

_Node = TypeVar("_Node", bound=PlacedNode)


@dataclass(frozen=True)
class Place(Generic[_Node]):
    """A node of the syntax tree, and the name of the function that holds it."""

    function: str
    node: _Node

    @property
    def lines(self) -> range:
        """The node's lines, counted from the function's `def`."""
        return range(self.node.lineno, end_of(self.node).line + 1)


@dataclass(frozen=True)
class KernelCode:
    """A kernel, and the jitted functions of its own module that it calls, which are its helpers."""

    texts: Mapping[str, str]
    """Each function's source from its `def` on, by name. The kernel comes first."""
    tl: str
    """The name that the module has for `triton.language`."""

    @staticmethod
    def gather(kernel: str, text_of: Callable[[str], str | None], tl: str) -> "KernelCode":
        """Follow a kernel's calls. `text_of` gives a jitted function's source, and None for another name."""
        texts = {}
        waiting = [kernel]
        for name in waiting:
            text = None if name in texts else text_of(name)
            if text:
                texts[name] = text
                waiting += [ast.unparse(call.func) for call in _calls_in(ast.parse(text))]
        return KernelCode(texts, tl)

    @property
    def kernel(self) -> str:
        return next(iter(self.texts))

    @cached_property
    def definitions(self) -> dict[str, ast.FunctionDef]:
        modules = {name: ast.parse(text) for name, text in self.texts.items()}
        return {name: module.body[0] for name, module in modules.items()}  # type: ignore[misc]

    # Finding places.

    def calls_of(self, builtin: str) -> list[Place[ast.Call]]:
        """Return the calls of one of Triton's functions, such as `load`, in the order of the text."""
        return [place for place in self.places(ast.Call) if self.is_call_of(place.node, builtin)]

    def is_call_of(self, node: ast.AST, builtin: str) -> bool:
        return isinstance(node, ast.Call) and ast.unparse(node.func) == f"{self.tl}.{builtin}"

    def places(self, kind: type[_Node]) -> list[Place[_Node]]:
        """Return the nodes of one kind, in the order of the text."""
        places = []
        for function, definition in self.definitions.items():
            nodes = [node for node in ast.walk(definition) if isinstance(node, kind)]
            places += [Place(function, node) for node in sorted(nodes, key=start_of)]
        return places

    def text_of(self, function: str, node: PlacedNode) -> str:
        return text_between(self.texts[function], start_of(node), end_of(node))

    # Changing the code.

    def edited(self, function: str, edits: Iterable[Edit]) -> "KernelCode":
        return replace(self, texts={**self.texts, function: apply_edits_to_text(self.texts[function], edits)})

    def body_start(self) -> tuple[ast.stmt, str]:
        """Return the kernel's first statement below any docstring, and its indent. Raises Unpatchable."""
        first = first_statement(self.definitions[self.kernel])
        indent = text_between(self.texts[self.kernel], Position(first.lineno, 0), start_of(first))
        if indent.strip():
            raise Unpatchable("its body does not start on a line of its own")
        return first, indent

    def with_prelude(self, lines: Iterable[str]) -> "KernelCode":
        """Add lines at the start of the kernel's body, below any docstring."""
        first, indent = self.body_start()
        text = "".join(f"{indent}{line}\n" for line in lines)
        return self.edited(self.kernel, [insertion(self._above_comments(first), text)])

    def with_knob(self, name: str, default: str, *users: str, is_constant: bool = True) -> "KernelCode":
        """Add a last parameter to the kernel, and hand it down to the functions `users`.

        `default` is code.
        """
        if any(name in parameter_names(definition) for definition in self.definitions.values()):
            raise Unpatchable(f"it has a parameter `{name}` already")
        declaration = f"{name}: {self.tl}.constexpr = {default}" if is_constant else f"{name}={default}"
        receivers = self._leading_to(users)
        code = self
        for receiver in receivers:
            text = self.texts[receiver]
            definition = self.definitions[receiver]
            calls = [call for call in _calls_in(definition) if ast.unparse(call.func) in receivers]
            edits = [arguments_added(text, call, [f"{name}={name}"]) for call in calls]
            code = code.edited(receiver, [_parameter_added(definition, declaration), *edits])
        return code

    def with_accesses_apart(self) -> "KernelCode":
        """Put each load and store on lines of its own, so that the line of an operation identifies it."""
        accesses = [*self.calls_of("load"), *self.calls_of("store")]
        code = self
        for function in self.texts:
            edits = [wrapping(place.node, "(\n", "\n)") for place in accesses if place.function == function]
            code = code.edited(function, itertools.chain(*edits))
        return code

    def uses_name(self, name: str) -> bool:
        return any(place.node.id == name for place in self.places(ast.Name))

    def _leading_to(self, functions: Iterable[str]) -> set[str]:
        """Return some functions and all those that call one of them, directly or not."""
        callers = list(functions)
        for callee in callers:
            for name, definition in self.definitions.items():
                if name not in callers and any(
                    ast.unparse(call.func) == callee for call in _calls_in(definition)
                ):
                    callers.append(name)
        return set(callers)

    def _above_comments(self, statement: ast.stmt) -> Position:
        """Return the start of the comment that leads up to one of the kernel's statements."""
        lines = self.texts[self.kernel].split("\n")
        line = statement.lineno
        while lines[line - 2].lstrip().startswith("#"):
            line -= 1
        return Position(line, 0)


def argument_of(call: ast.Call, name: str, position: int | None = None) -> ast.expr | None:
    """Return the argument that a call gives for a parameter, by keyword or at its position."""
    if position is not None and position < len(call.args):
        return call.args[position]
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _calls_in(scope: ast.AST) -> Iterator[ast.Call]:
    return (node for node in ast.walk(scope) if isinstance(node, ast.Call))


def _parameter_added(definition: ast.FunctionDef, declaration: str) -> Edit:
    """Add a last parameter. It gets a line of its own if the one before it has that."""
    parameters = definition.args
    if parameters.vararg or parameters.kwarg or parameters.kwonlyargs or not parameters.args:
        raise Unpatchable(f"`{definition.name}` does not have a plain list of parameters")
    last = parameters.args[-1]
    ending: ast.arg | ast.expr = parameters.defaults[-1] if parameters.defaults else last
    assert ending.end_lineno and ending.end_col_offset is not None
    earlier_lines = {definition.lineno, *(parameter.lineno for parameter in parameters.args[:-1])}
    separator = " " if last.lineno in earlier_lines else "\n" + " " * last.col_offset
    return insertion(Position(ending.end_lineno, ending.end_col_offset), f",{separator}{declaration}")
