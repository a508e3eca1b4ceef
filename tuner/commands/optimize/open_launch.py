"""Opens one launch of a script for rewriting, for `tuner optimize` and for the agent's tool of that purpose.

The script's costliest launch is lifted out as a module with a launching function, the extraction. A rewrite
is a new version of that module, and an attempt is a rewrite with its outcome. The funnel checks and forecasts
rewrites in a sandbox. The journal stores every attempt, so that a later run on the same launch resumes.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from collectors.errors import InputError
from collectors.io.atomic_write import check_folder
from collectors.io.digests import text_digest
from collectors.io.printable import printable
from collectors.io.specs import read_gpu
from collectors.process.isolated_server import choose_mechanism
from collectors.records.extraction import Extraction
from collectors.records.launch import Launch
from collectors.records.script import Script
from collectors.records.transformations import Transformed
from collectors.source.diff import unified_diff
from collectors.worker_pool import Capture, WorkerPool
from hardware_specs import GpuSpec
from surrogate.model.kernel_model import Model
from surrogate.model.storage import choose_model
from tuner.commands.optimize.tuned_start import stored_transformed, with_hints
from tuner.rewrite.attempt import ORIGINAL, Attempt, Stage
from tuner.rewrite.funnel import Funnel
from tuner.rewrite.journal import FOLDER, FORMAT, Journal
from tuner.rewrite.patch import patched, read_patchable
from tuner.rewrite.replies import Unusable, as_module
from tuner.rewrite.requests import REWRITE_CHECKER, ExtractLaunch
from tuner.rewrite.sandbox import RewriteSandbox
from tuner.search.predictor import Predictor
from tuner.target import Target, choose_target

ORIGINAL_PLAN = "Keep the code, and change its configuration."
HINTS_PLAN = "Give its loops and accesses the hints that tuning found."
_MAX_KERNEL_NAME_LENGTH = 60
"""How much of a kernel's name goes into the name of its folder."""
_INTEGERS_FILE = "integers.npz"
_UNKNOWN_TIME_US = 1.0
"""The time that a launch with no forecast counts as."""


@dataclass(frozen=True)
class OpenedLaunch:
    """A launch whose rewrites can be added, measured and turned into patches. Every change is saved."""

    target: Target
    """The GPU, and whether times are measured on it or only predicted."""
    extraction: Extraction
    content: bytes
    """The file that a patch is for, as it was when the script ran."""
    funnel: Funnel
    journal: Journal
    folder: Path
    """The launch's working folder, which holds the journal."""
    warnings: tuple[str, ...]
    """The warnings from capturing the script."""
    transformed: Transformed | None
    """What `tuner run` has made of the kernel, if it was run."""

    @property
    def attempts(self) -> list[Attempt]:
        """All attempts so far. An attempt's number is its index."""
        return self.journal.attempts

    def add_original(self) -> None:
        """Make the script's own code the first attempt, unless the journal has that already.

        The hints that `tuner run` has found make the second.
        """
        if self.attempts:
            return
        self.add(ORIGINAL_PLAN, self.extraction.source)
        if self.transformed and (source := with_hints(self.extraction, self.transformed)):
            self.add(HINTS_PLAN, source)

    def add(self, plan: str, code: str, parent: int = ORIGINAL, is_repair: bool = False) -> Attempt:
        """Take a new rewrite as far as it goes with no GPU. What `code` lacks is taken from its parent."""
        attempt = Attempt(
            number=len(self.attempts), plan=printable(plan), source="", parent=parent, is_repair=is_repair
        )
        parent_source = self.attempts[parent].source if self.attempts else ""
        try:
            source = as_module(code, parent_source, self.extraction)
        except Unusable as reason:
            return self.keep(replace(attempt, detail=str(reason)))
        return self.keep(self._screened(replace(attempt, source=source)))

    def measure(self, attempt: Attempt) -> Attempt:
        """Check and time an attempt on the GPU.

        If it is wrong, the fault may be in its host code. So the attempts that were dropped for having the
        same binary are screened again.
        """
        measured = self.keep(self.funnel.measure(attempt))
        if not measured.is_sound:
            duplicates = [other for other in self.attempts if other.same_as == measured.number]
            for duplicate in duplicates:
                self.keep(self._screened(duplicate))
        return measured

    def measure_baseline(self) -> None:
        """Time the script's own launch on the GPU, unless the journal has its time."""
        if not self.funnel.baseline.time_us:
            self.funnel.measure_baseline()
            self._save()

    def check_again(self) -> None:
        """Screen anew the rewrites that passed an earlier release's weaker check, and their duplicates."""
        stale = [attempt for attempt in self.attempts if attempt.is_sound or attempt.same_as is not None]
        for attempt in stale:  # All are reset first, so that none is taken for a duplicate of a stale one.
            self.attempts[attempt.number] = Attempt(
                number=attempt.number,
                plan=attempt.plan,
                source=attempt.source,
                parent=attempt.parent,
                is_repair=attempt.is_repair,
            )
        for attempt in stale:
            self.attempts[attempt.number] = self._screened(self.attempts[attempt.number])
        self.journal.format = FORMAT
        self._save()

    def patch(self, attempt: Attempt) -> str:
        """Return the diff that puts a sound attempt, at its best configuration, into the user's file."""
        new_content = patched(self.content, self.extraction, attempt.variants[0])
        return unified_diff(self.extraction.file, self.content, new_content)

    def keep(self, attempt: Attempt) -> Attempt:
        """Store a new or an updated attempt in the journal, and return it as it is stored."""
        attempt = replace(attempt, detail=printable(attempt.detail))
        if attempt.number < len(self.attempts):
            self.attempts[attempt.number] = attempt
        else:
            self.attempts.append(attempt)
        self._save()
        return attempt

    def _save(self) -> None:
        self.journal.baseline = self.funnel.baseline
        self.journal.write(self.folder)

    def _screened(self, attempt: Attempt) -> Attempt:
        """Run the stages that need no GPU. Raises InputError if the script's own code fails them."""
        numbers_by_digest: dict[str, int] = {}
        for other in self.attempts:
            if other.is_sound:
                numbers_by_digest |= dict.fromkeys(other.digests, other.number)
        screened = self.funnel.screen(attempt, numbers_by_digest)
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
) -> Iterator[OpenedLaunch]:
    """Open the launch that is forecast to take most of a script's time, or most of one kernel's."""
    requested_gpu = read_gpu(gpu) if gpu else None
    mechanism = choose_mechanism(sandboxed)
    check_folder(FOLDER, "working folder")
    with WorkerPool() as workers:
        forecast_model = choose_model(model)
        machine = workers.machine()
        target = choose_target(machine, requested_gpu, budget, replaying=False)
        on_gpu = target.mode == "measured"
        with closing(workers.capture(script, target.gpu, on_gpu, kernel)) as capture:
            launch = _costliest(capture, target.gpu, forecast_model)
        extraction, folder = _extract(launch, workers, target.gpu, on_gpu, machine.triton_version)
        journal = Journal.read(folder)
        content = read_patchable(extraction.file)
        with closing(RewriteSandbox(extraction, target.gpu, folder, mechanism)) as sandbox:
            is_current = journal.format == FORMAT
            stored_baseline = journal.baseline if is_current else None
            opened = OpenedLaunch(
                target=target,
                extraction=extraction,
                content=content,
                funnel=Funnel(sandbox, extraction, target.gpu, forecast_model, stored_baseline),
                journal=journal,
                folder=folder,
                warnings=capture.warnings,
                transformed=stored_transformed(launch, target.gpu),
            )
            if not is_current:
                opened.check_again()
            yield opened


def _costliest(capture: Capture, gpu: GpuSpec, model: Model) -> Launch:
    """Return the launch whose calls are forecast to take longest in all, of those that can be rewritten."""
    launches = [
        launch for launch in capture.launches if launch.details.caller and not launch.serving_obstacle
    ]
    if not launches:
        raise InputError(
            "the script has no launch of the form `kernel[grid](...)`, so there is nothing to rewrite."
        )
    if len(launches) == 1:
        return launches[0]
    predictor = Predictor(capture.compiler, gpu, model)

    def total_us(launch: Launch) -> float:
        forecast = predictor.expected_pick(launch).candidate.estimate
        return launch.calls * (forecast.time_us if forecast else _UNKNOWN_TIME_US)

    return max(launches, key=total_us)


def _extract(
    launch: Launch, workers: WorkerPool, gpu: GpuSpec, on_gpu: bool, triton_version: str
) -> tuple[Extraction, Path]:
    """Lift a launch out of its script in a child process, and return it with its working folder.

    The folder is named by all that the journal's results depend on, so the same launch finds it again.
    """
    with (
        tempfile.TemporaryDirectory() as temporary_folder,
        closing(workers.fork_server.fork(REWRITE_CHECKER)) as worker,
    ):
        request = ExtractLaunch(
            launch=launch, gpu=gpu, on_gpu=on_gpu, contents_file=f"{temporary_folder}/{_INTEGERS_FILE}"
        )
        extraction = worker.call(request)
        identity = repr((extraction.source, extraction.cases, gpu.name, triton_version))
        folder = FOLDER / f"{launch.kernel[:_MAX_KERNEL_NAME_LENGTH]}-{text_digest(identity)}"
        folder.mkdir(parents=True, exist_ok=True)
        contents_file = shutil.move(extraction.contents_file, folder.resolve() / _INTEGERS_FILE)
    return replace(extraction, contents_file=str(contents_file)), folder
