"""`tuner run`: from a script to a result for each of its launches."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from collectors.capture import Workshop, find_script
from collectors.compiler import Compiler
from collectors.device import Device, Uncheckable
from collectors.errors import InputError
from collectors.gpu import LocalGpu, Station
from collectors.launch import Config, Launch, Status
from collectors.replay import Replay
from hardware_specs import load_gpu
from surrogate.model import Model
from surrogate.storage import choose_model
from tuner.finals import Verdict, settle
from tuner.inference import infer_space
from tuner.pool import Pool
from tuner.prediction import predict_best
from tuner.progress import Progress
from tuner.proposers import Neighbours, Proposer, Rows, Sampler
from tuner.results import KernelResult, RunResult, Trial
from tuner.search import Search
from tuner.space import Space, check_overrides, own_configs, space_of_rows, typed_overrides
from tuner.store import Context, Store
from tuner.target import Target, choose_target

TIMING = "cold"


@dataclass(frozen=True)
class Request:
    script: Path
    arguments: tuple[str, ...] = ()
    budget: int = 50
    kernel: str | None = None
    gpu: str | None = None
    overrides: Mapping[str, Sequence[str]] = field(default_factory=dict)
    replay: Path | None = None
    seed: int = 0
    model: str | None = None


def run(request: Request, progress: Progress) -> RunResult:
    script = find_script(request.script, request.arguments, request.seed)
    asked = load_gpu(request.gpu) if request.gpu else None
    if request.replay and request.overrides:
        raise InputError("--space cannot be used with --replay, whose rows are the space. Drop rows instead.")
    if request.replay and not request.replay.exists():
        raise InputError(f"the table {request.replay} does not exist.")
    model = choose_model(request.model)
    with Workshop() as workshop:
        model.warm_up()  # While the first child imports torch.
        machine = workshop.machine(probe_gpu=not request.replay)
        target = choose_target(machine, asked, request.budget, bool(request.replay))
        progress.begin(target.headline)
        store = None if target.mode == "predicted" else Store()
        capture = workshop.capture(script, target.gpu, target.mode == "measured", request.kernel)
        _check_request(request, capture.launches)
        job = _Job(
            request, target, model, workshop, capture.compiler, machine.triton_version, store, progress
        )
        kernels = tuple(job.tune(launch) for launch in capture.launches)
    return RunResult(target.gpu.name, target.mode, TIMING, request.budget, kernels, capture.warnings)


def _check_request(request: Request, launches: Sequence[Launch]) -> None:
    check_overrides(request.overrides, launches)
    if request.replay and len(launches) > 1:
        found = "; ".join(f"{each.kernel}({each.signature})" for each in launches[:4])
        raise InputError(f"a table records one launch, but there are {len(launches)}: {found}. Use --kernel.")


@dataclass(frozen=True)
class _Job:
    """What all launches of one run share."""

    request: Request
    target: Target
    model: Model
    workshop: Workshop
    compiler: Compiler
    triton_version: str
    store: Store | None
    progress: Progress

    def tune(self, launch: Launch) -> KernelResult:
        self.progress.kernel(launch, self.request.budget if self.store else 0)
        replay = Replay(self.request.replay, launch) if self.request.replay else None
        base = self.compiler.analyse(launch, [{}])[0]
        with ExitStack() as stack:
            device: Device | None = replay
            if self.target.mode == "measured":
                station = Station(self.workshop.nursery)
                device = stack.enter_context(closing(LocalGpu(station, launch, base.workload)))
            space, proposers = self._space(launch, replay)
            pool = Pool(launch, space, self.compiler, self.target.gpu, self.model)
            own = [each for each in own_configs(launch, space) if not replay or each in replay.configs]
            trials: list[Trial] = []
            if self.store and device:
                source = f"replay:{replay.digest}" if replay else "gpu"
                verdict, trials = self._search(pool, proposers, own, device, self.store, source)
            else:
                verdict = predict_best(pool, proposers, own)
        notes = [verdict.note, *_caveats(pool, own, trials)]
        if base.workload is None:
            notes.append(f"The kernel could not be analysed, so there is no forecast: {base.detail}")
        return KernelResult(
            name=launch.kernel,
            signature=launch.signature,
            calls=launch.calls,
            space=space.values,
            frozen=space.frozen,
            baseline=verdict.baseline,
            best=verdict.best,
            trials=tuple(trials),
            candidates=len(pool.candidates),
            measurements=sum(trial.status.ran for trial in trials),
            notes=tuple(filter(None, notes)),
        )

    def _space(self, launch: Launch, replay: Replay | None) -> tuple[Space, list[Proposer]]:
        if replay:
            space = space_of_rows(replay.configs, replay.parameters)
            absent = (name for name in launch.constants if name not in space.values)
            frozen = dict.fromkeys(absent, "the table has no column for it")
            return replace(space, frozen=frozen), [Rows(replay.configs)]
        overrides = typed_overrides(self.request.overrides, launch)
        space = infer_space(launch, self.compiler, self.target.gpu, overrides)
        return space, [Sampler(self.request.seed), Neighbours()]

    def _search(
        self,
        pool: Pool,
        proposers: list[Proposer],
        own: list[Config],
        device: Device,
        store: Store,
        source: str,
    ) -> tuple[Verdict, list[Trial]]:
        launch, live = pool.launch, source == "gpu"
        identity = (launch.kernel, launch.fingerprint, launch.signature, launch.scalars)
        context = Context(*identity, self.target.gpu.name, self.triton_version, TIMING, source)

        def record(trial: Trial) -> None:
            store.save(context, trial)
            self.progress.trial(trial)

        search = Search(pool, proposers, device, record, repeatable=not live)
        if live:  # A replay repeats exactly, so running it again is its resumption.
            usable = [
                trial
                for trial in store.load(context)
                if trial.config in own
                or (set(trial.config) == set(pool.space.values) and pool.space.holds(trial.config))
            ]
            search.resume(sorted(usable, key=lambda trial: trial.config not in own[:1]), self.request.budget)
            self.progress.resumed(search.trials)
        try:
            search.run(own, self.request.budget)
            self.progress.stage("checking and re-timing the finalists")
            return settle(search, own), search.trials
        except Uncheckable as refusal:
            return Verdict(None, None, f"Not tuned, because {refusal}."), search.trials


def _caveats(pool: Pool, own: Sequence[Config], trials: Sequence[Trial]) -> list[str]:
    notes = []
    tried = sum(trial.config in own for trial in trials)
    if 0 < tried < len(own):
        notes.append(
            f"The baseline is the fastest of {tried} of the {len(own)} configurations that the script lists."
        )
    untried = [
        each for each in pool.candidates if each.suspicion and all(each.config != t.config for t in trials)
    ]
    if untried:
        notes.append(
            f"{len(untried)} candidates were set aside for what they touch; one {untried[0].suspicion}."
        )
    if resumed := sum(trial.resumed and trial.status == Status.OK for trial in trials):
        notes.append(f"{resumed} times come from an earlier run.")
    return [*notes, *pool.doubts()]
