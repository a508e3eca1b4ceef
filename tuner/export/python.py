"""Rules as Python functions that need only Triton."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from collectors.errors import InputError
from collectors.rule import Bounds, Rule, Split
from collectors.sizes import ALIGNMENT, is_of_grid
from tuner.formatting import triton_config

_HEADER = '''"""Configurations for the {gpu} with Triton {version}, written by `tuner export`.

Each function takes a kernel's arguments by name, as a heuristic does, and returns a `triton.Config`.
It returns None where nothing is known to be right, and your own choice should then run. Compute the
grid from the configuration. Unlike `tuner exec`, it does not check the kernel's code, the tensors'
alignment, or which of them overlap.
"""

import triton
'''


def as_python(rules: Sequence[Rule], warn: Callable[[str], None]) -> str:
    for rule in rules:
        if any(map(is_of_grid, rule.axes)):
            warn(f"A rule for {rule.kernel} is left out: it depends on a size that only its grid shows.")
    rules = [rule for rule in rules if not any(map(is_of_grid, rule.axes))]
    if len(places := {(rule.gpu, rule.triton_version) for rule in rules}) != 1:
        cure = "Choose one with --gpu or --from." if places else "Run `tuner run` first, with this release."
        raise InputError(f"there are rules for {len(places)} pairs of a GPU and a Triton version. {cure}")
    gpu, version = (re.sub(r"[^\w .+-]", "_", text) for text in places.pop())
    lines = [_HEADER.format(gpu=gpu, version=version)]
    for kernel in dict.fromkeys(rule.kernel for rule in rules):
        own = [rule for rule in rules if rule.kernel == kernel]
        names = [f"_{kernel}_{index}" for index in range(len(own))] if own[1:] else [f"{kernel}_config"]
        for name, rule in zip(names, own, strict=True):
            lines += ["", f"def {name}(args):", *_indented(_body(rule)), ""]
        if own[1:]:
            tried = " or ".join(f"{name}(args)" for name in names)
            lines += ["", f"def {kernel}_config(args):", f"    return {tried}", ""]
    return "\n".join(lines)


def _body(rule: Rule) -> Iterator[str]:
    tests = [f'str(args["{name}"].dtype) == "torch.{dtype}"' for name, dtype in rule.dtypes.items()]
    tests += [
        f'args.get("{name}", {_literal(value)}) == {_literal(value)}'
        for name, value in rule.constants.items()
    ]
    tests += [
        f'len(args["{name}"].shape) == {rank}' for name, rank in _ranks([*rule.axes, *rule.ties]).items()
    ]
    tests += _bounds(rule.axes)
    for name, formula in rule.ties.items():
        if not any(map(is_of_grid, [name, *(size for size, _ in formula.terms)])):
            tests.append(f"{_read(name)} == {formula.text(_read, 'triton.cdiv')}")
    if tests:
        yield from (
            "if not (",
            *_indented([tests[0], *(f"and {test}" for test in tests[1:])]),
            "):",
            "    return None",
        )
    yield from _tree(rule, rule.tree)


def _tree(rule: Rule, node: Split | int) -> Iterator[str]:
    if isinstance(node, Split):
        test = f"% {ALIGNMENT} == 0" if node.at_most is None else f"<= {node.at_most}"
        yield f"if {_read(node.size)} {test}:"
        yield from _indented(_tree(rule, node.below))
        yield from _tree(rule, node.above)
        return
    option = rule.options[node]
    if option.guards:
        yield from (f"if not ({' and '.join(_bounds(option.guards))}):", "    return None")
    yield f"return {triton_config(option.config)}"


def _bounds(bounds: Mapping[str, Bounds]) -> Iterator[str]:
    for name, own in bounds.items():
        yield f"{own.low} <= {_read(name)} <= {own.high}"
        yield from [f"{_read(name)} % {own.multiple_of} == 0"] * (own.multiple_of > 1)


def _ranks(sizes: Sequence[str]) -> dict[str, int]:
    tensors = [name.partition(".")[0] for name in sizes if ".shape[" in name and not is_of_grid(name)]
    return {name: tensors.count(name) for name in tensors}


def _read(size: str) -> str:
    argument, dot, rest = size.partition(".")
    return f'args["{argument}"]{dot}{rest}'


def _literal(value: object) -> str:
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
