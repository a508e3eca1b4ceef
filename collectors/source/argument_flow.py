"""Follows one argument of a Python function, to see whether it is used for nothing but arithmetic.

An optimiser's step is such an argument: it scales values, and decides no size, grid, index or branch. Any use
that is not known to be harmless counts as steering, whatever the values that the function was called with.
"""

import ast
from pathlib import Path
from typing import NamedTuple

from collectors.source.syntax import find_function, last_name

_ARITHMETIC = frozenset(
    {"abs", "float", "int", "max", "min", "pow", "round", "ceil", "floor", "sqrt", "rsqrt", "exp", "exp2"}
    | {
        "expm1",
        "log",
        "log2",
        "log1p",
        "cos",
        "sin",
        "tanh",
        "mul",
        "div",
        "sub",
        "lerp",
        "addcmul",
        "addcdiv",
    }
    | {"add_", "mul_", "div_", "sub_", "lerp_", "addcmul_", "addcdiv_", "fill_"}
)
"""The functions of Python, `math` and torch whose arguments decide only the values of a result."""
_READ_ALL_VARIABLES = ("locals", "vars", "eval", "exec")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class KernelArgument(NamedTuple):
    """An argument in a launch of the form `kernel[grid](...)`."""

    kernel: str
    place: int | str
    """The argument's position, or its keyword."""


class _Steers(Exception):
    """The value that is followed may decide more than other values."""


def kernel_arguments_fed_by(path: str, qualified_name: str, parameter: str) -> set[KernelArgument] | None:
    """Return the arguments of kernels that are computed from a parameter, or None if it has other effects."""
    try:
        tree = ast.parse(Path(path).read_bytes())
    except (OSError, SyntaxError):
        return None
    function = find_function(tree, qualified_name)
    try:
        return _Flow(tree, function, callers=()).follow(parameter) if function else None
    except _Steers:
        return None


class _Flow:
    """Follows one parameter through a function. `callers` are the functions that passed its value on."""

    def __init__(self, tree: ast.Module, function: ast.FunctionDef, callers: tuple[ast.AST, ...]) -> None:
        self._tree = tree
        self._function = function
        self._callers = callers
        self._nodes = [node for statement in function.body for node in ast.walk(statement)]
        self._parents = {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}
        self._variables: list[str] = []
        """The variables whose values are computed from the parameter."""
        self._fed: set[KernelArgument] = set()

    def follow(self, parameter: str) -> set[KernelArgument]:
        """Return the arguments of kernels that are computed from a parameter. Raises _Steers."""
        if self._function in self._callers or any(map(_hides_flow, self._nodes)):
            raise _Steers
        self._variables.append(parameter)
        for variable in self._variables:  # The list grows meanwhile.
            for node in self._nodes:
                if isinstance(node, ast.Name) and node.id == variable and isinstance(node.ctx, ast.Load):
                    self._follow_read(node)
        return self._fed

    def _follow_read(self, name: ast.Name) -> None:
        ancestors = [self._parents[name]]
        while ancestors[-1] is not self._function:
            ancestors.append(self._parents[ancestors[-1]])
        if any(isinstance(ancestor, _SCOPES) for ancestor in ancestors[:-1]):
            raise _Steers
        self._follow_value(name)

    def _follow_value(self, node: ast.AST) -> None:
        """Follow an expression that is computed from the parameter to where its value goes."""
        parent = self._parents[node]
        match parent:
            case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.Attribute(ctx=ast.Load()):
                self._follow_value(parent)
            case ast.Tuple() if isinstance(self._parents[parent], ast.Return):
                pass
            case ast.Return() | ast.Expr() | ast.Assert():
                pass
            case ast.Assign(targets=[ast.Name(id=variable)]):
                self._note_variable(variable)
            case ast.AugAssign(target=ast.Name(id=variable)) | ast.AnnAssign(target=ast.Name(id=variable)):
                self._note_variable(variable)
            case ast.Call(func=ast.Attribute() as method) if method is node:
                self._follow_value(parent)
            case ast.Call(args=arguments) if node in arguments:
                position = arguments.index(node)
                if any(isinstance(argument, ast.Starred) for argument in arguments[:position]):
                    raise _Steers
                self._follow_argument(parent, position)
            case ast.keyword(arg=str() as keyword):
                call = self._parents[parent]
                assert isinstance(call, ast.Call)
                self._follow_argument(call, keyword)
            case _:
                raise _Steers

    def _note_variable(self, variable: str) -> None:
        if variable not in self._variables:
            self._variables.append(variable)

    def _follow_argument(self, call: ast.Call, place: int | str) -> None:
        """Follow a value into a kernel, into another function of the file, or through arithmetic."""
        if isinstance(call.func, ast.Subscript):
            self._fed.add(KernelArgument(last_name(call.func.value), place))
            return
        helper = find_function(self._tree, call.func.id) if isinstance(call.func, ast.Name) else None
        if helper:
            flow = _Flow(self._tree, helper, callers=(*self._callers, self._function))
            self._fed |= flow.follow(_parameter_at(helper, place))
        elif last_name(call.func) not in _ARITHMETIC:
            raise _Steers
        self._follow_value(call)


def _hides_flow(node: ast.AST) -> bool:
    """Return whether a node lets values leave a function, or be read, in ways that are not followed."""
    reads_all = isinstance(node, ast.Name) and node.id in _READ_ALL_VARIABLES
    return reads_all or isinstance(node, ast.Global | ast.Nonlocal)


def _parameter_at(function: ast.FunctionDef, place: int | str) -> str:
    """Return the parameter that an argument is bound to. Raises _Steers unless that is plain to see."""
    positional = [argument.arg for argument in (*function.args.posonlyargs, *function.args.args)]
    keyword_only = [argument.arg for argument in function.args.kwonlyargs]
    if not function.decorator_list:
        if isinstance(place, int) and place < len(positional):
            return positional[place]
        if isinstance(place, str) and place in (*positional, *keyword_only):
            return place
    raise _Steers
