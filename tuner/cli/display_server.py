"""Prints, for people, predictions for a language model's server under load: `tuner model` and `compare`.

`ttft` is the time to a request's first token, and `tpot` the time for each later token. A layout is how one
replica divides the model among GPUs: by tensor (`tp`), pipeline (`pp`), data (`dp`) and expert (`ep`)
parallelism. A plan is a GPU, a layout and a number of replicas. It is at risk if it would fall short at the
slow end of its predicted interval.
"""

from rich.console import Console

from tuner.cli.tables import limits_label, plain_table, show_table
from tuner.inference.server.comparison import PlanComparison
from tuner.inference.server.mix import Mix, RequestClass
from tuner.inference.server.plan import DeploymentPlan
from tuner.inference.server.serve import Latency, Serving


def show_serving(serving: Serving, console: Console) -> None:
    """Print one deployment's latency, throughput and energy, with notes on its memory and its limits."""
    table = plain_table("", "median (90% interval)", "99th percentile")
    table.add_row("first token", *_latency_cells(serving.ttft_ms))
    table.add_row("each later token", *_latency_cells(serving.tpot_ms))
    throughput_interval = f"{serving.low_tokens_per_s:,.0f} to {serving.high_tokens_per_s:,.0f}"
    table.add_row("tokens/s", f"{serving.tokens_per_s:,.0f} ({throughput_interval})")
    energy_interval = f"{serving.low_energy_j_per_token:.3g} to {serving.high_energy_j_per_token:.3g}"
    table.add_row("J a token", f"{serving.energy_j_per_token:.3g} ({energy_interval})")
    table.add_row("requests/s", f"{serving.requests_per_s:.3g}, of at most {serving.max_requests_per_s:.3g}")
    title = f"Predicted for {serving.engine} on {serving.gpus} x {serving.gpu} ({_describe_layout(serving)})"
    show_table(console, title, table, _serving_notes(serving))


def _latency_cells(latency: Latency) -> tuple[str, str]:
    """Return the median and the 99th percentile, each with its interval."""
    return (
        f"{latency.p50:,.1f} ms ({latency.p50_low:,.1f} to {latency.p50_high:,.1f})",
        f"{latency.p99:,.1f} ms ({latency.p99_low:,.1f} to {latency.p99_high:,.1f})",
    )


def _serving_notes(serving: Serving) -> list[str]:
    weights = f"{serving.memory.weights_gib:.1f} GiB of {serving.weights} weights"
    notes = [f"Each GPU holds {weights} and {serving.memory.kv_cache_gib:.1f} of KV cache."]
    if serving.pre_emptions_per_request:
        per_hundred = 100 * serving.pre_emptions_per_request
        notes.append(f"The cache is full: 100 requests are pre-empted {per_hundred:.0f} times.")
    if not serving.holds_rate:
        notes.append("This rate cannot be held: the queue, and the wait for a first token, grow without end.")
    if serving.at_risk:
        notes.append("At the slow end of the interval, this rate could not be held.")
    return notes


def _describe_layout(serving: Serving) -> str:
    degrees = {"tp": serving.tp, "pp": serving.pp, "dp": serving.dp}
    parts = [f"{name} {degree}" for name, degree in degrees.items() if degree > 1]
    if serving.ep:
        parts.append("ep")
    return ", ".join(parts) or "tp 1"


def show_plans(comparison: PlanComparison, console: Console) -> None:
    """Print each GPU's best plan and the cheapest that is not at risk, and then say which to choose."""
    percentile = f"p{comparison.limits.percentile}"  # The name of a field of `Latency`.
    table = plain_table(
        "GPU", "layout", "replicas", "GPUs", f"ttft {percentile}", f"tpot {percentile}", "an hour", "limits"
    )
    gpus_shown = set()
    for plan in comparison.offers:  # They come best first.
        if plan.gpu in gpus_shown and plan is not comparison.cheapest_safe:
            continue
        gpus_shown.add(plan.gpu)
        table.add_row(
            plan.gpu,
            _describe_layout(plan),
            str(plan.replicas),
            str(plan.gpus),
            f"{getattr(plan.ttft_ms, percentile):,.1f} ms",
            f"{getattr(plan.tpot_ms, percentile):,.1f} ms",
            f"{plan.price_per_hour:,.2f}" if plan.price_per_hour else "-",
            limits_label(plan.meets_limits, plan.at_risk),
        )
    show_table(console, f"Predicted for {comparison.rate:g} requests a second", table, _advice(comparison))


def _advice(comparison: PlanComparison) -> list[str]:
    notes = [f"{gpu}: {reason}" for gpu, reason in comparison.refused.items()]
    if comparison.cheapest:
        notes.append(f"Predicted to be cheapest: {_describe_plan(comparison.cheapest)}.")
        if comparison.cheapest.at_risk:
            warning = "It is at risk: at the slow end of its interval it falls short. "
            if comparison.cheapest_safe:
                warning += f"The cheapest that is not: {_describe_plan(comparison.cheapest_safe)}."
            notes.append(warning)
    elif not any(plan.meets_limits for plan in comparison.offers):
        notes.append("None is predicted to meet the limits.")
    if comparison.mix:
        notes += _describe_mix(comparison.mix)
    return notes


def _describe_plan(plan: DeploymentPlan) -> str:
    return f"{plan.replicas} x {plan.gpu} ({_describe_layout(plan)}), at {plan.price_per_hour:,.2f} an hour"


def _describe_mix(mix: Mix) -> list[str]:
    """Describe a mix: several plans side by side, each of which takes the requests of certain lengths."""
    risk = ", and is at risk" if mix.at_risk else ""
    lines = [f"A mix costs {mix.price_per_hour:,.2f} an hour{risk}:"]
    for pool in mix.pools:
        requests = "; ".join(map(_describe_requests, pool.takes))
        lines.append(f"  {_describe_plan(pool.plan)}, for {requests}")
    return lines


def _describe_requests(requests: RequestClass) -> str:
    shortest_prompt, longest_prompt = requests.prompt_tokens
    shortest_output, longest_output = requests.output_tokens
    return (
        f"{requests.share:.0%} of those with prompts of {shortest_prompt} to {longest_prompt} "
        f"and outputs of {shortest_output} to {longest_output}"
    )
