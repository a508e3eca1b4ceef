"""The datasets behind `tuner train`, `evaluate` and `import`."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from collectors.dataset.families import CORPUS
from collectors.dataset.importers import import_file
from collectors.dataset.importers.cross_compile import add_model_inputs
from collectors.dataset.rows import Row, make_folder, read_rows, write_rows
from collectors.errors import InputError
from collectors.io.specs import read_gpu
from hardware_specs import SpecError
from surrogate.training.samples import Sample, samples_of, why_unused


@dataclass(frozen=True)
class Imported:
    file: str
    source: str
    gpu: str
    rows: int
    with_model_inputs: int
    """The rows that `train` and `evaluate` can use."""


def built_in_dataset() -> Path:
    """The folder of the corpus's rows: beside the corpus in a wheel, and in datasets/ in a checkout."""
    return CORPUS / "rows" if (CORPUS / "rows").is_dir() else CORPUS.parents[1] / "datasets" / "corpus"


def load_samples(
    datasets: Sequence[Path],
    with_corpus: bool,
    specs: Sequence[str],
    report: Callable[[str], None] = lambda message: None,
) -> list[Sample]:
    """`report` is told which times of `datasets` will go unused."""
    paths = {path.resolve(): path for path in [*[built_in_dataset()] * with_corpus, *datasets]}
    gpus, rows = list(map(read_gpu, specs)), list[Row]()
    for path in paths.values():
        rows += (own := read_rows([path]))
        for note in _unused_time_notes(own) if path in datasets else ():
            report(f"{path}: {note}")
    try:
        return samples_of(rows, gpus)
    except SpecError as error:
        raise InputError(
            f"a dataset's GPU has no spec. Pass a file of that name with --gpu. {error}"
        ) from None


def _unused_time_notes(rows: Sequence[Row]) -> list[str]:
    times = sum(bool(row.time_us) for row in rows)
    return [
        f"{count:,} of {times:,} times are not fitted or scored, since they were {reason}."
        for reason, count in Counter(filter(None, map(why_unused, rows))).most_common()
    ]


def import_files(
    files: Sequence[Path], out: Path, gpu: str | None, report: Callable[[str], None]
) -> list[Imported]:
    """Every file is read before any is written. Importing the same rows again replaces them."""
    tables, summaries = [import_file(path, gpu) for path in files], []
    make_folder(out)
    for path, table in zip(files, tables, strict=True):
        first, digest = table[0], hashlib.sha256(repr(table).encode()).hexdigest()[:8]
        rows, name = (
            add_model_inputs(table, report),
            re.sub(r"[^\w-]", "_", f"{first.source}-{first.gpu}")[:100],
        )
        write_rows(out / f"{name}-{digest}.parquet", rows)
        usable = sum(bool(row.workload) for row in rows)
        summaries.append(Imported(str(path), first.source, first.gpu, len(rows), usable))
    return summaries
