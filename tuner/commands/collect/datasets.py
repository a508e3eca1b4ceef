"""Reads datasets for `tuner train` and `evaluate`, and adds other tools' files to one for `tuner import`.

A dataset is a folder of Parquet files. Each row is one configuration of a kernel on a GPU, with its time. A
sample is a row in the form that the learned model reads. The corpus is the built-in set of kernels, whose
rows ship with the package.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from collectors.dataset.families import CORPUS
from collectors.dataset.importers import import_file
from collectors.dataset.importers.cross_compile import add_model_inputs
from collectors.dataset.rows import DatasetRow, make_folder, read_rows, write_rows
from collectors.errors import InputError
from collectors.io.specs import read_gpu
from hardware_specs import SpecError
from surrogate.training.samples import Sample, samples_of, why_unused

MAX_LABEL_LENGTH = 100
"""The most characters of a file's name that come from an imported file."""


@dataclass(frozen=True)
class Imported:
    """A summary of one imported file."""

    file: str
    source: str
    """The tool that made the file."""
    gpu: str
    rows: int
    with_model_inputs: int
    """The number of rows that `train` and `evaluate` can use."""


def built_in_dataset() -> Path:
    """Return the folder of the corpus's rows: beside the corpus in a wheel, or in datasets/ in a checkout."""
    in_wheel = CORPUS / "rows"
    return in_wheel if in_wheel.is_dir() else CORPUS.parents[1] / "datasets" / "corpus"


def load_samples(
    datasets: Sequence[Path],
    with_corpus: bool,
    specs: Sequence[str],
    report: Callable[[str], None] = lambda message: None,
    with_cuda: bool = False,
) -> list[Sample]:
    """Read the samples of `datasets`, and with `with_corpus`, those of the corpus too.

    `specs` are spec files for any GPUs in the rows that are not built in. `report` is told how many times in
    each of `datasets` will go unused, and why. Only `with_cuda` are the rows of CUDA and HIP kernels read.
    """
    paths = [built_in_dataset(), *datasets] if with_corpus else datasets
    distinct_paths = {path.resolve(): path for path in paths}.values()
    gpus = [read_gpu(spec) for spec in specs]
    all_rows: list[DatasetRow] = []
    for path in distinct_paths:
        rows = read_rows([path])
        all_rows += rows
        if path in datasets:
            for note in _unused_time_notes(rows, with_cuda):
                report(f"{path}: {note}")
    try:
        return samples_of(all_rows, gpus, with_cuda)
    except SpecError as error:
        raise InputError(
            f"a dataset's GPU has no spec. Pass a file of that name with --gpu. {error}"
        ) from None


def _unused_time_notes(rows: Sequence[DatasetRow], with_cuda: bool) -> list[str]:
    timed_count = sum(1 for row in rows if row.time_us)
    reasons = Counter(reason for row in rows if (reason := why_unused(row, with_cuda)))
    return [
        f"{count:,} of {timed_count:,} times are not fitted or scored, since they were {reason}."
        for reason, count in reasons.most_common()
    ]


def import_files(
    files: Sequence[Path], out: Path, gpu: str | None, report: Callable[[str], None]
) -> list[Imported]:
    """Add each file's rows to the dataset `out`. `gpu` overrides the GPU that a file names.

    Every file is read before any is written, so a bad one leaves the dataset as it was.
    """
    tables = [import_file(path, gpu) for path in files]
    make_folder(out)
    summaries = []
    for path, table in zip(files, tables, strict=True):
        file_name = _file_name(table)
        rows = add_model_inputs(table, report)
        write_rows(out / file_name, rows)
        summary = Imported(
            file=str(path),
            source=table[0].source,
            gpu=table[0].gpu,
            rows=len(rows),
            with_model_inputs=sum(1 for row in rows if row.workload),
        )
        summaries.append(summary)
    return summaries


def _file_name(rows: Sequence[DatasetRow]) -> str:
    """Name a file after a digest of its rows, so that importing the same rows again replaces them."""
    label = re.sub(r"[^\w-]", "_", f"{rows[0].source}-{rows[0].gpu}")[:MAX_LABEL_LENGTH]
    digest = hashlib.sha256(repr(rows).encode()).hexdigest()[:8]
    return f"{label}-{digest}.parquet"
