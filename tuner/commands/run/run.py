"""`tuner run`: from a script to a result for each of its launches."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from collectors.capture.find_script import find_script
from collectors.devices.cluster import Cluster
from collectors.devices.factory import DeviceFactory
from collectors.errors import InputError
from collectors.io.specs import read_gpu
from collectors.io.tables import check_table
from collectors.launch import MAX_CANDIDATES, Launch
from collectors.process.worker import ForkServer
from collectors.process.worker_pool import WorkerPool
from surrogate.llm.client import Client
from surrogate.llm.forecaster import Forecaster
from surrogate.model.storage import choose_model
from tuner.commands.run.context import Observer, RunContext
from tuner.commands.run.job import Job
from tuner.commands.run.request import RunRequest
from tuner.results import Cover, RunResult
from tuner.search.budget_split import budget_for, deadline_for, patience_for
from tuner.search.cover import find_cover
from tuner.space.constraints import parse_constraint
from tuner.space.overrides import check_overrides
from tuner.store.database import Store
from tuner.store.history import read_results
from tuner.target import choose_target

COVER_SHARE = 0.25
"""The share of each budget, and of the time, reserved for trying configurations across shapes."""


def run(request: RunRequest, observer: Observer, fork_server: ForkServer | None = None) -> RunResult:
    """It ends `fork_server`, which the caller may have started ahead of its own imports."""
    deadline = time.monotonic() + request.time_limit_s
    scripts = [find_script(request.script, arguments, request.seed) for arguments in request.argument_lists]
    requested_gpu = read_gpu(request.gpu) if request.gpu else None
    constrained = [name for text in request.constraints for name in parse_constraint(text).names]
    for table in request.replay:
        check_table(table, MAX_CANDIDATES)
    history = [result for path in request.earlier for result in read_results(path)]
    warnings: list[str] = []
    with ExitStack() as stack:
        workers = stack.enter_context(WorkerPool(next(iter(request.devices), None), deadline, fork_server))
        client = Client(request.llm, warnings.append) if request.llm else None
        forecaster = Forecaster.of(client)
        model = choose_model(request.model)
        model.warm_up()  # While the first child imports torch.
        cluster = Cluster(request.ray, not request.replay) if request.ray else None
        if cluster:
            stack.callback(cluster.close)
        device_factory = DeviceFactory(workers, request.devices, cluster, bool(request.replay))
        machine = device_factory.machine()
        target = choose_target(machine, requested_gpu, request.budget, bool(request.replay))
        observer.begin(target.headline)
        store = None if target.mode == "predicted" else Store()
        on_gpu = target.mode == "measured" and not cluster
        capture = workers.capture_all(scripts, target.gpu, on_gpu, request.kernel, hosts=True)
        _check_request(request, constrained, capture.launches)
        if store:
            device_factory.expect(capture.launches)
        context = RunContext(
            request,
            target.gpu,
            model,
            capture,
            device_factory,
            machine,
            store,
            history,
            observer,
            warnings,
            client,
            forecaster,
        )
        bases = capture.compiler.analyse_own(capture.launches)
        jobs = [Job(launch, base, context) for launch, base in zip(capture.launches, bases, strict=True)]
        covers = _tune_all(jobs, request, deadline)
        kernels = tuple(job.result() for job in jobs)
    timing = "graph" if request.method == "power" else request.method
    return RunResult(
        *(target.gpu.name, target.mode, timing, request.budget, kernels, (*capture.warnings, *warnings)),
        objective=request.objective,
        covers=covers,
        llm=client.spend if client else None,
        llm_weight=forecaster.weight if forecaster and store else None,
    )


def _check_request(request: RunRequest, constrained: Sequence[str], launches: Sequence[Launch]) -> None:
    if not launches:
        raise InputError(
            f"the model in {request.script} launches no Triton kernel, so there is nothing to tune."
        )
    check_overrides(request.overrides, launches)
    unknown = [name for name in constrained if all(name not in launch.settable for launch in launches)]
    launches[0].check_parameters(unknown, "in a constraint")
    for arguments in request.tables:
        if len(matching := [launch for launch in launches if launch.script.arguments == arguments]) > 1:
            found = "; ".join(f"{launch.kernel}({launch.signature})" for launch in matching[:4])
            raise InputError(
                f"a table records one launch, but there are {len(matching)}: {found}. Use --kernel."
            )


def _tune_all(jobs: Sequence[Job], request: RunRequest, deadline: float) -> tuple[Cover, ...]:
    """Tune the launches that could save the most time first, then find any covers that were asked for."""
    queue = sorted(jobs, key=lambda job: -job.saving_us)
    cover_share = COVER_SHARE if request.cover_pct is not None else 0.0
    searches_end = time.monotonic() + (1 - cover_share) * (deadline - time.monotonic())
    left = request.total_budget
    for index, job in enumerate(queue):
        savings_us = [job.saving_us for job in queue[index:]]
        budget = request.budget if left is None else budget_for(savings_us, left, request.budget)
        has_other_shapes = any(other is not job and other.name == job.name for other in jobs)
        reserved = int(cover_share * budget) if has_other_shapes else 0
        patience = patience_for(job.saving_us, [other.saving_us for other in jobs])
        job.tune(budget, reserved, deadline_for(savings_us, searches_end), patience)
        left = None if left is None else left - min(budget, job.spent + reserved)
    return () if request.cover_pct is None else _covers(jobs, request.cover_pct, deadline)


def _covers(jobs: Sequence[Job], loss_pct: float, deadline: float) -> tuple[Cover, ...]:
    groups: dict[tuple[str, ...], dict[int, Job]] = {}
    for index, job in enumerate(jobs):
        if job.search and job.search.best():
            groups.setdefault((job.name, *job.search.pool.space.values), {})[index] = job
    covers = []
    for (name, *_), members in groups.items():
        searches = {index: job.search for index, job in members.items() if job.search}
        budgets = {index: job.budget for index, job in members.items()}
        configs = find_cover(searches, budgets, loss_pct / 100, deadline)
        space = next(iter(searches.values())).pool.space
        covers.append(Cover(name, loss_pct, tuple(map(space.launchable, configs))))
        for job in members.values():
            job.select_winner()
    return tuple(covers)
