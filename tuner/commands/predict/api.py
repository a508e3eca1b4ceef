"""Predictions for a GPU that need not be present. The script or function runs in a child process."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from collectors.errors import InputError
from collectors.measure import profile as profiler
from collectors.records.config import Setting
from collectors.records.launch import Launch
from surrogate.model.anchor import anchored
from surrogate.model.forecast import Doubt
from tuner.backends.registry import infer_space
from tuner.commands.predict.anchors import Anchors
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
from tuner.inference.script import Total, predict_calls
from tuner.inference.step import step_of
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.prediction import COMPILE_S, allowed, compile_contenders, compile_down_the_ranking, ranked
from tuner.search.proposers import default_proposers
from tuner.store.history import read_results


def predict(
    script: ScriptOrFunction,
    gpu: File,
    *,
    arguments: Sequence[Any] = (),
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
    measured, config = read_results(Path(results)) if results else [], config or {}
    with capture_script(
        script, gpu, arguments, kernel, config, model, operators=not kernel, last_step=step
    ) as captured:
        anchors = Anchors(measured, captured.workers, captured.model) if results else None
        chosen = [captured.chosen(launch, config) for launch in captured.capture.launches if launch.calls]
        kernels = tuple(_prediction(pool, candidate, anchors) for pool, candidate in chosen)
        answer = ScriptAnswer(captured.gpu.name, kernels, captured.capture.warnings)
        answer = answer if kernel else _with_total(answer, captured, chosen)
        return replace(answer, step=step_of(captured.capture, captured.gpu, answer.total)) if step else answer


def _with_total(
    answer: ScriptAnswer, captured: CapturedScript, chosen: Sequence[tuple[CandidatePool, Candidate]]
) -> ScriptAnswer:
    operators, unmodelled = predict_calls(captured.capture, captured.gpu)
    parts = [(op.calls, op.time_us, op.low_us, op.high_us) for op in operators]
    for pool, candidate in chosen:
        if candidate.estimate and not candidate.rejection:
            [forecast] = captured.model.forecast([pool.case(candidate)], captured.gpu, "graph")
            parts.append((pool.launch.calls, forecast.time_us, forecast.low_us, forecast.high_us))
        else:
            unmodelled.append(f"{pool.launch.calls} x {pool.launch.kernel}")
    return replace(answer, operators=tuple(operators), total=Total.of(parts), unmodelled=tuple(unmodelled))


def explain(
    script: ScriptOrFunction,
    gpu: File,
    *,
    arguments: Sequence[Any] = (),
    kernel: str | None = None,
    config: Mapping[str, Setting] | None = None,
    profile: bool = False,
    model: File | None = None,
) -> Answer[Explanation]:
    """Like `predict`, and say what limits each launch and what to change. `profile` runs it on this GPU."""

    def describe(launch: Launch) -> Explanation:
        pool, chosen = captured.chosen(launch, config or {})
        explanation = explained(captured, pool, chosen, _prediction(pool, chosen, None), search=not config)
        measured = profile and explanation.limits_us
        return replace(explanation, counters=profiler.profile(launch, chosen.config) if measured else {})

    if profile:
        profiler.find_profiler()
    with capture_script(script, gpu, arguments, kernel, config or {}, model, vary=True) as captured:
        if profile and (local := captured.workers.machine()).target != captured.gpu.target:
            raise InputError(
                f"--profile measures on this machine, which has {local.gpu_name or 'no GPU'}. "
                f"Run it on a GPU like the {captured.gpu.name}, or drop the flag."
            )
        return captured.answer(describe)


def rank(
    script: ScriptOrFunction,
    gpu: File,
    *,
    arguments: Sequence[Any] = (),
    kernel: str | None = None,
    candidates: CandidateSource | None = None,
    compile_s: float = COMPILE_S,
    model: File | None = None,
) -> Answer[Ranking]:
    """Order configurations, best first: those of a table or a list, or else those of the inferred space."""

    def describe(launch: Launch) -> Ranking:
        if candidates is None:
            pool = captured.predictor.pool(
                launch, infer_space(launch, captured.capture.compiler, captured.gpu, {})
            )
            for proposer in (proposers := default_proposers(seed=0)):
                proposer.start(pool)
            compile_contenders(pool, proposers)
        else:
            configs = candidate_configs(candidates, launch)
            pool = captured.predictor.pool_of_rows(launch, configs)
        compile_down_the_ranking(pool, compile_s)
        compile_contenders(pool, [])
        unchecked = pool.space.unchecked_notes(with_frozen=True)
        predictions = tuple(map(pool.space.launchable, map(Prediction.of, ranked(allowed(pool)))))
        return Ranking(launch.kernel, launch.signature, predictions, (*pool.model_caveats(), *unchecked))

    if candidates is not None:
        check_candidates(candidates)
    with capture_script(script, gpu, arguments, kernel, {}, model, vary=True) as captured:
        return captured.answer(describe)


def check(
    script: ScriptOrFunction, gpu: File, *, arguments: Sequence[Any] = (), kernel: str | None = None
) -> Answer[Ranking]:
    """Compile every configuration that the script lists. One whose status is not `ok` cannot run there."""

    def describe(launch: Launch) -> Ranking:
        pool = captured.predictor.pool_of_script(launch)
        pool.compile(listed := pool.candidates)
        return Ranking(launch.kernel, launch.signature, tuple(map(Prediction.of, ranked(listed))), ())

    with capture_script(script, gpu, arguments, kernel, {}, None) as captured:
        return captured.answer(describe)


def _prediction(pool: CandidatePool, chosen: Candidate, anchors: Anchors | None) -> KernelPrediction:
    launch, notes, powers_w, found = pool.launch, pool.model_caveats(), None, []
    if chosen.estimate and not chosen.rejection:
        powers_w = pool.model.power_w([pool.case(chosen)], pool.gpu)
        if anchors and (found := anchors.find(launch, chosen.config)):
            chosen.estimate = anchored(chosen.estimate, pool.gpu, found, pool.model.reach)
    if chosen.estimate and {*chosen.estimate.widened_by} - {Doubt.GPU} and not found:  # `basis` shows that.
        causes = ", and ".join(doubt.clause for doubt in chosen.estimate.widened_by)
        notes += (f"On the {pool.gpu.name}, the interval is wide because {causes}.",)
    gpus = tuple(dict.fromkeys(anchor.gpu.name for anchor in found))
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
