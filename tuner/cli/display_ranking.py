"""Prints the kernels of a large `tuner run`, ranked by the time that their winners save."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.cli.layout import Table
from tuner.cli.terminal import Terminal
from tuner.formatting import format_time
from tuner.results import KernelResult, ProgramResult, RunResult

KERNELS_SHOWN = 10


@dataclass(frozen=True)
class _KernelRow:
    """The figures of a kernel, over all its shapes."""

    name: str
    shapes: int
    call_us: float | None
    """The mean time of a call in the script's configuration."""
    gain: float | None
    saved: float
    """The time that the winners save: as a share of the program's if that has a profile, or else in us."""
    remark: str


def show_kernel_ranking(result: RunResult, terminal: Terminal) -> None:
    """Print the kernels that save the most time, and count the others."""
    launches_by_kernel: dict[str, list[KernelResult]] = {}
    for launch in result.kernels:
        launches_by_kernel.setdefault(launch.name, []).append(launch)
    rows = [_row(launches, result.program) for launches in launches_by_kernel.values()]
    rows.sort(key=lambda row: (row.saved, row.call_us or 0.0), reverse=True)

    table = Table("kernel", "shapes", "baseline", "speed-up", "saves", "")
    for row in rows[:KERNELS_SHOWN]:
        saved = f"{row.saved:.1%}" if result.program else format_time(row.saved)
        call_time = format_time(row.call_us) if row.call_us else ""
        gain = f"{row.gain:.2f}x" if row.gain else ""
        table.add_row(row.name, str(row.shapes), call_time, gain, saved if row.saved > 0 else "", row.remark)
    saving = "the share of the program's time" if result.program else "the time"
    terminal.table(f"Kernels, by {saving} that tuning saves in all their calls", table)
    if len(rows) > KERNELS_SHOWN:
        terminal.print(f"{len(rows) - KERNELS_SHOWN} more kernels save less.")
    if unsearched := sum(row.remark == "not searched" for row in rows):
        terminal.print(
            f"{unsearched} of {len(rows)} kernels were not searched. --kernel NAME searches one alone."
        )


def _row(launches: Sequence[KernelResult], program: ProgramResult | None) -> _KernelRow:
    name = launches[0].name
    calls = 0
    baseline_us = 0.0
    best_us = 0.0
    for launch in launches:
        if launch.baseline and launch.baseline.time_us and launch.least_us:
            calls += launch.calls
            baseline_us += launch.calls * launch.baseline.time_us
            best_us += launch.calls * launch.least_us
    gain = baseline_us / best_us if calls else None
    saved = baseline_us - best_us
    if program:
        gain = program.kernel_gains.get(name, gain)
        saved = program.profile.kernel_shares.get(name, 0.0) * (1 - 1 / (gain or 1.0))
    call_us = baseline_us / calls if calls else None
    return _KernelRow(name, len(launches), call_us, gain, saved, _remark(launches, program))


def _remark(launches: Sequence[KernelResult], program: ProgramResult | None) -> str:
    if any(launch.baseline_failed for launch in launches):
        return "fails as it is"
    if program and launches[0].name in program.withdrawn:
        return "not kept"
    if not any(launch.searched for launch in launches):
        return "not searched"
    return "GPU shared" if any(launch.contended for launch in launches) else ""
