"""Prints the progress and the result of `tuner moe`, which tunes a mixture-of-experts (MoE) kernel.

The result has an entry for each number of tokens. An entry compares the configuration that the inference
engine would use without our file with the best one found. A time is for both matrix products of the layer.
"""

from dataclasses import replace

from collectors.records.launch import Launch
from tuner.cli.layout import Table
from tuner.cli.progress import Progress
from tuner.cli.terminal import Terminal
from tuner.formatting import format_time
from tuner.moe.records import Entry, MoeResult

PARAMETERS_BY_HEADER = {
    "M": "BLOCK_SIZE_M",
    "N": "BLOCK_SIZE_N",
    "K": "BLOCK_SIZE_K",
    "group": "GROUP_SIZE_M",
    "warps": "num_warps",
    "stages": "num_stages",
}


class LayerProgress(Progress):
    """A progress display whose title for a launch leaves out the many tensors that route the tokens."""

    def kernel(self, launch: Launch, budget: int) -> None:
        tokens_and_first_weights = launch.tensors[:2]
        super().kernel(replace(launch, tensors=tokens_and_first_weights), budget)


def show_moe(result: MoeResult, terminal: Terminal) -> None:
    """Print the entries, and the files that were written."""
    table = Table("tokens", result.baseline, "best", "speed-up", *PARAMETERS_BY_HEADER)
    for entry in result.entries:
        table.add_row(*_entry_cells(entry))
    title = f"{result.engine} {result.engine_version} on the {result.gpu}: both products, {result.mode}"
    terminal.table(title, table, ["M, N and K are the block sizes of the best configuration."])
    for warning in result.warnings:
        terminal.print(warning, style="yellow")
    caveat = " (predicted: no entry was timed or checked)" if result.mode == "predicted" else ""
    if result.files:
        terminal.paragraph(f"Wrote these files{caveat}:")
        for path in result.files:
            terminal.code(str(path))
        terminal.print(result.backend.advice(result.engine))


def _entry_cells(entry: Entry) -> list[str]:
    default_us = entry.default.time_us if entry.default else None
    cells = [str(entry.tokens), format_time(default_us)]
    if not entry.best:
        return [*cells, "not tuned"]
    best_us = entry.best.time_us
    gain = f"{default_us / best_us:.2f}x" if default_us and best_us else ""
    values = [str(entry.best.config[name]) for name in PARAMETERS_BY_HEADER.values()]
    return [*cells, format_time(best_us), gain, *values]
