"""Prints, for people, predictions of library operators and of a language model that answers one batch.

These are the results of `tuner ops` and `headroom`, and of `tuner model` and `compare` when no load is given.
Prefill reads the prompts, and each decode step then makes one token for every request. A model is split among
`tp` GPUs within each layer, and into `pp` stages of layers.
"""

from collections.abc import Sequence

from rich.console import Console

from tuner.cli.tables import BASIS_LABELS, limits_label, plain_table, show_table
from tuner.formatting import format_time
from tuner.inference.compare import Comparison, Offer
from tuner.inference.operators import Headroom, OperatorPrediction
from tuner.inference.whole_model import Inference

MAX_OPERATORS_SHOWN = 200


def show_operators(predictions: Sequence[OperatorPrediction], gpu: str, console: Console) -> None:
    """Print each operator's time and power, the part of the GPU that bounds it, and the model's basis."""
    table = plain_table("operator", "predicted (90% interval)", "power", "bound", "basis")
    for prediction in predictions[:MAX_OPERATORS_SHOWN]:
        table.add_row(
            prediction.name if prediction.calls == 1 else f"{prediction.calls:g} x {prediction.name}",
            f"{format_time(prediction.time_us)} ({prediction.low_us:.1f} to {prediction.high_us:.1f})",
            f"{prediction.power_w:.0f} W",
            prediction.bound,
            BASIS_LABELS[prediction.basis],
        )
    notes = []
    if len(predictions) > MAX_OPERATORS_SHOWN:
        notes.append(f"--json has the other {len(predictions) - MAX_OPERATORS_SHOWN}.")
    show_table(console, f"Operators on the {gpu}, in a CUDA graph", table, notes)


def show_headroom(operators: Sequence[Headroom], gpu: str, console: Console) -> None:
    """Print the user's time for each operator beside its ceiling: what a well-tuned kernel would take."""
    table = plain_table("line", "operator", "your time", "predicted ceiling", "reached", "to save")
    for operator in operators:
        table.add_row(
            str(operator.line),
            operator.name,
            format_time(operator.measured_us),
            format_time(operator.ceiling_us),
            f"{operator.reached_pct:.0f}%",
            format_time(operator.saving_us),
        )
    show_table(console, f"Furthest below the ceiling on the {gpu}", table)


def show_inference(result: Inference, console: Console) -> None:
    """Print a batch's time, power and memory, and then each operator's share of the time."""
    table = plain_table("", "")
    table.add_row("prefill", f"{result.prefill_ms:,.1f} ms, at {result.prefill_power_w:.0f} W")
    step = f"{result.decode_step_ms:,.2f} ms, at {result.decode_power_w:.0f} W"
    table.add_row("decode step", f"{step}, {result.decode_steps} times")
    table.add_row("total", f"{result.total_ms:,.0f} ms ({result.low_ms:,.0f} to {result.high_ms:,.0f})")
    table.add_row("output", f"{result.tokens_per_s:,.0f} tokens/s, {result.energy_j_per_token:.3g} J a token")
    table.add_row("mean power", f"{result.power_w:.0f} W on each GPU")
    memory = result.memory
    table.add_row(
        "memory",
        f"{memory.needed_gib:.1f} of {memory.available_gib:.1f} GiB: {result.weights} weights "
        f"{memory.weights_gib:.1f}, KV cache {memory.kv_cache_gib:.1f}, work {memory.activations_gib:.1f}",
    )
    table.add_row("basis", BASIS_LABELS[result.basis])
    show_table(console, f"Predicted for the {_describe_split(result)}", table)

    breakdown = plain_table("", "prefill, ms", "decode, ms", "share")
    for part in result.breakdown:
        share = (part.prefill_ms + part.decode_ms) / result.total_ms
        breakdown.add_row(part.name, f"{part.prefill_ms:,.1f}", f"{part.decode_ms:,.1f}", f"{share:.1%}")
    show_table(console, "By operator", breakdown)


def show_comparison(comparison: Comparison, console: Console) -> None:
    """Print each GPU's best offer, which is one way to split the model, and name the cheapest of all."""
    table = plain_table(
        "GPU", "tp", "pp", "prefill ms", "step ms", "total ms", "J/token", "cost/M tokens", "limits"
    )
    for offer in _best_offers(comparison.offers):
        table.add_row(
            offer.gpu,
            str(offer.tp),
            str(offer.pp),
            f"{offer.prefill_ms:,.0f}",
            f"{offer.decode_step_ms:,.1f}",
            f"{offer.total_ms:,.0f}",
            f"{offer.energy_j_per_token:.3g}",
            f"{offer.cost_per_million_tokens:,.2f}" if offer.cost_per_million_tokens else "-",
            limits_label(offer.meets_limits, offer.at_risk),
        )
    notes = [f"{gpu}: {reason}" for gpu, reason in comparison.refused.items()]
    if comparison.cheapest:
        notes.append(f"Predicted to be cheapest: {_describe_split(comparison.cheapest)}.")
        if comparison.cheapest.at_risk:
            notes.append("It is at risk: at the slow end of its interval it misses a limit.")
    elif not any(offer.meets_limits for offer in comparison.offers):
        notes.append("None is predicted to meet the limits.")
    show_table(console, "Predicted, with each GPU's best split", table, notes)


def _best_offers(offers: Sequence[Offer]) -> list[Offer]:
    """Return each GPU's first offer, as they come best first, or its fastest if none meets the limits."""
    best_by_gpu: dict[str, Offer] = {}
    for offer in offers:
        best = best_by_gpu.setdefault(offer.gpu, offer)
        if not best.meets_limits and offer.total_ms < best.total_ms:
            best_by_gpu[offer.gpu] = offer
    return list(best_by_gpu.values())


def _describe_split(inference: Inference) -> str:
    return f"{inference.gpu}, tp {inference.tp}, pp {inference.pp}"
