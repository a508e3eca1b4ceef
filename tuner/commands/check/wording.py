"""The words and the order in which both the terminal and the Markdown summary give the gate's verdict."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from tuner.commands.check.verdict import Comparison, Failure, Verdict
from tuner.formatting import format_ratio, format_time

CURE = "If that is intended, save the baseline again with `tuner check --save`."


def headline(verdict: Verdict) -> str:
    """Return one sentence with the verdict and the counts. It holds none of the user's text."""
    result = "The kernel check passed" if verdict.passed else "The kernel check failed"
    outcomes = Counter(comparison.outcome for comparison in verdict.comparisons)
    if not outcomes:
        return f"{result}."
    counts = [
        f"{outcomes[outcome]} {outcome}" for outcome in ("unchanged", "changed", "new") if outcomes[outcome]
    ]
    return f"{result}. Launches, over all GPUs: {', '.join(counts)}."


def failures_by_cause(failures: Iterable[Failure]) -> dict[Failure, list[str]]:
    """Return each failure once, with the GPUs on which it is the same."""
    gpus_by_failure: dict[Failure, list[str]] = {}
    for failure in failures:
        gpus = gpus_by_failure.setdefault(replace(failure, gpu=""), [])
        if failure.gpu not in gpus:
            gpus.append(failure.gpu)
    return gpus_by_failure


def changed_first(comparisons: Iterable[Comparison]) -> list[Comparison]:
    """Return the launches that changed, from the most slowed, and then the new ones."""
    shown = [comparison for comparison in comparisons if comparison.outcome != "unchanged"]
    return sorted(shown, key=lambda comparison: -comparison.ratio.value if comparison.ratio else 0.0)


def comparison_cells(comparison: Comparison) -> list[str]:
    """Return a table's row: the GPU, the launch, its times, their ratio, and its spills."""
    times = format_time(comparison.time_us)
    if comparison.baseline_us:
        times = f"{format_time(comparison.baseline_us)} -> {times}"
    spills = f"{comparison.spill_bytes:,}"
    if comparison.baseline_spill_bytes not in (None, comparison.spill_bytes):
        spills = f"{comparison.baseline_spill_bytes:,} -> {spills}"
    ratio = format_ratio(comparison.ratio) if comparison.ratio else comparison.outcome
    return [comparison.gpu, f"{comparison.kernel}({comparison.signature})", times, ratio, spills]
