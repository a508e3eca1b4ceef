"""Prints, for people, predictions for a language model's server under load: `tuner model` and `compare`.

`ttft` is the time to a request's first token, and `tpot` the time for each later token. A layout is how one
replica divides the model among GPUs: by tensor (`tp`), pipeline (`pp`), data (`dp`) and expert (`ep`)
parallelism. A plan is a GPU, a layout and a number of replicas. It is at risk if it would fall short at the
slow end of its predicted interval.
"""

from tuner.cli.layout import Table
from tuner.cli.terminal import Terminal
from tuner.cli.wording import INTERVAL, LAYOUT_LEGEND, layout_label, limits_label
from tuner.inference.server.comparison import PlanComparison
from tuner.inference.server.mix import Mix, RequestClass
from tuner.inference.server.plan import DeploymentPlan
from tuner.inference.server.serve import Latency, Serving


def show_serving(serving: Serving, terminal: Terminal) -> None:
    """Print one deployment's latency, throughput and energy, with notes on its memory and its limits."""
    table = Table("", "predicted", INTERVAL)
    _add_latency_rows(table, "time to first token", serving.ttft_ms)
    _add_latency_rows(table, "time per later token", serving.tpot_ms)
    throughput_interval = f"{serving.low_tokens_per_s:,.0f} to {serving.high_tokens_per_s:,.0f}"
    table.add_row("output tokens a second", f"{serving.tokens_per_s:,.0f}", throughput_interval)
    energy_interval = f"{serving.low_energy_j_per_token:.3g} to {serving.high_energy_j_per_token:.3g}"
    table.add_row("energy per token", f"{serving.energy_j_per_token:.3g} J", energy_interval)
    terminal.table(
        f"Predicted for {serving.engine} on {_describe_gpus(serving)}", table, _serving_notes(serving)
    )


def _add_latency_rows(table: Table, name: str, latency: Latency) -> None:
    """Add the median and the 99th percentile, each with its interval."""
    median_interval = f"{latency.p50_low:,.1f} to {latency.p50_high:,.1f}"
    table.add_row(f"{name}, median", f"{latency.p50:,.1f} ms", median_interval)
    tail_interval = f"{latency.p99_low:,.1f} to {latency.p99_high:,.1f}"
    table.add_row(f"{name}, 99th percentile", f"{latency.p99:,.1f} ms", tail_interval)


def _serving_notes(serving: Serving) -> list[str]:
    weights = f"{serving.memory.weights_gib:.1f} GiB of {serving.weights} weights"
    most = f"{serving.max_requests_per_s:.3g}"
    notes = [
        f"It serves {serving.requests_per_s:.3g} requests a second, and could serve at most {most}.",
        f"Each GPU holds {weights} and {serving.memory.kv_cache_gib:.1f} GiB of KV cache.",
    ]
    if serving.pre_emptions_per_request:
        per_hundred = 100 * serving.pre_emptions_per_request
        notes.append(f"The KV cache is full: there are {per_hundred:.0f} pre-emptions per 100 requests.")
    if not serving.holds_rate:
        notes.append("This rate cannot be held: the queue, and the wait for a first token, grow without end.")
    if serving.at_risk:
        notes.append("At the slow end of the interval, this rate could not be held.")
    return notes


def _layout_of(serving: Serving) -> str:
    return layout_label(serving.tp, serving.pp, serving.dp, serving.ep)


def _is_split(serving: Serving) -> bool:
    return serving.tp * serving.pp * serving.dp > 1


def _describe_gpus(serving: Serving) -> str:
    """Return `8 x H100 (tp 4)`, which counts the GPUs of all replicas."""
    layout = f" ({_layout_of(serving)})" if _is_split(serving) else ""
    return f"{serving.gpus} x {serving.gpu}{layout}"


def show_plans(comparison: PlanComparison, terminal: Terminal) -> None:
    """Print each GPU's best plan and the cheapest that is not at risk, and then say which to choose."""
    percentile = f"p{comparison.limits.percentile}"  # The name of a field of `Latency`.
    table = Table("GPU", "GPUs", "replicas", "layout", "first token", "per token", "cost/hour", "limits")
    plans = _plans_shown(comparison)
    for plan in plans:
        table.add_row(
            plan.gpu,
            str(plan.gpus),
            str(plan.replicas),
            _layout_of(plan),
            f"{getattr(plan.ttft_ms, percentile):,.1f} ms",
            f"{getattr(plan.tpot_ms, percentile):,.1f} ms",
            f"{plan.price_per_hour:,.2f}" if plan.price_per_hour else "",
            limits_label(plan.meets_limits, plan.at_risk),
        )
    notes = []
    if any(map(_is_split, plans)):
        notes.append(LAYOUT_LEGEND)
    if comparison.limits.ttft_ms is None and comparison.limits.tpot_ms is None:
        notes.append("You gave no limit on latency, so a plan need only keep up with the rate.")
    if any(plan.at_risk for plan in plans):
        notes.append("A plan at risk falls short if its times are at the slow end of their interval.")
    notes += [f"{gpu}: {reason}" for gpu, reason in comparison.refused.items()]
    statistic = "median" if percentile == "p50" else "99th-percentile"
    terminal.table(
        f"Predicted for {comparison.rate:g} requests a second, with {statistic} times", table, notes
    )
    if advice := _advice(comparison):
        terminal.paragraph("\n".join(advice))


def _plans_shown(comparison: PlanComparison) -> list[DeploymentPlan]:
    plans: list[DeploymentPlan] = []
    for plan in comparison.offers:  # They come best first.
        if plan is comparison.cheapest_safe or all(shown.gpu != plan.gpu for shown in plans):
            plans.append(plan)
    return plans


def _advice(comparison: PlanComparison) -> list[str]:
    notes = []
    if cheapest := comparison.cheapest:
        risk = " It is at risk." if cheapest.at_risk else ""
        scope = " with one kind of GPU" if comparison.mix else ""
        notes.append(f"Predicted to be cheapest{scope}: {_describe_plan(cheapest)}.{risk}")
        if cheapest.at_risk and comparison.cheapest_safe:
            notes.append(f"The cheapest that is not at risk: {_describe_plan(comparison.cheapest_safe)}.")
    elif not any(plan.meets_limits for plan in comparison.offers):
        notes.append("None is predicted to meet the limits.")
    if comparison.mix:
        notes += _describe_mix(comparison.mix)
    return notes


def _describe_plan(plan: DeploymentPlan) -> str:
    return f"{_describe_gpus(plan)}, at {plan.price_per_hour:,.2f} an hour"


def _describe_mix(mix: Mix) -> list[str]:
    """Describe a mix: several plans side by side, each of which takes the requests of certain lengths."""
    risk = ", and is at risk" if mix.at_risk else ""
    lines = [f"A mix of GPUs costs {mix.price_per_hour:,.2f} an hour{risk}:"]
    for pool in mix.pools:
        lines.append(f"  {_describe_plan(pool.plan)}, takes:")
        lines += [f"    {_describe_requests(requests)}" for requests in pool.takes]
    return lines


def _describe_requests(requests: RequestClass) -> str:
    shortest_prompt, longest_prompt = requests.prompt_tokens
    shortest_output, longest_output = requests.output_tokens
    return (
        f"{requests.share:.0%} of requests with {shortest_prompt} to {longest_prompt} tokens in, "
        f"and {shortest_output} to {longest_output} out"
    )
