"""Takes a rewrite of a kernel through ever more costly stages, so that few need the GPU.

`tuner optimize` lifts one launch out of a script as a module, the extraction. A rewrite is a new version of
that module, and an `Attempt` records its progress. `Funnel.screen` runs the stages that need no GPU:

1. Compile it, and drop it if an earlier attempt has the same binaries.
2. Drop it if it rounds more coarsely than the original, or risks a race that the original does not.
3. Compare its results with the original's in the emulator.
4. Tune it by forecasts. That gives its variants: its text with each promising configuration written in.

`Funnel.measure` then checks and times the variants on the GPU, for the attempts that `selection.py` chooses.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from collectors.errors import RunError, ScriptError, WorkerBug
from collectors.process.worker import WorkerTimeout
from collectors.records.extraction import Extraction, tensor_specs
from collectors.records.outcomes import Status
from hardware_specs import GpuSpec
from surrogate.model.kernel_model import Model
from tuner.rewrite.attempt import ORIGINAL, Attempt, Stage
from tuner.rewrite.forecast import CompiledRewrite
from tuner.rewrite.sandbox import HOST_TIMEOUT_S, RewriteSandbox

_SIGNIFICAND_BITS = {"f64": 53, "f32": 24, "f16": 11, "bf16": 8}
_NARROWEST_BITS = 4
"""The significand of any other type, such as the 8-bit floats."""


@dataclass(frozen=True)
class Baseline:
    """The script's own launch, as it is configured. It is stored in the journal under these field names."""

    variants: tuple[str, ...]
    """The module with each configuration that its autotuner might choose. Once measured, only the fastest."""
    roundings: tuple[str, ...]
    """The floating-point types that it rounds values to."""
    forecast_us: float | None
    floor_us: float
    """Its time at the GPU's peak rates, with the cost of a launch. 0 if that is unknown."""
    bound: str
    """The resource of the GPU that is forecast to limit it."""
    time_us: float | None = None
    """Its measured time."""
    hazards: tuple[str, ...] = ()
    """The kinds of hazard that it has itself, and that a rewrite may therefore have too."""

    @property
    def expected_us(self) -> float | None:
        """The measured time, or else the forecast."""
        return self.time_us or self.forecast_us


class Funnel:
    """The stages for the rewrites of one extraction. Each method returns an updated copy of an attempt."""

    def __init__(
        self,
        sandbox: RewriteSandbox,
        extraction: Extraction,
        gpu: GpuSpec,
        model: Model,
        stored_baseline: Baseline | None,
    ) -> None:
        self._sandbox = sandbox
        self._extraction = extraction
        self._gpu = gpu
        self._model = model
        self.baseline = stored_baseline or self._forecast_baseline()
        sandbox.roundings = self.baseline.roundings

    def screen(self, attempt: Attempt, numbers_by_digest: Mapping[str, int]) -> Attempt:
        """Run the stages that need no GPU. `numbers_by_digest` has the binaries of the sound attempts."""
        try:
            with self._sandbox.captured(attempt.source) as capture:
                if capture.failure or not capture.launches:
                    return _failed(attempt, Stage.COMPILE, capture.failure or "it launches no Triton kernel")
                written = CompiledRewrite.as_written(attempt.source, capture, self._gpu, self._model)
                return self._screen_compiled(attempt, written, numbers_by_digest)
        except ScriptError as error:
            return _failed(attempt, Stage.COMPILE, _cause_of(error))
        except WorkerTimeout:
            return _failed(attempt, Stage.COMPILE, f"its host code ran for over {HOST_TIMEOUT_S:.0f} s")
        except WorkerBug as error:  # A rewrite can make our code fail, with an argument that makes no sense.
            last_line = str(error).strip().rpartition("\n")[2]
            return _failed(attempt, Stage.COMPILE, last_line)

    def measure_baseline(self) -> None:
        """Time the original's variants on the GPU, and keep the fastest as the baseline."""
        variants = self.baseline.variants
        verdict = self._sandbox.check_on_gpu(variants[0], variants)
        if verdict.status != Status.OK:
            raise RunError(
                f"{self._extraction.kernel} does not pass as a rewrite of itself: {verdict.detail}."
            )
        self.baseline = replace(self.baseline, variants=(variants[verdict.variant],), time_us=verdict.time_us)

    def measure(self, attempt: Attempt) -> Attempt:
        """Check and time an attempt's variants on the GPU. The fastest that is right moves to the front."""
        verdict = self._sandbox.check_on_gpu(self.baseline.variants[0], attempt.variants)
        if not (verdict.time_us and verdict.original_us):
            return _failed(attempt, Stage.GPU_CHECK, verdict.detail)
        other_variants = list(attempt.variants)
        fastest = other_variants.pop(verdict.variant)
        return replace(
            attempt,
            stage=Stage.MEASURED,
            variants=(fastest, *other_variants),
            gpu_cases=verdict.cases,
            time_us=verdict.time_us,
            speedup=verdict.original_us / verdict.time_us,
        )

    def _forecast_baseline(self) -> Baseline:
        """Compile and forecast the original module. Raises RunError if it does not work on its own."""
        source = self._extraction.source
        try:
            with self._sandbox.captured(source) as capture:
                original = CompiledRewrite.as_written(source, capture, self._gpu, self._model)
                cause = capture.failure or original.rejection
                if not cause:
                    total = original.total()
                    return Baseline(
                        variants=original.listed_variants(),
                        roundings=original.roundings,
                        forecast_us=total.time_us if total else None,
                        floor_us=original.floor_us(),
                        bound=original.bound,
                        hazards=tuple(original.hazards()),
                    )
        except ScriptError as error:
            cause = _cause_of(error)
        raise RunError(
            f"the launch of {self._extraction.kernel} does not work apart from its script: {cause}. "
            f"See {self._sandbox.file_of(source)}."
        )

    def _screen_compiled(
        self, attempt: Attempt, written: CompiledRewrite, numbers_by_digest: Mapping[str, int]
    ) -> Attempt:
        if written.rejection:
            return _failed(attempt, Stage.COMPILE, written.rejection)
        if written.digest in numbers_by_digest:
            return _duplicate(attempt, numbers_by_digest[written.digest])
        if coarser_type := self._coarser_type(written):
            return _failed(attempt, Stage.CPU_CHECK, f"it lowers the precision to {coarser_type}")
        for kind, hazard in written.hazards().items():
            if kind not in self.baseline.hazards:
                return _failed(attempt, Stage.CPU_CHECK, f"it {hazard}")
        verdict = self._sandbox.check_on_cpu(attempt.source)
        if verdict.status in (Status.WRONG_RESULT, Status.CRASH):
            return _failed(attempt, Stage.CPU_CHECK, verdict.detail)

        best, variants = written.tuned()
        if best.digest in numbers_by_digest:
            return _duplicate(attempt, numbers_by_digest[best.digest])
        if variants[0] != attempt.source and self._sandbox.check_on_cpu(variants[0]).status != Status.OK:
            best = written  # The code is right only as it was written, so it is not tuned.
            variants = written.listed_variants()[:1]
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

    def _coarser_type(self, rewrite: CompiledRewrite) -> str:
        """Name a type that a rewrite rounds to, with fewer digits than any in which the original computes.

        If the rewrite computes an operand of a dot, it may also round to a type that a tensor is stored in.
        """
        allowed_types = [*self.baseline.roundings, "f32"]
        dots = [dot for workload in rewrite.workloads for dot in workload.dots]
        if not all(dot.left.direct and dot.right.direct for dot in dots):
            dtypes = [spec.dtype for spec in tensor_specs(self._extraction.cases[0])]
            allowed_types += [dtype.replace("float", "f") for dtype in dtypes if "float" in dtype]
        fewest_bits = min(map(_significand_bits, allowed_types))
        for name in rewrite.roundings:
            if _significand_bits(name) < fewest_bits:
                return "f16 or tf32" if name == "f16" else name  # Both have the same significand.
        return ""


def _significand_bits(type_name: str) -> int:
    return _SIGNIFICAND_BITS.get(type_name, _NARROWEST_BITS)


def _cause_of(error: ScriptError) -> str:
    """Return why a module failed to run, without its path and without the advice that is meant for users."""
    return f"it {error.args[1]}"


def _failed(attempt: Attempt, stage: Stage, detail: str) -> Attempt:
    """Record a failure. The path of the rewrite's working file means nothing to a reader, so it goes."""
    detail = re.sub(r"\S*rewrite_\w+\.py", "it", detail)
    return replace(attempt, stage=stage, detail=detail, same_as=None)


def _duplicate(attempt: Attempt, twin_number: int) -> Attempt:
    twin = "the original" if twin_number == ORIGINAL else f"rewrite {twin_number}"
    detail = f"it compiles to the same binary as {twin}"
    return replace(attempt, stage=Stage.DUPLICATE, detail=detail, same_as=twin_number)
