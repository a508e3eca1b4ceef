"""Predictions of operators and models as text for people."""

from collections.abc import Sequence

from rich.console import Console

from tuner.cli.display import BASES, plain_table, show_table
from tuner.formatting import format_time
from tuner.sizing.compare import Comparison, Offer
from tuner.sizing.inference import Inference
from tuner.sizing.operators import Headroom, OperatorPrediction

MOST_SHOWN = 200


def show_operators(predictions: Sequence[OperatorPrediction], gpu: str, console: Console) -> None:
    table = plain_table("operator", "predicted (90% interval)", "power", "bound", "basis")
    for each in predictions[:MOST_SHOWN]:
        table.add_row(
            each.name if each.calls == 1 else f"{each.calls:g} x {each.name}",
            f"{format_time(each.time_us)} ({each.low_us:.1f} to {each.high_us:.1f})",
            *(f"{each.power_w:.0f} W", each.bound, BASES[each.basis]),
        )
    rest = [f"--json has the other {len(predictions) - MOST_SHOWN}."] * (len(predictions) > MOST_SHOWN)
    show_table(console, f"Operators on the {gpu}, in a CUDA graph", table, rest)


def show_headroom(found: Sequence[Headroom], gpu: str, console: Console) -> None:
    table = plain_table("line", "operator", "your time", "predicted ceiling", "reached", "to save")
    for each in found:
        times = map(format_time, (each.measured_us, each.ceiling_us))
        table.add_row(
            str(each.line), each.name, *times, f"{each.reached_pct:.0f}%", format_time(each.saving_us)
        )
    show_table(console, f"Furthest below the ceiling on the {gpu}", table, [])


def _split(inference: Inference) -> str:
    return f"{inference.gpu}, tp {inference.tp}, pp {inference.pp}"


def show_inference(inference: Inference, console: Console) -> None:
    each, memory, table = inference, inference.memory, plain_table("", "")
    table.add_row("prefill", f"{each.prefill_ms:,.1f} ms, at {each.prefill_power_w:.0f} W")
    table.add_row(
        "decode step",
        f"{each.decode_step_ms:,.2f} ms, at {each.decode_power_w:.0f} W, {each.decode_steps} times",
    )
    table.add_row("total", f"{each.total_ms:,.0f} ms ({each.low_ms:,.0f} to {each.high_ms:,.0f})")
    table.add_row("output", f"{each.tokens_per_s:,.0f} tokens/s, {each.energy_j_per_token:.3g} J a token")
    table.add_row("mean power", f"{each.power_w:.0f} W on each GPU")
    table.add_row(
        "memory",
        f"{memory.needed_gib:.1f} of {memory.available_gib:.1f} GiB: {each.weights} weights "
        f"{memory.weights_gib:.1f}, KV cache {memory.kv_cache_gib:.1f}, work {memory.activations_gib:.1f}",
    )
    table.add_row("basis", BASES[each.basis])
    show_table(console, f"Predicted for the {_split(each)}", table, [])
    table = plain_table("", "prefill, ms", "decode, ms", "share")
    for part in each.breakdown:
        share = (part.prefill_ms + part.decode_ms) / each.total_ms
        table.add_row(part.name, f"{part.prefill_ms:,.1f}", f"{part.decode_ms:,.1f}", f"{share:.1%}")
    show_table(console, "By operator", table, [])


def show_comparison(comparison: Comparison, console: Console) -> None:
    table = plain_table(
        "GPU", "tp", "pp", "prefill ms", "step ms", "total ms", "J/token", "cost/M tokens", "limits"
    )
    firsts: dict[str, Offer] = {}
    for offer in comparison.offers:
        held = firsts.setdefault(offer.gpu, offer)
        if not held.meets_limits and offer.total_ms < held.total_ms:
            firsts[offer.gpu] = offer
    for each in firsts.values():
        table.add_row(
            *(each.gpu, str(each.tp), str(each.pp), f"{each.prefill_ms:,.0f}", f"{each.decode_step_ms:,.1f}"),
            *(f"{each.total_ms:,.0f}", f"{each.energy_j_per_token:.3g}"),
            f"{each.cost_per_million_tokens:,.2f}" if each.cost_per_million_tokens else "-",
            "at risk" if each.at_risk else "met" if each.meets_limits else "missed",
        )
    notes = [f"{gpu}: {reason}" for gpu, reason in comparison.refused.items()]
    if comparison.cheapest:
        notes.append(f"Predicted to be cheapest: {_split(comparison.cheapest)}.")
    elif not any(each.meets_limits for each in comparison.offers):
        notes.append("None is predicted to meet the limits.")
    show_table(console, "Predicted, with each GPU's best split", table, notes)
