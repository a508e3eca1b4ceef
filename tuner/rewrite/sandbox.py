"""The child processes in which rewrites of a kernel run, for `tuner optimize`.

A rewrite is a module that a language model or an agent wrote, so it is not trusted. It never runs in the
command's process. Each capture and each check gets a new fork of one sandboxed server, with limits on time
and memory. The extraction is the original module, lifted out of the user's script.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from collectors.capture.extracted_shapes import element_count
from collectors.io.atomic_write import write_atomically
from collectors.io.digests import text_digest
from collectors.io.json_text import to_json
from collectors.isolation.policy import SandboxPolicy
from collectors.process.isolated_server import Mechanism, isolated_server
from collectors.process.requests import LimitMemory
from collectors.process.worker import Worker, WorkerDied, WorkerTimeout, as_failure
from collectors.records.extraction import CallArguments, Extraction, RewriteVerdict
from collectors.records.script import Script
from collectors.worker_pool import Capture, WorkerPool
from hardware_specs import GpuSpec
from tuner.rewrite.requests import REWRITE_CHECKER, CheckOnCpu, CheckOnGpu, OpenOriginal

HOST_TIMEOUT_S = 30.0
"""The time allowed for a rewrite's Python code while its launches are captured."""
CHECK_TIMEOUT_S = 120.0
SPARE_MEMORY_BYTES = 8 * 2**30
BYTES_PER_ELEMENT = 16
"""A child may use the spare memory, and this much more for each element of the call's tensors."""


@dataclass(frozen=True)
class _OpenedOriginal:
    """The process that has run the original on the CPU. Its forks start with those results."""

    worker: Worker
    gpu_cases: list[CallArguments]
    """The further shapes that it found for checks on the GPU."""


class RewriteSandbox:
    """A sandboxed server for one extraction. Modules go in `folder`, which it can read but not change."""

    def __init__(self, extraction: Extraction, gpu: GpuSpec, folder: Path, mechanism: Mechanism) -> None:
        self.roundings: tuple[str, ...] = ()
        """The types that the original rounds to, which set the tolerances. Set it before any check."""
        self._extraction = extraction
        self._gpu = gpu
        self._folder = folder.resolve()
        self._extraction_file = self._folder / "extraction.json"
        readable_paths = [self._folder, *map(Path, extraction.imported)]
        policy = SandboxPolicy.of(self._folder / "scratch", readable_paths)
        self._server = isolated_server(policy, mechanism)
        memory_bytes = SPARE_MEMORY_BYTES + BYTES_PER_ELEMENT * element_count(extraction.cases[0])
        self._server.call(LimitMemory(memory_bytes))
        write_atomically(self._extraction_file, to_json(extraction).encode())

    def close(self) -> None:
        """End the server."""
        self._server.close()

    def file_of(self, source: str) -> str:
        """Return the path of a file that holds a module, writing the file if it is new."""
        path = self._folder / f"rewrite_{text_digest(source)}.py"
        if not path.exists():
            write_atomically(path, source.encode())
        return str(path)

    @contextmanager
    def captured(self, source: str) -> Iterator[Capture]:
        """Call a module's function with no GPU, for its launches. Raises ScriptError or WorkerTimeout."""
        workers = WorkerPool(deadline=time.monotonic() + HOST_TIMEOUT_S, fork_server=self._server)
        script = Script(self.file_of(source), extraction_file=str(self._extraction_file))
        try:
            capture = workers.capture(script, self._gpu, on_gpu=False, operators=True)
            workers.deadline = math.inf
            yield capture
        finally:
            workers.release()

    def check_on_cpu(self, source: str) -> RewriteVerdict:
        """Compare a module's results with the original's at small shapes, in the emulator."""
        return _ask_new_fork(self._original.worker, CheckOnCpu(self.file_of(source)))

    def check_on_gpu(self, original: str, variants: Sequence[str]) -> RewriteVerdict:
        """Check the variants of one rewrite against the `original` module, and time those that are right."""
        request = CheckOnGpu(
            path=self.file_of(original),
            variants=[self.file_of(variant) for variant in variants],
            extraction=self._extraction,
            roundings=self.roundings,
            cases=self._original.gpu_cases,
        )
        return _ask_new_fork(self._server, request)

    @cached_property
    def _original(self) -> _OpenedOriginal:
        worker = self._server.fork(REWRITE_CHECKER)
        request = OpenOriginal(
            path=self.file_of(self._extraction.source),
            extraction=self._extraction,
            roundings=self.roundings,
            gpu=self._gpu,
        )
        return _OpenedOriginal(worker=worker, gpu_cases=worker.call(request))


def _ask_new_fork(parent: Worker, request: CheckOnCpu | CheckOnGpu) -> RewriteVerdict:
    """Make one check in a process of its own. If that dies or hangs, the verdict says so."""
    with closing(parent.fork(REWRITE_CHECKER)) as worker:
        try:
            return worker.call(request, CHECK_TIMEOUT_S)
        except (WorkerDied, WorkerTimeout) as error:
            failure = as_failure(error)
            return RewriteVerdict(status=failure.status, detail=failure.detail)
