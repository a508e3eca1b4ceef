"""The analytical model's entry point: `estimate` predicts the times of a kernel's configurations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.calibration import Calibration, shipped
from perfmodel.demand import Demand
from perfmodel.limits import exceeded_limit
from perfmodel.lowering.instructions import Tallies, new_tallies, tally_ir
from perfmodel.lowering.lower import instruction_mix, lower
from perfmodel.lowering.plan import Plan
from perfmodel.lowering.resources import forecast_facts, resident_programs
from perfmodel.program import CompilerFacts, Options
from perfmodel.threads.lower import lower_threads
from perfmodel.timing import Amount, stack, time_demand
from perfmodel.workload import Workload

BUSY_SHARE = 0.7

Case = tuple[Workload, Options, CompilerFacts | None]


@dataclass(frozen=True)
class Estimate:
    time_us: float
    """The predicted time of one launch."""
    limits_us: Mapping[str, float]
    facts: CompilerFacts
    compiled: bool
    """Whether `facts` come from the compiler rather than from a forecast."""
    resident_programs: int
    code_instructions: float
    exceeded: str | None
    """A description of the GPU limit that `facts` exceed, if any."""

    @property
    def bound(self) -> str:
        """The bottleneck. Latency includes a program's own work, so it wins only if no pipeline is close."""
        limits = {**self.limits_us, "latency": BUSY_SHARE * self.limits_us["latency"]}
        return max(limits, key=limits.__getitem__)


@dataclass(frozen=True)
class Code:
    """The resources and instruction mix of a configuration, either from the compiler or forecast."""

    plan: Plan
    terms: Tallies
    facts: CompilerFacts
    mix: Tallies
    compiled: bool

    @staticmethod
    def of(plan: Plan, facts: CompilerFacts | None, calibration: Calibration) -> "Code":
        if work := plan.workload.threads:  # It is read from a full compile.
            return Code(plan, new_tallies(), work.facts, new_tallies(), compiled=True)
        terms, known = tally_ir(plan), facts or forecast_facts(plan, calibration)
        return Code(plan, terms, known, instruction_mix(plan, terms, known, calibration), facts is not None)

    def demand(self) -> Demand:
        if work := self.plan.workload.threads:
            return lower_threads(self.plan.workload, work, self.plan.gpu)
        return lower(self.plan, self.terms, self.facts, self.mix)


class Batch:
    """Configurations timed together for one GPU. The fields of `demand` and `timing` are arrays."""

    def __init__(self, codes: Sequence[Code], calibration: Calibration, method: str = "cold") -> None:
        self.codes, self.method, self.gpu = codes, method, codes[0].plan.gpu
        self.demand: Demand = stack([code.demand() for code in codes])
        self.timing = time_demand(self.demand, self.gpu, calibration, method)

    def tensor_us(self) -> Amount:
        """The time of the matrix instructions with every SM's tensor cores at their peak."""
        demand, kinds = self.demand, ("tensor_clocks", "async_tensor_clocks", "legacy_tensor_clocks")
        clocks = sum(getattr(phase, kind) for phase in (demand.steady, demand.rest) for kind in kinds)
        return clocks * demand.programs / self.gpu.sm_count / self.gpu.tensor_clock_mhz

    def floor_us(self) -> Amount:
        """The roofline time from the data sheet, or the analytical time where caching makes that lower."""
        demand, gpu = self.demand, self.gpu
        memory_us = (demand.first_read_bytes + demand.written_bytes) / gpu.dram_bandwidth_gb_s / 1e3
        return np.minimum(np.maximum(self.tensor_us(), memory_us), self.timing.time_us)

    def estimates(self) -> list[Estimate]:
        return [
            Estimate(
                time_us=float(self.timing.time_us[index]),
                limits_us={name: float(times[index]) for name, times in self.timing.limits_us.items()},
                facts=code.facts,
                compiled=code.compiled,
                resident_programs=resident_programs(code.facts, code.plan.warps, self.gpu),
                code_instructions=float(np.take(self.demand.code_instructions, index)),
                exceeded=exceeded_limit(code.facts, code.plan.warps, code.plan.workload.grid, self.gpu),
            )
            for index, code in enumerate(self.codes)
        ]


def estimate(cases: Sequence[Case], gpu: GpuSpec, method: str = "cold") -> list[Estimate]:
    """Estimate many configurations at once. Where a case has no compiler facts, they are forecast."""
    codes = [Code.of(Plan(workload, options, gpu), facts, shipped()) for workload, options, facts in cases]
    return Batch(codes, shipped(), method).estimates() if codes else []
