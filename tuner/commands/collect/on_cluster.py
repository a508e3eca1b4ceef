"""`tuner collect --ray`: each worker sweeps a part by itself, with its own cores, and sends back the rows."""

import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from collectors.dataset.families import KernelFamily
from collectors.dataset.rows import Row
from collectors.devices.cluster import Cluster
from collectors.devices.ray_worker import FileBundle
from collectors.errors import InputError, answered
from collectors.io.atomic_write import write_atomically
from collectors.io.specs import read_gpu
from collectors.process.worker_pool import WorkerPool
from tuner.commands.collect.collect import collect, existing_rows, families_of
from tuner.commands.collect.request import Collected, CollectRequest
from tuner.target import DEFAULT_GPU

FAMILIES_PER_PART = 3
"""Enough for a worker to compile one family while it measures another, and few to repeat if it dies."""


@dataclass(frozen=True)
class _Part:
    request: CollectRequest
    existing: Sequence[Row]
    bundle: FileBundle


def collect_on_cluster(request: CollectRequest, address: str, report: Callable[[str], None]) -> Collected:
    deadline = time.monotonic() + request.time_limit_s
    if request.devices:
        raise InputError("--devices picks GPUs of this machine, and --ray a cluster's. Give one of them.")
    families, existing = families_of(request), existing_rows(request.out)
    bundle = FileBundle.of(_sources(request, families[0]) if request.script else ())
    with closing(Cluster(address, on_gpus=not request.compile_for)) as cluster:
        requests = _divide(request, families, cluster.size)
        report(f"Sweeping {len(requests)} parts on {cluster.size} workers.")

        def parts() -> Iterator[_Part]:
            for index, part in enumerate(requests):
                if (left_s := deadline - time.monotonic()) > 0 or not index:
                    turns = math.ceil((len(requests) - index) / cluster.size)
                    names = part.families or [families[0].name]
                    known = [row for row in existing if row.family in names]
                    yield _Part(replace(part, time_limit_s=max(1.0, left_s / turns)), known, bundle)

        results = []
        for result, lines, files in cluster.run_all(_sweep, parts()):
            for name, content in files.items():
                write_atomically(request.out / Path(name).name, content, "Free some space, and run it again.")
            for line in lines:
                report(line)
            results.append(result)
    statuses = sum((Counter(result.statuses) for result in results), Counter[str]())
    return Collected(
        str(request.out),
        ", ".join(sorted({result.gpu for result in results})),
        statuses.total(),
        len(existing),
        dict(statuses),
        len(results) == len(requests) and all(result.complete for result in results),
        tuple(dict.fromkeys(warning for result in results for warning in result.warnings)),
    )


def _sources(request: CollectRequest, family: KernelFamily) -> Sequence[str]:
    with WorkerPool() as workers:
        gpu = read_gpu(request.compile_for or DEFAULT_GPU)
        return workers.capture(family.shapes[0], gpu, on_gpu=False, kernel=request.kernel).sources


def _divide(request: CollectRequest, families: Sequence[KernelFamily], workers: int) -> list[CollectRequest]:
    """Split the sweep by family, and also by configuration if there are more workers than families."""
    shards = max(1, workers // len(families))
    count = max(min(workers, len(families)), len(families) // FAMILIES_PER_PART)
    names = [] if request.script else [family.name for family in families]
    script = request.script if families[0].shapes[0].module else request.script and request.script.resolve()
    parts = [replace(request, script=script, families=tuple(names[index::count])) for index in range(count)]
    return [replace(part, shard=(index, shards)) for part in parts for index in range(shards)]


def _sweep(part: _Part) -> tuple[str, Any]:
    def work() -> tuple[Collected, list[str], dict[str, bytes]]:
        with tempfile.TemporaryDirectory() as folder:
            request, lines = replace(part.request, out=Path(folder, "rows")), list[str]()
            request.out.mkdir()
            if part.bundle.files:
                request = replace(request, script=Path(part.bundle.unpack(folder, str(request.script))))
            result = collect(request, lines.append, part.existing, headline=False)
            return result, lines, {path.name: path.read_bytes() for path in request.out.iterdir()}

    return answered(work)
