"""The processes in which rewrites run. They are in a sandbox, with limits on time and memory."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

from collectors.capture.extracted_shapes import elements
from collectors.io.atomic_write import write_atomically
from collectors.io.digests import text_digest
from collectors.io.json_text import to_json
from collectors.isolation.policy import SandboxPolicy
from collectors.process.isolated_server import Mechanism, isolated_server
from collectors.process.requests import LimitMemory
from collectors.process.worker import Worker, WorkerDied, WorkerTimeout, as_failure
from collectors.process.worker_pool import Capture, WorkerPool
from collectors.records.extraction import CallArguments, Extraction, RewriteVerdict
from collectors.records.script import Script
from hardware_specs import GpuSpec
from tuner.rewrite.requests import REWRITE_CHECKER, CheckOnCpu, CheckOnGpu, OpenOriginal

HOST_TIMEOUT_S, CHECK_TIMEOUT_S = 30.0, 120.0
SPARE_MEMORY_BYTES, BYTES_PER_ELEMENT = 8 * 2**30, 16


class Children:
    """Modules are written into `folder`, which the children can read but not change."""

    roundings: tuple[str, ...] = ()
    """The original's, which set the tolerances. The funnel gives them before any check."""

    def __init__(self, extraction: Extraction, gpu: GpuSpec, folder: Path, mechanism: Mechanism) -> None:
        self._extraction, self._gpu, self._folder = extraction, gpu, folder.resolve()
        readable = [self._folder, *map(Path, extraction.imported)]
        policy = SandboxPolicy.of(self._folder / "scratch", readable)
        self._server = isolated_server(policy, mechanism)
        self._server.call(LimitMemory(SPARE_MEMORY_BYTES + BYTES_PER_ELEMENT * elements(extraction.cases[0])))
        write_atomically(self._folder / "extraction.json", to_json(extraction).encode())

    def close(self) -> None:
        self._server.close()

    def file_of(self, source: str) -> str:
        if not (path := self._folder / f"rewrite_{text_digest(source)}.py").exists():
            write_atomically(path, source.encode())
        return str(path)

    @contextmanager
    def captured(self, source: str) -> Iterator[Capture]:
        """Raises ScriptError or WorkerTimeout."""
        workers = WorkerPool(deadline=time.monotonic() + HOST_TIMEOUT_S, fork_server=self._server)
        script = Script(self.file_of(source), extraction_file=str(self._folder / "extraction.json"))
        try:
            capture = workers.capture(script, self._gpu, on_gpu=False, operators=True)
            workers.deadline = math.inf
            yield capture
        finally:
            workers.release()

    @cached_property
    def _original(self) -> tuple[Worker, list[CallArguments]]:
        """The process that holds the original's results on the CPU, and the other shapes for the GPU."""
        host = self._server.fork(REWRITE_CHECKER)
        path = self.file_of(self._extraction.source)
        return host, host.call(OpenOriginal(path, self._extraction, self.roundings, self._gpu))

    def check_on_cpu(self, source: str) -> RewriteVerdict:
        return _verdict(self._original[0], CheckOnCpu(self.file_of(source)))

    def check_on_gpu(self, original: str, variants: Sequence[str]) -> RewriteVerdict:
        request = CheckOnGpu(
            path=self.file_of(original),
            variants=list(map(self.file_of, variants)),
            extraction=self._extraction,
            roundings=self.roundings,
            cases=self._original[1],
        )
        return _verdict(self._server, request)


def _verdict(parent: Worker, request: CheckOnCpu | CheckOnGpu) -> RewriteVerdict:
    with closing(parent.fork(REWRITE_CHECKER)) as worker:
        try:
            return worker.call(request, CHECK_TIMEOUT_S)
        except (WorkerDied, WorkerTimeout) as error:
            failure = as_failure(error)
            return RewriteVerdict(failure.status, failure.detail)
