"""Scores the gate of `tuner check --baseline` on edits to real kernels, whose times were measured.

`--measure FILE` times every original and every edit on this machine's GPU. Without it, no GPU is needed: the
gate judges each edit against its original, and its verdicts are compared with the measured file. Use the
Triton that the file was measured with. The aim is to catch 90% of the edits that are 15% slower or more, and
to fail at most 5% of those within 3%.
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.command_line import new_parser
from benchmarks.edits.versions import CASES, write_versions
from collectors.capture.find_script import find_script
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu
from surrogate.model.ratio import MAX_SLOWDOWN_PCT, TimeRatio
from surrogate.model.storage import shipped_model
from tuner.commands.check.gate import inspect
from tuner.commands.check.judge import Judge
from tuner.formatting import format_ratio

MEASURED = Path(__file__).with_name("measured-H100.json")
HARMFUL_RATIO = 1.15
HARMLESS_CHANGE = 0.03


@dataclass(frozen=True)
class JudgedEdit:
    name: str
    measured_ratio: float
    predicted: TimeRatio | None
    failures: tuple[str, ...]
    """The kinds of the gate's failures."""

    def __str__(self):
        predicted = format_ratio(self.predicted) if self.predicted else "-"
        verdict = ", ".join(self.failures) or "passes"
        return f"{self.name:56}{self.measured_ratio:7.2f}x  {predicted:26}{verdict}"


def measured_us(version, records):
    """Return a version's time, or None with a message if the file has none for its present text."""
    record = records.get(version.name, {})
    if record.get("digest") == version.digest and "time_us" in record:
        return record["time_us"]
    print(f"{version.name} is left out: {record.get('error', 'it was not measured as it is now')}")
    return None


def judge_case(versions, records, workers, gpu):
    """Yield the gate's verdict on each measured edit of one case."""
    model = shipped_model()
    original, *edits = versions
    original_us = measured_us(original, records)
    if not original_us:
        return
    baseline = inspect(workers, find_script(original.path), gpu, model)
    for edit in edits:
        edit_us = measured_us(edit, records)
        if not edit_us:
            continue
        inspection = inspect(workers, find_script(edit.path), gpu, model, expects_launches=True)
        judge = Judge(gpu, model, MAX_SLOWDOWN_PCT)
        judge.judge_against(baseline.snapshots, inspection.snapshots, is_same_triton=True)
        failures = [failure.kind for failure in judge.failures]
        if inspection.interruptions:
            failures.append("incomplete")
        predicted = judge.comparisons[0].ratio if judge.comparisons else None
        yield JudgedEdit(edit.name, edit_us / original_us, predicted, tuple(failures))


def print_scores(edits):
    groups = {
        "15% slower or more": [edit for edit in edits if edit.measured_ratio >= HARMFUL_RATIO],
        "within 3%": [edit for edit in edits if abs(edit.measured_ratio - 1) <= HARMLESS_CHANGE],
        "over 3% faster": [edit for edit in edits if edit.measured_ratio < 1 - HARMLESS_CHANGE],
        "in between": [edit for edit in edits if 1 + HARMLESS_CHANGE < edit.measured_ratio < HARMFUL_RATIO],
    }
    print()
    for label, group in groups.items():
        failed = sum(bool(edit.failures) for edit in group)
        as_slower = sum("slower" in edit.failures for edit in group)
        print(f"{label}: the gate fails {failed} of {len(group)}, and calls {as_slower} slower.")
    changed = [edit for edit in edits if edit.predicted and edit.predicted.low < edit.predicted.high]
    covered = sum(edit.predicted.low <= edit.measured_ratio <= edit.predicted.high for edit in changed)
    print(f"The 90% interval holds for {covered} of the {len(changed)} edits that change the binary.")


def score(cases, path):
    if not path.is_file():
        raise SystemExit(f"{path} does not exist. Write it on a GPU, with --measure.")
    document = json.loads(path.read_text())
    gpu = load_gpu(document["device"])
    edits = []
    with WorkerPool() as workers:
        triton_version = workers.machine(probe_gpu=False).triton_version
        print(f"Measured on the {gpu.name} with Triton {document['triton']}. Judged with {triton_version}.")
        print(f"{'edit':55}{'measured':>9}  {'predicted':26}verdict")
        for versions in cases:
            for edit in judge_case(versions, document["versions"], workers, gpu):
                print(edit, flush=True)
                edits.append(edit)
    print_scores(edits)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--measure", type=Path, metavar="FILE", help="time the edits, and write this file")
    parser.add_argument(
        "--measured", type=Path, metavar="FILE", default=MEASURED, help="the times to score on"
    )
    parser.add_argument("--cases", type=Path, metavar="FOLDER", default=CASES)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cases = write_versions(options.cases, Path(folder))
        if options.measure:
            from benchmarks.edits.measure import measure  # It imports torch.

            measure(cases, options.measure)
        else:
            score(cases, options.measured)
