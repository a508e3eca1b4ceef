"""Lays out generated Python as lists of lines, with no line endings."""

from collections.abc import Iterable, Sequence


def indented(lines: Iterable[str], columns: int = 4) -> list[str]:
    """Return the lines moved to the right. Empty lines stay empty."""
    return [" " * columns + line if line else line for line in lines]


def if_all(tests: Sequence[str], body: Iterable[str]) -> list[str]:
    """Return code that runs the body if every test is true. With no tests, that is the body itself."""
    if not tests:
        return list(body)
    if len(tests) == 1:
        return [f"if {tests[0]}:", *indented(body)]
    return ["if (", *_conjunction(tests), "):", *indented(body)]


def unless_all(tests: Sequence[str], body: Iterable[str]) -> list[str]:
    """Return code that runs the body if some test is false. With no tests, there is no code."""
    if not tests:
        return []
    return ["if not (", *_conjunction(tests), "):", *indented(body)]


def _conjunction(tests: Sequence[str]) -> list[str]:
    """Join tests with `and`, one to a line."""
    return indented([tests[0], *(f"and {test}" for test in tests[1:])])
