"""Checks a whole implementation with no GPU, and applies the verdict to its forecast."""

from dataclasses import replace

from collectors.capture.languages import uncovered_language
from collectors.records.outcomes import CpuVerdict, Status
from collectors.records.script import Script
from collectors.worker_pool import WorkerPool
from hardware_specs import GpuSpec
from tuner.commands.rank.results import Implementation


def check_script(script: Script, reference: Script, workers: WorkerPool, gpu: GpuSpec) -> CpuVerdict:
    """Emulate a script on the CPU, and compare its results with a reference's."""
    if uncovered_language(script) or uncovered_language(reference):
        return CpuVerdict(detail="its language cannot be emulated")
    return workers.check_on_cpu(script, reference, gpu)


def with_verdict(candidate: Implementation, verdict: CpuVerdict, floor_us: float) -> Implementation:
    """Add a verdict to a forecast. Unless it was checked, a forecast below `floor_us` is flagged."""
    if candidate.status != Status.OK:
        return candidate
    if verdict.status != Status.OK:
        return Implementation(
            candidate.script, verdict.status, verdict.detail, checked=True, check="on the CPU"
        )
    flags = [verdict.flag] if verdict.flag else []
    if verdict.checked:
        check = ", ".join(filter(None, ("on the CPU", verdict.detail)))
    else:
        check = verdict.detail
        flags += too_fast(candidate.time_us, floor_us)
    return replace(candidate, checked=verdict.checked, check=check, flags=tuple(flags))


def too_fast(time_us: float | None, floor_us: float) -> tuple[str, ...]:
    """Return a flag for a time that no honest implementation reaches, or none."""
    if time_us and time_us < floor_us:
        return (f"it is faster than the speed of light, {floor_us:.1f} us",)
    return ()
