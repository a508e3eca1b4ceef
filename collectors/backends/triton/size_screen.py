"""Turns away, in a fraction of a microsecond, the calls whose sizes no winner and no rule can match.

A step counter or a growing sequence makes every call a new one, and identifying a call takes far longer than
launching it. But one size that was never tuned is enough to know that the call is a miss. The screen never
chooses a configuration, so the worst that it could do is to leave a call to the script.
"""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from collectors.records.served import SizeLimit

_SIZE_NAME = re.compile(r"(?P<argument>\w+)((\.shape)?\[(?P<axis>\d+)\])?")
"""Matches the sizes that are cheap to read: `n`, `x.shape[0]` and `grid[0]`."""


class _SizeTest(NamedTuple):
    """Where one size is found in a call, and the values that it may have."""

    argument: str
    position: int
    """Beyond any call's positional arguments, if the argument can only be a keyword."""
    axis: int | None
    """The dimension of a tensor or the axis of a grid, or None for an integer argument."""
    values: frozenset[int]
    span: range


class SizeScreen:
    """The screen of one kernel. `names` are those of its positional arguments.

    With None for `limits`, the kernel has no result, and every call is turned away.
    """

    def __init__(self, names: Sequence[str], limits: Mapping[str, SizeLimit] | None) -> None:
        self._rejects_all = limits is None
        tests = (_test_of(size, limit, names) for size, limit in (limits or {}).items())
        self._tests = sorted(filter(None, tests), key=lambda test: test.axis is not None)
        self._failed_tests: list[_SizeTest] = []

    def rejects(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Apply every test to a new call, and remember the first that it fails."""
        failed_test = _first_failed(self._tests, args, kwargs)
        if failed_test and failed_test not in self._failed_tests:
            self._failed_tests.append(failed_test)
        return self._rejects_all or failed_test is not None

    def rejects_again(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Apply only the tests that earlier calls failed. They are few, so this can run at every launch."""
        return self._rejects_all or _first_failed(self._failed_tests, args, kwargs) is not None


def _test_of(size: str, limit: SizeLimit, names: Sequence[str]) -> _SizeTest | None:
    parts = _SIZE_NAME.fullmatch(size)
    if not parts:
        return None
    argument = parts["argument"]
    return _SizeTest(
        argument=argument,
        position=names.index(argument) if argument in names else sys.maxsize,
        axis=int(parts["axis"]) if parts["axis"] else None,
        values=limit.values,
        span=limit.span,
    )


def _first_failed(tests: list[_SizeTest], args: Sequence[Any], kwargs: Mapping[str, Any]) -> _SizeTest | None:
    """Return the first test that a call fails. A size that cannot be read here fails none."""
    for test in tests:
        argument, position, axis, values, span = test
        size = args[position] if position < len(args) else kwargs.get(argument)
        if axis is not None:
            extents = size.shape if isinstance(size, torch.Tensor) else size
            size = extents[axis] if isinstance(extents, tuple) and axis < len(extents) else None
        if type(size) is int and size not in values and size not in span:
            return test
    return None
