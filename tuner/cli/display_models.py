"""Prints, for people, how well a forecaster does on measurements that were left out of its training.

These are the results of `tuner evaluate`, for the learned model or a language model, and of `train --llm`.
"""

from collections.abc import Sequence

from rich.console import Console

from surrogate.evaluation.cross_validation import Evaluation, Group
from surrogate.evaluation.scores import Score
from surrogate.llm.evaluation import COVERAGES_PCT, ForecasterReport
from tuner.cli.tables import plain_table, show_table


def show_evaluation(evaluation: Evaluation, console: Console) -> None:
    """Print the scores with each kernel family left out, then with each GPU left out, then for power."""
    console.print("Each cell has the mean error and Kendall's tau, then an interval's coverage and width.")
    _show_groups(console, "Kernel families", [*evaluation.families, evaluation.overall], with_basis=False)
    if evaluation.gpus:
        _show_groups(console, "GPUs", evaluation.gpus, with_basis=True)
    else:
        console.print("\nNo GPU can be left out, because all rows come from one.")
    if power := evaluation.power:
        console.print(
            f"\nPower, {power.rows} rows: median error {power.median_error_pct:.1f}%, "
            f"against {power.constant_error_pct:.1f}% for a constant guess."
        )


def _show_groups(console: Console, title: str, groups: Sequence[Group], with_basis: bool) -> None:
    """Print a row for each group that was left out, and a column for each model that was scored on it.

    A group's basis says whether the training rows came from its GPU, its architecture, or neither.
    """
    model_names = list(groups[0].scores)
    model_headers = [name.replace("_", " ") for name in model_names]
    label_headers = ["left out", "basis"] if with_basis else ["left out"]
    table = plain_table(*label_headers, "rows", *model_headers)
    for group in groups:
        labels = [group.name, str(group.basis)] if with_basis else [group.name]
        row_count = group.scores[model_names[0]].rows
        scores = [_format_score(score) for score in group.scores.values()]
        table.add_row(*labels, f"{row_count:,}", *scores)
    show_table(console, title, table)


def _format_score(score: Score) -> str:
    tau = "   - " if score.tau is None else f"{score.tau:5.2f}"
    text = f"{score.error_pct:5.1f}% {tau}"
    if score.coverage_pct is not None:
        text += f" {score.coverage_pct:3.0f}% {score.width:.2f}x"
    return text


def show_report(report: ForecasterReport, console: Console) -> None:
    """Print how often each forecaster chose the right bin of speed-ups, and how sound its confidence was."""
    table = plain_table("forecaster", "right", "near", "miscalibrated", "Brier", "risk")
    for name, scores in report.forecasters.items():
        table.add_row(
            name,
            f"{scores.accuracy_pct:.1f}%",
            f"{scores.within_one_pct:.1f}%",
            f"{scores.calibration_error_pct:.1f}%",
            f"{scores.brier:.3f}",
            " ".join(f"{risk_pct:2.0f}" for risk_pct in scores.risk_pct.values()),
        )
    legend = f"Near is within a bin. Risk is the percentage wrong among the surest {COVERAGES_PCT} percent."
    title = f"{report.questions} questions on {len(report.families)} families left out"
    show_table(console, title, table, [legend])
