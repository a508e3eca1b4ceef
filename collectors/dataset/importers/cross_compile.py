"""Adds the model's inputs to imported rows, by cross-compiling the corpus kernel that does the same work."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from collectors.compile.parallel import ParallelCompiler
from collectors.dataset.families import CORPUS
from collectors.dataset.importers import pipeweave
from collectors.dataset.rows import Row
from collectors.process.worker_pool import WorkerPool
from collectors.records.config import options_of
from collectors.records.launch import Launch
from collectors.records.script import Script
from hardware_specs import load_gpu

SCRIPTS_PER_CAPTURE = 64


def add_model_inputs(rows: Sequence[Row], report: Callable[[str], None]) -> list[Row]:
    """Takes the rows of one file. Those with no counterpart in the corpus come back unchanged."""
    if rows[0].source != "pipeweave":
        return list(rows)
    by_script: dict[Script, list[Row]] = defaultdict(list)
    for row in rows:
        by_script[Script(str(CORPUS / f"{row.family}.py"), pipeweave.arguments(row))].append(row)
    scripts, gpu, done = list(by_script), load_gpu(rows[0].gpu), list[Row]()
    with WorkerPool() as workers:
        for start in range(0, len(scripts), SCRIPTS_PER_CAPTURE):
            batch = scripts[start : start + SCRIPTS_PER_CAPTURE]
            capture = workers.capture_all(batch, gpu, on_gpu=False)
            for launch in capture.launches:
                done += _with_model_inputs(by_script.pop(launch.script), launch, capture.compiler)
            workers.release()
            report(f"Compiled {len(done):,} of {len(rows):,} rows for the {gpu.name}.")
    return [*done, *(row for left in by_script.values() for row in left)]


def _with_model_inputs(rows: Sequence[Row], launch: Launch, compiler: ParallelCompiler) -> list[Row]:
    configs = [row.config for row in rows]
    analyses, builds = compiler.analyse(launch, configs), compiler.build(launch, configs)
    rows = [replace(row, signature=launch.signature, options=options_of(row.config)) for row in rows]
    return [
        replace(row, workload=analysis.workload, facts=build.facts)
        for row, analysis, build in zip(rows, analyses, builds, strict=True)
    ]
