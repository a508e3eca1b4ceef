"""Prints, for people, the answers of `tuner predict`, `rank`, `explain` and `gpus`.

An answer is for one GPU, and has an entry in `kernels` for each distinct launch of the script. A prediction's
`bound` is the part of the GPU that limits its time, and its `basis` is what the model was trained on. The
speed of light is the time that the work would take at the hardware's peak rates.
"""

import linecache
from collections import Counter
from collections.abc import Sequence

from collectors.records.outcomes import Status
from hardware_specs import GpuSpec
from tuner.cli.display_inference import show_operators
from tuner.cli.layout import Table
from tuner.cli.terminal import Terminal
from tuner.cli.wording import (
    INTERVAL,
    LIMITED_BY,
    TRAINED_ON,
    basis_label,
    counted,
    describe_fast_p,
    interval_cell,
)
from tuner.commands.predict.answers import (
    Answer,
    Explanation,
    KernelPrediction,
    Prediction,
    Ranking,
    ScriptAnswer,
)
from tuner.commands.rank.results import Implementation, ImplementationRanking
from tuner.formatting import format_config, format_time, limit_label, status_label

BAR_WIDTH = 30
"""The characters in the bar of a limit that accounts for a kernel's whole time."""
MIN_SHARE_SHOWN = 0.02
"""A limit that accounts for less of a kernel's time gets no bar."""
SCRIPT_OPERATORS_SHOWN = 12
BYTES_PER_GIB = 2**30
CONFIGURATION = "configuration"

_GpuPredictions = list[tuple[str, KernelPrediction]]
"""One launch's predictions, each with the name of its GPU."""


def show_predictions(answers: Sequence[ScriptAnswer], terminal: Terminal) -> None:
    """Print a table for each launch with a row for each GPU, then PyTorch's operators, then the totals."""
    for (title, _), predictions in _group_by_launch(answers).items():
        _show_launch(title, predictions, terminal)
    for answer in answers:
        if answer.operators:
            title = f"PyTorch's operators on the {answer.gpu}, the costliest first"
            show_operators(title, answer.operators, SCRIPT_OPERATORS_SHOWN, terminal)
    _show_totals(answers, terminal)
    for answer in answers:
        if answer.step:
            terminal.heading(f"One training step on the {answer.gpu}")
            terminal.notes(f"  {sentence}" for sentence in answer.step.sentences())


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


def _show_launch(title: str, predictions: _GpuPredictions, terminal: Terminal) -> None:
    headers = ["GPU", "predicted", INTERVAL, "power", LIMITED_BY, TRAINED_ON, "calls"]
    table = Table(*headers, text=CONFIGURATION, once=["calls", CONFIGURATION])
    notes: list[str] = []
    for gpu, kernel in predictions:
        table.add_row(
            gpu,
            *_time_cells(kernel),
            f"{kernel.power_w:.0f} W" if kernel.power_w else "",
            limit_label(kernel.bound),
            basis_label(kernel.basis),
            f"{kernel.calls:,}" if kernel.calls > 1 else "",
            format_config(kernel.config),
        )
        if not _has_time(kernel):
            notes.append(f"On the {gpu}: {_describe_failure(kernel)}")
        notes.extend(kernel.notes)
    terminal.table(title, table, notes)


def _has_time(prediction: Prediction) -> bool:
    return prediction.status == Status.OK and prediction.time_us is not None


def _time_cells(prediction: Prediction) -> tuple[str, str]:
    if not _has_time(prediction):
        return "-", ""
    return format_time(prediction.time_us), interval_cell(prediction.low_us, prediction.high_us)


def _describe_failure(prediction: Prediction) -> str:
    if prediction.status == Status.OK:
        return prediction.detail
    return f"{status_label(prediction.status)}: {prediction.detail}"


def _show_totals(answers: Sequence[ScriptAnswer], terminal: Terminal) -> None:
    """Print the sum of all calls, unless the script makes only one, or a training step stands for it."""
    table = Table("GPU", "predicted", INTERVAL)
    notes = []
    has_a_sum = False
    for answer in answers:
        if total := answer.total:
            table.add_row(answer.gpu, format_time(total.time_us), interval_cell(total.low_us, total.high_us))
            calls = sum(part.calls for part in answer.kernels) + sum(part.calls for part in answer.operators)
            has_a_sum = has_a_sum or (calls > 1 and not answer.step)
        failing = sum(not _has_time(kernel) for kernel in answer.kernels)  # Each has a note of its own.
        if answer.unmodelled and (has_a_sum or len(answer.unmodelled) > failing):
            notes.append(f"Not modelled, and so left out: {'; '.join(answer.unmodelled)}.")
    if has_a_sum:
        terminal.table("Total of all calls, back to back as in a CUDA graph", table)
    terminal.notes(notes)


def show_ranking(answer: Answer[Ranking], terminal: Terminal, top: int) -> None:
    """Print the `top` configurations of each launch, the fastest first."""
    for kernel in answer.kernels:
        table = Table(CONFIGURATION, "predicted", INTERVAL, LIMITED_BY, text="")
        shown = kernel.candidates[:top]
        for place, prediction in enumerate(shown, start=1):
            remark = "" if prediction.compiled else "not compiled"
            table.add_row(
                f"{place}. {format_config(prediction.config)}",
                *_time_cells(prediction),
                limit_label(prediction.bound),
                remark if _has_time(prediction) else _describe_failure(prediction),
            )
        failing = sum(prediction.status != Status.OK for prediction in kernel.candidates)
        candidates = counted(len(kernel.candidates), "candidate")
        notes = [f"The best {len(shown)} of {candidates} for the {answer.gpu}."]
        if failing:
            notes.append(f"Of those candidates, {failing:,} would not work. --json says why.")
        if basis := basis_label(kernel.candidates[0].basis):
            notes.append(f"The model was trained on {basis}.")
        terminal.table(f"{kernel.name}({kernel.signature})", table, [*notes, *kernel.notes])


def show_implementations(ranking: ImplementationRanking, terminal: Terminal) -> None:
    """Print whole scripts that do the same job, the fastest first, and then their reference."""
    table = Table("script", "time", "", INTERVAL, text="")
    checks = [_describe_check(implementation) for implementation in ranking.implementations]
    is_check_shared = len(set(checks)) == 1
    for implementation, check in zip(ranking.implementations, checks, strict=True):
        _add_implementation_row(table, implementation, remark="" if is_check_shared else check)
    if ranking.reference:
        _add_implementation_row(table, ranking.reference, remark="the reference, for comparison")
    notes = [f"The outputs were {checks[0]}."] if is_check_shared and checks[0] else []
    if ranking.fast_p:
        notes.append(describe_fast_p(ranking.fast_p))
        if any(entry.status == "ok" and not entry.measured for entry in ranking.implementations):
            notes.append("The scores leave out the files that were only predicted.")
    working = [implementation for implementation in ranking.implementations if implementation.status == "ok"]
    if len(working) > 1 and not any(implementation.check for implementation in working):
        notes.append("No output was checked, so a wrong script may come first.")
    if ranking.llm:
        notes.append(str(ranking.llm))
    terminal.table(f"Scripts ranked for the {ranking.gpu}, the best first", table, notes)


def _describe_check(implementation: Implementation) -> str:
    if not implementation.check:
        return ""
    return (
        f"checked {implementation.check}"
        if implementation.checked
        else f"not checked: {implementation.check}"
    )


def _add_implementation_row(table: Table, implementation: Implementation, remark: str) -> None:
    remarks = [implementation.detail, *implementation.flags, remark]
    cells = _implementation_cells(implementation)
    table.add_row(implementation.script, *cells, "; ".join(filter(None, remarks)))


def _implementation_cells(implementation: Implementation) -> tuple[str, str, str]:
    """Return a script's time, where that is from or why there is none, and its interval."""
    if not implementation.time_us:
        return (
            "-",
            "no forecast" if implementation.status == "ok" else status_label(implementation.status),
            "",
        )
    time = format_time(implementation.time_us)
    if implementation.measured:
        return time, "measured", ""
    return time, "predicted", interval_cell(implementation.low_us, implementation.high_us)


def show_explanation(answer: Answer[Explanation], terminal: Terminal) -> None:
    """Print each launch's prediction, what limits it, its costliest lines, and advice."""
    for kernel in answer.kernels:
        terminal.heading(f"{kernel.name}({kernel.signature})")
        terminal.fields(_prediction_rows(kernel, answer.gpu))
        terminal.notes(kernel.notes)
        sections: dict[str, Sequence[Sequence[str]]] = {
            "The time if each of these were the only limit": _limit_rows(kernel),
            "The costliest lines, with their share of the work": _source_line_rows(kernel),
            "What to change": [(f"{place}.", advice) for place, advice in enumerate(kernel.advice, start=1)],
        }
        for title, rows in sections.items():
            if rows:
                terminal.paragraph(f"{title}:")
                terminal.fields(rows)
        if kernel.counters:
            _show_counters(kernel, terminal)


def _prediction_rows(kernel: Explanation, gpu: str) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [(CONFIGURATION, format_config(kernel.config))]
    if not _has_time(kernel):
        return [*rows, (f"on the {gpu}", _describe_failure(kernel))]
    time, interval = _time_cells(kernel)
    rows.append(("predicted", f"{time} on the {gpu} ({INTERVAL}: {interval})"))
    if kernel.time_us and kernel.speed_of_light_us:
        reached = f"so the kernel reaches {kernel.speed_of_light_us / kernel.time_us:.0%} of the peak"
        resources = f"{kernel.registers} registers, {kernel.spill_bytes} bytes spilled"
        rows += [
            ("speed of light", f"{format_time(kernel.speed_of_light_us)}, {reached}"),
            (LIMITED_BY, limit_label(kernel.bound)),
            ("resources", f"{resources}, {kernel.shared_bytes} bytes of shared memory"),
            (TRAINED_ON, basis_label(kernel.basis)),
        ]
    return rows


def _limit_rows(kernel: Explanation) -> list[Sequence[str]]:
    """Return a bar for each limit, which is the time that one part of the GPU would need by itself."""
    rows: list[Sequence[str]] = []
    for name, limit_us in sorted(kernel.limits_us.items(), key=lambda limit: -limit[1]):
        whole_us = kernel.time_us or limit_us or 1
        share = limit_us / whole_us
        if share >= MIN_SHARE_SHOWN:
            rows.append((limit_label(name), format_time(limit_us), "#" * round(BAR_WIDTH * min(share, 1))))
    return rows


def _source_line_rows(kernel: Explanation) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = []
    for cost in kernel.lines:
        path, _, line_number = cost.line.rpartition(":")
        source_text = linecache.getline(path, int(line_number)).strip()
        file_and_line = cost.line.rpartition("/")[2]
        rows.append((f"{cost.share:.0%}", file_and_line, cost.pipeline, source_text))
    return rows


def _show_counters(kernel: Explanation, terminal: Terminal) -> None:
    """Print the model's counts of instructions and bytes beside those that the profiler measured."""
    table = Table("count", "model", "measured")
    for name, measured in kernel.counters.items():
        table.add_row(name, _format_count(kernel.demand[name]), _format_count(measured))
    terminal.table("The model's counts against Nsight Compute's", table)


def _format_count(count: float) -> str:
    return f"{count:,.0f}" if count >= 100 else f"{count:,.1f}"


def show_gpus(gpus: Sequence[GpuSpec], terminal: Terminal) -> None:
    """Print each GPU's headline figures, with a dash for a figure that it lacks."""
    table = Table("name", "target", "SMs", "fp16 TFLOP/s", "fp8 TFLOP/s", "GB/s", "GiB", "watts")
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
    terminal.table("The names that --gpu takes, with each GPU's peak rates and memory", table)
