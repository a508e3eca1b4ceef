"""`tuner pick`: what serving would launch for each of a script's calls, and why. Nothing is measured.

The script is captured on a fake GPU, and each launch is put to `Tuned.choose`, as a live call is when served.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.io.json_text import to_json
from collectors.io.specs import read_gpu
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.served import Served, Source
from collectors.records.sizes import Sizes
from tuner.commands.predict.answers import Answer
from tuner.commands.predict.captured_script import CapturedScript, File, capture_script
from tuner.commands.remembering import Question, recall_or_compute
from tuner.space.space import script_configs
from tuner.store.winners import outdated_notice, read_tuned
from tuner.winners.tuned import Needs, Tuned


@dataclass(frozen=True)
class KernelPick:
    """The configuration that one distinct launch would run in."""

    name: str
    signature: str
    calls: int
    sizes: Sizes
    config: Config
    """For the script's own autotuner, the configuration that it is forecast to choose."""
    source: Source
    reason: str
    transformations: Config
    """The changes that serving makes to the kernel's code."""


def pick(
    script: File, gpu: File, arguments: Sequence[str], kernel: str | None, results: Path | None, exact: bool
) -> Answer[KernelPick]:
    """Say what each launch would be served from `results`. With `exact`, rules are not used."""
    stored = read_tuned(results, optional=True)
    options = (read_gpu(str(gpu)), kernel, to_json(stored), exact)
    question = Question("pick", find_script(str(script), tuple(arguments)), options)
    compute = partial(_pick_from, stored, script, gpu, arguments, kernel, exact)
    return recall_or_compute(question, Answer[KernelPick], compute)


def _pick_from(
    stored: Tuned, script: File, gpu: File, arguments: Sequence[str], kernel: str | None, exact: bool
) -> Answer[KernelPick]:
    marked = tuple(dict.fromkeys(winner.marked for winner in stored.winners if winner.marked))
    with capture_script(script, gpu, arguments, kernel, {}, None, hosts=True, marked=marked) as captured:
        version = captured.workers.machine(probe_gpu=False).triton_version
        tuned = _results_for(stored.without_rules() if exact else stored, captured.gpu.name, version)
        choices = _choices(captured, tuned)
        answer = captured.answer(lambda launch: _as_pick(launch, choices[launch.call_digest], captured))
    return Answer(answer.gpu, answer.kernels, (*answer.warnings, *_notes(tuned, answer.gpu, version)))


def _results_for(stored: Tuned, gpu: str, version: str) -> Tuned:
    """Return a GPU's results, for this Triton if it has any. Measured ones come last, and so beat replays."""
    tuned = stored.where(lambda result: result.gpu == gpu)
    if any(result.triton_version == version for result in tuned.results):
        tuned = tuned.where(lambda result: result.triton_version == version)
    replayed = tuned.where(lambda result: not result.device_name)
    measured = tuned.where(lambda result: result.device_name)
    return Tuned(replayed.winners + measured.winners, replayed.rules + measured.rules)


def _choices(captured: CapturedScript, tuned: Tuned) -> dict[str, Served]:
    """Return what is served to each launch, by its call digest.

    A host function that is served other values passes them to its kernels, whose own winners then lapse.
    """
    launches = captured.capture.launches
    choices = {launch.call_digest: _choose(launch, tuned, captured) for launch in launches}
    for host in launches:
        served = choices[host.call_digest]
        if served.config is None or served.config.items() <= host.constants.items():
            continue
        for launch in launches:
            if launch.call_digest in host.details.inner:
                values = {name: value for name, value in served.config.items() if name in launch.settable}
                choices[launch.call_digest] = Served(
                    served.source, f"`{host.kernel}` was tuned whole", values
                )
    return choices


def _choose(launch: Launch, tuned: Tuned, captured: CapturedScript) -> Served:
    def is_pruned(config: Config) -> bool:
        return captured.capture.compiler.pruned(launch, [config])[0]

    return tuned.choose(launch.identity, Needs(launch.deterministic), is_pruned)


def _as_pick(launch: Launch, served: Served, captured: CapturedScript) -> KernelPick:
    script_choice, *other_listed = script_configs(launch, {})
    if served.config is None and other_listed:
        script_choice = captured.predictor.expected_pick(launch).candidate.config
    return KernelPick(
        name=launch.kernel,
        signature=launch.signature,
        calls=launch.calls,
        sizes=launch.sizes,
        config={**script_choice, **(served.config or {})},
        source=served.source,
        reason=served.reason,
        transformations=served.transformations,
    )


def _notes(tuned: Tuned, gpu: str, version: str) -> list[str]:
    """Return sentences on the results that count here, but that serving would not use."""
    notes = []
    if not tuned.results:
        notes.append(f"Nothing has been tuned for the {gpu}.")
    other_versions = sorted({result.triton_version for result in tuned.results} - {version})
    if other_versions:
        notes.append(
            f"These results are served only with Triton {', '.join(other_versions)}. This is {version}."
        )
    if notice := outdated_notice(tuned):
        notes.append(notice)
    if not all(result.device_name for result in tuned.results):
        notes.append("Results from a replay count here, but were not checked on a GPU and are never served.")
    return notes
