"""Takes a rewrite through the cheap stages, and on request to the GPU."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from collectors.errors import RunError, ScriptError, WorkerBug
from collectors.process.worker import WorkerTimeout
from collectors.records.extraction import Extraction
from collectors.records.outcomes import Status
from hardware_specs import GpuSpec
from surrogate.model.kernel_model import Model
from tuner.rewrite.attempt import ORIGINAL, Attempt, Stage
from tuner.rewrite.children import HOST_TIMEOUT_S, Children
from tuner.rewrite.forecast import Compiled

_SIGNIFICAND_BITS = {"f64": 53, "f32": 24, "f16": 11, "bf16": 8}
_NARROWEST_BITS = 4


@dataclass(frozen=True)
class Baseline:
    """The script's own launch, as it is configured."""

    variants: tuple[str, ...]
    """One for each configuration that its autotuner might choose. Once measured, only the fastest."""
    roundings: tuple[str, ...]
    forecast_us: float | None
    floor_us: float
    bound: str
    time_us: float | None = None
    hazards: tuple[str, ...] = ()
    """The kinds of hazard that it has itself, and that a rewrite may therefore have too."""

    @property
    def expected_us(self) -> float | None:
        return self.time_us or self.forecast_us


class Funnel:
    def __init__(
        self, children: Children, extraction: Extraction, gpu: GpuSpec, model: Model, known: Baseline | None
    ) -> None:
        self._children, self._extraction, self._gpu, self._model = children, extraction, gpu, model
        self.baseline = known or self._baseline()
        children.roundings = self.baseline.roundings

    def _baseline(self) -> Baseline:
        source, kernel = self._extraction.source, self._extraction.kernel
        try:
            with self._children.captured(source) as capture:
                own = Compiled.as_written(source, capture, self._gpu, self._model)
                cause = capture.failure or own.rejection
                if not cause:
                    total = own.total()
                    return Baseline(
                        own.listed_variants(),
                        own.roundings,
                        total.time_us if total else None,
                        own.floor_us(),
                        own.bound,
                        hazards=tuple(own.hazards()),
                    )
        except ScriptError as error:
            cause = f"it {error.args[1]}"
        file = self._children.file_of(source)
        raise RunError(f"the launch of {kernel} does not work apart from its script: {cause}. See {file}.")

    def screen(self, attempt: Attempt, seen: Mapping[str, int]) -> Attempt:
        """All that needs no GPU. `seen` has the digests of the sound attempts so far, with their numbers."""
        try:
            with self._children.captured(attempt.source) as capture:
                if capture.failure or not capture.launches:
                    return _fallen(attempt, Stage.COMPILE, capture.failure or "it launches no Triton kernel")
                return self._screen(
                    attempt, Compiled.as_written(attempt.source, capture, self._gpu, self._model), seen
                )
        except ScriptError as error:
            return _fallen(attempt, Stage.COMPILE, f"it {error.args[1]}")
        except WorkerTimeout:
            return _fallen(attempt, Stage.COMPILE, f"its host code ran for over {HOST_TIMEOUT_S:.0f} s")
        except WorkerBug as error:  # Its code can make ours fail, with an argument that makes no sense.
            return _fallen(attempt, Stage.COMPILE, str(error).strip().rpartition("\n")[2])

    def _screen(self, attempt: Attempt, written: Compiled, seen: Mapping[str, int]) -> Attempt:
        if written.rejection:
            return _fallen(attempt, Stage.COMPILE, written.rejection)
        if written.digest in seen:
            return _duplicate(attempt, seen[written.digest])
        if coarser := self._coarser(written):
            return _fallen(attempt, Stage.CPU_CHECK, f"it lowers the precision to {coarser}")
        for kind, hazard in written.hazards().items():
            if kind not in self.baseline.hazards:
                return _fallen(attempt, Stage.CPU_CHECK, f"it {hazard}")
        if (verdict := self._children.check_on_cpu(attempt.source)).status in (
            Status.WRONG_RESULT,
            Status.CRASH,
        ):
            return _fallen(attempt, Stage.CPU_CHECK, verdict.detail)
        best, variants = written.tuned()
        if best.digest in seen:
            return _duplicate(attempt, seen[best.digest])
        if variants[0] != attempt.source and self._children.check_on_cpu(variants[0]).status != Status.OK:
            best, variants = written, written.listed_variants()[:1]
        total = best.total()
        return replace(
            attempt,
            stage=Stage.FORECAST,
            detail="",
            same_as=None,
            digests=(written.digest, best.digest),
            variants=variants,
            forecast_us=total.time_us if total else None,
            low_us=total.low_us if total else None,
            high_us=total.high_us if total else None,
            bound=best.bound,
            structure=best.structure,
            findings=best.findings(),
            cpu_cases=verdict.cases,
        )

    def _coarser(self, written: Compiled) -> str:
        """A type that it rounds to, with fewer digits than any in which the original computes.

        What it computes for a dot may also be rounded to a type that the tensors are stored in.
        """
        allowed = [*self.baseline.roundings, "f32"]
        if any(not (dot.left.direct and dot.right.direct) for own in written.workloads for dot in own.dots):
            dtypes = (argument.tensor.dtype for argument in self._extraction.cases[0] if argument.tensor)
            allowed += [name.replace("float", "f") for name in dtypes if "float" in name]
        coarser = next((name for name in written.roundings if _bits(name) < min(map(_bits, allowed))), "")
        return "f16 or tf32" if coarser == "f16" else coarser

    def measure_baseline(self) -> None:
        variants = self.baseline.variants
        if (verdict := self._children.check_on_gpu(variants[0], variants)).status != Status.OK:
            raise RunError(
                f"{self._extraction.kernel} does not pass as a rewrite of itself: {verdict.detail}."
            )
        self.baseline = replace(self.baseline, variants=(variants[verdict.variant],), time_us=verdict.time_us)

    def measure(self, attempt: Attempt) -> Attempt:
        verdict = self._children.check_on_gpu(self.baseline.variants[0], attempt.variants)
        if not (verdict.time_us and verdict.original_us):
            return _fallen(attempt, Stage.GPU_CHECK, verdict.detail)
        others = (own for at, own in enumerate(attempt.variants) if at != verdict.variant)
        return replace(
            attempt,
            stage=Stage.MEASURED,
            variants=(attempt.variants[verdict.variant], *others),
            gpu_cases=verdict.cases,
            time_us=verdict.time_us,
            speedup=verdict.original_us / verdict.time_us,
        )


def _bits(name: str) -> int:
    return _SIGNIFICAND_BITS.get(name, _NARROWEST_BITS)


def _fallen(attempt: Attempt, stage: Stage, detail: str) -> Attempt:
    return replace(attempt, stage=stage, detail=re.sub(r"\S*rewrite_\w+\.py", "it", detail), same_as=None)


def _duplicate(attempt: Attempt, number: int) -> Attempt:
    other = "the original" if number == ORIGINAL else f"rewrite {number}"
    return replace(
        attempt, stage=Stage.DUPLICATE, detail=f"it compiles to the same binary as {other}", same_as=number
    )
