"""Prints, for people, the answers of `tuner predict`, `rank`, `explain` and `gpus`.

An answer is for one GPU, and has an entry in `kernels` for each distinct launch of the script. In the tables,
`bound` is the part of the GPU that limits a kernel's time, and `basis` is what the model was trained on. The
speed of light is the time that the work would take at the hardware's peak rates.
"""

import linecache
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from collectors.records.outcomes import Status
from hardware_specs import GpuSpec
from tuner.cli.display_inference import show_operators
from tuner.cli.tables import BASIS_LABELS, plain_table, show_table
from tuner.commands.predict.answers import (
    Answer,
    Explanation,
    KernelPrediction,
    Prediction,
    Ranking,
    ScriptAnswer,
)
from tuner.commands.rank.results import Implementation, ImplementationRanking
from tuner.formatting import format_config, format_time

BAR_WIDTH = 30
"""The characters in the bar of a limit that accounts for a kernel's whole time."""
MIN_SHARE_SHOWN = 0.02
"""A limit that accounts for less of a kernel's time gets no bar."""
BYTES_PER_GIB = 2**30

_GpuPredictions = list[tuple[str, KernelPrediction]]
"""One launch's predictions, each with the name of its GPU."""


def _basis_label(prediction: Prediction) -> str:
    return BASIS_LABELS[prediction.basis] if prediction.basis else ""


def show_predictions(answers: Sequence[ScriptAnswer], console: Console) -> None:
    """Print a table for each launch with a row for each GPU, and then the script's totals.

    PyTorch's operators come first, because they are often only the script's check of its results.
    """
    for answer in answers:
        if answer.operators:
            show_operators(answer.operators, answer.gpu, console)
    for (title, _), predictions in _group_by_launch(answers).items():
        _show_launch(title, predictions, console)
    for answer in answers:
        _show_totals(answer, console)


def _group_by_launch(answers: Sequence[ScriptAnswer]) -> dict[tuple[str, int], _GpuPredictions]:
    """Match launches across GPUs by their title, and by their order among the launches of that title."""
    groups: dict[tuple[str, int], _GpuPredictions] = {}
    for answer in answers:
        times_seen = Counter[str]()
        for kernel in answer.kernels:
            title = f"{kernel.name}({kernel.signature})"
            groups.setdefault((title, times_seen[title]), []).append((answer.gpu, kernel))
            times_seen[title] += 1
    return groups


def _show_launch(title: str, predictions: _GpuPredictions, console: Console) -> None:
    table = plain_table("GPU", "predicted (90% interval)", "power", "bound", "basis", "configuration")
    notes: list[str] = []
    for gpu, kernel in predictions:
        power = f"{kernel.power_w:.0f} W" if kernel.power_w else ""
        config = format_config(kernel.config)
        table.add_row(gpu, kernel.outcome, power, kernel.bound, _basis_label(kernel), config)
        notes.extend(kernel.notes)
    show_table(console, title, table, notes)


def _show_totals(answer: ScriptAnswer, console: Console) -> None:
    if total := answer.total:
        scope = answer.gpu
        if answer.kernels and answer.operators:
            scope += ", with PyTorch's operators"
        interval = f"{format_time(total.low_us)} to {format_time(total.high_us)}"
        console.print(f"\nPredicted total on the {scope}: {format_time(total.time_us)} ({interval}).")
    if answer.unmodelled:
        console.print(f"Not modelled, and so left out: {'; '.join(answer.unmodelled)}.")
    if answer.step:
        for sentence in answer.step.sentences():
            console.print(sentence)


def show_ranking(answer: Answer[Ranking], console: Console, top: int) -> None:
    """Print the `top` configurations of each launch, the fastest first."""
    for kernel in answer.kernels:
        table = plain_table("", f"predicted for the {answer.gpu}", "bound", "resources", "configuration")
        for place, prediction in enumerate(kernel.candidates[:top], start=1):
            resources = "compiled" if prediction.compiled else "forecast"
            config = format_config(prediction.config)
            table.add_row(str(place), prediction.outcome, prediction.bound, resources, config)
        failing = sum(prediction.status != Status.OK for prediction in kernel.candidates)
        summary = f"{len(kernel.candidates)} candidates, of which {failing} are not expected to work."
        if basis := _basis_label(kernel.candidates[0]):
            summary += f" Basis: {basis}."
        show_table(console, f"{kernel.name}({kernel.signature})", table, [summary, *kernel.notes])


def show_implementations(ranking: ImplementationRanking, console: Console) -> None:
    """Print whole scripts that do the same job, the fastest first, and then their reference."""
    table = plain_table("implementation", "time", "checked", "")
    for implementation in ranking.implementations:
        _add_implementation_row(table, implementation.script, implementation)
    if ranking.reference:
        _add_implementation_row(table, f"{ranking.reference.script} (the reference)", ranking.reference)
    notes = [f"fast_{speed_up} = {share:.2f}" for speed_up, share in (ranking.fast_p or {}).items()]
    working = [implementation for implementation in ranking.implementations if implementation.status == "ok"]
    if len(working) > 1 and not any(implementation.check for implementation in working):
        notes.append("No output was checked. To put wrong implementations last, give --reference FILE.")
    if ranking.llm:
        notes.append(str(ranking.llm))
    show_table(console, f"On the {ranking.gpu}", table, notes)


def _add_implementation_row(table: Table, name: str, implementation: Implementation) -> None:
    remarks = [remark for remark in (implementation.detail, *implementation.flags) if remark]
    check = implementation.check
    if check and not implementation.checked:
        check = f"no: {check}"
    table.add_row(name, _describe_outcome(implementation), check, "; ".join(remarks))


def _describe_outcome(implementation: Implementation) -> str:
    if not implementation.time_us:
        return "no forecast" if implementation.status == "ok" else implementation.status
    time = format_time(implementation.time_us)
    if not implementation.measured:
        return f"{time} predicted ({implementation.low_us:.1f} to {implementation.high_us:.1f})"
    return f"{time} measured"


def show_explanation(answer: Answer[Explanation], console: Console) -> None:
    """Print each launch's prediction, what limits it, its costliest lines, and advice."""
    for kernel in answer.kernels:
        table = plain_table("", "")
        _add_prediction_rows(table, kernel, answer.gpu)
        _add_limit_rows(table, kernel)
        _add_source_line_rows(table, kernel)
        show_table(console, f"{kernel.name}({kernel.signature})", table, [*kernel.advice, *kernel.notes])
        if kernel.counters:
            _show_counters(kernel, console)


def _add_prediction_rows(table: Table, kernel: Explanation, gpu: str) -> None:
    table.add_row("configuration", format_config(kernel.config))
    table.add_row(f"predicted, {gpu}", kernel.outcome)
    if kernel.time_us and kernel.speed_of_light_us:
        reached = f"of which it reaches {kernel.speed_of_light_us / kernel.time_us:.0%}"
        table.add_row("speed of light", f"{format_time(kernel.speed_of_light_us)}, {reached}")
        resources = f"{kernel.registers} registers, {kernel.spill_bytes} bytes spilled"
        table.add_row("compiled", f"{resources}, {kernel.shared_bytes} bytes of shared memory")
        table.add_row("basis", _basis_label(kernel))
        table.add_row("bound by", kernel.bound)


def _add_limit_rows(table: Table, kernel: Explanation) -> None:
    """Add a bar for each limit, which is the time that one part of the GPU would need by itself."""
    longest_first = sorted(kernel.limits_us.items(), key=lambda limit: -limit[1])
    for name, limit_us in longest_first:
        whole_us = kernel.time_us or limit_us or 1
        share = limit_us / whole_us
        if share >= MIN_SHARE_SHOWN:
            bar = "#" * round(BAR_WIDTH * min(share, 1))
            table.add_row(f"  {name}", f"{bar:{BAR_WIDTH}} {format_time(limit_us)}")


def _add_source_line_rows(table: Table, kernel: Explanation) -> None:
    for cost in kernel.lines:
        path, _, line_number = cost.line.rpartition(":")
        source_text = linecache.getline(path, int(line_number)).strip()
        file_and_line = cost.line.rpartition("/")[2]
        table.add_row(file_and_line, f"{cost.share:4.0%} {cost.pipeline:10} {source_text}")


def _show_counters(kernel: Explanation, console: Console) -> None:
    """Print the model's counts of instructions and bytes beside those that the profiler measured."""
    table = plain_table("", "model", "measured")
    for name, measured in kernel.counters.items():
        table.add_row(name, _format_count(kernel.demand[name]), _format_count(measured))
    show_table(console, "Nsight Compute", table)


def _format_count(count: float) -> str:
    return f"{count:,.0f}" if count >= 100 else f"{count:,.1f}"


def show_gpus(gpus: Sequence[GpuSpec], console: Console) -> None:
    """Print each GPU's headline figures, with a dash for a figure that it lacks."""
    table = plain_table("name", "target", "SMs", "fp16 TFLOP/s", "fp8 TFLOP/s", "GB/s", "GB", "W")
    for gpu in gpus:
        figures = [
            gpu.sm_count,
            gpu.peak_tflops("fp16"),
            gpu.peak_tflops("fp8"),
            gpu.dram_bandwidth_gb_s,
            gpu.dram_bytes / BYTES_PER_GIB,
            gpu.power_limit_w,
        ]
        cells = [f"{figure:.0f}" if figure else "-" for figure in figures]
        table.add_row(gpu.name, gpu.target, *cells)
    console.print(table, soft_wrap=False)
