"""A model's evaluation as text for people."""

from collections.abc import Sequence

from rich.console import Console

from surrogate.evaluation.cross_validation import Evaluation, Group
from surrogate.evaluation.scores import Score
from surrogate.llm.evaluation import COVERAGES_PCT, ForecasterReport
from tuner.cli.display import plain_table, show_table


def _cell(score: Score) -> str:
    parts = [f"{score.error_pct:5.1f}%", "   - " if score.tau is None else f"{score.tau:5.2f}"]
    if score.coverage_pct is not None:
        parts += [f"{score.coverage_pct:3.0f}%", f"{score.width:.2f}x"]
    return " ".join(parts)


def _show(console: Console, title: str, groups: Sequence[Group], with_basis: bool) -> None:
    models = list(groups[0].scores)
    headers = [name.replace("_", " ") for name in models]
    table = plain_table("left out", *["basis"] * with_basis, "rows", *headers)
    for group in groups:
        rows = f"{group.scores[models[0]].rows:,}"
        table.add_row(group.name, *[str(group.basis)] * with_basis, rows, *map(_cell, group.scores.values()))
    show_table(console, title, table, [])


def show_evaluation(evaluation: Evaluation, console: Console) -> None:
    console.print("Each cell has the mean error and Kendall's tau, then an interval's coverage and width.")
    _show(console, "Kernel families", [*evaluation.families, evaluation.overall], with_basis=False)
    if evaluation.gpus:
        _show(console, "GPUs", evaluation.gpus, with_basis=True)
    else:
        console.print("\nNo GPU can be left out, because all rows come from one.")
    if power := evaluation.power:
        console.print(
            f"\nPower, {power.rows} rows: median error {power.median_error_pct:.1f}%, "
            f"against {power.constant_error_pct:.1f}% for a constant guess."
        )


def show_report(report: ForecasterReport, console: Console) -> None:
    table = plain_table("forecaster", "right", "near", "miscalibrated", "Brier", "risk")
    for name, scores in report.forecasters.items():
        shares = (scores.accuracy_pct, scores.within_one_pct, scores.calibration_error_pct)
        risks = " ".join(f"{pct:2.0f}" for pct in scores.risk_pct.values())
        table.add_row(name, *(f"{pct:.1f}%" for pct in shares), f"{scores.brier:.3f}", risks)
    key = f"Near is within a bin. Risk is the percentage wrong among the surest {COVERAGES_PCT} percent."
    title = f"{report.questions} questions on {len(report.families)} families left out"
    show_table(console, title, table, [key])
