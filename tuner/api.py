"""Predictions for a GPU that need not be present. The script is executed, in a child process."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from collectors import profile as profiler
from collectors.capture import Capture, Workshop, find_script
from collectors.errors import InputError
from collectors.launch import Config, Launch, Setting, config_key
from collectors.tables import read_table
from hardware_specs import GpuSpec, load_gpu
from perfmodel.advice import advise
from perfmodel.explain import demand_totals, line_costs, speed_of_light_us
from surrogate.anchor import anchored
from surrogate.model import Model
from surrogate.storage import choose_model
from tuner.anchors import Anchors, read_results
from tuner.answers import Answer, Explanation, Kernel, KernelPrediction, Prediction, Ranking, ScriptAnswer
from tuner.search.inference import infer_space
from tuner.search.overrides import check_overrides, typed_overrides
from tuner.search.pool import Candidate, Pool
from tuner.search.prediction import (
    COMPILE_S,
    best_compiled,
    compile_contenders,
    compile_down_the_ranking,
    ranked,
)
from tuner.search.proposers import Neighbours, Sampler
from tuner.search.space import Space, script_configs, space_of_rows
from tuner.sizing.operators import OperatorPrediction
from tuner.sizing.script import Total, predict_calls

File = str | PathLike[str]
MOST_CANDIDATES = 100_000
COSTLIEST_LINES = 5


def predict(
    script: File,
    gpu: File,
    *,
    arguments: Sequence[str] = (),
    kernel: str | None = None,
    config: Mapping[str, Setting] | None = None,
    results: File | None = None,
    model: File | None = None,
) -> ScriptAnswer:
    """Predict each launch, with any values in `config` replaced, and each of PyTorch's own operators.

    `results` are measurements of the same script, from any GPU, to anchor the prediction on.
    """
    measured = read_results(Path(results)) if results else []
    with _studied(script, gpu, arguments, kernel, config or {}, model, operators=not kernel) as study:
        anchors = Anchors(measured, study.workshop, study.model) if results else None
        chosen = [_chosen(study, launch, config or {}) for launch in study.capture.launches]
        known = (
            study.gpu.name,
            tuple(_prediction(*each, anchors) for each in chosen),
            study.capture.warnings,
        )
        return ScriptAnswer(*known) if kernel else ScriptAnswer(*known, *_whole(study, chosen))


def _whole(
    study: "_Study", chosen: Sequence[tuple[Pool, Candidate]]
) -> tuple[tuple[OperatorPrediction, ...], Total, tuple[str, ...]]:
    operators, unmodelled = predict_calls(study.capture, study.gpu)
    parts = [(each.calls, each.time_us, each.low_us, each.high_us) for each in operators]
    for pool, candidate in chosen:
        if candidate.estimate and not candidate.rejection:
            [each] = study.model.forecast([pool.case(candidate)], study.gpu, "graph")
            parts.append((pool.launch.calls, each.time_us, each.low_us, each.high_us))
        else:
            unmodelled.append(f"{pool.launch.calls} x {pool.launch.kernel}")
    return tuple(operators), Total.of(parts), tuple(unmodelled)


def explain(
    script: File,
    gpu: File,
    *,
    arguments: Sequence[str] = (),
    kernel: str | None = None,
    config: Mapping[str, Setting] | None = None,
    profile: bool = False,
    model: File | None = None,
) -> Answer[Explanation]:
    """Like `predict`, and say what limits each launch and what to change. `profile` runs it on this GPU."""

    def work(launch: Launch) -> Explanation:
        pool, chosen = _chosen(study, launch, config or {})
        known = vars(_prediction(pool, chosen, None))
        plan, estimate = pool.plan(chosen), chosen.estimate
        if not plan or not estimate or chosen.rejection:
            return Explanation(**known)
        return Explanation(
            **known,
            limits_us=estimate.limits_us,
            speed_of_light_us=speed_of_light_us(plan),
            lines=tuple(line_costs(plan)[:COSTLIEST_LINES]),
            advice=tuple(advise(plan, estimate)),
            demand=demand_totals(study.model.batch([pool.case(chosen)], study.gpu)),
            counters=profiler.profile(launch, chosen.config) if profile else {},
        )

    if profile:
        profiler.find_profiler()
    with _studied(script, gpu, arguments, kernel, config or {}, model) as study:
        if profile and (local := study.workshop.machine()).target != study.gpu.target:
            raise InputError(
                f"--profile measures on this machine, which has {local.gpu_name or 'no GPU'}. "
                f"Run it on a GPU like the {study.gpu.name}, or drop the flag."
            )
        return study.answer(work)


def rank(
    script: File,
    gpu: File,
    *,
    arguments: Sequence[str] = (),
    kernel: str | None = None,
    candidates: File | Sequence[Mapping[str, Setting]] | None = None,
    compile_s: float = COMPILE_S,
    model: File | None = None,
) -> Answer[Ranking]:
    """Order configurations, best first: those of a table or a list, or else those of the inferred space."""

    def work(launch: Launch) -> Ranking:
        if candidates is None:
            pool = study.pool(launch, infer_space(launch, study.capture.compiler, study.gpu, {}))
            Sampler(seed=0).start(pool)
            compile_contenders(pool, [Neighbours()])
        else:
            configs = _candidate_configs(candidates, launch)
            pool = study.pool(launch, space_of_rows(configs, configs[0]))
            pool.add(configs)
        compile_down_the_ranking(pool, compile_s)
        compile_contenders(pool, [])
        predictions = tuple(pool.space.launchable(Prediction.of(each)) for each in ranked(pool.candidates))
        return Ranking(launch.kernel, launch.signature, predictions, pool.doubts())

    with _studied(script, gpu, arguments, kernel, {}, model) as study:
        return study.answer(work)


def check(
    script: File, gpu: File, *, arguments: Sequence[str] = (), kernel: str | None = None
) -> Answer[Ranking]:
    """Compile every configuration that the script lists. One whose status is not `ok` cannot run there."""

    def work(launch: Launch) -> Ranking:
        pool, own = _own_pool(study, launch, {})
        pool.compile(own)
        return Ranking(launch.kernel, launch.signature, tuple(map(Prediction.of, ranked(own))), ())

    with _studied(script, gpu, arguments, kernel, {}, None) as study:
        return study.answer(work)


@dataclass(frozen=True)
class _Study:
    """A script, captured for one GPU."""

    workshop: Workshop
    capture: Capture
    gpu: GpuSpec
    model: Model

    def pool(self, launch: Launch, space: Space) -> Pool:
        return Pool(launch, space, self.capture.compiler, self.gpu, self.model)

    def answer(self, work: Callable[[Launch], Kernel]) -> Answer[Kernel]:
        return Answer(self.gpu.name, tuple(map(work, self.capture.launches)), self.capture.warnings)


@contextmanager
def _studied(
    script: File,
    gpu: File,
    arguments: Sequence[str],
    kernel: str | None,
    config: Config,
    model: File | None,
    operators: bool = False,
) -> Iterator[_Study]:
    recipe, spec = find_script(str(script), tuple(map(str, arguments))), load_gpu(str(gpu))
    chosen = choose_model(model)
    with Workshop() as workshop:
        chosen.warm_up()  # While the first child imports torch.
        capture = workshop.capture(recipe, spec, on_gpu=False, kernel=kernel, operators=operators)
        if not capture.launches and (config or not operators):
            raise InputError(
                f"{script} launches no Triton kernel. `tuner predict` with no --config covers its operators."
            )
        if config:
            check_overrides(_as_overrides(config), capture.launches)
        yield _Study(workshop, capture, spec, chosen)


def _as_overrides(config: Config) -> dict[str, list[str]]:
    return {name: [str(value)] for name, value in config.items()}


def _own_pool(study: _Study, launch: Launch, config: Config) -> tuple[Pool, list[Candidate]]:
    changes = {name: values[0] for name, values in typed_overrides(_as_overrides(config), launch).items()}
    configs = script_configs(launch, changes)
    pool = study.pool(launch, space_of_rows(configs, configs[0]))
    pool.add(configs)
    for candidate in pool.candidates if not changes else ():
        candidate.suspicion = None  # What the script itself lists is right by definition.
    return pool, pool.candidates


def _chosen(study: _Study, launch: Launch, config: Config) -> tuple[Pool, Candidate]:
    """Of the configurations that an autotuner lists, the one that it is expected to pick."""
    pool, own = _own_pool(study, launch, config)
    return pool, best_compiled(pool, own) or own[0]


def _prediction(pool: Pool, chosen: Candidate, anchors: Anchors | None) -> KernelPrediction:
    launch, notes, powers_w, found = pool.launch, pool.doubts(), None, []
    if chosen.estimate and not chosen.rejection:
        powers_w = pool.model.power_w([pool.case(chosen)], pool.gpu)
        if anchors and (found := anchors.find(launch, chosen.config)):
            chosen.estimate = anchored(chosen.estimate, pool.gpu, found, pool.model.reach)
    gpus = tuple(dict.fromkeys(each.gpu.name for each in found))
    if anchors:
        missing = "Not anchored: the results have no time for this kernel with these tensors."
        notes += (f"Anchored on measurements from the {', '.join(gpus)}." if gpus else missing,)
    return KernelPrediction(
        **vars(Prediction.of(chosen)),
        name=launch.kernel,
        signature=launch.signature,
        notes=notes,
        calls=launch.calls,
        power_w=powers_w[0] if powers_w else None,
        anchored_on=gpus,
    )


def _candidate_configs(candidates: File | Sequence[Mapping[str, Setting]], launch: Launch) -> list[Config]:
    settable = launch.settable
    if isinstance(candidates, str | PathLike):
        table = read_table(str(candidates), list(settable))
        names = [name for name in table.columns if name.lower() not in ("status", "time_us", "power_w")]
        launch.check_parameters(names, f"in {candidates}")
        given: Sequence[Config] = [
            {name: table.setting(row, name, settable[name]) for name in names}
            for row in table.rows[: MOST_CANDIDATES + 1]
        ]
    else:
        given, names = candidates, list(dict.fromkeys(name for each in candidates for name in each))
        launch.check_parameters(names, "in the candidates")
    if not 0 < len(given) <= MOST_CANDIDATES:
        raise InputError(f"there must be between 1 and {MOST_CANDIDATES:,} candidates.")
    complete = ({name: each.get(name, settable[name]) for name in names} for each in given)
    return [{name: dict(key)[name] for name in names} for key in sorted(set(map(config_key, complete)))]
