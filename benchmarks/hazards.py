"""Plants hazards in random kernels, and counts the wrong values that the tuner accepts.

A hazard makes some values of a parameter wrong on a legal input. Each such kernel has a safe twin, which must
still be tuned. `tests/hazards` writes the kernels and scores them. No GPU is needed.
"""

import tempfile
from collections import defaultdict

from benchmarks.command_line import new_parser
from collectors.worker_pool import WorkerPool
from tests.hazards.score import score

PAIRS_IN_A_SCRIPT = 14


def score_all(seeds):
    """Print each mistake as it is found, and return the outcomes of all the kernels."""
    outcomes = []
    with WorkerPool() as workers, tempfile.TemporaryDirectory() as folder:
        for start in range(0, len(seeds), PAIRS_IN_A_SCRIPT):
            for outcome in score(seeds[start : start + PAIRS_IN_A_SCRIPT], workers, folder):
                outcomes.append(outcome)
                for line in outcome.wrongly_accepted:
                    print(f"UNSAFE {outcome.hazard}, {line}", flush=True)
                for line in outcome.wrongly_frozen:
                    print(f"frozen {outcome.hazard}, {line}", flush=True)
    return outcomes


def print_row(title, outcomes):
    accepted = sum(len(outcome.wrongly_accepted) for outcome in outcomes)
    frozen = sum(len(outcome.wrongly_frozen) for outcome in outcomes)
    safe = sum(outcome.safe_cases for outcome in outcomes)
    tuned = f"{safe - frozen}/{safe}"
    print(f"{title:18}{len(outcomes):8}{accepted:17}{tuned:>14}")


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--first", type=int, default=100_000, help="the first seed")
    parser.add_argument("--pairs", type=int, default=504, help="of a hazard and its twin")
    options = parser.parse_args()
    outcomes = score_all(range(options.first, options.first + options.pairs))
    by_hazard = defaultdict(list)
    for outcome in outcomes:
        by_hazard[outcome.hazard].append(outcome)
    print(f"{'hazard':18}{'kernels':>8}{'unsafe accepted':>17}{'safe tuned':>14}")
    for hazard, group in by_hazard.items():
        print_row(hazard, group)
    print_row("all", outcomes)
