"""Analyses a dataset's rows again, after a change to the analysis or to a decoder.

Each row holds a time, with the workload and the compiler's facts that the model reads. The times are kept and
the files are rewritten in place, so use the libraries that the times were taken with. Rows of another version
of Triton are left alone. No GPU is needed.
"""

from dataclasses import replace
from pathlib import Path

from benchmarks.command_line import new_parser
from collectors.dataset.families import corpus
from collectors.dataset.rows import files_of, read_rows, write_rows
from collectors.worker_pool import WorkerPool
from fitting import cuda_sweep, library_sweep
from hardware_specs import load_gpu
from tuner.commands.collect.datasets import built_in_dataset
from tuner.space.space import tiling_of


def refreshed(rows, family, workers, compile_again):
    """Return new versions of one family's rows on one GPU, by the `id` of the old ones.

    A row whose launch the family no longer makes is left out.
    """
    capture = workers.capture_all([*family.shapes, *family.ragged], load_gpu(rows[0].gpu), on_gpu=False)
    launches = {}
    for launch in capture.launches:
        launches[launch.kernel, " ".join(launch.script.arguments), launch.signature] = launch
    matches = []
    for row in rows:
        if launch := launches.get((row.kernel, row.shape, row.signature)):
            matches.append((launch, row))
    analyses = capture.compiler.analyse_each([(launch, tiling_of(row.config)) for launch, row in matches])
    new_rows = {}
    for (launch, row), analysis in zip(matches, analyses, strict=True):
        facts = row.facts
        if compile_again and facts:
            [build] = capture.compiler.build(launch, [row.config])
            facts = build.facts or facts
        new_rows[id(row)] = replace(row, workload=analysis.workload, facts=facts)
    workers.release()
    return new_rows


def refresh_file(path, families, triton_version, workers, compile_again):
    rows = read_rows([path])
    new_rows = {}
    for family in families:
        stale = [row for row in rows if row.family == family.name and row.triton_version == triton_version]
        if stale:
            new_rows |= refreshed(stale, family, workers, compile_again)
    if new_rows:
        write_rows(path, [new_rows.get(id(row), row) for row in rows], compression_level=19)
        print(f"{path.name}: {len(new_rows)} of {len(rows)} rows", flush=True)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("names", nargs="*", help="of the families. The default is all.")
    parser.add_argument("--compile", action="store_true", help="also read the binaries again")
    parser.add_argument("--dataset", type=Path, default=built_in_dataset(), help="its folder")
    options = parser.parse_args()
    families = list(corpus())
    for part in library_sweep.PARTS:
        families += library_sweep.families(part)
    for part in cuda_sweep.SOURCES:
        families += cuda_sweep.families(part)
    if options.names:
        families = [family for family in families if family.name in options.names]
    with WorkerPool() as workers:
        triton_version = workers.machine(probe_gpu=False).triton_version
        for path in files_of(options.dataset):
            refresh_file(path, families, triton_version, workers, options.compile)
