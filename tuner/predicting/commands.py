"""Predictions for a GPU that need not be present. The script is executed, in a child process."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from collectors import profile as profiler
from collectors.errors import InputError
from collectors.launch import Launch, Setting
from perfmodel.advice import advise
from perfmodel.explain import demand_totals, line_costs, speed_of_light_us
from surrogate.anchor import anchored
from tuner.earlier import read_results
from tuner.predicting.anchors import Anchors
from tuner.predicting.answers import Answer, Explanation, KernelPrediction, Prediction, Ranking, ScriptAnswer
from tuner.predicting.candidates import Candidates, candidate_configs, check_candidates
from tuner.predicting.study import File, Study, studied
from tuner.search.inference import infer_space
from tuner.search.pool import Candidate, Pool
from tuner.search.prediction import COMPILE_S, compile_contenders, compile_down_the_ranking, ranked
from tuner.search.proposers import Neighbours, Sampler
from tuner.search.space import space_of_rows
from tuner.sizing.operators import OperatorPrediction
from tuner.sizing.script import Total, predict_calls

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
    with studied(script, gpu, arguments, kernel, config or {}, model, operators=not kernel) as study:
        anchors = Anchors(measured, study.workshop, study.model) if results else None
        chosen = [study.chosen(launch, config or {}) for launch in study.capture.launches]
        known = (
            study.gpu.name,
            tuple(_prediction(*each, anchors) for each in chosen),
            study.capture.warnings,
        )
        return ScriptAnswer(*known) if kernel else ScriptAnswer(*known, *_whole(study, chosen))


def _whole(
    study: Study, chosen: Sequence[tuple[Pool, Candidate]]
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
        pool, chosen = study.chosen(launch, config or {})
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
    with studied(script, gpu, arguments, kernel, config or {}, model) as study:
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
    candidates: Candidates | None = None,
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
            configs = candidate_configs(candidates, launch)
            pool = study.pool(launch, space_of_rows(configs, configs[0]))
            pool.add(configs)
        compile_down_the_ranking(pool, compile_s)
        compile_contenders(pool, [])
        predictions = tuple(pool.space.launchable(Prediction.of(each)) for each in ranked(pool.candidates))
        return Ranking(launch.kernel, launch.signature, predictions, pool.doubts())

    if candidates is not None:
        check_candidates(candidates)
    with studied(script, gpu, arguments, kernel, {}, model) as study:
        return study.answer(work)


def check(
    script: File, gpu: File, *, arguments: Sequence[str] = (), kernel: str | None = None
) -> Answer[Ranking]:
    """Compile every configuration that the script lists. One whose status is not `ok` cannot run there."""

    def work(launch: Launch) -> Ranking:
        pool = study.own_pool(launch, {})
        pool.compile(own := pool.candidates)
        return Ranking(launch.kernel, launch.signature, tuple(map(Prediction.of, ranked(own))), ())

    with studied(script, gpu, arguments, kernel, {}, None) as study:
        return study.answer(work)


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
