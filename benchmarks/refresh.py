"""Analyses stored rows again after a change to the analysis, or compiles them after one to a decoder.

Usage: python benchmarks/refresh.py [--compile] [--dataset FOLDER] [FAMILY ...]

Times are kept, so use the Triton and the libraries that they were taken with. No GPU is needed.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from benchmarks.libraries import sweep
from collectors.dataset.families import corpus
from collectors.dataset.rows import files_of, read_rows, write_rows
from collectors.process.worker_pool import WorkerPool
from hardware_specs import load_gpu
from tuner.commands.collect.datasets import built_in_dataset
from tuner.space.space import tiling_of


def refreshed(rows, family, workers, compiling):
    """`rows` are of one family and one GPU."""
    capture = workers.capture_all([*family.shapes, *family.ragged], load_gpu(rows[0].gpu), on_gpu=False)
    launches = {(own.kernel, " ".join(own.script.arguments), own.signature): own for own in capture.launches}
    pairs = [
        (launches[key], row) for row in rows if (key := (row.kernel, row.shape, row.signature)) in launches
    ]
    analyses = capture.compiler.analyse_each([(launch, tiling_of(row.config)) for launch, row in pairs])
    fresh = {}
    for (launch, row), analysis in zip(pairs, analyses, strict=True):
        facts = compiling and row.facts and capture.compiler.build(launch, [row.config])[0].facts
        fresh[id(row)] = replace(row, workload=analysis.workload, facts=facts or row.facts)
    workers.release()
    return fresh


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--dataset", type=Path, default=built_in_dataset())
    options = parser.parse_args()
    known = (*corpus(), *sweep.families("training"), *sweep.families("sealed"))
    families = {family.name: family for family in known if family.name in (options.names or [family.name])}
    with WorkerPool() as workers:
        version = workers.machine(probe_gpu=False).triton_version
        for path in files_of(options.dataset):
            rows, fresh = read_rows([path]), {}
            for name in sorted({row.family for row in rows} & families.keys()):
                if own := [row for row in rows if row.family == name and row.triton_version == version]:
                    fresh |= refreshed(own, families[name], workers, options.compile)
            if fresh:
                write_rows(path, [fresh.get(id(row), row) for row in rows], compression_level=19)
                print(f"{path.name}: {len(fresh)} of {len(rows)} rows", flush=True)


if __name__ == "__main__":
    main()
