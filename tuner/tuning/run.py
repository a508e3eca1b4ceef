"""`tuner run`: from a script to a result for each of its launches.

A launch is one distinct call of a kernel, and a job is a launch that the run tunes. A family is the launches
of one kernel that differ only in their sizes. `run` lists the stages, each of which has a file of its own.
"""

import time
from dataclasses import replace

from collectors.process.worker import Worker
from tuner.results import RunResult
from tuner.tuning.across_shapes import share_across_shapes
from tuner.tuning.budget import RunBudget
from tuner.tuning.context import Observer
from tuner.tuning.job import make_jobs
from tuner.tuning.many_shapes import launches_to_tune
from tuner.tuning.program.verdict import judge_in_program
from tuner.tuning.program.worth import weigh_by_profile
from tuner.tuning.rank_agreement import agree_across_ranks
from tuner.tuning.request import RunRequest
from tuner.tuning.result import run_result
from tuner.tuning.rule_making import make_rules
from tuner.tuning.searching import search_jobs
from tuner.tuning.setup import start_run


def run(request: RunRequest, observer: Observer, fork_server: Worker | None = None) -> RunResult:
    """Tune the launches of a script, and store the winners and rules that were measured.

    The caller may start a `fork_server` ahead of its own imports, to save time. The run ends that server.
    """
    deadline = time.monotonic() + request.time_limit_s
    warnings: list[str] = []

    # Check the request, find the GPU, capture the script's launches, and profile the program.
    with start_run(request, observer, fork_server, deadline, warnings.append) as context:
        # Where a kernel has too many shapes, choose a few that stand for all.
        launches = launches_to_tune(context)

        # Forecast what tuning each launch could save, and divide the measurements and the time by that.
        jobs = weigh_by_profile(
            make_jobs(launches, context), context.profile, were_named=bool(request.kernel)
        )
        tuning_deadline = deadline - (context.profile.run_s if context.profile else 0.0)
        budget = RunBudget(request, jobs, context.sampled_families, tuning_deadline)

        # Let the GPUs copy the launches that will be searched, unless they began on that during the capture.
        if context.mode.has_trials and not context.device_factory.is_expecting:
            context.device_factory.expect([job.launch for job in jobs if not job.skipped_because])

        # Search each launch, and store its winner. With no GPU, pick by forecast.
        tuned_jobs = search_jobs(jobs, context, budget)

        # Try the best configurations of each shape on the other shapes of its kernel.
        covers = share_across_shapes(tuned_jobs, request.cover_pct, budget)

        # Give the ranks of a distributed script one configuration.
        agree_across_ranks(tuned_jobs, context.capture.launches)

        # Derive rules that serve the sizes which were not tuned.
        rules = make_rules(tuned_jobs, context, tuning_deadline)

        # Time the whole program with the winners, and withdraw those that do not help it.
        program, rules = judge_in_program(tuned_jobs, rules, context)

        return replace(run_result(tuned_jobs, covers, rules, context, warnings), program=program)
