"""Writes, as Python, the tests that keep an exported configuration to the calls for which it was checked.

The tests read a dictionary `args` of the call's arguments by name. Those of a grid also read `grid`.
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from collectors.records.call_outline import CallOutline
from collectors.records.config import Config
from collectors.records.sizes import ALIGNMENT, GridTerm, is_of_grid
from collectors.source.edits import Unpatchable
from tuner.winners.rule import Bounds, Rule
from tuner.winners.winner import Winner

_SIZE = re.compile(r"(grid\.)?\w+(\.shape\[\d+\]|\.stride\(\d+\)|\.numel\(\)|\[\d\])?")


def call_tests(outline: CallOutline | None, ignored: Collection[str] = ()) -> list[str]:
    """Return the tests of all but a call's sizes, less those of `ignored` constants. Raises Unpatchable."""
    if outline is None or not all(map(str.isidentifier, outline.names())):
        raise Unpatchable("its stored call is incomplete")
    if outline.untestable:
        raise Unpatchable(f"no plain test can tell whether {outline.untestable[0]!r} is as it was when tuned")
    tests = [
        f'str(getattr(args["{name}"], "dtype", None)) == "torch.{dtype}"'
        for name, dtype in outline.dtypes.items()
    ]
    for name, value in outline.values.items():
        if name not in ignored:
            tests.append(f'args.get("{name}") is None' if value is None else _equals(name, value))
    tests += [f'str(args.get("{name}")) == {text!r}' for name, text in outline.spelt.items()]
    tests += [f'args["{name}"].is_contiguous()' for name in outline.contiguous]
    return [*tests, *_overlap_tests(outline)]


def _equals(name: str, value: object) -> str:
    literal = f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)
    return f'args.get("{name}", {literal}) == {literal}'


def _overlap_tests(outline: CallOutline) -> Iterator[str]:
    """A tiling that is right out of place may be wrong in place."""
    if len(outline.dtypes) < 2:
        return
    storages = len(outline.dtypes.keys() - {second for _, second, _ in outline.overlaps})
    address = "args[name].untyped_storage().data_ptr() or id(args[name])"
    yield f"len({{{address} for name in {_tuple(map(_quoted, outline.dtypes))}}}) == {storages}"
    for first, second, distance_bytes in outline.overlaps:
        yield f'args["{second}"].data_ptr() - args["{first}"].data_ptr() == {distance_bytes}'


def process_tests(result: Winner | Rule) -> list[str]:
    """Return the tests that keep a process's results repeatable, and its ranks in agreement."""
    tests = [] if result.bitwise else ["not torch.are_deterministic_algorithms_enabled()"]
    if result.max_ranks:
        size = "torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1"
        tests.append(f"({size}) <= {result.max_ranks}")
    return tests


def patch_tests(result: Winner | Rule) -> list[str]:
    """Return all of a patch's tests but those of sizes. On another GPU, a configuration may not even fit."""
    same_gpu = [f"torch.cuda.get_device_name() == {result.device_name!r}"] if result.device_name else []
    return [*call_tests(result.outline), *process_tests(result), *same_gpu]


def exact_size_tests(winner: Winner) -> list[str]:
    """Return the tests that a call has a winner's integers, shapes and strides."""
    outline = winner.outline or CallOutline()
    tests = []
    for name in outline.dtypes:
        shape = (str(size) for key, size in winner.sizes.items() if key.startswith(f"{name}.shape["))
        tests.append(f'args["{name}"].shape == {_tuple(shape)}')
    for name, size in winner.sizes.items():
        is_plain = name.isidentifier() and name not in outline.values
        if not is_of_grid(name) and (is_plain or ".stride(" in name):
            tests.append(f"{read(name)} == {size}")
    return tests


def rule_size_tests(rule: Rule, reads_grid: bool) -> list[str]:
    """Return the tests that a call's sizes are within a rule's, and tied as they always were."""
    if rule.outline and rule.outline.is_pruned:
        raise Unpatchable("its autotuner's `early_config_prune` decides where its rule holds")

    def is_readable(name: str) -> bool:
        return not is_of_grid(name) or (reads_grid and name.startswith("grid["))

    def read_size(name: str) -> str:
        return read(name, rule.grid_terms)

    if not all(map(is_readable, rule.axes)):
        raise Unpatchable("its rule depends on a size that only its grid shows")
    tensors = [
        name.partition(".")[0] for name in (*rule.axes, *rule.ties) if ".shape[" in name and is_readable(name)
    ]
    tests = [f'len(args["{name}"].shape) == {tensors.count(name)}' for name in dict.fromkeys(tensors)]
    tests += bounds_tests(rule.axes, rule.grid_terms)
    for axis in sorted({term.axis for term in rule.grid_terms}) if reads_grid else ():
        tests.append(f"grid[{axis}] % ({grid_factor(rule.grid_terms, axis, {})}) == 0")
    for name, formula in rule.ties.items():
        if all(map(is_readable, [name, *(size for size, _ in formula.terms)])):
            tests.append(f"{read_size(name)} == {formula.text(read_size, 'triton.cdiv')}")
    return tests


def bounds_tests(bounds_by_size: Mapping[str, Bounds], terms: Sequence[GridTerm] = ()) -> list[str]:
    tests = []
    for name, bounds in bounds_by_size.items():
        size = read(name, terms)
        tests.append(f"{bounds.low} <= {size} <= {bounds.high}")
        if bounds.multiple_of > 1:
            tests.append(f"{size} % {bounds.multiple_of} == 0")
        if bounds.ragged:
            tests.append(f"{size} % {ALIGNMENT} != 0")
    return tests


def regions_of(rule: Rule) -> Iterator[tuple[Config, list[str]]]:
    """Yield each leaf's configuration, with the tests of the sizes that reach it and pass its guards."""
    for leaf, spans in rule.regions():
        narrowed = {name: span for name, span in spans.items() if span != rule.axes[name]}
        option = rule.options[leaf]
        tests = (*bounds_tests(narrowed, rule.grid_terms), *bounds_tests(option.guards, rule.grid_terms))
        yield option.config, list(dict.fromkeys(tests))


def read(size: str, terms: Sequence[GridTerm] = ()) -> str:
    """Return the code for a size. An axis of a grid is read without its factors `terms`."""
    if not _SIZE.fullmatch(size):
        raise Unpatchable("its stored call is damaged")
    if size.startswith("grid["):
        factor = grid_factor(terms, int(size[5]), {})
        return f"{size} // ({factor})" if factor else size
    argument, dot, attribute = size.partition(".")
    return f'args["{argument}"]{dot}{attribute}'


def grid_factor(terms: Sequence[GridTerm], axis: int, config: Config) -> str:
    """Return the code for the product of an axis's terms, with any block sizes that `config` has."""
    return " * ".join(
        f"triton.cdiv({read(term.size)}, {config.get(term.constant, term.block)!r})"
        for term in terms
        if term.axis == axis
    )


def conditional(tests: Sequence[str], body: Iterable[str], negated: bool = False) -> list[str]:
    """Return the lines of an `if` with one test to a line. With no tests, the body always or never runs."""
    if not tests:
        return [] if negated else list(body)
    if len(tests) == 1 and not negated:
        return [f"if {tests[0]}:", *indented(body)]
    joined = [tests[0], *(f"and {test}" for test in tests[1:])]
    return ["if not (" if negated else "if (", *indented(joined), "):", *indented(body)]


def indented(lines: Iterable[str], columns: int = 4) -> list[str]:
    return [" " * columns + line if line else line for line in lines]


def _quoted(name: str) -> str:
    return f'"{name}"'


def _tuple(items: Iterable[str]) -> str:
    parts = list(items)
    return f"({parts[0]},)" if len(parts) == 1 else f"({', '.join(parts)})"
