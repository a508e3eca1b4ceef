"""Adds the performance model's inputs to imported rows, so that a model can be trained or scored on them.

An imported row has only a shape, a configuration and a time. The model also needs the kernel's workload (from
its IR) and the facts of its compiled binary. Where our corpus of built-in kernels has one that does the same
work, that kernel is compiled for the row's GPU, which need not be present. Only PipeWeave's rows have such a
counterpart.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from collectors.compile.parallel import ParallelCompiler
from collectors.dataset.families import CORPUS
from collectors.dataset.importers import pipeweave
from collectors.dataset.rows import DatasetRow
from collectors.records.config import options_of
from collectors.records.launch import Launch
from collectors.records.script import Script
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu

SCRIPTS_PER_CAPTURE = 64
"""How many runs of the script one child process captures, before it is ended to free its memory."""


def add_model_inputs(rows: Sequence[DatasetRow], report: Callable[[str], None]) -> list[DatasetRow]:
    """Return the rows of one file with the model's inputs added, and tell `report` of the progress.

    Rows with no counterpart in the corpus, or whose script makes no launch, come back unchanged.
    """
    if rows[0].source != "pipeweave":
        return list(rows)
    waiting_rows = _group_by_script(rows)
    scripts = list(waiting_rows)
    gpu = load_gpu(rows[0].gpu)
    finished_rows: list[DatasetRow] = []
    with WorkerPool() as workers:
        for start in range(0, len(scripts), SCRIPTS_PER_CAPTURE):
            batch = scripts[start : start + SCRIPTS_PER_CAPTURE]
            capture = workers.capture_all(batch, gpu, on_gpu=False)
            for launch in capture.launches:
                finished_rows += _with_model_inputs(waiting_rows.pop(launch.script), launch, capture.compiler)
            workers.release()
            report(f"Compiled {len(finished_rows):,} of {len(rows):,} rows for the {gpu.name}.")
    for unchanged_rows in waiting_rows.values():
        finished_rows += unchanged_rows
    return finished_rows


def _group_by_script(rows: Sequence[DatasetRow]) -> dict[Script, list[DatasetRow]]:
    """Group rows by the corpus script, with its arguments, that makes the launch which they measured."""
    rows_by_script = defaultdict(list)
    for row in rows:
        script = Script(path=str(CORPUS / f"{row.family}.py"), arguments=pipeweave.script_arguments(row))
        rows_by_script[script].append(row)
    return rows_by_script


def _with_model_inputs(
    rows: Sequence[DatasetRow], launch: Launch, compiler: ParallelCompiler
) -> list[DatasetRow]:
    """Analyse and compile the configurations of one launch's rows."""
    configs = [row.config for row in rows]
    analyses = compiler.analyse(launch, configs)
    builds = compiler.build(launch, configs)
    return [
        replace(
            row,
            signature=launch.signature,
            options=options_of(row.config),
            workload=analysis.workload,
            facts=build.facts,
        )
        for row, analysis, build in zip(rows, analyses, builds, strict=True)
    ]
