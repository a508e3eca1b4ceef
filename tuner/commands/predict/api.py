"""`tuner.predict`, `explain`, `rank` and `check`: predictions for a GPU that need not be present.

The commands of the same names call these functions. Each runs the script, or the function, in a child process
on a fake GPU, which captures its launches: the distinct calls of its kernels. Then it forecasts each launch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from collectors.errors import InputError
from collectors.measure import profile as profiler
from collectors.records.config import Setting
from collectors.records.launch import Launch
from surrogate.model.anchor import Anchor, anchored
from surrogate.model.forecast import Doubt
from tuner.commands.predict.anchors import AnchorFinder
from tuner.commands.predict.answers import (
    Answer,
    Explanation,
    KernelPrediction,
    Prediction,
    Ranking,
    ScriptAnswer,
)
from tuner.commands.predict.candidates import CandidateSource, candidate_configs, check_candidates
from tuner.commands.predict.captured_script import CapturedScript, File, ScriptOrFunction, capture_script
from tuner.commands.predict.explanation import explained
from tuner.commands.predict.remembered import remembered
from tuner.inference.script import Total, predict_calls
from tuner.inference.step import step_of
from tuner.search.prediction import COMPILE_S, allowed, compile_contenders, compile_down_the_ranking, ranked
from tuner.search.predictor import PooledCandidate
from tuner.search.proposers import default_proposers
from tuner.store.history import read_results


@remembered(ScriptAnswer, unless="results")
def predict(
    script: ScriptOrFunction,
    gpu: File,
    *,
    arguments: Sequence[object] = (),
    kernel: str | None = None,
    config: Mapping[str, Setting] | None = None,
    results: File | None = None,
    model: File | None = None,
    step: bool = False,
) -> ScriptAnswer:
    """Predict each launch, with any values in `config` replaced, and each of PyTorch's own operators.

    `results` are measurements of the same script, from any GPU, to anchor the prediction on. With `step`,
    only the last training step counts, and the answer has its peak memory and its wasteful sizes.
    """
    if step and kernel:
        raise InputError("--all covers the whole script, and --kernel one kernel. Give one of them.")
    measured = read_results(Path(results)) if results else []
    changes = config or {}
    with capture_script(
        script, gpu, arguments, kernel, changes, model, operators=not kernel, last_step=step
    ) as captured:
        anchor_finder = AnchorFinder(measured, captured.workers, captured.model) if results else None
        launches = [launch for launch in captured.capture.launches if launch.calls]
        picks = captured.side_by_side(lambda launch: captured.chosen(launch, changes), launches)
        answer = ScriptAnswer(
            gpu=captured.gpu.name,
            kernels=tuple(_kernel_prediction(pick, anchor_finder) for pick in picks),
            warnings=captured.capture.warnings,
        )
        if not kernel:
            answer = _with_operators_and_total(answer, captured, picks)
        if step:
            answer = replace(answer, step=step_of(captured.capture, captured.gpu, answer.total))
        return answer


@remembered(Answer[Explanation], unless="profile")
def explain(
    script: ScriptOrFunction,
    gpu: File,
    *,
    arguments: Sequence[object] = (),
    kernel: str | None = None,
    config: Mapping[str, Setting] | None = None,
    profile: bool = False,
    model: File | None = None,
) -> Answer[Explanation]:
    """Predict each launch, and say what limits it and what to change. `profile` also runs it on this GPU."""
    changes = config or {}

    def describe(launch: Launch) -> Explanation:
        pick = captured.chosen(launch, changes)
        prediction = _kernel_prediction(pick, anchor_finder=None)
        explanation = explained(captured, pick, prediction, suggest_config=not changes)
        if profile and explanation.limits_us:
            return replace(explanation, counters=profiler.profile(launch, pick.candidate.config))
        return explanation

    if profile:
        profiler.find_profiler()  # It raises if there is none, before the script has run.
    with capture_script(script, gpu, arguments, kernel, changes, model, vary=True) as captured:
        if profile:
            _check_local_gpu(captured)
        return captured.answer(describe)


@remembered(Answer[Ranking])
def rank(
    script: ScriptOrFunction,
    gpu: File,
    *,
    arguments: Sequence[object] = (),
    kernel: str | None = None,
    candidates: CandidateSource | None = None,
    compile_s: float = COMPILE_S,
    model: File | None = None,
) -> Answer[Ranking]:
    """Order configurations, best first: those of a table or a list, or else those of the inferred space.

    The leading ones are compiled, for about `compile_s` of one core's time, which sharpens their forecasts.
    """

    def describe(launch: Launch) -> Ranking:
        if candidates is None:
            pool = captured.pool_of_inferred_space(launch)
            proposers = default_proposers(seed=0)
            for proposer in proposers:
                proposer.start(pool)
            compile_contenders(pool, proposers)
        else:
            pool = captured.predictor.pool_of_rows(launch, candidate_configs(candidates, launch))
        compile_down_the_ranking(pool, compile_s)
        compile_contenders(pool, proposers=[])
        predictions = [Prediction.of(candidate) for candidate in ranked(allowed(pool))]
        return Ranking(
            name=launch.kernel,
            signature=launch.signature,
            candidates=tuple(pool.space.launchable(prediction) for prediction in predictions),
            notes=(*pool.model_caveats(), *pool.space.unchecked_notes(with_frozen=True)),
        )

    if candidates is not None:
        check_candidates(candidates)
    with capture_script(script, gpu, arguments, kernel, config={}, model=model, vary=True) as captured:
        return captured.answer(describe)


@remembered(Answer[Ranking])
def check(
    script: ScriptOrFunction, gpu: File, *, arguments: Sequence[object] = (), kernel: str | None = None
) -> Answer[Ranking]:
    """Compile every configuration that the script lists. One whose status is not `ok` cannot run there."""
    with capture_script(script, gpu, arguments, kernel, config={}, model=None) as captured:
        return captured.answer(lambda launch: Ranking.of_list(captured.compiled_list(launch)))


def _check_local_gpu(captured: CapturedScript) -> None:
    """Raise InputError unless this machine's GPU has the architecture that is being predicted."""
    machine = captured.workers.machine()
    if machine.target != captured.gpu.target:
        raise InputError(
            f"--profile measures on this machine, which has {machine.gpu_name or 'no GPU'}. "
            f"Run it on a GPU like the {captured.gpu.name}, or drop the flag."
        )


def _with_operators_and_total(
    answer: ScriptAnswer, captured: CapturedScript, picks: Sequence[PooledCandidate]
) -> ScriptAnswer:
    """Add PyTorch's operators, and the sum of all calls as they would follow each other in a graph."""
    operators, unmodelled = predict_calls(captured.capture, captured.gpu)
    parts = [(operator.calls, operator.time_us, operator.low_us, operator.high_us) for operator in operators]
    in_graph = replace(captured.predictor, method="graph")
    for pool, candidate in picks:
        if candidate.estimate and not candidate.rejection:
            [forecast] = in_graph.forecast_cases([pool.case(candidate)])
            parts.append((pool.launch.calls, forecast.time_us, forecast.low_us, forecast.high_us))
        else:
            unmodelled.append(f"{pool.launch.calls} x {pool.launch.kernel}")
    return replace(answer, operators=tuple(operators), total=Total.of(parts), unmodelled=tuple(unmodelled))


def _kernel_prediction(pick: PooledCandidate, anchor_finder: AnchorFinder | None) -> KernelPrediction:
    """Describe one launch's pick. Its anchors are earlier measurements, which correct the forecast."""
    pool, candidate = pick
    forecast = candidate.estimate
    anchors: list[Anchor] = []
    powers_w = None
    if forecast and not candidate.rejection:
        powers_w = pool.model.power_w([pool.case(candidate)], pool.gpu)
        if anchor_finder:
            anchors = anchor_finder.find(pool.launch, candidate.config)
        if anchors:
            forecast = anchored(forecast, pool.gpu, anchors, pool.model.reach)
    anchor_gpus = tuple(dict.fromkeys(anchor.gpu.name for anchor in anchors))

    notes = list(pool.model_caveats())
    # A doubt about the GPU alone needs no note, since the prediction's `basis` shows it.
    if forecast and not anchors and any(doubt != Doubt.GPU for doubt in forecast.widened_by):
        causes = ", and ".join(doubt.clause for doubt in forecast.widened_by)
        notes.append(f"On the {pool.gpu.name}, the interval is wide because {causes}.")
    if anchors:
        notes.append(f"Anchored on measurements from the {', '.join(anchor_gpus)}.")
    elif anchor_finder:
        notes.append("Not anchored: the results have no time for this kernel with these tensors.")
    return KernelPrediction(
        **vars(Prediction.of(replace(candidate, estimate=forecast))),
        name=pool.launch.kernel,
        signature=pool.launch.signature,
        notes=tuple(notes),
        calls=pool.launch.calls,
        power_w=powers_w[0] if powers_w else None,
        anchored_on=anchor_gpus,
    )
