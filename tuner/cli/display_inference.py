"""Predictions of operators and models as text for people."""

from collections.abc import Sequence

from rich.console import Console

from tuner.cli.display import BASES, plain_table, show_table
from tuner.formatting import format_time
from tuner.inference.compare import Comparison, Offer
from tuner.inference.operators import Headroom, OperatorPrediction
from tuner.inference.whole_model import Inference

MAX_SHOWN = 200


def show_operators(predictions: Sequence[OperatorPrediction], gpu: str, console: Console) -> None:
    table = plain_table("operator", "predicted (90% interval)", "power", "bound", "basis")
    for prediction in predictions[:MAX_SHOWN]:
        table.add_row(
            prediction.name if prediction.calls == 1 else f"{prediction.calls:g} x {prediction.name}",
            f"{format_time(prediction.time_us)} ({prediction.low_us:.1f} to {prediction.high_us:.1f})",
            *(f"{prediction.power_w:.0f} W", prediction.bound, BASES[prediction.basis]),
        )
    rest = [f"--json has the other {len(predictions) - MAX_SHOWN}."] * (len(predictions) > MAX_SHOWN)
    show_table(console, f"Operators on the {gpu}, in a CUDA graph", table, rest)


def show_headroom(found: Sequence[Headroom], gpu: str, console: Console) -> None:
    table = plain_table("line", "operator", "your time", "predicted ceiling", "reached", "to save")
    for headroom in found:
        times = map(format_time, (headroom.measured_us, headroom.ceiling_us))
        reached, saving = f"{headroom.reached_pct:.0f}%", format_time(headroom.saving_us)
        table.add_row(str(headroom.line), headroom.name, *times, reached, saving)
    show_table(console, f"Furthest below the ceiling on the {gpu}", table, [])


def _parallelism(inference: Inference) -> str:
    return f"{inference.gpu}, tp {inference.tp}, pp {inference.pp}"


def show_inference(result: Inference, console: Console) -> None:
    memory, table = result.memory, plain_table("", "")
    table.add_row("prefill", f"{result.prefill_ms:,.1f} ms, at {result.prefill_power_w:.0f} W")
    step = f"{result.decode_step_ms:,.2f} ms, at {result.decode_power_w:.0f} W"
    table.add_row("decode step", f"{step}, {result.decode_steps} times")
    table.add_row("total", f"{result.total_ms:,.0f} ms ({result.low_ms:,.0f} to {result.high_ms:,.0f})")
    table.add_row("output", f"{result.tokens_per_s:,.0f} tokens/s, {result.energy_j_per_token:.3g} J a token")
    table.add_row("mean power", f"{result.power_w:.0f} W on each GPU")
    table.add_row(
        "memory",
        f"{memory.needed_gib:.1f} of {memory.available_gib:.1f} GiB: {result.weights} weights "
        f"{memory.weights_gib:.1f}, KV cache {memory.kv_cache_gib:.1f}, work {memory.activations_gib:.1f}",
    )
    table.add_row("basis", BASES[result.basis])
    show_table(console, f"Predicted for the {_parallelism(result)}", table, [])
    table = plain_table("", "prefill, ms", "decode, ms", "share")
    for part in result.breakdown:
        share = (part.prefill_ms + part.decode_ms) / result.total_ms
        table.add_row(part.name, f"{part.prefill_ms:,.1f}", f"{part.decode_ms:,.1f}", f"{share:.1%}")
    show_table(console, "By operator", table, [])


def show_comparison(comparison: Comparison, console: Console) -> None:
    table = plain_table(
        "GPU", "tp", "pp", "prefill ms", "step ms", "total ms", "J/token", "cost/M tokens", "limits"
    )
    best_by_gpu: dict[str, Offer] = {}
    for offer in comparison.offers:
        best = best_by_gpu.setdefault(offer.gpu, offer)
        if not best.meets_limits and offer.total_ms < best.total_ms:
            best_by_gpu[offer.gpu] = offer
    for best in best_by_gpu.values():
        cells = [best.gpu, str(best.tp), str(best.pp), f"{best.prefill_ms:,.0f}"]
        cells += [f"{best.decode_step_ms:,.1f}", f"{best.total_ms:,.0f}", f"{best.energy_j_per_token:.3g}"]
        cost = f"{best.cost_per_million_tokens:,.2f}" if best.cost_per_million_tokens else "-"
        table.add_row(*cells, cost, "at risk" if best.at_risk else "met" if best.meets_limits else "missed")
    notes = [f"{gpu}: {reason}" for gpu, reason in comparison.refused.items()]
    if comparison.cheapest:
        notes.append(f"Predicted to be cheapest: {_parallelism(comparison.cheapest)}.")
        notes += [
            "It is at risk: at the slow end of its interval it misses a limit."
        ] * comparison.cheapest.at_risk
    elif not any(offer.meets_limits for offer in comparison.offers):
        notes.append("None is predicted to meet the limits.")
    show_table(console, "Predicted, with each GPU's best split", table, notes)
