"""The analytical model's entry point: `estimate` predicts the times of a kernel's configurations.

Each configuration passes through these records:

1. `Workload`: what the kernel does on any GPU, as counted from its IR. The caller supplies it.
2. `Plan`: the layouts, matrix instructions and prefetching that the compiler will choose for one GPU.
3. `Code`: the plan with its registers, shared memory and instruction counts. These come from the compiler's
   *facts* if the configuration was compiled, and are forecast otherwise.
4. `Demand`: the load on each of the GPU's pipelines. A `Batch` times many demands at once.
5. `Estimate`: the time, and what limits it.

The *method* is how the launch would be timed: `cold` (L2 flushed first), `warm`, or `graph` (in a CUDA
graph). A *program* is one block of threads.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.calibration import Calibration, shipped
from perfmodel.demand import Demand
from perfmodel.limits import exceeded_limit
from perfmodel.lowering.instructions import Tallies, instruction_mix, new_tallies, tally_ir
from perfmodel.lowering.lower import lower
from perfmodel.lowering.plan import Plan
from perfmodel.lowering.resources import forecast_facts, resident_programs
from perfmodel.program import CompilerFacts, Options
from perfmodel.threads.lower import lower_threads
from perfmodel.timing import Amount, stack, time_demand
from perfmodel.workload import Workload

BUSY_SHARE = 0.7
"""A pipeline that is busy for more than this share of the latency is named as the bottleneck."""

Case = tuple[Workload, Options, CompilerFacts | None]
"""One configuration to estimate. The facts are None if the configuration has not been compiled."""


@dataclass(frozen=True)
class Estimate:
    """The analytical model's prediction for one configuration on one GPU."""

    time_us: float
    """The predicted time of one launch."""
    limits_us: Mapping[str, float]
    """The time that each limit, such as "dram", "tensor", "latency" or "launch", would take alone."""
    facts: CompilerFacts
    compiled: bool
    """Whether `facts` come from the compiler rather than from a forecast."""
    resident_programs: int
    """How many programs fit on one SM."""
    code_instructions: float
    """The size of the machine code."""
    exceeded: str | None
    """A description of the GPU limit that `facts` exceed, if any."""

    @property
    def bound(self) -> str:
        """The name of the bottleneck, which is a key of `limits_us`."""
        limits_us = dict(self.limits_us)
        # Latency includes a program's own work, so it is the bottleneck only if no pipeline is close.
        limits_us["latency"] *= BUSY_SHARE
        return max(limits_us, key=lambda name: limits_us[name])


@dataclass(frozen=True)
class Code:
    """The resources and instruction counts of a configuration, either from the compiler or forecast."""

    plan: Plan
    terms: Tallies
    """What the IR shows that one thread does in each loop, from which instructions are forecast."""
    facts: CompilerFacts
    mix: Tallies
    """The machine instructions that one thread executes, by loop and class."""
    compiled: bool
    """Whether `facts` come from the compiler rather than from a forecast."""

    @staticmethod
    def of(plan: Plan, facts: CompilerFacts | None, calibration: Calibration) -> "Code":
        """Describe the code for a plan. If `facts` is None, the facts are forecast."""
        thread_work = plan.workload.threads
        if thread_work:
            # A CUDA or HIP kernel is always read from a full compile, and holds its own counts.
            return Code(plan, terms=new_tallies(), facts=thread_work.facts, mix=new_tallies(), compiled=True)
        compiled = facts is not None
        if facts is None:
            facts = forecast_facts(plan, calibration)
        terms = tally_ir(plan)
        mix = instruction_mix(plan, terms, facts, calibration)
        return Code(plan, terms=terms, facts=facts, mix=mix, compiled=compiled)

    def demand(self) -> Demand:
        """Return the load that this code puts on the GPU's pipelines and memory."""
        workload = self.plan.workload
        if workload.threads:
            return lower_threads(workload, workload.threads, self.plan.gpu)
        return lower(self.plan, self.terms, self.facts, self.mix)


class Batch:
    """Configurations timed together for one GPU.

    The fields of `demand` and `timing` are arrays, with one entry for each of `codes`.
    """

    def __init__(self, codes: Sequence[Code], calibration: Calibration, method: str = "cold") -> None:
        self.codes = codes
        self.method = method
        self.gpu = codes[0].plan.gpu
        self.demand = stack([code.demand() for code in codes])
        self.timing = time_demand(self.demand, self.gpu, calibration, method)

    def tensor_us(self) -> Amount:
        """Return the time of the matrix instructions with every SM's tensor cores at their peak."""
        clocks_per_program = 0.0
        for phase in (self.demand.steady, self.demand.unpipelined):
            for clocks in (phase.tensor_clocks, phase.async_tensor_clocks, phase.legacy_tensor_clocks):
                clocks_per_program += clocks
        return clocks_per_program * self.demand.programs / self.gpu.sm_count / self.gpu.tensor_clock_mhz

    def floor_us(self) -> Amount:
        """Return a lower bound on the time: the roofline at the data sheet's rates.

        Where data stays in the cache the analytical time can be lower still, and is then the bound.
        """
        distinct_bytes = self.demand.first_read_bytes + self.demand.written_bytes
        memory_ns = distinct_bytes / self.gpu.dram_bandwidth_gb_s
        roofline_us = np.maximum(self.tensor_us(), memory_ns / 1e3)
        return np.minimum(roofline_us, self.timing.time_us)

    def estimates(self) -> list[Estimate]:
        """Return one estimate for each of `codes`, in order."""
        return [self._estimate(index, code) for index, code in enumerate(self.codes)]

    def _estimate(self, index: int, code: Code) -> Estimate:
        plan = code.plan
        return Estimate(
            time_us=float(self.timing.time_us[index]),
            limits_us={name: float(times_us[index]) for name, times_us in self.timing.limits_us.items()},
            facts=code.facts,
            compiled=code.compiled,
            resident_programs=resident_programs(code.facts, plan.warps, self.gpu),
            code_instructions=float(np.take(self.demand.code_instructions, index)),
            exceeded=exceeded_limit(code.facts, plan.warps, plan.workload.grid, self.gpu),
        )


def estimate(cases: Sequence[Case], gpu: GpuSpec, method: str = "cold") -> list[Estimate]:
    """Estimate many configurations at once, with the constants that ship with the package."""
    if not cases:
        return []
    calibration = shipped()
    codes = [Code.of(Plan(workload, options, gpu), facts, calibration) for workload, options, facts in cases]
    return Batch(codes, calibration, method).estimates()
