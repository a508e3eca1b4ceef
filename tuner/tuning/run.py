"""`tuner run`: from a script to a result for each of its launches."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from collectors.devices.cluster import Cluster
from collectors.devices.factory import DeviceFactory
from collectors.errors import InputError
from collectors.io.specs import read_gpu
from collectors.io.tables import check_table
from collectors.process.worker import ForkServer
from collectors.process.worker_pool import WorkerPool
from collectors.records.config import MAX_CANDIDATES
from collectors.records.launch import Launch
from surrogate.llm.client import Client
from surrogate.llm.forecaster import Forecaster
from surrogate.model.storage import choose_model
from tuner.results import RunResult
from tuner.space.constraints import parse_constraint
from tuner.space.overrides import check_overrides
from tuner.store.database import Store
from tuner.store.history import read_results
from tuner.target import choose_target
from tuner.tuning.capturing import capture_to_tune
from tuner.tuning.context import Observer, RunContext
from tuner.tuning.job import Job
from tuner.tuning.many_shapes import launches_to_tune, sampled_families
from tuner.tuning.request import RunRequest
from tuner.tuning.rule_builder import make_rules
from tuner.tuning.schedule import tune_all


def run(request: RunRequest, observer: Observer, fork_server: ForkServer | None = None) -> RunResult:
    """It ends `fork_server`, which the caller may have started ahead of its own imports."""
    deadline = time.monotonic() + request.time_limit_s
    scripts = request.scripts()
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
        cluster = Cluster(request.ray, not request.replay) if request.ray else None
        if cluster:
            stack.callback(cluster.close)
        device_factory = DeviceFactory(workers, request.devices, cluster, bool(request.replay))
        machine = device_factory.machine()
        target = choose_target(machine, requested_gpu, request.budget, bool(request.replay))
        observer.begin(target.headline)
        store = None if target.mode == "predicted" else Store()
        on_gpu = target.mode == "measured" and not cluster

        def expect_if_all_are_tuned(launches: Sequence[Launch]) -> None:
            if store and not (request.missed or sampled_families(launches, request.ranged)):
                device_factory.expect(launches)

        checked = target.mode == "measured"
        capture = capture_to_tune(
            workers, scripts, target.gpu, request.kernel, on_gpu, checked, expect_if_all_are_tuned
        )
        _check_request(request, constrained, capture.launches)
        sampled = sampled_families(capture.launches, request.ranged)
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
        launches = launches_to_tune(context, sampled)
        if store and (sampled or request.missed):
            device_factory.expect(launches)
        bases = capture.compiler.analyse_own(launches)
        jobs = [Job(launch, base, context) for launch, base in zip(launches, bases, strict=True)]
        covers = tune_all(jobs, context, sampled, deadline)
        rules = make_rules(jobs, context, deadline)
        kernels = tuple(job.result() for job in jobs)
    timing = "graph" if request.method == "power" else request.method
    return RunResult(
        *(target.gpu.name, target.mode, timing, request.budget, kernels, (*capture.warnings, *warnings)),
        objective=request.objective,
        covers=covers,
        llm=client.spend if client else None,
        llm_weight=forecaster.weight if forecaster and store else None,
        winners=tuple(job.winner for job in jobs if job.winner),
        rules=rules,
        machine=machine,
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
