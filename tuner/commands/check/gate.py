"""Runs `tuner check`: captures a script on each fake GPU, compiles what it lists, and gives a verdict.

The gate fails on an incomplete run, and on a configuration that does not compile or fit. With a baseline it
also fails on a predicted slowdown, on new spills and on a launch that no longer happens, and it lets through
what did not fit in the baseline either. Saving a baseline accepts a list of which only a part fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.errors import InputError, ScriptError
from collectors.io.atomic_write import check_writable
from collectors.io.specs import read_gpu
from collectors.process.standby import standby_fork_server
from collectors.records.completeness import Interruption
from collectors.records.script import Script
from collectors.worker_pool import WorkerPool, only_kernel
from hardware_specs import GpuSpec
from surrogate.model.kernel_model import Model
from surrogate.model.ratio import MAX_SLOWDOWN_PCT
from surrogate.model.storage import choose_model, model_files
from tuner.commands.check.baseline import Baseline, Snapshot, read_baseline, save_baseline
from tuner.commands.check.judge import Judge
from tuner.commands.check.snapshots import snapshot_of
from tuner.commands.check.verdict import Comparison, Failure, FailureKind, Verdict
from tuner.commands.doctor import tuner_version
from tuner.commands.predict.answers import Answer, Ranking
from tuner.commands.predict.captured_script import CapturedScript
from tuner.commands.remembering import Question, recall_or_compute


@dataclass(frozen=True)
class GateRequest:
    """The options of `tuner check`."""

    script: Path
    gpus: Sequence[str]
    arguments: tuple[str, ...] = ()
    kernel: str | None = None
    save: Path | None = None
    baseline: Path | None = None
    max_slowdown_pct: float = MAX_SLOWDOWN_PCT
    model: str | None = None


@dataclass(frozen=True)
class Inspection:
    """The findings of one run of the script, for one GPU."""

    answer: Answer[Ranking]
    snapshots: tuple[Snapshot, ...] = ()
    interruptions: tuple[Interruption, ...] = ()


def run_gate(request: GateRequest) -> Verdict:
    """Judge a script, and save a baseline if one is asked for and the run is complete."""
    if request.save and request.baseline:
        raise InputError("--save writes a baseline, and --baseline compares with one. Give one of them.")
    script = find_script(request.script, request.arguments)
    gpus = {gpu.name: gpu for gpu in map(read_gpu, request.gpus)}
    model = choose_model(request.model)
    baseline = (
        _read_fitting_baseline(request.baseline, list(gpus), request.kernel) if request.baseline else None
    )
    if request.save:
        check_writable(request.save, "--save")

    expects_launches = bool(baseline)

    def inspect_all() -> tuple[str, dict[str, Inspection]]:
        with WorkerPool(fork_server=standby_fork_server()) as workers:
            triton_version = workers.machine(probe_gpu=False).triton_version
            return triton_version, {
                name: inspect(workers, script, gpu, model, request.kernel, expects_launches)
                for name, gpu in gpus.items()
            }

    # Only the inspections are remembered. They are judged anew, against the baseline as it now is.
    options = (gpus, request.kernel, request.model, expects_launches)
    question = Question("gate", script, options, model_files(request.model))
    triton_version, inspections = recall_or_compute(question, tuple[str, dict[str, Inspection]], inspect_all)
    present = Baseline(
        tuner_version=tuner_version(),
        triton_version=triton_version,
        only_kernel=request.kernel,
        gpus={name: inspection.snapshots for name, inspection in inspections.items()},
    )

    failures: list[Failure] = []
    comparisons: list[Comparison] = []
    notes = _version_notes(baseline, present) if baseline else []
    for name, inspection in inspections.items():
        judge = Judge(gpus[name], model, request.max_slowdown_pct)
        if baseline:
            judge.judge_against(
                baseline.gpus[name], inspection.snapshots, baseline.triton_version == triton_version
            )
        else:
            judge.judge_alone(inspection.snapshots, accepts_unfit=bool(request.save))
        for interruption in inspection.interruptions:
            failures.append(Failure(FailureKind.INCOMPLETE, name, interruption.cause, test=interruption.test))
        failures += judge.failures
        comparisons += judge.comparisons
        notes += judge.notes
    verdict = Verdict(
        answers=tuple(inspection.answer for inspection in inspections.values()),
        failures=tuple(failures),
        comparisons=tuple(comparisons),
        notes=tuple(dict.fromkeys(notes)),
    )
    if request.save and verdict.is_complete:
        save_baseline(request.save, present)
    return verdict


def inspect(
    workers: WorkerPool,
    script: Script,
    gpu: GpuSpec,
    model: Model,
    kernel: str | None = None,
    expects_launches: bool = False,
) -> Inspection:
    """Run a script on a fake GPU, and compile every configuration that it lists.

    A script with no launch is bad input, unless a baseline `expects_launches`. Then those are missing.
    """
    try:
        capture = workers.capture(replace(script, gated=True), gpu, on_gpu=False)
    except ScriptError as error:
        if not expects_launches:
            raise
        _, cause, _ = error.args
        return Inspection(Answer(gpu.name, (), ()), interruptions=(Interruption(f"the script {cause}"),))
    completeness = capture.completeness
    if not (expects_launches or completeness.interruptions):
        capture = only_kernel(capture, kernel)
        if not capture.launches:
            raise InputError(f"{script.path} launches no Triton kernel, so there is nothing to check.")

    captured = CapturedScript(workers=workers, capture=capture, gpu=gpu, model=model)
    launches = [launch for launch in capture.launches if kernel in (None, launch.kernel)]
    pools = capture.compiler.turns.map(captured.compiled_list, launches)
    capture.close()
    return Inspection(
        answer=Answer(gpu.name, tuple(map(Ranking.of_list, pools)), capture.warnings),
        snapshots=tuple(
            snapshot_of(pool, completeness.tests_by_call.get(pool.launch.call_digest, "")) for pool in pools
        ),
        interruptions=completeness.interruptions,
    )


def _read_fitting_baseline(path: Path, gpu_names: Sequence[str], kernel: str | None) -> Baseline:
    """Read a baseline, and keep the launches of `kernel`. Raises InputError if it covers too little."""
    baseline = read_baseline(path)
    for name in gpu_names:
        if name not in baseline.gpus:
            saved_names = ", ".join(baseline.gpus) or "no GPU"
            raise InputError(f"{path} has {saved_names}, and not the {name}. Save it again with this --gpu.")
    if baseline.only_kernel not in (None, kernel):
        raise InputError(f"{path} was saved with --kernel {baseline.only_kernel}. Give that here too.")
    kept = {
        name: tuple(launch for launch in baseline.gpus[name] if kernel in (None, launch.kernel))
        for name in gpu_names
    }
    if not any(kept.values()):
        wanted = f"launch of {kernel}" if kernel else "launch"
        raise InputError(f"{path} has no {wanted}. Save it again with the options that you give here.")
    return replace(baseline, gpus=kept)


def _version_notes(baseline: Baseline, present: Baseline) -> list[str]:
    versions_by_name = {
        "Triton": (baseline.triton_version, present.triton_version),
        "tuner": (baseline.tuner_version, present.tuner_version),
    }
    return [
        f"The baseline was saved with {name} {saved}, and this is {installed}. That alone may cause a "
        "difference. To judge only your edit, save the baseline again with this version."
        for name, (saved, installed) in versions_by_name.items()
        if saved != installed
    ]
