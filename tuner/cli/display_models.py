"""Prints, for people, how well a forecaster does on measurements that were left out of its training.

These are the results of `tuner evaluate`, for the learned model or a language model, and of `train --llm`.
"""

from collections.abc import Sequence

from surrogate.evaluation.cross_validation import Evaluation, Group
from surrogate.evaluation.scores import Score
from surrogate.llm.evaluation import COVERAGES_PCT, ForecasterReport
from tuner.cli.layout import Table
from tuner.cli.terminal import Terminal
from tuner.cli.wording import basis_label

MODEL_LEGEND = (
    "The surrogate is the learned predictor, and uncompiled is the same before a candidate is compiled. "
    "The others are for comparison: the analytical model alone, the data sheet's roofline, and a random "
    "forest on the raw parameters."
)
SCORE_LEGEND = (
    "The error is the mean error of a time. Kendall's tau is 1 if configurations are ranked perfectly. "
    "Covered is the share of times inside their 90% intervals, and the width is an interval's upper end "
    "over its lower."
)


def show_evaluation(evaluation: Evaluation, terminal: Terminal) -> None:
    """Print the scores with each kernel family left out, then with each GPU left out, then for power."""
    _show_groups(
        terminal,
        "With each kernel family left out of training",
        [*evaluation.families, evaluation.overall],
        with_basis=False,
    )
    if evaluation.gpus:
        _show_groups(terminal, "With each GPU left out of training", evaluation.gpus, with_basis=True)
    else:
        terminal.paragraph("No GPU can be left out, because all rows come from one.")
    terminal.paragraph(MODEL_LEGEND)
    terminal.paragraph(SCORE_LEGEND)
    if power := evaluation.power:
        terminal.paragraph(
            f"Power, {power.rows} rows: median error {power.median_error_pct:.1f}%, "
            f"against {power.constant_error_pct:.1f}% for a constant guess."
        )


def _show_groups(terminal: Terminal, title: str, groups: Sequence[Group], with_basis: bool) -> None:
    """Print a row for each model that was scored on each group that was left out.

    A group's basis says whether the training rows came from its GPU, its architecture, or neither.
    """
    table = Table("left out", "trained on", "rows", "model", "error", "tau", "covered", "width")
    for group in groups:
        rows = next(iter(group.scores.values())).rows
        labels = [group.name, basis_label(group.basis) if with_basis else "", f"{rows:,}"]
        for model_name, score in group.scores.items():
            table.add_row(*labels, model_name.replace("_", " "), *_score_cells(score))
            labels = [""] * len(labels)
    terminal.table(title, table)


def _score_cells(score: Score) -> list[str]:
    cells = [f"{score.error_pct:.1f}%", "-" if score.tau is None else f"{score.tau:.2f}"]
    if score.coverage_pct is not None:
        cells += [f"{score.coverage_pct:.0f}%", f"{score.width:.2f}x"]
    return cells


def show_report(report: ForecasterReport, terminal: Terminal) -> None:
    """Print how often each forecaster chose the right bin of speed-ups, and how sound its confidence was."""
    table = Table("forecaster", "right", "near", "miscalibrated", "Brier", "risk")
    for name, scores in report.forecasters.items():
        table.add_row(
            name,
            f"{scores.accuracy_pct:.1f}%",
            f"{scores.within_one_pct:.1f}%",
            f"{scores.calibration_error_pct:.1f}%",
            f"{scores.brier:.3f}",
            " ".join(f"{risk_pct:2.0f}" for risk_pct in scores.risk_pct.values()),
        )
    shares = ", ".join(f"{coverage_pct}%" for coverage_pct in COVERAGES_PCT)
    legend = (
        "An answer is right if it names the true range of speed-ups, and near if it is within one range. "
        f"Risk is the percentage that is wrong among the surest {shares} of the answers."
    )
    title = f"{report.questions} questions on {len(report.families)} families left out"
    terminal.table(title, table, [legend])
