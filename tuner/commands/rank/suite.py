"""`tuner suite`: scores a folder of solutions against a folder of problems, both in KernelBench's format."""

import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from collectors.capture.find_script import find_script
from collectors.errors import InputError
from collectors.io.specs import read_gpu
from collectors.isolation.policy import SandboxPolicy, modules_in
from collectors.process.isolated_server import choose_mechanism, isolated_server
from collectors.process.worker import forking_from
from collectors.process.worker_pool import WorkerPool
from collectors.records.outcomes import Status
from tuner.commands.rank.implementations import SPEED_UPS, rank_implementations
from tuner.target import choose_target

MAX_FILES = 5000
MISSING, BAD_PROBLEM = "missing", "bad_problem"


@dataclass(frozen=True)
class ProblemScore:
    problem: str
    status: str
    detail: str = ""
    solution: str | None = None
    """Of several, the best."""
    time_us: float | None = None
    reference_us: float | None = None
    speedup: float | None = None
    speed_of_light_share: float | None = None


@dataclass(frozen=True)
class SuiteScore:
    gpu: str
    mode: str
    problems: tuple[ProblemScore, ...]
    correct: float | None
    """None unless it was measured."""
    fast_p: dict[str, float]
    speed_of_light_share: float | None
    """The geometric mean over the solutions that have one."""
    warnings: tuple[str, ...]


def score_suite(
    problems: Path,
    solutions: Path,
    gpu: str | None,
    model: str | None,
    sandboxed: bool,
    report: Callable[[str], None],
) -> SuiteScore:
    requested, files = read_gpu(gpu) if gpu else None, _python_files(solutions)
    pairs = {
        problem: [file for file in files if _solves(file, problem)] for problem in _python_files(problems)
    }
    if not (paired := set[Path]().union(*pairs.values())):
        raise InputError(
            f"no file in {solutions} matches one in {problems}. Name a solution like its problem."
        )
    mechanism = choose_mechanism(sandboxed)
    code = [*modules_in(problems), *modules_in(solutions), *pairs, *files]
    with (
        TemporaryDirectory() as scratch,
        forking_from(isolated_server(SandboxPolicy.of(Path(scratch), code), mechanism)),
    ):
        with WorkerPool() as workers:
            target = choose_target(workers.machine(), requested, 1, replaying=False)
        report(target.headline)
        measured = target.mode == "measured"
        scores = []
        for problem, candidates in pairs.items():
            score = _score(problem, candidates, gpu or target.gpu.name, measured, model)
            report(f"{score.problem}: {score.status}")
            scores.append(score)
    counted = [score for score in scores if score.status != BAD_PROBLEM] or scores
    shares = [score.speed_of_light_share for score in counted if score.speed_of_light_share]
    return SuiteScore(
        *(target.gpu.name, target.mode, tuple(scores)),
        correct=sum(score.status == Status.OK for score in counted) / len(counted) if measured else None,
        fast_p={str(p): sum((score.speedup or 0) > p for score in counted) / len(counted) for p in SPEED_UPS},
        speed_of_light_share=statistics.geometric_mean(shares) if shares else None,
        warnings=tuple(
            f"{file.name} matches no problem, and is left out." for file in files if file not in paired
        ),
    )


def _python_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give one of problems, and then one of solutions.")
    files = [path for path in folder.iterdir() if path.suffix.lower() == ".py" and path.name[0] not in "._"]
    if not 0 < len(files) <= MAX_FILES:
        raise InputError(f"{folder} has {len(files):,} Python files. Give a folder with 1 to {MAX_FILES:,}.")
    return sorted(files, key=lambda path: (int(_number(path) or 0), path.name))


def _number(problem: Path) -> str:
    return re.split(r"\D", problem.stem)[0]


def _solves(solution: Path, problem: Path) -> bool:
    """By name, or by the problem's number in the name that KernelBench gives a sample."""
    sample = re.search(r"problem_(\d+)_sample", solution.stem)
    return solution.stem.lower() == problem.stem.lower() or bool(sample and sample[1] == _number(problem))


def _score(
    problem: Path, solutions: Sequence[Path], gpu: str, measured: bool, model: str | None
) -> ProblemScore:
    if not solutions:
        return ProblemScore(problem.stem, MISSING, "it has no solution")
    try:
        if not find_script(problem).task:
            raise InputError("it has no `Model` and `get_inputs`")
        ranking = rank_implementations(solutions, gpu, (), problem, len(solutions) * measured, model)
    except InputError as error:
        return ProblemScore(problem.stem, BAD_PROBLEM, str(error))
    best, reference = ranking.implementations[0], ranking.reference
    name, status = Path(best.script).name, "flagged" if best.flags else best.status
    if status != Status.OK or not (best.time_us and reference and reference.time_us):
        return ProblemScore(problem.stem, status, best.detail or "; ".join(best.flags), name)
    share = reference.roofline_us / best.time_us
    return ProblemScore(
        *(problem.stem, status, best.detail, name),
        time_us=best.time_us,
        reference_us=reference.time_us,
        speedup=reference.time_us / best.time_us,
        speed_of_light_share=share or None,
    )
