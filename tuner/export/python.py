"""The `python` format of `tuner export`: rules as Python functions that need only Triton and torch.

A rule is a decision tree that chooses a kernel's configuration from a call's sizes, also at sizes that were
never tuned. Each rule becomes a function of nested `if` statements. The function first tests that the rule
covers the call at all, and returns None if it does not.
"""

import re
from collections.abc import Callable, Sequence

from collectors.errors import InputError
from collectors.records.sizes import ALIGNMENT
from collectors.source.code_lines import if_all, indented, unless_all
from collectors.source.edits import Unpatchable
from tuner.backends import conditions
from tuner.formatting import triton_config
from tuner.winners.rule import Rule, Split

_HEADER = '''"""Configurations for the {gpu} with Triton {version}, written by `tuner export`.

Each function takes a kernel's arguments by name, as a heuristic does, and returns a `triton.Config`.
It returns None where nothing is known to be right, and your own choice should then run. Compute the
grid from the configuration. Export again whenever the kernel's code changes.
"""

import torch
import triton
'''


def as_python(rules: Sequence[Rule], warn: Callable[[str], None]) -> str:
    """Return a module with a function `<kernel>_config` for each kernel.

    Raises InputError unless the rules are all for one GPU and one version of Triton.
    """
    bodies_by_kernel: dict[str, list[list[str]]] = {}
    targets = set()
    for rule in rules:
        try:
            body = _rule_lines(rule)
        except Unpatchable as reason:
            warn(f"A rule for {rule.kernel} is left out: {reason}.")
            continue
        bodies_by_kernel.setdefault(rule.kernel, []).append(body)
        targets.add((rule.gpu, rule.triton_version))
    if len(targets) != 1:
        cure = "Choose one with --gpu or --from." if targets else "Run `tuner run` first, with this release."
        raise InputError(f"there are rules for {len(targets)} pairs of a GPU and a Triton version. {cure}")

    gpu, triton_version = targets.pop()
    lines = [_HEADER.format(gpu=_safe_in_docstring(gpu), version=_safe_in_docstring(triton_version))]
    for kernel, bodies in bodies_by_kernel.items():
        lines += _kernel_functions(kernel, bodies)
    return "\n".join(lines)


def _safe_in_docstring(text: str) -> str:
    """Replace every character of a stored name that could end the docstring which it is put in."""
    return re.sub(r"[^\w .+-]", "_", text)


def _kernel_functions(kernel: str, bodies: Sequence[Sequence[str]]) -> list[str]:
    """Return a kernel's function. If it has several rules, it tries a private function for each in turn."""
    if len(bodies) == 1:
        return _function(f"{kernel}_config", bodies[0])
    lines = []
    calls = []
    for index, body in enumerate(bodies):
        name = f"_{kernel}_{index}"
        lines += _function(name, body)
        calls.append(f"{name}(args)")
    return lines + _function(f"{kernel}_config", [f"return {' or '.join(calls)}"])


def _function(name: str, body: Sequence[str]) -> list[str]:
    return ["", f"def {name}(args):", *indented(body), ""]


def _rule_lines(rule: Rule) -> list[str]:
    return unless_all(conditions.rule_tests(rule), ["return None"]) + _tree_lines(rule, rule.tree)


def _tree_lines(rule: Rule, node: Split | int) -> list[str]:
    """Return the code for a node of a rule's tree. Every path through that code ends in a `return`."""
    if isinstance(node, int):
        option = rule.options[node]
        refusal = unless_all(conditions.bounds_tests(option.guards), ["return None"])
        return [*refusal, f"return {triton_config(option.config)}"]
    size = conditions.size_code(node.size)
    is_below = f"{size} % {ALIGNMENT} == 0" if node.at_most is None else f"{size} <= {node.at_most}"
    return if_all([is_below], _tree_lines(rule, node.below)) + _tree_lines(rule, node.above)
