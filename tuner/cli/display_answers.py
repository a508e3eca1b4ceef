"""Predictions as text for people."""

import linecache
from collections.abc import Sequence

from rich.console import Console

from collectors.records.outcomes import Status
from hardware_specs import GpuSpec
from tuner.cli.display import BASES, plain_table, show_table
from tuner.cli.display_inference import show_operators
from tuner.commands.predict.answers import (
    Answer,
    Explanation,
    KernelPrediction,
    Prediction,
    Ranking,
    ScriptAnswer,
)
from tuner.commands.rank.results import ImplementationRanking
from tuner.formatting import format_config, format_time

BAR_WIDTH = 30


def _basis(prediction: Prediction) -> str:
    return BASES[prediction.basis] if prediction.basis else ""


def show_implementations(ranking: ImplementationRanking, console: Console) -> None:
    table = plain_table("implementation", "time", "")
    for candidate in (*ranking.implementations, *filter(None, [ranking.reference])):
        how = "measured and checked" if candidate.checked else "measured"
        if candidate.time_us and not candidate.measured:
            how = f"predicted ({candidate.low_us:.1f} to {candidate.high_us:.1f})"
        outcome = f"{format_time(candidate.time_us)} {how}" if candidate.time_us else candidate.status
        name = f"{candidate.script} (the reference)" if candidate is ranking.reference else candidate.script
        table.add_row(name, outcome, "; ".join(filter(None, [candidate.detail, *candidate.flags])))
    shares = (f"fast_{p} = {share:.2f}" for p, share in (ranking.fast_p or {}).items())
    show_table(console, f"On the {ranking.gpu}", table, [*shares, *map(str, filter(None, [ranking.llm]))])


def show_predictions(answers: Sequence[ScriptAnswer], console: Console) -> None:
    """PyTorch's operators, which are often only a check, and then each launch with the GPUs side by side."""
    for answer in answers:
        if answer.operators:
            show_operators(answer.operators, answer.gpu, console)
    rows: dict[tuple[str, int], list[tuple[str, KernelPrediction]]] = {}
    for answer in answers:
        titles = [f"{prediction.name}({prediction.signature})" for prediction in answer.kernels]
        for index, (title, kernel) in enumerate(zip(titles, answer.kernels, strict=True)):
            rows.setdefault((title, titles[:index].count(title)), []).append((answer.gpu, kernel))
    for (title, _), entries in rows.items():
        table = plain_table("GPU", "predicted (90% interval)", "power", "bound", "basis", "configuration")
        for gpu, kernel in entries:
            power = f"{kernel.power_w:.0f} W" if kernel.power_w else ""
            config = format_config(kernel.config)
            table.add_row(gpu, kernel.outcome, power, kernel.bound, _basis(kernel), config)
        show_table(console, title, table, [note for _, kernel in entries for note in kernel.notes])
    for answer in answers:
        if total := answer.total:
            ends = " to ".join(map(format_time, (total.low_us, total.high_us)))
            scope = answer.gpu + ", with PyTorch's operators" * bool(answer.kernels and answer.operators)
            console.print(f"\nPredicted total on the {scope}: {format_time(total.time_us)} ({ends}).")
        if answer.unmodelled:
            console.print(f"Not modelled, and so left out: {'; '.join(answer.unmodelled)}.")
        for sentence in answer.step.sentences() if answer.step else ():
            console.print(sentence)


def show_ranking(answer: Answer[Ranking], console: Console, top: int) -> None:
    for kernel in answer.kernels:
        table = plain_table("", f"predicted for the {answer.gpu}", "bound", "resources", "configuration")
        for place, prediction in enumerate(kernel.candidates[:top], 1):
            source = "compiled" if prediction.compiled else "forecast"
            config = format_config(prediction.config)
            table.add_row(str(place), prediction.outcome, prediction.bound, source, config)
        failing = sum(prediction.status != Status.OK for prediction in kernel.candidates)
        basis = f" Basis: {_basis(kernel.candidates[0])}." if kernel.candidates[0].basis else ""
        count = f"{len(kernel.candidates)} candidates, of which {failing} are not expected to work."
        show_table(console, f"{kernel.name}({kernel.signature})", table, [count + basis, *kernel.notes])


def show_explanation(answer: Answer[Explanation], console: Console) -> None:
    for kernel in answer.kernels:
        table = plain_table("", "")
        table.add_row("configuration", format_config(kernel.config))
        table.add_row(f"predicted, {answer.gpu}", kernel.outcome)
        if kernel.time_us and kernel.speed_of_light_us:
            reached = f"of which it reaches {kernel.speed_of_light_us / kernel.time_us:.0%}"
            table.add_row("speed of light", f"{format_time(kernel.speed_of_light_us)}, {reached}")
            resources = f"{kernel.registers} registers, {kernel.spill_bytes} bytes spilled"
            table.add_row("compiled", f"{resources}, {kernel.shared_bytes} bytes of shared memory")
            table.add_row("basis", _basis(kernel))
            table.add_row("bound by", kernel.bound)
        for name, time_us in sorted(kernel.limits_us.items(), key=lambda item: -item[1]):
            if (share := time_us / (kernel.time_us or time_us or 1)) >= 0.02:
                bar = "#" * round(BAR_WIDTH * min(share, 1))
                table.add_row(f"  {name}", f"{bar:{BAR_WIDTH}} {format_time(time_us)}")
        for cost in kernel.lines:
            path, _, number = cost.line.rpartition(":")
            text = linecache.getline(path, int(number)).strip()
            table.add_row(cost.line.rpartition("/")[2], f"{cost.share:4.0%} {cost.pipeline:10} {text}")
        show_table(console, f"{kernel.name}({kernel.signature})", table, [*kernel.advice, *kernel.notes])
        if kernel.counters:
            table = plain_table("", "model", "measured")
            for name, count in kernel.counters.items():
                amounts = (kernel.demand[name], count)
                table.add_row(name, *(f"{amount:,.{0 if amount >= 100 else 1}f}" for amount in amounts))
            show_table(console, "Nsight Compute", table, [])


def show_check(answers: Sequence[Answer[Ranking]], console: Console) -> None:
    for answer in answers:
        listed = [(kernel, prediction) for kernel in answer.kernels for prediction in kernel.candidates]
        failing = [(kernel, prediction) for kernel, prediction in listed if prediction.status != Status.OK]
        passing = len(listed) - len(failing)
        console.print(f"{answer.gpu}: {passing} of {len(listed)} configurations compile and fit.")
        for kernel, failure in failing:
            console.print(f"  {kernel.name} {format_config(failure.config)}: {failure.outcome}", style="red")


def show_gpus(gpus: Sequence[GpuSpec], console: Console) -> None:
    table = plain_table("name", "target", "SMs", "fp16 TFLOP/s", "fp8 TFLOP/s", "GB/s", "GB", "W")
    for gpu in gpus:
        numbers = [gpu.sm_count, gpu.peak_tflops("fp16"), gpu.peak_tflops("fp8"), gpu.dram_bandwidth_gb_s]
        numbers += [gpu.dram_bytes / 2**30, gpu.power_limit_w]
        table.add_row(gpu.name, gpu.target, *(f"{number:.0f}" if number else "-" for number in numbers))
    console.print(table, soft_wrap=False)
