"""The machine instructions that one thread of a Triton kernel executes, by loop and class: its *mix*.

There are two ways to get the mix, and `instruction_mix` chooses between them:

- Before compiling, `ir_tally.py` counts what the IR asks for (the *terms*), and `forecast_mix.py` turns the
  terms into instructions with fitted weights.
- After compiling, `counted_mix.py` takes the counts of the real machine code, and weights each region of it
  by how often it runs.

Code outside this package imports the parts that it needs from here.
"""

from perfmodel.calibration import Calibration
from perfmodel.lowering.counted_mix import counted_mix
from perfmodel.lowering.forecast_mix import forecast_mix, wait_terms
from perfmodel.lowering.ir_tally import tally_ir
from perfmodel.lowering.plan import Plan
from perfmodel.lowering.slow_paths import has_slow_paths
from perfmodel.lowering.tallies import CLASSES, SCHEDULE, Tallies, new_tallies
from perfmodel.program import CompilerFacts

__all__ = ["CLASSES", "Tallies", "counted_mix", "instruction_mix", "new_tallies", "tally_ir", "wait_terms"]


def instruction_mix(plan: Plan, terms: Tallies, facts: CompilerFacts, calibration: Calibration) -> Tallies:
    """Count instructions in the machine code of `facts`, and forecast whatever that code does not show."""
    forecast = forecast_mix(plan, terms, facts, calibration)
    if not facts.regions:
        return forecast
    if plan.gpu.vendor == "amd" and has_slow_paths(plan):
        # The code of `sin` and its like holds branches that rarely run. Only NVIDIA's can be taken out.
        return forecast

    counted = counted_mix(plan, terms, facts.regions)
    for name in SCHEDULE:
        is_shown_by_code = getattr(facts.regions[0], name) is not None
        if not is_shown_by_code:
            for loop, tally in forecast.items():
                counted[loop][name] = tally[name]
    return counted
