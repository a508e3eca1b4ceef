"""`tuner collect --ray`: divides a sweep among the workers of a Ray cluster.

To sweep is to compile and time a sample of each kernel's configurations into rows of a dataset. A family is a
script with the shapes to run it at. The sweep is cut into parts, by family and then by configuration. A
worker runs an ordinary `collect` for one part, on its own cores and GPU, and sends back the files of rows.
Workers share no folder with this machine, so a user's script travels with each part.
"""

import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from collectors.dataset.families import KernelFamily
from collectors.dataset.rows import DatasetRow
from collectors.devices.cluster import Cluster
from collectors.devices.ray_worker import FileBundle
from collectors.errors import InputError, answered
from collectors.io.atomic_write import write_atomically
from collectors.io.specs import read_gpu
from collectors.worker_pool import WorkerPool
from tuner.commands.collect.collect import collect, existing_rows, families_of
from tuner.commands.collect.request import Collected, CollectRequest
from tuner.target import DEFAULT_GPU

FAMILIES_PER_PART = 3
"""Enough for a worker to compile one family while it measures another, and few to repeat if it dies."""
MIN_PART_S = 1.0


@dataclass(frozen=True)
class _Part:
    """The work that one worker is sent."""

    request: CollectRequest
    existing: Sequence[DatasetRow]
    """The rows that the dataset already has for the part's families."""
    bundle: FileBundle
    """The user's script and the modules that it imports. It is empty for the built-in corpus."""


@dataclass(frozen=True)
class _SweptPart:
    """The reply of one worker."""

    summary: Collected
    progress_lines: list[str]
    files: dict[str, bytes]
    """The new files of the dataset, by name."""


def collect_on_cluster(request: CollectRequest, address: str, report: Callable[[str], None]) -> Collected:
    """Sweep on the cluster at `address`, and save each part's rows here as soon as they arrive."""
    deadline = time.monotonic() + request.time_limit_s
    if request.devices:
        raise InputError("--devices picks GPUs of this machine, and --ray a cluster's. Give one of them.")
    families = families_of(request)
    existing = existing_rows(request.out)
    bundle = FileBundle.of(_source_files(request, families[0]) if request.script else ())
    summaries = []
    with closing(Cluster(address, on_gpus=not request.compile_for)) as cluster:
        parts = []
        for part_request in _divide(request, families, cluster.size):
            family_names = part_request.families or [families[0].name]
            known_rows = [row for row in existing if row.family in family_names]
            parts.append(_Part(request=part_request, existing=known_rows, bundle=bundle))
        report(f"Sweeping {len(parts)} parts on {cluster.size} workers.")
        for swept in cluster.run_all(_sweep_on_worker, _with_time_limits(parts, deadline, cluster.size)):
            for name, content in swept.files.items():
                write_atomically(request.out / Path(name).name, content, "Free some space, and run it again.")
            for line in swept.progress_lines:
                report(line)
            summaries.append(swept.summary)
    return _combine(summaries, request.out, earlier_rows=len(existing), part_count=len(parts))


def _source_files(request: CollectRequest, family: KernelFamily) -> Sequence[str]:
    """Run the user's script here, on a fake GPU, to learn which of the user's files it imports."""
    with WorkerPool() as workers:
        gpu = read_gpu(request.compile_for or DEFAULT_GPU)
        return workers.capture(family.shapes[0], gpu, on_gpu=False, kernel=request.kernel).sources


def _divide(
    request: CollectRequest, families: Sequence[KernelFamily], worker_count: int
) -> list[CollectRequest]:
    """Split the sweep into groups of families, and also into shards if there are workers to spare."""
    group_count = max(min(worker_count, len(families)), len(families) // FAMILIES_PER_PART)
    shard_count = max(1, worker_count // len(families))
    family_names = [] if request.script else [family.name for family in families]
    script = request.script
    if script and not families[0].shapes[0].module:  # `-m MODULE` is no path.
        script = script.resolve()
    requests = []
    for group in range(group_count):
        group_names = tuple(family_names[group::group_count])
        for shard in range(shard_count):
            requests.append(replace(request, script=script, families=group_names, shard=(shard, shard_count)))
    return requests


def _with_time_limits(parts: Sequence[_Part], deadline: float, worker_count: int) -> Iterator[_Part]:
    """Give each part its share of the time that is left at the moment when a worker takes it.

    Once the time is up, parts are skipped. The first never is, so that every run makes progress.
    """
    for index, part in enumerate(parts):
        left_s = deadline - time.monotonic()
        if left_s > 0 or index == 0:
            rounds_left = math.ceil((len(parts) - index) / worker_count)
            time_limit_s = max(MIN_PART_S, left_s / rounds_left)
            yield replace(part, request=replace(part.request, time_limit_s=time_limit_s))


def _combine(summaries: Sequence[Collected], dataset: Path, earlier_rows: int, part_count: int) -> Collected:
    statuses = Counter[str]()
    warnings: list[str] = []
    for summary in summaries:
        statuses.update(summary.statuses)
        warnings.extend(summary.warnings)
    return Collected(
        dataset=str(dataset),
        gpu=", ".join(sorted({summary.gpu for summary in summaries})),
        rows=statuses.total(),
        earlier_rows=earlier_rows,
        statuses=dict(statuses),
        complete=len(summaries) == part_count and all(summary.complete for summary in summaries),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _sweep_on_worker(part: _Part) -> tuple[str, object]:
    """Run on a worker. Pack the result, or the error, in the form that `Cluster.run_all` unpacks."""
    return answered(lambda: _sweep_part(part))


def _sweep_part(part: _Part) -> _SweptPart:
    with tempfile.TemporaryDirectory() as folder:
        request = replace(part.request, out=Path(folder, "rows"))
        request.out.mkdir()
        if part.bundle.files:
            unpacked_script = part.bundle.unpack(folder, str(request.script))
            request = replace(request, script=Path(unpacked_script))
        progress_lines: list[str] = []
        summary = collect(request, progress_lines.append, part.existing, headline=False)
        files = {path.name: path.read_bytes() for path in request.out.iterdir()}
        return _SweptPart(summary=summary, progress_lines=progress_lines, files=files)
