"""Predictions for a server under load, as text for people."""

from rich.console import Console

from tuner.cli.display import plain_table, show_table
from tuner.inference.server.comparison import PlanComparison
from tuner.inference.server.plan import DeploymentPlan
from tuner.inference.server.serve import Latency, Serving


def _layout(own: Serving) -> str:
    degrees = (f"{name} {count}" for name in ("tp", "pp", "dp") if (count := getattr(own, name)) > 1)
    return ", ".join([*degrees, *["ep"] * own.ep]) or "tp 1"


def _latency(own: Latency) -> tuple[str, str]:
    return (
        f"{own.p50:,.1f} ms ({own.p50_low:,.1f} to {own.p50_high:,.1f})",
        f"{own.p99:,.1f} ms ({own.p99_low:,.1f} to {own.p99_high:,.1f})",
    )


def show_serving(own: Serving, console: Console) -> None:
    table, memory = plain_table("", "median (90% interval)", "99th percentile"), own.memory
    table.add_row("first token", *_latency(own.ttft_ms))
    table.add_row("each later token", *_latency(own.tpot_ms))
    table.add_row(
        "tokens/s", f"{own.tokens_per_s:,.0f} ({own.low_tokens_per_s:,.0f} to {own.high_tokens_per_s:,.0f})"
    )
    energies = own.energy_j_per_token, own.low_energy_j_per_token, own.high_energy_j_per_token
    table.add_row("J a token", "{:.3g} ({:.3g} to {:.3g})".format(*energies))
    table.add_row("requests/s", f"{own.requests_per_s:.3g}, of at most {own.max_requests_per_s:.3g}")
    weights = f"{memory.weights_gib:.1f} GiB of {own.weights} weights"
    notes = [f"Each GPU holds {weights} and {memory.kv_cache_gib:.1f} of KV cache."]
    if own.pre_emptions_per_request:
        notes.append(
            f"The cache is full: 100 requests are pre-empted {100 * own.pre_emptions_per_request:.0f} times."
        )
    if not own.holds_rate:
        notes.append("This rate cannot be held: the queue, and the wait for a first token, grow without end.")
    if own.at_risk:
        notes.append("At the slow end of the interval, this rate could not be held.")
    show_table(
        console, f"Predicted for {own.engine} on {own.gpus} x {own.gpu} ({_layout(own)})", table, notes
    )


def _named(plan: DeploymentPlan) -> str:
    return f"{plan.replicas} x {plan.gpu} ({_layout(plan)}), at {plan.price_per_hour:,.2f} an hour"


def show_plans(comparison: PlanComparison, console: Console) -> None:
    at, shown = f"p{comparison.limits.percentile}", dict[str, DeploymentPlan]()
    table = plain_table("GPU", "layout", "replicas", "GPUs", f"ttft {at}", f"tpot {at}", "an hour", "limits")
    for plan in comparison.offers:
        if shown.setdefault(plan.gpu, plan) is plan or plan is comparison.cheapest_safe:
            times = (f"{getattr(own, at):,.1f} ms" for own in (plan.ttft_ms, plan.tpot_ms))
            price = f"{plan.price_per_hour:,.2f}" if plan.price_per_hour else "-"
            state = "at risk" if plan.at_risk else "met" if plan.meets_limits else "missed"
            table.add_row(plan.gpu, _layout(plan), str(plan.replicas), str(plan.gpus), *times, price, state)
    notes = [f"{gpu}: {reason}" for gpu, reason in comparison.refused.items()]
    if cheapest := comparison.cheapest:
        notes.append(f"Predicted to be cheapest: {_named(cheapest)}.")
        if cheapest.at_risk:
            safe = f"The cheapest that is not: {_named(safe)}." if (safe := comparison.cheapest_safe) else ""
            notes.append(f"It is at risk: at the slow end of its interval it falls short. {safe}")
    elif not any(plan.meets_limits for plan in comparison.offers):
        notes.append("None is predicted to meet the limits.")
    if mix := comparison.mix:
        notes.append(f"A mix costs {mix.price_per_hour:,.2f} an hour{', and is at risk' * mix.at_risk}:")
        for pool in mix.pools:
            parts = (
                "{:.0%} of those with prompts of {} to {} and outputs of {} to {}".format(
                    own.share, *own.prompt_tokens, *own.output_tokens
                )
                for own in pool.takes
            )
            notes.append(f"  {_named(pool.plan)}, for {'; '.join(parts)}")
    show_table(console, f"Predicted for {comparison.rate:g} requests a second", table, notes)
