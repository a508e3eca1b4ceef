"""Prints the kernels of a large `tuner run`, ranked by the time that their winners save."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table

from tuner.formatting import format_time
from tuner.results import KernelResult, ProgramResult, RunResult

KERNELS_SHOWN = 10
NAME_WIDTH = 34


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


def show_kernel_ranking(result: RunResult, console: Console) -> None:
    """Print the kernels that save the most time, and count the others."""
    launches_by_kernel: dict[str, list[KernelResult]] = {}
    for launch in result.kernels:
        launches_by_kernel.setdefault(launch.name, []).append(launch)
    rows = [_row(launches, result.program) for launches in launches_by_kernel.values()]
    rows.sort(key=lambda row: (row.saved, row.call_us or 0.0), reverse=True)

    table = Table(box=None, header_style="dim", pad_edge=False)
    table.add_column("kernel", no_wrap=True)
    for heading in ("shapes", "a call", "gain", "saves"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("", no_wrap=True)
    for row in rows[:KERNELS_SHOWN]:
        saved = f"{row.saved:.1%}" if result.program else format_time(row.saved)
        call_time = format_time(row.call_us) if row.call_us else ""
        gain = f"{row.gain:.2f}x" if row.gain else ""
        table.add_row(
            _shortened(row.name), str(row.shapes), call_time, gain, saved if row.saved > 0 else "", row.remark
        )
    console.print()
    console.print(table, soft_wrap=False)
    if len(rows) > KERNELS_SHOWN:
        console.print(f"{len(rows) - KERNELS_SHOWN} more kernels save less.")
    if unsearched := sum(row.remark == "not searched" for row in rows):
        console.print(
            f"{unsearched} of {len(rows)} kernels were not searched. To search one alone, give --kernel NAME."
        )


def _shortened(name: str) -> str:
    """Cut the middle out of a long name. Inductor's names differ mostly at their ends."""
    if len(name) <= NAME_WIDTH:
        return name
    half = NAME_WIDTH // 2
    return f"{name[: half - 1]}…{name[-half:]}"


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
        return "withdrawn"
    if not any(launch.searched for launch in launches):
        return "not searched"
    return "GPU shared" if any(launch.contended for launch in launches) else ""
