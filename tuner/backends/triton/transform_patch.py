"""The part of a patch that opens a kernel's knobs, and the code by which a winner's launch sets them.

A knob is a parameter whose default leaves the kernel as it was. So the patched kernel's other launches are
unchanged, and a winner's launch runs the code that was measured.
"""

import ast
import re
from collections.abc import Sequence

from collectors.records.call_key import ALIGNMENT_BYTES
from collectors.records.config import Config
from collectors.records.transformations import Transformed
from collectors.source.edits import Edit, Position, Unpatchable, end_of, text_between
from collectors.source.syntax import last_name
from collectors.transforms.kernel_code import KernelCode
from collectors.transforms.knobs import DescriptorOf, Knob, knob_of
from collectors.transforms.passes import knob_settings, opened
from collectors.transforms.programs import GROUP, WIDTH

DESCRIPTOR_IMPORT = "from triton.tools.tensor_descriptor import TensorDescriptor"


class OpenedKernel:
    """A kernel of a file, with the knobs of as many of some results as one text can serve."""

    def __init__(self, source: str, tree: ast.Module, kernel: str, results: Sequence[Transformed]) -> None:
        """Raises Unpatchable if the kernel's code cannot be changed."""
        self._definitions = {
            node.name: node for node in tree.body if isinstance(node, ast.FunctionDef) and _is_jitted(node)
        }
        if kernel not in self._definitions:
            raise Unpatchable("it is not defined at the top of its file")
        self._source = source
        self._code = KernelCode.gather(kernel, self._text_of, _language_alias(tree))
        self._transformations: Config = {}
        self.results: list[Transformed] = []
        """Those that the patched kernel can be launched for."""
        for result in results:
            if self._suits(result.transformations):
                self._transformations = {**result.transformations, **self._transformations}
                self.results.append(result)

    def edits(self, as_defaults: bool = False) -> list[Edit]:
        """Return the edits of the kernel and its helpers. A new helper goes below the kernel.

        `as_defaults` sets the knobs for every launch. It is for transformations that are hints alone.
        """
        texts = dict(opened(self._code, self._transformations).texts)
        if as_defaults:
            for name, value in self._transformations.items():
                declaration = rf"\b({knob_of(name)}: [\w.]+ = )[^,)\n]+"
                texts = {
                    function: re.sub(declaration, rf"\g<1>{_code_of(value)}", text)
                    for function, text in texts.items()
                }
        new_helpers = [
            f"\n\n\n@triton.jit\n{texts[name].rstrip()}" for name in texts if name not in self._code.texts
        ]
        edits = []
        for name, old_text in self._code.texts.items():
            text = texts[name].rstrip() + ("".join(new_helpers) if name == self._code.kernel else "")
            if text != old_text.rstrip():
                definition = self._definitions[name]
                edits.append(Edit(Position(definition.lineno, 0), end_of(definition), text))
        return edits

    def _suits(self, transformations: Config) -> bool:
        """Return whether transformations would be written just as the earlier ones of their names are."""
        present = self._transformations
        with_own_values = opened(self._code, {**present, **transformations})
        both_reorder = GROUP in present and GROUP in transformations
        if both_reorder and (WIDTH in present) != (WIDTH in transformations):
            return False
        return with_own_values == opened(self._code, {**transformations, **present})

    def _text_of(self, name: str) -> str | None:
        definition = self._definitions.get(name)
        if not definition:
            return None
        return text_between(self._source, Position(definition.lineno, 0), end_of(definition)) + "\n"


def knob_code(result: Transformed, integers: dict[str, int]) -> tuple[dict[str, str], tuple[int, ...]]:
    """Return the code for each knob that a result sets, in terms of the call's `args`, and its grid."""
    settings = knob_settings(result.transformations, integers, result.grid)
    return {name: _code_of(knob) for name, knob in settings.knobs.items()}, settings.grid


def alignment_tests(result: Transformed) -> list[str]:
    """Return the tests that each tensor of which a result makes a descriptor is aligned, as it must be."""
    knobs = knob_settings(result.transformations, {}, result.grid).knobs.values()
    arguments = dict.fromkeys(knob.argument for knob in knobs if isinstance(knob, DescriptorOf))
    return [f'args["{argument}"].data_ptr() % {ALIGNMENT_BYTES} == 0' for argument in arguments]


def _code_of(knob: Knob) -> str:
    if not isinstance(knob, DescriptorOf):
        return f'"{knob}"' if isinstance(knob, str) else repr(knob)
    strides = [knob.shape[1], 1]
    return f'TensorDescriptor(args["{knob.argument}"], {list(knob.shape)}, {strides}, {list(knob.block)})'


def _is_jitted(definition: ast.FunctionDef) -> bool:
    decorators = definition.decorator_list
    return any(last_name(getattr(decorator, "func", decorator)) == "jit" for decorator in decorators)


def _language_alias(tree: ast.Module) -> str:
    """Return the name under which a file imports `triton.language`."""
    for statement in ast.walk(tree):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            package = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
            for alias in statement.names:
                if package + alias.name == "triton.language" and (alias.asname or package):
                    return alias.asname or alias.name
    raise Unpatchable("its file has no name for `triton.language`")
