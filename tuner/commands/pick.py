"""`tuner pick`: what serving would launch for each of a script's calls, and why. Nothing is measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.sizes import Sizes
from tuner.backends.registry import backend_of
from tuner.commands.predict.answers import Answer
from tuner.commands.predict.captured_script import CapturedScript, File, capture_script
from tuner.space.space import script_configs
from tuner.store.winners import outdated_notice, read_tuned
from tuner.winners.tuned import Needs, Served, Source, Tuned


@dataclass(frozen=True)
class KernelPick:
    name: str
    signature: str
    calls: int
    sizes: Sizes
    config: Config
    """For the script's own autotuner, the one that it is forecast to choose."""
    source: Source
    reason: str


def pick(
    script: File, gpu: File, arguments: Sequence[str], kernel: str | None, results: Path | None, exact: bool
) -> Answer[KernelPick]:
    stored = read_tuned(results, optional=True)
    marked = tuple(dict.fromkeys(winner.marked for winner in stored.winners if winner.marked))
    with capture_script(script, gpu, arguments, kernel, {}, None, hosts=True, marked=marked) as captured:
        version = captured.workers.machine(probe_gpu=False).triton_version
        tuned = _usable(stored, captured.gpu.name, version, exact)
        answer = captured.answer(lambda launch: _pick(launch, tuned, captured))
    answer = replace(answer, kernels=tuple(_under_hosts(captured.capture.launches, answer.kernels)))
    notes = [] if tuned.winners or tuned.rules else [f"Nothing has been tuned for the {answer.gpu}."]
    if others := {result.triton_version for result in tuned.results} - {version}:
        notes.append(
            f"These results are served only with Triton {', '.join(sorted(others))}. This is {version}."
        )
    notes += filter(None, [outdated_notice(tuned)])
    if not all(result.device_name for result in tuned.results):
        notes.append("Results from a replay count here, but were not checked on a GPU and are never served.")
    return Answer(answer.gpu, answer.kernels, (*answer.warnings, *notes))


def _under_hosts(launches: Sequence[Launch], picks: Sequence[KernelPick]) -> list[KernelPick]:
    """A function that is served other values passes them to its kernels, whose own winners then lapse."""
    pairs = list(zip(launches, picks, strict=True))
    hosts = {
        inner: pick for launch, pick in pairs if pick.source != "script" for inner in launch.details.inner
    }
    result = []
    for launch, pick in pairs:
        if host := hosts.get(launch.call_digest):
            own = script_configs(launch, {})[0]
            config = {name: host.config.get(name, value) for name, value in own.items()}
            pick = replace(pick, config=config, source=host.source, reason=f"`{host.name}` was tuned whole")
        result.append(pick)
    return result


def _usable(stored: Tuned, gpu: str, version: str, exact: bool) -> Tuned:
    """Those for this Triton if there are any. Measured ones come last, and so replace replayed ones."""
    tuned = stored.where(lambda result: result.gpu == gpu)
    if any(result.triton_version == version for result in tuned.results):
        tuned = tuned.where(lambda result: result.triton_version == version)
    winners = sorted(tuned.winners, key=lambda winner: bool(winner.device_name))
    return Tuned(
        tuple(winners), () if exact else tuple(sorted(tuned.rules, key=lambda rule: bool(rule.device_name)))
    )


def _pick(launch: Launch, tuned: Tuned, captured: CapturedScript) -> KernelPick:
    served = tuned.choose(launch.call_digest, launch.family, launch.rule_inputs, Needs(launch.deterministic))
    if (
        served.source == "rule"
        and launch.prunes
        and captured.capture.compiler.pruned(launch, [served.config or {}])[0]
    ):
        served = Served("script", "the script prunes the rule's configuration here")
    if launch.serving_obstacle:
        served = Served("script", launch.serving_obstacle)
    if backend_of(launch).wraps_kernels and any(
        won.site == launch.call_digest and won.time_us == won.baseline_us for won in tuned.winners
    ):
        served = Served("script", "nothing beat the function's own values")
    own = script_configs(launch, {})
    if served.config is None and own[1:]:
        own = [captured.predictor.expected_pick(launch).candidate.config]
    config = {**own[0], **(served.config or {})}
    return KernelPick(
        launch.kernel, launch.signature, launch.calls, launch.sizes, config, served.source, served.reason
    )
