"""The analytical model's front door."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hardware_specs import GpuSpec
from perfmodel.calibration import shipped
from perfmodel.limits import exceeded_limit
from perfmodel.lowering.lower import instruction_mix, lower
from perfmodel.lowering.plan import Plan
from perfmodel.lowering.resources import forecast_facts
from perfmodel.program import CompilerFacts, Options
from perfmodel.timing import stack, time_demand
from perfmodel.workload import Workload

BUSY_SHARE = 0.7

Case = tuple[Workload, Options, CompilerFacts | None]


@dataclass(frozen=True)
class Estimate:
    time_us: float
    """A prediction, by the `cold` method."""
    limits_us: Mapping[str, float]
    facts: CompilerFacts
    compiled: bool
    """Whether `facts` come from the compiler rather than from a forecast."""
    resident_programs: int
    exceeded: str | None
    """The limit of the GPU that those facts break."""

    @property
    def bound(self) -> str:
        """A program's chain includes its own work, so latency is blamed only if no pipeline comes close."""
        limits = {**self.limits_us, "latency": BUSY_SHARE * self.limits_us["latency"]}
        return max(limits, key=limits.__getitem__)


def estimate(cases: Sequence[Case], gpu: GpuSpec) -> list[Estimate]:
    """Estimate many configurations at once. Where a case has no compiler facts, they are forecast."""
    if not cases:
        return []
    calibration = shipped()
    plans = [Plan(workload, options, gpu) for workload, options, _ in cases]
    facts = [case[2] or forecast_facts(plan, calibration) for case, plan in zip(cases, plans, strict=True)]
    demands = [
        lower(plan, known, instruction_mix(plan, known, calibration))
        for plan, known in zip(plans, facts, strict=True)
    ]
    timing = time_demand(stack(demands), gpu, calibration)
    return [
        Estimate(
            time_us=float(timing.time_us[index]),
            limits_us={name: float(times[index]) for name, times in timing.limits_us.items()},
            facts=facts[index],
            compiled=cases[index][2] is not None,
            resident_programs=int(demands[index].resident_programs),
            exceeded=exceeded_limit(facts[index], plan.warps, plan.workload.grid, gpu),
        )
        for index, plan in enumerate(plans)
    ]
