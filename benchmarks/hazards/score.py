"""Plants hazards in random kernels, each beside a safe twin, and counts what the tuner accepts with no GPU.

Usage: python -m benchmarks.hazards.score [--first SEED] [--pairs N]

A value is accepted if it is in the inferred space, and the CPU's evidence would let it be picked with no GPU.
For a hazard of sizes, the value's guard is derived too, and must exclude every size at which it is wrong.
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.hazards.kinds import PRELUDE, pair
from collectors.capture.find_script import find_script
from collectors.process.worker_pool import WorkerPool
from collectors.records.sizes import Formula, without_grid_factors
from hardware_specs import load_gpu
from tuner.backends.registry import infer_space, with_geometry
from tuner.rules.guards import GuardFinder
from tuner.rules.relations import Relations
from tuner.search.prediction import is_safe_pick
from tuner.search.predictor import Predictor
from tuner.winners.rule import Bounds

GPU = load_gpu("H100")
PAIRS_IN_A_SCRIPT = 14


@dataclass
class Outcome:
    hazard: str
    wrongly_accepted: list[str] = field(default_factory=list)
    wrongly_frozen: list[str] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)


def score(seeds, workers, folder):
    """Yield an outcome for each kernel."""
    kernels = {planted.name: planted for seed in seeds for planted in pair(seed)}
    script = Path(folder, f"hazards_{seeds[0]}.py")
    script.write_text("\n".join([PRELUDE, *(planted.source for planted in kernels.values())]))
    capture = workers.capture(find_script(script, ()), GPU, on_gpu=False)
    assert len(capture.launches) == len(kernels), capture.warnings
    for launch in with_geometry(capture.launches, capture.compiler):
        yield _outcome(kernels[launch.kernel], launch, capture.compiler)
    capture.close()


def _outcome(planted, launch, compiler):
    outcome = Outcome(planted.hazard)
    pool = Predictor(compiler, GPU).pool(launch, infer_space(launch, compiler, GPU, {}))
    for name in dict.fromkeys([*planted.unsafe, *planted.safe]):
        accepted = _accepted(pool, name)
        is_unsafe = planted.unsafe.get(name, lambda value: False)
        outcome.wrongly_accepted += [
            f"{planted.name}: {name}={value}" for value in filter(is_unsafe, accepted)
        ]
        outcome.counts["hazards"] += name in planted.unsafe and not planted.is_twin
        if name in planted.safe:
            outcome.counts["safe"] += 1
            reason = pool.space.frozen.get(name) or pool.space.limited.get(name)
            outcome.wrongly_frozen += [] if accepted else [f"{planted.name}: {name}: {reason}"]
        if name == "BLOCK" and planted.unsafe_size:
            _score_guards(planted, pool, accepted, outcome)
    return outcome


def _accepted(pool, name):
    """Return the other values of one parameter that could be picked."""
    own = {parameter: pool.launch.settable[parameter] for parameter in pool.space.values}
    configs = [{**own, name: value} for value in pool.space.values.get(name, ()) if value != own[name]]
    candidates = pool.add(configs, "grid")
    candidates = [one for one in candidates if not (one.rejection or one.footprint_mismatch)]
    pool.vet(candidates)
    return [candidate.config[name] for candidate in candidates if is_safe_pick(pool, candidate)]


def _score_guards(planted, pool, accepted, outcome):
    """Derive the guards of two values over the columns that a rule would cover, and try every size."""
    launch = pool.launch
    sizes = without_grid_factors(launch.rule_inputs, launch.details.grid_terms)
    columns = sizes["columns"]
    ties = {
        name: Formula(1, (("columns", 1),)) if sizes[name] == columns else Formula(sizes[name])
        for name in launch.sizes
        if name != "columns"
    }
    limit = Bounds(columns // 4, columns * 4)
    finder = GuardFinder(launch, pool.compiler, Relations(("columns",), ties), {"columns": limit})
    block = launch.constants["BLOCK"]
    for value in (value for value in accepted if value in (block // 2, block * 8)):
        bounds = finder.guards({"BLOCK": value}, sizes).get("columns", limit)
        first = bounds.low + -bounds.low % bounds.multiple_of
        served = range(first, bounds.high + 1, bounds.multiple_of)
        tried = [*served[:: len(served) // 50_000 + 1], served[-1]]
        wrong = [size for size in tried if planted.unsafe_size(value, size)]
        outcome.wrongly_accepted += [f"{planted.name}: BLOCK={value} at {size} columns" for size in wrong[:1]]
        outcome.counts["guards"] += 1
        if planted.is_twin:
            outcome.counts["safe"] += 1
            outcome.wrongly_frozen += (
                [] if bounds == limit else [f"{planted.name}: BLOCK={value} only at {bounds}"]
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=100_000, help="the first seed")
    parser.add_argument("--pairs", type=int, default=504)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.pairs)
    totals = defaultdict(Counter)
    with WorkerPool() as workers, tempfile.TemporaryDirectory() as folder:
        for start in range(0, len(seeds), PAIRS_IN_A_SCRIPT):
            for outcome in score(seeds[start : start + PAIRS_IN_A_SCRIPT], workers, folder):
                counts = Counter(
                    kernels=1, accepted=len(outcome.wrongly_accepted), frozen=len(outcome.wrongly_frozen)
                )
                for hazard in (outcome.hazard, "all"):
                    totals[hazard].update(counts + outcome.counts)
                for line in outcome.wrongly_accepted:
                    print(f"UNSAFE {outcome.hazard}, {line}", flush=True)
                for line in outcome.wrongly_frozen:
                    print(f"frozen {outcome.hazard}, {line}", flush=True)
    print(f"{'hazard':18}{'kernels':>8}{'unsafe accepted':>17}{'safe tuned':>14}")
    for hazard, counts in sorted(totals.items(), key=lambda item: item[0] == "all"):
        tuned = f"{counts['safe'] - counts['frozen']}/{counts['safe']}"
        print(f"{hazard:18}{counts['kernels']:8}{counts['accepted']:17}{tuned:>14}")


if __name__ == "__main__":
    main()
