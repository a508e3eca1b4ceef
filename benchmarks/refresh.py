"""Analyse and compile the corpus's stored rows again, after a change to `perfmodel/analysis` or a decoder.

Usage: python benchmarks/refresh.py [FAMILY ...]

Times are kept, so use the Triton that they were taken with. No GPU is needed.
"""

import sys
from collections import defaultdict
from dataclasses import replace

from collectors.dataset.families import corpus
from collectors.dataset.rows import files_of, read_rows, write_rows
from collectors.process.worker_pool import WorkerPool
from hardware_specs import load_gpu
from tuner.commands.collect.datasets import built_in_dataset
from tuner.space.space import tiling_of


def refreshed(rows, family, workers):
    """`rows` are of one family and one GPU."""
    capture = workers.capture_all([*family.shapes, *family.ragged], load_gpu(rows[0].gpu), on_gpu=False)
    by_launch, fresh = defaultdict(list), {}
    for row in rows:
        by_launch[row.kernel, row.shape].append(row)
    for launch in capture.launches:
        own = [row for row in by_launch[launch.kernel, " ".join(launch.script.arguments)] if row.facts]
        analyses = capture.compiler.analyse(launch, [tiling_of(row.config) for row in own])
        builds = capture.compiler.build(launch, [row.config for row in own])
        for row, analysis, build in zip(own, analyses, builds, strict=True):
            fresh[id(row)] = replace(row, workload=analysis.workload, facts=build.facts or row.facts)
    workers.release()
    return fresh


def main():
    families = {family.name: family for family in corpus(sys.argv[1:])}
    with WorkerPool() as workers:
        version = workers.machine(probe_gpu=False).triton_version
        for path in files_of(built_in_dataset()):
            rows, fresh = read_rows([path]), {}
            for name in sorted({row.family for row in rows} & families.keys()):
                own = [row for row in rows if row.family == name and row.triton_version == version]
                fresh |= refreshed(own, families[name], workers) if own else {}
            if fresh:
                write_rows(path, [fresh.get(id(row), row) for row in rows], compression_level=19)
                print(f"{path.name}: {len(fresh)} rows", flush=True)


if __name__ == "__main__":
    main()
