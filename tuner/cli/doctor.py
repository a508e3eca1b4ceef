"""The command `tuner doctor`. `tuner.commands.doctor` examines the machine, and this prints the findings."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.io.atomic_write import check_writable
from tuner.cli import next_steps
from tuner.cli.options import Json
from tuner.cli.output import finish, open_terminal

if TYPE_CHECKING:
    from tuner.commands.doctor import Diagnosis
    from tuner.commands.self_test.report import SelfTestReport


def doctor(
    *,
    self_test: Annotated[
        bool,
        typer.Option(
            "--self-test", help="Also test tuning, `exec` and power readings on this machine's GPU."
        ),
    ] = False,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the self-test's report.")] = Path(
        "tuner-self-test.json"
    ),
    as_json: Json = False,
) -> None:
    """Report versions, the GPU, and what is missing.

    The exit status is 1 if something that is required is missing.
    """
    from tuner.commands.doctor import examine

    if self_test:
        check_writable(out, "--out")
    findings = examine()
    rows = []
    for finding in findings:
        absent = "missing." if finding.required else "none."
        rows.append((finding.name, f"{finding.found or absent} {finding.cure}".strip()))
    open_terminal(as_json).fields(rows)
    has_gpu = any(finding.name == "GPU" and finding.found for finding in findings)
    has_all_required = all(finding.found for finding in findings if finding.required)
    steps = next_steps.after_doctor(has_all_required, has_gpu, is_tested=self_test)
    if self_test:
        report = _self_test(findings, has_gpu, out, as_json)
        finish(report, as_json, steps, succeeded=report.passed)
    else:
        finish({"findings": findings}, as_json, steps, succeeded=has_all_required)


def _self_test(findings: "Sequence[Diagnosis]", has_gpu: bool, out: Path, as_json: bool) -> "SelfTestReport":
    """Print each step as it ends, and write the report."""
    from tuner.commands.self_test.report import write_report
    from tuner.commands.self_test.steps import run_steps

    terminal = open_terminal(as_json)
    steps = []
    if has_gpu:
        terminal.print("\nTesting the GPU, which takes about a minute.")
        for step in run_steps():
            steps.append(step)
            terminal.fields([(f"{step.name:<8}", "ok    " if step.passed else "FAILED", step.summary)])
    else:
        terminal.print("\nThere is no GPU to test.")
    report = write_report(out, findings, steps)
    terminal.print(
        f"The self-test {'passed' if report.passed else 'failed'}. For a bug report, attach {out}."
    )
    return report
