"""The first stage of a run: checks the request, opens what the run needs, and captures the launches.

Whatever can be checked without the script is checked first, so that a typing error costs no waiting.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from collectors.devices.cluster import Cluster
from collectors.devices.factory import DeviceFactory
from collectors.errors import InputError
from collectors.io.specs import read_gpu
from collectors.io.tables import check_table
from collectors.process.worker import Worker
from collectors.records.config import MAX_CANDIDATES
from collectors.records.launch import Launch
from collectors.worker_pool import PATIENCE_S, Capture, WorkerPool
from surrogate.llm.client import Client
from surrogate.llm.forecaster import Forecaster
from surrogate.model.storage import choose_model
from tuner.search.predictor import Predictor
from tuner.space.constraints import parse_constraint
from tuner.space.overrides import check_overrides
from tuner.store.database import Store
from tuner.store.history import read_results
from tuner.target import choose_target
from tuner.tuning.capturing import capture_to_tune
from tuner.tuning.context import Mode, Observer, PastTimes, RunContext
from tuner.tuning.families import sampled_families
from tuner.tuning.program.profile import ProgramProfile, UserProgram, profile_program
from tuner.tuning.request import RunRequest

LAUNCHES_NAMED = 4
"""The most launches that an error message lists."""
MANY_LAUNCHES = 16
"""Of more launches than this, a profile rules out enough that their copies would take the others' room."""
RUNS_WITHIN_LIMIT = 6
"""The program is profiled only if the time that is left would do for this many more captures."""


@contextmanager
def start_run(
    request: RunRequest,
    observer: Observer,
    fork_server: Worker | None,
    deadline: float,
    warn: Callable[[str], None],
) -> Iterator[RunContext]:
    """Yield the context of a run, and close its child processes and its cluster afterwards."""
    scripts = request.scripts()
    requested_gpu = read_gpu(request.gpu) if request.gpu else None
    constrained_names = _names_in_constraints(request)
    for table in request.replay:
        check_table(table, MAX_CANDIDATES)
    past_times = PastTimes()
    for path in request.past_results:
        past_times.add(read_results(path))

    with ExitStack() as stack:
        first_device = request.devices[0] if request.devices else None
        workers = stack.enter_context(WorkerPool(first_device, deadline, fork_server))
        llm_client = Client(request.llm, warn) if request.llm else None
        llm_forecaster = Forecaster.of(llm_client)
        model = choose_model(request.model)
        is_replay = bool(request.replay)
        cluster = None
        if request.ray:
            cluster = stack.enter_context(closing(Cluster(request.ray, not is_replay)))
        device_factory = DeviceFactory(workers, request.devices, cluster, is_replay)

        machine = device_factory.machine()
        target = choose_target(machine, requested_gpu, request.budget, is_replay)
        mode = Mode(target.mode)
        observer.begin(target.headline)
        store = Store() if mode.has_trials else None

        on_gpu = mode == Mode.MEASURED and not cluster
        profile: ProgramProfile | None = None
        capture_began = time.monotonic()

        def use_gpus(first: Capture, launches: Sequence[Launch]) -> None:
            """Profile the program while the machine is quiet. Then let the GPUs prepare, if all is tuned."""
            nonlocal profile
            capture_s = time.monotonic() - capture_began
            if first.cut_short_s:  # It only repeated itself for that last part.
                capture_s = max(0.0, capture_s - PATIENCE_S)
            program = UserProgram(
                fork_server=workers.fork_server,
                gpu_index=first_device,
                scripts=scripts,
                launches=first.launches,
                capture_s=capture_s,
                is_endless=bool(first.cut_short_s),
                deadline=deadline,
            )
            if on_gpu and launches and _wants_profile(request, program):
                profile = profile_program(program, warn)
            if profile:
                observer.profiled(profile.summary)
            many_are_skipped = profile and len(launches) > MANY_LAUNCHES
            if mode.has_trials and not (
                many_are_skipped or request.missed or sampled_families(launches, request.ranged)
            ):
                device_factory.expect(launches)

        capture = capture_to_tune(
            workers,
            scripts,
            target.gpu,
            request.kernel,
            on_gpu=on_gpu,
            checked=mode == Mode.MEASURED,
            on_launches=use_gpus,
            stored_rules=store.joined_rules() if store and mode == Mode.MEASURED else (),
        )
        _check_against_launches(request, constrained_names, capture.launches)
        yield RunContext(
            request=request,
            deadline=deadline,
            mode=mode,
            machine=machine,
            capture=capture,
            sampled_families=sampled_families(capture.launches, request.ranged),
            profile=profile,
            predictor=Predictor(capture.compiler, target.gpu, model, request.method),
            device_factory=device_factory,
            opened_store=store,
            past_times=past_times,
            llm_client=llm_client,
            llm_forecaster=llm_forecaster,
            observer=observer,
            warn=warn,
        )


def _wants_profile(request: RunRequest, program: UserProgram) -> bool:
    has_time = time.monotonic() + RUNS_WITHIN_LIMIT * program.capture_s < program.deadline
    is_wanted = request.objective == "time" and not request.kernels_only
    return is_wanted and has_time and program.repeats_itself


def _names_in_constraints(request: RunRequest) -> list[str]:
    """Return the parameters that the constraints read. Raise InputError for one that cannot be parsed."""
    names: list[str] = []
    for text in request.constraints:
        names += parse_constraint(text).names
    return names


def _check_against_launches(
    request: RunRequest, constrained_names: Sequence[str], launches: Sequence[Launch]
) -> None:
    """Raise InputError if the request does not fit the launches that the script turned out to make."""
    if not launches:
        raise InputError(
            f"the model in {request.script} launches no Triton kernel, so there is nothing to tune."
        )
    check_overrides(request.overrides, launches)
    unknown = [name for name in constrained_names if not any(name in launch.settable for launch in launches)]
    launches[0].check_parameters(unknown, "in a constraint")
    for arguments in request.tables:
        matching = [launch for launch in launches if launch.script.arguments == arguments]
        if len(matching) > 1:
            names = "; ".join(f"{launch.kernel}({launch.signature})" for launch in matching[:LAUNCHES_NAMED])
            raise InputError(
                f"a table records one launch, but there are {len(matching)}: {names}. Use --kernel."
            )
