"""Builds what `tuner explain` says of one launch: what limits it, and which change would gain the most.

A finding is one such change with its predicted speed-up. Most come from the performance model, which looks
for costly patterns in the kernel's source. Two more come from searching by forecast: among the
configurations, and among the transformations of the kernel's code.
"""

import math

from collectors.records.launch import Launch
from perfmodel.advice.findings import (
    MIN_SPEEDUP,
    Finding,
    advice,
    configuration_faults,
    ranked,
    source_findings,
)
from perfmodel.advice.rewrites import with_narrow_dots
from perfmodel.explain import demand_totals, line_costs, speed_of_light_us
from perfmodel.lowering.plan import Plan
from surrogate.model.forecast import Forecast
from tuner.commands.predict.answers import Explanation, KernelPrediction
from tuner.commands.predict.captured_script import CapturedScript
from tuner.formatting import describe_transformations, format_config
from tuner.search.prediction import predict_best
from tuner.search.predictor import PooledCandidate
from tuner.search.proposers import default_proposers
from tuner.search.transform_search import TransformPlan, predict_transformed
from tuner.space.space import listed_configs

COSTLIEST_LINES = 5


def explained(
    captured: CapturedScript, pick: PooledCandidate, prediction: KernelPrediction, suggest_config: bool
) -> Explanation:
    """Extend the prediction of a launch's pick. With `suggest_config`, also seek a better configuration."""
    pool, candidate = pick
    plan = pool.plan(candidate)
    forecast = candidate.estimate
    if not plan or not forecast or candidate.rejection:
        return Explanation(**vars(prediction))
    findings = list(source_findings(plan, forecast))
    floor_us = speed_of_light_us(plan) + forecast.limits_us["launch"]
    if suggest_config and forecast.time_us >= MIN_SPEEDUP**2 * floor_us:  # Or else no search is worth it.
        suggestions = [_better_config(captured, pick, plan, forecast), _better_code(pick, forecast)]
        findings += filter(None, suggestions)
    findings = ranked(findings)
    # A learned correction that takes the time below a limit is a correction of that limit.
    limits_us = {name: min(time_us, forecast.time_us) for name, time_us in forecast.limits_us.items()}
    # The floor is that of products in the narrowest type that their operands allow.
    narrowest_plan = Plan(with_narrow_dots(plan.workload), plan.options, plan.gpu)
    return Explanation(
        **vars(prediction),
        limits_us=limits_us,
        speed_of_light_us=speed_of_light_us(narrowest_plan),
        lines=tuple(line_costs(plan)[:COSTLIEST_LINES]),
        findings=tuple(findings),
        advice=tuple(advice(findings, forecast)),
        demand=demand_totals(captured.model.batch([pool.case(candidate)], captured.gpu)),
    )


def _better_config(
    captured: CapturedScript, pick: PooledCandidate, plan: Plan, forecast: Forecast
) -> Finding | None:
    """Return a finding for the configuration that `tuner run` would pick with no GPU."""
    launch = pick.pool.launch
    pool = captured.pool_of_inferred_space(launch)
    listed = listed_configs(launch, pool.space.values)
    best = predict_best(pool, default_proposers(seed=0), listed, deadline=math.inf).best
    if not (best and best.time_us):
        return None
    config = pool.space.launchable(best).config
    current = {**launch.settable, **pick.candidate.config}
    changed = {name: value for name, value in config.items() if current.get(name) != value}
    problem = ", and ".join(configuration_faults(plan, forecast)) or "another configuration suits it better"
    change = f"launch it with {format_config(changed)}"
    speedup = forecast.time_us / best.time_us
    return Finding("config", _launching_line(launch), problem, change, speedup, config)


def _better_code(pick: PooledCandidate, forecast: Forecast) -> Finding | None:
    """Return a finding for the transformations that are forecast to speed up the present configuration."""
    transformed = predict_transformed(pick.pool, pick.candidate.config, TransformPlan(varying=frozenset()))
    if not transformed:
        return None
    problem = "the kernel's code can be made faster for this call"
    change = f"`tuner run` would transform it, with {describe_transformations(transformed.transformations)}"
    speedup = forecast.time_us / transformed.time_us
    return Finding("transformation", pick.pool.launch.source, problem, change, speedup)


def _launching_line(launch: Launch) -> str:
    """Return the `file:line` that makes a launch, or else that which defines the kernel."""
    caller = launch.details.caller
    return f"{caller.file}:{caller.line}" if caller else launch.source
