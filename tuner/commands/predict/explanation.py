"""What limits one launch, and which change of its source or its configuration would gain most."""

import math
from collections.abc import Iterator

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
from tuner.backends.registry import infer_space
from tuner.commands.predict.answers import Explanation, KernelPrediction
from tuner.commands.predict.captured_script import CapturedScript
from tuner.formatting import format_config
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.prediction import predict_best
from tuner.search.proposers import default_proposers
from tuner.space.space import listed_configs

COSTLIEST_LINES = 5


def explained(
    captured: CapturedScript,
    pool: CandidatePool,
    chosen: Candidate,
    prediction: KernelPrediction,
    search: bool,
) -> Explanation:
    plan, forecast = pool.plan(chosen), chosen.estimate
    if not plan or not forecast or chosen.rejection:
        return Explanation(**vars(prediction))
    configs = _better_config(captured, pool, chosen, plan, forecast) if search else ()
    findings = ranked([*source_findings(plan, forecast), *configs])
    # A learned correction that takes the time below a limit is a correction of that limit.
    limits_us = {name: min(time_us, forecast.time_us) for name, time_us in forecast.limits_us.items()}
    return Explanation(
        **vars(prediction),
        limits_us=limits_us,
        speed_of_light_us=speed_of_light_us(Plan(with_narrow_dots(plan.workload), plan.options, plan.gpu)),
        lines=tuple(line_costs(plan)[:COSTLIEST_LINES]),
        findings=tuple(findings),
        advice=tuple(advice(findings, forecast)),
        demand=demand_totals(captured.model.batch([pool.case(chosen)], captured.gpu)),
    )


def _better_config(
    captured: CapturedScript, listed: CandidatePool, chosen: Candidate, plan: Plan, now: Forecast
) -> Iterator[Finding]:
    """What `tuner run` would pick with no GPU."""
    launch = listed.launch
    if now.time_us < MIN_SPEEDUP**2 * (speed_of_light_us(plan) + now.limits_us["launch"]):
        return
    pool = captured.predictor.pool(launch, infer_space(launch, captured.capture.compiler, captured.gpu, {}))
    best = predict_best(
        pool, default_proposers(seed=0), listed_configs(launch, pool.space.values), math.inf
    ).best
    if best and best.time_us:
        config = pool.space.launchable(best).config
        own = {**launch.settable, **chosen.config}
        changed = {name: value for name, value in config.items() if own.get(name) != value}
        line = (
            f"{launch.details.caller.file}:{launch.details.caller.line}"
            if launch.details.caller
            else launch.source
        )
        problem = ", and ".join(configuration_faults(plan, now)) or "another configuration suits it better"
        yield Finding(
            "config",
            line,
            problem,
            f"launch it with {format_config(changed)}",
            now.time_us / best.time_us,
            config,
        )
