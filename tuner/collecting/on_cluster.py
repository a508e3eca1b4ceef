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

from collectors.capture import Workshop
from collectors.dataset import Row
from collectors.devices.cluster import Cluster
from collectors.devices.outpost import Parcel, answered
from collectors.errors import InputError
from collectors.families import Family
from collectors.files.specs import read_gpu
from collectors.files.whole_file import write_whole
from tuner.collecting.collect import collect, earlier_rows, families_of
from tuner.collecting.request import Collected, Request
from tuner.target import DEFAULT_GPU

FAMILIES_PER_PART = 3
"""Enough for a worker to compile one while it measures another, and little to repeat if it dies."""


@dataclass(frozen=True)
class _Part:
    request: Request
    earlier: Sequence[Row]
    parcel: Parcel


def collect_on_cluster(request: Request, address: str, report: Callable[[str], None]) -> Collected:
    deadline = time.monotonic() + request.time_limit_s
    if request.devices:
        raise InputError("--devices picks GPUs of this machine, and --ray a cluster's. Give one of them.")
    families, earlier = families_of(request), earlier_rows(request.out)
    parcel = Parcel.of(_sources(request, families[0]) if request.script else ())
    with closing(Cluster(address, on_gpus=not request.compile_for)) as cluster:
        requests = _divide(request, families, cluster.size)
        report(f"Sweeping {len(requests)} parts on {cluster.size} workers.")

        def parts() -> Iterator[_Part]:
            for at, each in enumerate(requests):
                if (left_s := deadline - time.monotonic()) > 0 or not at:
                    turns = math.ceil((len(requests) - at) / cluster.size)
                    known = [row for row in earlier if row.family in (each.families or [families[0].name])]
                    yield _Part(replace(each, time_limit_s=max(1.0, left_s / turns)), known, parcel)

        results = []
        for result, lines, files in cluster.run_all(_sweep, parts()):
            for name, content in files.items():
                write_whole(request.out / Path(name).name, content, "Free some space, and run it again.")
            for line in lines:
                report(line)
            results.append(result)
    statuses = sum((Counter(each.statuses) for each in results), Counter[str]())
    return Collected(
        str(request.out),
        ", ".join(sorted({each.gpu for each in results})),
        statuses.total(),
        len(earlier),
        dict(statuses),
        len(results) == len(requests) and all(each.complete for each in results),
        tuple(dict.fromkeys(warning for each in results for warning in each.warnings)),
    )


def _sources(request: Request, family: Family) -> Sequence[str]:
    with Workshop() as workshop:
        gpu = read_gpu(request.compile_for or DEFAULT_GPU)
        return workshop.capture(family.shapes[0], gpu, on_gpu=False, kernel=request.kernel).sources


def _divide(request: Request, families: Sequence[Family], workers: int) -> list[Request]:
    """By family, and where there are too few of those, by configuration."""
    shards = max(1, workers // len(families))
    count = max(min(workers, len(families)), len(families) // FAMILIES_PER_PART)
    names = [
        () if request.script else tuple(each.name for each in families[at::count]) for at in range(count)
    ]
    script = request.script if families[0].shapes[0].module else request.script and request.script.resolve()
    return [
        replace(request, script=script, families=own, shard=(at, shards))
        for own in names
        for at in range(shards)
    ]


def _sweep(part: _Part) -> tuple[str, Any]:
    def work() -> tuple[Collected, list[str], dict[str, bytes]]:
        with tempfile.TemporaryDirectory() as folder:
            request, lines = replace(part.request, out=Path(folder, "rows")), list[str]()
            request.out.mkdir()
            if part.parcel.files:
                request = replace(request, script=Path(part.parcel.unpack(folder, str(request.script))))
            result = collect(request, lines.append, part.earlier)
            return result, lines[1:], {each.name: each.read_bytes() for each in request.out.iterdir()}

    return answered(work)
