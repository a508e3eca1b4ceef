"""Analyse and compile the corpus's stored rows again, after a change to `perfmodel/analysis` or a decoder.

Usage: python benchmarks/refresh.py [FAMILY ...]

Times are kept, so use the Triton that they were taken with. No GPU is needed.
"""

import sys
from collections import defaultdict
from dataclasses import replace

from collectors.capture import Workshop
from collectors.dataset import files_of, read_rows, write_rows
from collectors.families import corpus
from hardware_specs import load_gpu
from tuner.collecting.datasets import built_in_dataset
from tuner.search.space import tiling_of


def refreshed(rows, family, workshop):
    """`rows` are of one family and one GPU."""
    capture = workshop.capture_all([*family.shapes, *family.ragged], load_gpu(rows[0].gpu), on_gpu=False)
    by_launch, fresh = defaultdict(list), {}
    for row in rows:
        by_launch[row.kernel, row.shape].append(row)
    for launch in capture.launches:
        own = [row for row in by_launch[launch.kernel, " ".join(launch.script.arguments)] if row.facts]
        analyses = capture.compiler.analyse(launch, [tiling_of(row.config) for row in own])
        builds = capture.compiler.build(launch, [row.config for row in own])
        for row, analysis, build in zip(own, analyses, builds, strict=True):
            fresh[id(row)] = replace(row, workload=analysis.workload, facts=build.facts or row.facts)
    workshop.release()
    return fresh


def main():
    families = {each.name: each for each in corpus(sys.argv[1:])}
    with Workshop() as workshop:
        version = workshop.machine(probe_gpu=False).triton_version
        for path in files_of(built_in_dataset()):
            rows, fresh = read_rows([path]), {}
            for name in sorted({row.family for row in rows} & families.keys()):
                own = [row for row in rows if row.family == name and row.triton_version == version]
                fresh |= refreshed(own, families[name], workshop) if own else {}
            if fresh:
                write_rows(path, [fresh.get(id(row), row) for row in rows], compression_level=19)
                print(f"{path.name}: {len(fresh)} rows", flush=True)


if __name__ == "__main__":
    main()
