"""Times `tuner run --budget 50`, and compares its winner with the best of a table.

Needs a GPU. Each script runs with cold caches and no `--space`. The cases are the corpus families in
`FAMILIES`, each at its best-swept shape, and the slowest shape of each script in `--bench`. The winner is
timed again, in turn with its rivals: the table's three fastest rows.
"""

import json
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from benchmarks import ROOT
from benchmarks.command_line import new_parser
from benchmarks.configs import read_table, times_in_turn_us
from benchmarks.processes import cold_run, new_folder, results_folder
from collectors.capture.find_script import find_script
from collectors.dataset.families import CORPUS
from collectors.dataset.rows import read_rows
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu
from tuner.formatting import format_config

FAMILIES = """adam black_scholes cache_scatter causal_attention causal_conv1d conv2d cross_entropy cumsum
group_quantise histogram layer_norm max_pool moe_gemm nbody rms_norm rope router scatter_add selective_scan
swiglu""".split()  # noqa: SIM905
RIVALS = 3


@dataclass
class Case:
    """A script at one shape, with a table of its times."""

    script: Path
    arguments: list[str]
    rows: list[tuple[dict, float]]
    """Each working configuration, with its time in microseconds."""

    @property
    def best_us(self):
        return min(time_us for _, time_us in self.rows)

    def rivals(self):
        fastest = sorted(self.rows, key=lambda row: row[1])[:RIVALS]
        return [config for config, _ in fastest]


def bench_cases(index, gpu_name):
    """Return the slowest case of each script in an index, by the script's name."""
    by_script = defaultdict(list)
    for entry in json.loads(index.read_text()):
        if entry["gpu"] != gpu_name:
            continue
        table = read_table(index.parent / entry["table"])
        rows = [(config, time_us) for config, time_us in table if time_us]
        script = (index.parent / entry["script"]).resolve()
        by_script[script.stem].append(Case(script, entry["args"], rows))
    return {name: max(cases, key=lambda case: case.best_us) for name, cases in by_script.items()}


def corpus_case(family):
    """Return the shape with most rows. The H100's rows serve the H200 too, as the rivals are timed again."""
    files = ROOT.glob(f"datasets/corpus/H100-{family}-*.parquet")
    by_shape = defaultdict(list)
    for row in read_rows(files, without=("workload", "facts", "options")):
        if row.method == "cold" and row.time_us:
            by_shape[row.shape].append((row.config, row.time_us))
    cases = [Case(CORPUS / f"{family}.py", shape.split(), rows) for shape, rows in by_shape.items()]
    return max(cases, key=lambda case: (len(case.rows), case.best_us))


def loss_against_rivals(case, winner, workers, gpu_worker, gpu):
    """Return the share by which the winner is slower than the best of the rivals."""
    configs = [winner, *case.rivals()]
    capture = workers.capture(find_script(case.script, tuple(case.arguments)), gpu, on_gpu=False)
    launch = capture.launches[0]
    [analysis] = capture.compiler.analyse(launch, [{}])
    device = LocalGpu(gpu_worker, launch, analysis.workload)
    capture.compiler.build(launch, [{}, *configs])
    winner_us, *rivals_us = times_in_turn_us(device, configs)
    device.release()
    workers.release()
    return winner_us / min(rivals_us) - 1


def main():
    parser = new_parser(__doc__)
    parser.add_argument("names", nargs="*", help="of families or scripts. The default is all.")
    parser.add_argument("--bench", type=Path, help="a JSON list of `script`, `args`, `gpu` and `table`")
    parser.add_argument("--keep", type=Path, help="a folder for each run's log and JSON")
    options = parser.parse_args()
    walls_s = []
    losses = []
    with WorkerPool() as workers, results_folder(options.keep) as results:
        gpu = load_gpu(workers.machine().gpu_name)
        gpu_worker = GpuWorker(workers.fork_server)
        cases = bench_cases(options.bench, gpu.name) if options.bench else {}
        for name in options.names or [*cases, *FAMILIES]:
            case = cases.get(name) or corpus_case(name)
            done, wall_s = cold_run(case.script, case.arguments, new_folder(results, name))
            done.check_returncode()
            kernel = json.loads(done.stdout)["kernels"][0]
            best = kernel["best"]
            loss = loss_against_rivals(case, best["config"], workers, gpu_worker, gpu)
            walls_s.append(wall_s)
            losses.append(loss)
            print(
                f"{name:17}{wall_s:5.1f} s {kernel['measurements']:3} measured",
                f"{kernel['baseline']['time_us']:7.1f} to {best['time_us']:7.1f} us",
                f"{loss:+6.1%} on the best of {len(case.rows):4} rows  {format_config(best['config'])}",
                flush=True,
            )
    print(f"{gpu.name}: median {statistics.median(walls_s):.1f} s, longest {max(walls_s):.1f} s;", end=" ")
    print(f"{sum(loss <= 0.02 for loss in losses)} of {len(losses)} within 2%, the worst {max(losses):+.1%}")
