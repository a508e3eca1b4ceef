"""Prints, for people, predictions of library operators and of a language model that answers one batch.

These are the results of `tuner ops` and `headroom`, and of `tuner model` and `compare` when no load is given.
Prefill reads the prompts, and each decode step then makes one token for every request. A model is split among
`tp` GPUs within each layer, and into `pp` stages of layers.
"""

from collections import Counter
from collections.abc import Sequence

from tuner.cli.layout import Table
from tuner.cli.terminal import Terminal
from tuner.cli.wording import (
    INTERVAL,
    LAYOUT_LEGEND,
    LIMITED_BY,
    basis_label,
    interval_cell,
    layout_label,
    limits_label,
)
from tuner.formatting import format_time, limit_label
from tuner.inference.compare import Comparison, Offer
from tuner.inference.operators import Headroom, OperatorPrediction
from tuner.inference.whole_model import Inference


def show_operators(
    title: str, predictions: Sequence[OperatorPrediction], most_shown: int, terminal: Terminal
) -> None:
    """Print each operator's time and power, and the part of the GPU that limits it."""
    table = Table("operator", "one call", INTERVAL, "all calls", "power", LIMITED_BY)
    shown = predictions[:most_shown]
    has_repeats = any(prediction.calls != 1 for prediction in shown)
    for prediction in shown:
        table.add_row(
            prediction.name if prediction.calls == 1 else f"{prediction.calls:g} x {prediction.name}",
            format_time(prediction.time_us),
            interval_cell(prediction.low_us, prediction.high_us),
            format_time(prediction.calls * prediction.time_us) if has_repeats else "",
            f"{prediction.power_w:.0f} W",
            limit_label(prediction.bound),
        )
    bases = Counter(basis_label(prediction.basis) for prediction in shown)
    notes = []
    for basis, count in bases.items():
        operators = f"For {count} of these operators, the" if len(bases) > 1 else "The"
        notes.append(f"{operators} model was trained on {basis}.")
    if hidden := predictions[most_shown:]:
        hidden_us = sum(prediction.calls * prediction.time_us for prediction in hidden)
        notes.append(f"{len(hidden)} more operators take {format_time(hidden_us)} in all. --json lists them.")
    terminal.table(title, table, notes)


def show_headroom(operators: Sequence[Headroom], gpu: str, terminal: Terminal) -> None:
    """Print the user's time for each operator beside its ceiling: what a well-tuned kernel would take."""
    table = Table("operator", "line", "your time", "well tuned", "reached", "to save")
    for operator in operators:
        table.add_row(
            operator.name,
            str(operator.line),
            format_time(operator.measured_us),
            format_time(operator.ceiling_us),
            f"{operator.reached_pct:.0f}%",
            format_time(operator.saving_us),
        )
    terminal.table(f"Your times on the {gpu}, against those predicted for well-tuned kernels", table)


def show_inference(result: Inference, terminal: Terminal) -> None:
    """Print a batch's time, power and memory, and then each operator's share of the time."""
    memory = result.memory
    step = f"{result.decode_step_ms:,.2f} ms at {result.decode_power_w:.0f} W"
    interval = f"{INTERVAL}: {result.low_ms:,.0f} to {result.high_ms:,.0f}"
    parts = (
        f"{result.weights} weights {memory.weights_gib:.1f}, KV cache {memory.kv_cache_gib:.1f}, "
        f"activations {memory.activations_gib:.1f}"
    )
    terminal.heading(f"Predicted for one batch on {_describe_split(result)}")
    terminal.fields(
        [
            ("prefill", f"{result.prefill_ms:,.1f} ms at {result.prefill_power_w:.0f} W"),
            ("decode", f"{result.decode_steps:,} steps, each {step}"),
            ("total", f"{result.total_ms:,.0f} ms ({interval})"),
            ("output", f"{result.tokens_per_s:,.0f} tokens/s, {result.energy_j_per_token:.3g} J a token"),
            ("power", f"{result.power_w:.0f} W on each GPU, on average"),
            ("memory", f"{memory.needed_gib:.1f} of {memory.available_gib:.1f} GiB: {parts}"),
        ]
    )
    terminal.print(f"The predictor was trained on {basis_label(result.basis)}.")

    breakdown = Table("part", "prefill, ms", "decode, ms", "share")
    for part in result.breakdown:
        share = (part.prefill_ms + part.decode_ms) / result.total_ms
        breakdown.add_row(part.name, f"{part.prefill_ms:,.1f}", f"{part.decode_ms:,.1f}", f"{share:.1%}")
    terminal.table("Where the time goes", breakdown)


def show_comparison(comparison: Comparison, has_limits: bool, terminal: Terminal) -> None:
    """Print each GPU's best offer, which is one way to split the model, and name the cheapest of all."""
    table = Table("GPU", "layout", "prefill", "step", "total", "J/token", "cost", "limits")
    offers = _best_offers(comparison.offers)
    for offer in offers:
        table.add_row(
            offer.gpu,
            layout_label(offer.tp, offer.pp),
            f"{offer.prefill_ms:,.0f} ms",
            f"{offer.decode_step_ms:,.1f} ms",
            f"{offer.total_ms:,.0f} ms",
            f"{offer.energy_j_per_token:.3f}",
            f"{offer.cost_per_million_tokens:,.2f}" if offer.cost_per_million_tokens else "",
            limits_label(offer.meets_limits, offer.at_risk) if has_limits else "",
        )
    notes = []
    if any(offer.cost_per_million_tokens for offer in offers):
        notes.append("The cost is for a million output tokens, in the currency of your prices.")
    if any(offer.tp * offer.pp > 1 for offer in offers):
        notes.append(LAYOUT_LEGEND)
    notes += [f"{gpu}: {reason}" for gpu, reason in comparison.refused.items()]
    terminal.table("Predicted for one batch, with each GPU's best layout", table, notes)
    if comparison.cheapest:
        terminal.paragraph(f"Predicted to be cheapest: {_describe_split(comparison.cheapest)}.", style="bold")
        if comparison.cheapest.at_risk:
            terminal.print("It is at risk: at the slow end of its 90% interval, it misses a limit.")
    elif not any(offer.meets_limits for offer in comparison.offers):
        terminal.paragraph("None is predicted to meet the limits.", style="bold")


def _best_offers(offers: Sequence[Offer]) -> list[Offer]:
    """Return each GPU's first offer, as they come best first, or its fastest if none meets the limits."""
    best_by_gpu: dict[str, Offer] = {}
    for offer in offers:
        best = best_by_gpu.setdefault(offer.gpu, offer)
        if not best.meets_limits and offer.total_ms < best.total_ms:
            best_by_gpu[offer.gpu] = offer
    return list(best_by_gpu.values())


def _describe_split(inference: Inference) -> str:
    gpus = inference.tp * inference.pp
    layout = f" ({layout_label(inference.tp, inference.pp)})" if gpus > 1 else ""
    return f"{gpus} x {inference.gpu}{layout}"
