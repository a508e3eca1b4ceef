"""Writes the gate's verdict as Markdown, for a pull request or a job's summary.

Names, source lines and error messages are the user's, or a stranger's in a pull request. Each goes in a code
span, where it can neither format, link nor mention anyone.
"""

import re
from collections.abc import Sequence

from collectors.io.printable import printable
from tuner.commands.check.verdict import Comparison, Failure, Verdict
from tuner.commands.check.wording import CURE, changed_first, comparison_cells, failures_by_cause, headline

MAX_ITEMS = 30
"""The most failures, rows or notes that are listed."""
MAX_CODE_CHARACTERS = 300
MAX_CHARACTERS = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""


def as_markdown(verdict: Verdict) -> str:
    """Return the summary: the failures with their lines, the launches that changed, and any notes."""
    lines = [f"### {headline(verdict)}", ""]
    failures = list(failures_by_cause(verdict.failures).items())
    for failure, gpus in failures[:MAX_ITEMS]:
        lines += _failure_lines(failure, gpus)
    lines += _count_of_hidden(failures)
    if verdict.failures and verdict.comparisons:
        lines += [CURE, ""]
    lines += _table_lines(changed_first(verdict.comparisons))
    warnings = [warning for answer in verdict.answers for warning in answer.warnings]
    if notes := list(dict.fromkeys([*verdict.notes, *warnings])):
        lines += ["Notes:", "", *(f"- {_code(note)}" for note in notes[:MAX_ITEMS]), *_count_of_hidden(notes)]
    text = "\n".join(lines)
    if len(text) > MAX_CHARACTERS:
        text = text[:MAX_CHARACTERS].rpartition("\n")[0] + "\n\nThe log has the rest.\n"
    return f"{text}\nAll times are predictions by `tuner check`. Nothing ran on a GPU.\n"


def _failure_lines(failure: Failure, gpus: Sequence[str]) -> list[str]:
    subject = f": {_code(failure.subject)}" if failure.subject else ""
    lines = [f"- **{failure.kind.headline}** on {', '.join(map(_code, gpus))}{subject}"]
    lines.append(f"  - {_code(failure.detail)}")
    if failure.kernel and failure.test:
        lines.append(f"  - in {_code(failure.test)}")
    if failure.changes:
        lines.append(f"  - changed: {', '.join(map(_code, failure.changes))}")
    for line in failure.lines:
        lines.append(f"  - {line.role}, {_code(line.place)}: {_code(line.text)}")
    return lines


def _table_lines(comparisons: Sequence[Comparison]) -> list[str]:
    if not comparisons:
        return []
    lines = [
        "| GPU | launch | predicted time | ratio (90% interval) | spilled bytes |",
        "|---|---|---|---|---|",
    ]
    for comparison in comparisons[:MAX_ITEMS]:
        gpu, launch, *numbers = comparison_cells(comparison)
        cells = [_code(gpu), _code(launch), *numbers]
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return lines + _count_of_hidden(comparisons)


def _count_of_hidden(items: Sequence[object]) -> list[str]:
    """Return the lines that end a list or a table."""
    hidden = len(items) - MAX_ITEMS
    return ["", f"And {hidden} more.", ""] if hidden > 0 else [""]


def _code(text: str) -> str:
    """Return a code span that shows any text on one line."""
    one_line = " ".join(printable(text).split()) or "?"
    if len(one_line) > MAX_CODE_CHARACTERS:
        one_line = f"{one_line[:MAX_CODE_CHARACTERS]}..."
    longest_run = max(map(len, re.findall("`+", one_line)), default=0)
    fence = "`" * (longest_run + 1)
    return f"{fence} {one_line} {fence}" if longest_run else f"`{one_line}`"
