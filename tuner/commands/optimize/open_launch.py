"""One launch of a script, opened for rewriting: its extraction, its funnel and its journal."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from collectors.errors import InputError
from collectors.io.atomic_write import check_folder
from collectors.io.digests import text_digest
from collectors.io.printable import printable
from collectors.io.specs import read_gpu
from collectors.process.isolated_server import choose_mechanism
from collectors.process.worker_pool import Capture, WorkerPool
from collectors.records.extraction import Extraction
from collectors.records.launch import Launch
from collectors.records.script import Script
from hardware_specs import GpuSpec
from surrogate.model.kernel_model import Model
from surrogate.model.storage import choose_model
from tuner.export.patch import unified_diff
from tuner.rewrite.attempt import ORIGINAL, Attempt, Stage
from tuner.rewrite.children import Children
from tuner.rewrite.funnel import Funnel
from tuner.rewrite.journal import FOLDER, FORMAT, Journal
from tuner.rewrite.patch import patched, read_patchable
from tuner.rewrite.replies import Unusable, as_module
from tuner.rewrite.requests import REWRITE_CHECKER, ExtractLaunch
from tuner.search.predictor import Predictor
from tuner.target import Target, choose_target

RETUNED = "Keep the code, and change its configuration."


@dataclass(frozen=True)
class OpenLaunch:
    target: Target
    extraction: Extraction
    content: bytes
    """The file that the patch is for, as it was when it ran."""
    funnel: Funnel
    journal: Journal
    folder: Path
    warnings: tuple[str, ...]

    @property
    def attempts(self) -> list[Attempt]:
        return self.journal.attempts

    def add_original(self) -> None:
        """Its own code is the first attempt, unless the journal has that already."""
        if not self.attempts:
            self.add(RETUNED, self.extraction.source)

    def add(self, plan: str, code: str, parent: int = ORIGINAL, is_repair: bool = False) -> Attempt:
        """Take a rewrite as far as it goes with no GPU."""
        attempt = Attempt(len(self.attempts), printable(plan), "", parent, is_repair)
        fallback = self.attempts[parent].source if self.attempts else ""
        try:
            attempt = self._screened(replace(attempt, source=as_module(code, fallback, self.extraction)))
        except Unusable as reason:
            attempt = replace(attempt, detail=str(reason))
        return self.keep(attempt)

    def measure(self, attempt: Attempt) -> Attempt:
        """If it is wrong, the fault may be in its host code, so those with the same binary get their turn."""
        attempt = self.keep(self.funnel.measure(attempt))
        for twin in [own for own in self.attempts if own.same_as == attempt.number and not attempt.is_sound]:
            self.keep(self._screened(twin))
        return attempt

    def check_again(self) -> None:
        """Take the rewrites that an earlier release passed through the funnel anew."""
        stale = [attempt for attempt in self.attempts if attempt.is_sound or attempt.same_as is not None]
        for attempt in stale:
            self.attempts[attempt.number] = Attempt(
                attempt.number, attempt.plan, attempt.source, attempt.parent, attempt.is_repair
            )
        for attempt in stale:
            self.attempts[attempt.number] = self._screened(self.attempts[attempt.number])
        self.journal.format = FORMAT
        self.save()

    def measure_baseline(self) -> None:
        if not self.funnel.baseline.time_us:
            self.funnel.measure_baseline()
            self.save()

    def patch(self, attempt: Attempt) -> str:
        new = patched(self.content, self.extraction, attempt.variants[0])
        return unified_diff(self.extraction.file, self.content, new)

    def keep(self, attempt: Attempt) -> Attempt:
        attempt = replace(attempt, detail=printable(attempt.detail))
        self.attempts[attempt.number : attempt.number + 1] = [attempt]
        self.save()
        return attempt

    def save(self) -> None:
        self.journal.baseline = self.funnel.baseline
        self.journal.write(self.folder)

    def _screened(self, attempt: Attempt) -> Attempt:
        seen = {digest: own.number for own in self.attempts if own.is_sound for digest in own.digests}
        screened = self.funnel.screen(attempt, seen)
        if attempt.number == ORIGINAL and screened.stage != Stage.FORECAST:
            raise InputError(
                f"{self.extraction.kernel} does not pass as a rewrite of itself: {screened.detail}."
            )
        return screened


@contextmanager
def open_launch(
    script: Script,
    kernel: str | None,
    gpu: str | None,
    budget: int,
    sandboxed: bool,
    model: str | None = None,
) -> Iterator[OpenLaunch]:
    """The launch that is forecast to take most of the script's time, or of that kernel's."""
    requested = read_gpu(gpu) if gpu else None
    mechanism = choose_mechanism(sandboxed)
    check_folder(FOLDER, "working folder")
    with ExitStack() as stack:
        workers, chosen = stack.enter_context(WorkerPool()), choose_model(model)
        machine = workers.machine()
        target = choose_target(machine, requested, budget, replaying=False)
        on_gpu = target.mode == "measured"
        with closing(workers.capture(script, target.gpu, on_gpu, kernel)) as capture:
            launch = _costliest(capture, target.gpu, chosen)
        with (
            tempfile.TemporaryDirectory() as temporary,
            closing(workers.fork_server.fork(REWRITE_CHECKER)) as worker,
        ):
            extraction = worker.call(ExtractLaunch(launch, target.gpu, on_gpu, f"{temporary}/integers.npz"))
            identity = extraction.source, extraction.cases, target.gpu.name, machine.triton_version
            (folder := FOLDER / f"{launch.kernel[:60]}-{text_digest(repr(identity))}").mkdir(
                parents=True, exist_ok=True
            )
            moved = shutil.move(extraction.contents_file, folder.resolve() / "integers.npz")
        extraction, journal = replace(extraction, contents_file=str(moved)), Journal.read(folder)
        content = read_patchable(extraction.file)
        children = stack.enter_context(closing(Children(extraction, target.gpu, folder, mechanism)))
        is_current = journal.format == FORMAT
        funnel = Funnel(children, extraction, target.gpu, chosen, journal.baseline if is_current else None)
        opened = OpenLaunch(target, extraction, content, funnel, journal, folder, capture.warnings)
        if not is_current:
            opened.check_again()
        yield opened


def _costliest(capture: Capture, gpu: GpuSpec, model: Model) -> Launch:
    def total_us(launch: Launch) -> float:
        forecast = Predictor(capture.compiler, gpu, model).expected_pick(launch).candidate.estimate
        return launch.calls * (forecast.time_us if forecast else 1.0)

    if not (
        written := [
            launch for launch in capture.launches if launch.details.caller and not launch.serving_obstacle
        ]
    ):
        raise InputError(
            "the script has no launch of the form `kernel[grid](...)`, so there is nothing to rewrite."
        )
    return max(written, key=total_us) if written[1:] else written[0]
