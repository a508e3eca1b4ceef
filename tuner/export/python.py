"""Rules as Python functions that need only Triton and torch."""

import re
from collections.abc import Callable, Iterator, Sequence

from collectors.errors import InputError
from collectors.records.sizes import ALIGNMENT
from collectors.source.edits import Unpatchable
from tuner.export import conditions
from tuner.export.conditions import conditional, indented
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
    bodies: dict[str, list[list[str]]] = {}
    places = set()
    for rule in rules:
        try:
            bodies[rule.kernel] = [*bodies.get(rule.kernel, []), _body(rule)]
            places.add((rule.gpu, rule.triton_version))
        except Unpatchable as reason:
            warn(f"A rule for {rule.kernel} is left out: {reason}.")
    if len(places) != 1:
        cure = "Choose one with --gpu or --from." if places else "Run `tuner run` first, with this release."
        raise InputError(f"there are rules for {len(places)} pairs of a GPU and a Triton version. {cure}")
    gpu, version = (re.sub(r"[^\w .+-]", "_", text) for text in places.pop())
    lines = [_HEADER.format(gpu=gpu, version=version)]
    for kernel, kernel_bodies in bodies.items():
        several = len(kernel_bodies) > 1
        names = (
            [f"_{kernel}_{index}" for index in range(len(kernel_bodies))] if several else [f"{kernel}_config"]
        )
        for name, body in zip(names, kernel_bodies, strict=True):
            lines += ["", f"def {name}(args):", *indented(body), ""]
        if several:
            tried = " or ".join(f"{name}(args)" for name in names)
            lines += ["", f"def {kernel}_config(args):", f"    return {tried}", ""]
    return "\n".join(lines)


def rule_tests(rule: Rule) -> list[str]:
    """Return the tests that a rule covers a call, whose caller takes the tuned constants from the rule."""
    tuned = {name for option in rule.options for name in option.config}
    tests = [*conditions.call_tests(rule.outline, ignored=tuned), *conditions.process_tests(rule)]
    return [*tests, *conditions.rule_size_tests(rule, reads_grid=False)]


def _body(rule: Rule) -> list[str]:
    return [*conditional(rule_tests(rule), ["return None"], negated=True), *_tree(rule, rule.tree)]


def _tree(rule: Rule, node: Split | int) -> Iterator[str]:
    if isinstance(node, Split):
        test = f"% {ALIGNMENT} == 0" if node.at_most is None else f"<= {node.at_most}"
        yield from conditional([f"{conditions.read(node.size)} {test}"], _tree(rule, node.below))
        yield from _tree(rule, node.above)
        return
    option = rule.options[node]
    yield from conditional(conditions.bounds_tests(option.guards), ["return None"], negated=True)
    yield f"return {triton_config(option.config)}"
