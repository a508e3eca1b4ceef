"""Writes, as Python, the tests that keep an exported configuration to the calls for which it was checked.

Exported code runs without tuner, so it must itself test all that serving would. A "test" here is the text of
one Python expression. The tests read a dictionary `args` of the call's arguments by name, and those of a grid
also read `grid`. They need only `torch` and `triton` to be imported.

A winner is a configuration for one exact call, and a rule chooses configurations over ranges of sizes. A
size has a name such as `n`, `x.shape[0]`, `x.stride(1)` or `grid[0]`. A function here raises Unpatchable
where no sound test can be written.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from collectors.records.call_outline import CallOutline
from collectors.records.config import Config
from collectors.records.sizes import ALIGNMENT, GridTerm, is_of_grid
from collectors.source.edits import Unpatchable
from tuner.winners.rule import Bounds, Rule
from tuner.winners.winner import Winner

NOT_COMPILING = "not torch.compiler.is_compiling()"
"""The test that guards all others in a patch, so that `torch.compile` traces only the user's code."""
_SIZE_NAME = re.compile(r"(grid\.)?\w+(\.shape\[\d+\]|\.stride\(\d+\)|\.numel\(\)|\[\d\])?")
_WORLD_SIZE = (
    "torch.distributed.get_world_size()"
    " if torch.distributed.is_available() and torch.distributed.is_initialized()"
    ' else int(ranks) if (ranks := __import__("os").environ.get("WORLD_SIZE", "")).isdecimal()'
    " else 2 if torch.multiprocessing.parent_process() else 1"
)
"""The number of ranks in a process's job, counted as serving counts it.

The process group is asked first, then the launcher's variable. With neither, a spawned child is taken to be
one of two ranks.
"""


def call_tests(outline: CallOutline | None, ignored: Collection[str] = ()) -> list[str]:
    """Return the tests of a call's dtypes, constants, layouts and aliases, less the `ignored` constants."""
    if outline is None or not all(name.isidentifier() for name in outline.names()):
        raise Unpatchable("its stored call is incomplete")
    if outline.untestable:
        raise Unpatchable(f"no plain test can tell whether {outline.untestable[0]!r} is as it was when tuned")
    tests = []
    for name, dtype in outline.dtypes.items():
        tests.append(f'str(getattr(args["{name}"], "dtype", None)) == "torch.{dtype}"')
    for name, value in outline.values.items():
        if name not in ignored:
            tests.append(_value_test(name, value))
    for name, text in outline.spelt.items():
        tests.append(f'str(args.get("{name}")) == {text!r}')
    for name in outline.contiguous:
        tests.append(f'args["{name}"].is_contiguous()')
    return tests + _overlap_tests(outline)


def _value_test(name: str, value: object) -> str:
    """Return the test that an argument has a value, or is not given."""
    if value is None:
        return f'args.get("{name}") is None'
    has_no_literal = isinstance(value, float) and not math.isfinite(value)
    code = f'float("{value}")' if has_no_literal else repr(value)
    return f'args.get("{name}", {code}) == {code}'


def _overlap_tests(outline: CallOutline) -> list[str]:
    """Return the tests that tensors share memory as they did. A tiling may be right only out of place."""
    if len(outline.dtypes) < 2:
        return []
    aliases = {second for _, second, _ in outline.overlaps}
    storage_count = len(outline.dtypes.keys() - aliases)
    tensor_names = _tuple_code(f'"{name}"' for name in outline.dtypes)
    storage_address = "args[name].untyped_storage().data_ptr() or id(args[name])"
    tests = [f"len({{{storage_address} for name in {tensor_names}}}) == {storage_count}"]
    for first, second, distance_bytes in outline.overlaps:
        tests.append(f'args["{second}"].data_ptr() - args["{first}"].data_ptr() == {distance_bytes}')
    return tests


def process_tests(result: Winner | Rule) -> list[str]:
    """Return the tests that keep a process's results repeatable, and the ranks of its job in agreement."""
    tests = []
    if not result.bitwise:
        tests.append("not torch.are_deterministic_algorithms_enabled()")
    if result.max_ranks:
        tests.append(f"({_WORLD_SIZE}) <= {result.max_ranks}")
    return tests


def patch_tests(result: Winner | Rule) -> list[str]:
    """Return all of a patch's tests but those of sizes. On another GPU, a configuration may not even fit."""
    tests = call_tests(result.outline) + process_tests(result)
    if result.device_name:
        tests.append(f"torch.cuda.get_device_name() == {result.device_name!r}")
    return tests


def exact_size_tests(winner: Winner) -> list[str]:
    """Return the tests that a call has a winner's shapes, integers and strides."""
    outline = winner.outline or CallOutline()
    tests = []
    for tensor in outline.dtypes:
        shape = [str(size) for name, size in winner.sizes.items() if name.startswith(f"{tensor}.shape[")]
        tests.append(f'args["{tensor}"].shape == {_tuple_code(shape)}')
    for name, size in winner.sizes.items():
        is_integer_argument = name.isidentifier() and name not in (*outline.values, *outline.computed)
        if name in winner.counters:
            continue
        if not is_of_grid(name) and (is_integer_argument or ".stride(" in name):
            tests.append(f"{size_code(name)} == {size}")
    return tests


def rule_tests(rule: Rule) -> list[str]:
    """Return the tests that a rule covers a call, for code that takes its tuned constants from the rule."""
    tuned_names = {name for option in rule.options for name in option.config}
    tests = call_tests(rule.outline, ignored=tuned_names) + process_tests(rule)
    return tests + rule_size_tests(rule, reads_grid=False)


def rule_size_tests(rule: Rule, reads_grid: bool) -> list[str]:
    """Return the tests that a call's sizes are in a rule's ranges, and related as they were when tuned.

    `reads_grid` says whether the exported code has the call's grid.
    """
    if rule.outline and rule.outline.is_pruned:
        raise Unpatchable("its autotuner's `early_config_prune` decides where its rule holds")

    def is_readable(name: str) -> bool:
        return not is_of_grid(name) or (reads_grid and name.startswith("grid["))

    def code_of(name: str) -> str:
        return size_code(name, rule.grid_terms)

    if not all(map(is_readable, rule.axes)):
        raise Unpatchable("its rule depends on a size that only its grid shows")
    tests = _dimension_count_tests(filter(is_readable, [*rule.axes, *rule.ties]))
    tests += bounds_tests(rule.axes, rule.grid_terms)
    if reads_grid:
        for axis in sorted({term.axis for term in rule.grid_terms}):
            tests.append(f"grid[{axis}] % ({grid_factor_code(rule.grid_terms, axis, {})}) == 0")
    for name, formula in rule.ties.items():
        if is_readable(name) and all(is_readable(size) for size, _ in formula.terms):
            tests.append(f"{code_of(name)} == {formula.text(code_of, 'triton.cdiv')}")
    return tests


def _dimension_count_tests(size_names: Iterable[str]) -> list[str]:
    """Return the tests that each tensor has as many dimensions as there are sizes that name its shape."""
    counts = Counter(name.partition(".")[0] for name in size_names if ".shape[" in name)
    return [f'len(args["{tensor}"].shape) == {count}' for tensor, count in counts.items()]


def bounds_tests(bounds_by_size: Mapping[str, Bounds], terms: Sequence[GridTerm] = ()) -> list[str]:
    """Return the tests that each size is within its bounds. `terms` is as for `size_code`."""
    tests = []
    for name, bounds in bounds_by_size.items():
        size = size_code(name, terms)
        tests.append(f"{bounds.low} <= {size} <= {bounds.high}")
        if bounds.multiple_of > 1:
            tests.append(f"{size} % {bounds.multiple_of} == 0")
        if bounds.ragged:
            tests.append(f"{size} % {ALIGNMENT} != 0")
    return tests


def regions_of(rule: Rule) -> Iterator[tuple[Config, list[str]]]:
    """Yield the configuration at each leaf of a rule's tree, with the tests of the sizes that may use it."""
    for leaf, bounds_by_size in rule.regions():
        narrowed = {name: bounds for name, bounds in bounds_by_size.items() if bounds != rule.axes[name]}
        option = rule.options[leaf]
        tests = bounds_tests(narrowed, rule.grid_terms) + bounds_tests(option.guards, rule.grid_terms)
        yield option.config, list(dict.fromkeys(tests))


def size_code(name: str, terms: Sequence[GridTerm] = ()) -> str:
    """Return the code that reads a size. An axis of the grid is divided by its factors among `terms`."""
    if not _SIZE_NAME.fullmatch(name):
        raise Unpatchable("its stored call is damaged")
    if name.startswith("grid["):
        axis = int(name[len("grid[")])
        factor = grid_factor_code(terms, axis, {})
        return f"{name} // ({factor})" if factor else name
    argument, dot, attribute = name.partition(".")
    return f'args["{argument}"]{dot}{attribute}'


def grid_factor_code(terms: Sequence[GridTerm], axis: int, config: Config) -> str:
    """Return the code for the product of an axis's `cdiv(size, block)` factors, or "" if it has none.

    A block size is taken from `config`, or else is the script's.
    """
    factors = []
    for term in terms:
        if term.axis == axis:
            block = config.get(term.constant, term.block)
            factors.append(f"triton.cdiv({size_code(term.size)}, {block!r})")
    return " * ".join(factors)


def _tuple_code(items: Iterable[str]) -> str:
    elements = list(items)
    if len(elements) == 1:
        return f"({elements[0]},)"
    return f"({', '.join(elements)})"
