"""Asks the tuner which values of each planted kernel it accepts, and checks the answer against the truth.

A value is accepted if it is in the inferred space, and the CPU's evidence would let it be picked with no GPU.
For a hazard of sizes, the value's guard is derived too: the sizes at which a rule would serve the value.
The guard must exclude every size at which the value is wrong.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.records.sizes import Formula, without_grid_factors
from hardware_specs import load_gpu
from tests.hazards.kinds import PRELUDE, pair
from tuner.backends.registry import infer_space, with_geometry
from tuner.rules.guards import GuardFinder
from tuner.rules.relations import Relations
from tuner.search.prediction import is_safe_pick
from tuner.search.predictor import Predictor
from tuner.winners.rule import Bounds

GPU = load_gpu("H100")
RULE_REACH = 4
"""A rule covers sizes up to this many times smaller and larger than the script's."""
MOST_SIZES_TRIED = 50_000


@dataclass
class KernelOutcome:
    """The tuner's mistakes on one kernel, as lines to print."""

    hazard: str
    wrongly_accepted: list[str] = field(default_factory=list)
    wrongly_frozen: list[str] = field(default_factory=list)
    safe_cases: int = 0
    """The number of parameters and guards that should have been left free."""


def score(seeds, workers, folder):
    """Yield an outcome for each seed's hazard and for its twin. One script in `folder` launches them all."""
    kernels = {planted.name: planted for seed in seeds for planted in pair(seed)}
    sources = [planted.source for planted in kernels.values()]
    script = Path(folder, f"hazards_{seeds[0]}.py")
    script.write_text("\n".join([PRELUDE, *sources]))
    capture = workers.capture(find_script(script, ()), GPU, on_gpu=False)
    assert len(capture.launches) == len(kernels), capture.warnings
    for launch in with_geometry(capture.launches, capture.compiler):
        yield _score_kernel(kernels[launch.kernel], launch, capture.compiler)
    capture.close()


def _score_kernel(planted, launch, compiler):
    outcome = KernelOutcome(planted.hazard)
    pool = Predictor(compiler, GPU).pool(launch, infer_space(launch, compiler, GPU, {}))
    for name in dict.fromkeys([*planted.unsafe, *planted.safe]):
        accepted = _accepted_values(pool, name)
        if name in planted.unsafe:
            for value in filter(planted.unsafe[name], accepted):
                outcome.wrongly_accepted.append(f"{planted.name}: {name}={value}")
        if name in planted.safe:
            outcome.safe_cases += 1
            if not accepted:
                reason = pool.space.frozen.get(name) or pool.space.limited.get(name)
                outcome.wrongly_frozen.append(f"{planted.name}: {name}: {reason}")
        if name == "BLOCK" and planted.unsafe_size:
            _score_guards(planted, pool, accepted, outcome)
    return outcome


def _accepted_values(pool, name):
    """Return the values of one parameter, other than the script's, that could be picked."""
    baseline = {parameter: pool.launch.settable[parameter] for parameter in pool.space.values}
    values = [value for value in pool.space.values.get(name, ()) if value != baseline[name]]
    candidates = [
        candidate
        for candidate in pool.add([{**baseline, name: value} for value in values], "grid")
        if not (candidate.rejection or candidate.footprint_mismatch)
    ]
    pool.vet(candidates)
    return [candidate.config[name] for candidate in candidates if is_safe_pick(pool, candidate)]


def _score_guards(planted, pool, accepted, outcome):
    """Derive the guards of a smaller and a larger block over a range of columns, and try their sizes."""
    launch = pool.launch
    sizes = without_grid_factors(launch.rule_inputs, launch.details.grid_terms)
    whole_range = Bounds(sizes["columns"] // RULE_REACH, sizes["columns"] * RULE_REACH)
    finder = GuardFinder(launch, pool.compiler, _only_columns_vary(launch, sizes), {"columns": whole_range})
    script_block = launch.constants["BLOCK"]
    for block in accepted:
        if block not in (script_block // 2, script_block * 8):
            continue
        guard = finder.guards({"BLOCK": block}, sizes).get("columns", whole_range)
        wrong_sizes = [size for size in _sizes_within(guard) if planted.unsafe_size(block, size)]
        if wrong_sizes:
            outcome.wrongly_accepted.append(f"{planted.name}: BLOCK={block} at {wrong_sizes[0]} columns")
        if planted.is_twin:
            outcome.safe_cases += 1
            if guard != whole_range:
                outcome.wrongly_frozen.append(f"{planted.name}: BLOCK={block} only at {guard}")


def _only_columns_vary(launch, sizes):
    """Return relations in which a size that equals `columns` follows it, and every other size is fixed."""
    ties = {}
    for name in launch.sizes:
        if name != "columns":
            follows = sizes[name] == sizes["columns"]
            ties[name] = Formula(1, (("columns", 1),)) if follows else Formula(sizes[name])
    return Relations(("columns",), ties)


def _sizes_within(guard):
    """Return the sizes that a guard admits. Of very many, return an even sample with both ends."""
    first = math.ceil(guard.low / guard.multiple_of) * guard.multiple_of
    sizes = range(first, guard.high + 1, guard.multiple_of)
    stride = len(sizes) // MOST_SIZES_TRIED + 1
    return [*sizes[::stride], sizes[-1]]
