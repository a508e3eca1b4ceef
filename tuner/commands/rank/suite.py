"""`tuner suite`: scores a folder of solutions against a folder of problems, both in KernelBench's format.

A problem is a Python file with a PyTorch `Model` and its inputs. A solution is a file with a `ModelNew` that
should compute the same, faster. Each problem's solutions are ranked with the problem as their reference, and
the best gives the problem's score. With a GPU they are checked and measured, and without one only forecast.
Solutions are untrusted, so each runs in a sandbox of its own.
"""

import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.errors import InputError
from collectors.io.specs import read_gpu
from collectors.isolation.policy import modules_in
from collectors.process.isolated_server import choose_mechanism
from collectors.records.outcomes import Status
from tuner.commands.rank.implementations import ImplementationRanker, RankRequest, shares_faster
from tuner.commands.rank.results import ImplementationRanking
from tuner.commands.rank.sandboxes import Sandboxes, open_sandboxes
from tuner.target import Target, choose_target

MAX_FILES = 5000
MISSING = "missing"
"""The status of a problem that has no solution."""
BAD_PROBLEM = "bad_problem"
"""The status of a problem that cannot itself be run. It is left out of the totals."""
FLAGGED = "flagged"
"""The status of a problem whose best solution has a time that is too short to be honest."""


@dataclass(frozen=True)
class ProblemScore:
    """The outcome of one problem's best solution."""

    problem: str
    status: str
    """A `Status` such as `ok` or `wrong_result`, or one of the three above."""
    detail: str = ""
    solution: str | None = None
    """The name of the best solution's file."""
    time_us: float | None = None
    reference_us: float | None = None
    """The time of the problem's own model."""
    speedup: float | None = None
    speed_of_light_share: float | None = None
    """The time that the problem needs at the GPU's peak rates, over the solution's time."""


@dataclass(frozen=True)
class SuiteScore:
    """The outcome of a whole suite. As JSON, it is the output of `--json`."""

    gpu: str
    mode: str
    """`measured` or `predicted`."""
    problems: tuple[ProblemScore, ...]
    correct: float | None
    """The share of problems with a right solution, or None if nothing was measured."""
    fast_p: dict[str, float]
    """For each p, the share of problems that are solved over p times as fast as by their own model."""
    speed_of_light_share: float | None
    """The geometric mean over the problems that have one."""
    warnings: tuple[str, ...]


def score_suite(
    problems: Path,
    solutions: Path,
    gpu: str | None,
    model: str | None,
    sandboxed: bool,
    report: Callable[[str], None],
) -> SuiteScore:
    """Score every problem, and pass each line of progress to `report`. `gpu` defaults to this machine's."""
    requested_gpu = read_gpu(gpu) if gpu else None
    solution_files = _python_files(solutions)
    solutions_by_problem = {}
    for problem in _python_files(problems):
        solutions_by_problem[problem] = [file for file in solution_files if _solves(file, problem)]
    matched_files = set[Path]().union(*solutions_by_problem.values())
    if not matched_files:
        raise InputError(
            f"no file in {solutions} matches one in {problems}. Name a solution like its problem."
        )
    mechanism = choose_mechanism(sandboxed)
    readable = [*modules_in(problems), *modules_in(solutions), *solutions_by_problem, *solution_files]
    scores = []
    with open_sandboxes(readable, mechanism) as sandboxes:
        with sandboxes.workers_for("") as workers:  # The GPU that counts is the one that a sandbox can see.
            target = choose_target(workers.machine(), requested_gpu, budget=1, replaying=False)
        report(target.headline)
        for problem, candidates in solutions_by_problem.items():
            score = _score_problem(problem, candidates, target, model, sandboxes)
            report(f"{score.problem}: {score.status}")
            scores.append(score)
    unmatched_files = [file for file in solution_files if file not in matched_files]
    return _summarise(scores, target, unmatched_files)


def _python_files(folder: Path) -> list[Path]:
    """List a folder's Python files by their leading number, without the hidden and the private ones."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give one of problems, and then one of solutions.")
    files = [
        path
        for path in folder.iterdir()
        if path.suffix.lower() == ".py" and not path.name.startswith((".", "_"))
    ]
    if not 0 < len(files) <= MAX_FILES:
        raise InputError(f"{folder} has {len(files):,} Python files. Give a folder with 1 to {MAX_FILES:,}.")
    return sorted(files, key=lambda path: (int(_leading_digits(path) or 0), path.name))


def _leading_digits(file: Path) -> str:
    """Return `12` for `12_Matmul.py`, and nothing for a name that starts with no digit."""
    return re.split(r"\D", file.stem)[0]


def _solves(solution: Path, problem: Path) -> bool:
    """Match by name, or by the number in KernelBench's name for a sample: `..._problem_12_sample_0_...`."""
    if solution.stem.lower() == problem.stem.lower():
        return True
    sample = re.search(r"problem_(\d+)_sample", solution.stem)
    return sample is not None and sample[1] == _leading_digits(problem)


def _score_problem(
    problem: Path, solutions: Sequence[Path], target: Target, model: str | None, sandboxes: Sandboxes
) -> ProblemScore:
    if not solutions:
        return ProblemScore(problem.stem, MISSING, "it has no solution")
    budget = len(solutions) if target.mode == "measured" else 0
    request = RankRequest(paths=solutions, gpu=target.gpu, reference=problem, budget=budget, model=model)
    try:
        if not find_script(problem).task:
            return ProblemScore(problem.stem, BAD_PROBLEM, "it has no `Model` and `get_inputs`")
        ranking = ImplementationRanker(request).rank(sandboxes.workers_for)
    except InputError as error:
        return ProblemScore(problem.stem, BAD_PROBLEM, str(error))
    return _score_of_best(problem.stem, ranking)


def _score_of_best(problem_name: str, ranking: ImplementationRanking) -> ProblemScore:
    best = ranking.implementations[0]
    reference = ranking.reference
    file_name = Path(best.script).name
    status = FLAGGED if best.flags else best.status
    if status != Status.OK or not (best.time_us and reference and reference.time_us):
        detail = best.detail or "; ".join(best.flags)
        return ProblemScore(problem=problem_name, status=status, detail=detail, solution=file_name)
    return ProblemScore(
        problem=problem_name,
        status=status,
        detail=best.detail if best.checked else f"not checked: {best.check}",
        solution=file_name,
        time_us=best.time_us,
        reference_us=reference.time_us,
        speedup=reference.time_us / best.time_us,
        speed_of_light_share=reference.roofline_us / best.time_us if reference.roofline_us else None,
    )


def _summarise(scores: Sequence[ProblemScore], target: Target, unmatched_files: Sequence[Path]) -> SuiteScore:
    counted = [score for score in scores if score.status != BAD_PROBLEM] or scores
    correct_count = sum(score.status == Status.OK for score in counted)
    speed_ups = [score.speedup for score in counted if score.speedup]
    shares = [score.speed_of_light_share for score in counted if score.speed_of_light_share]
    return SuiteScore(
        gpu=target.gpu.name,
        mode=target.mode,
        problems=tuple(scores),
        correct=correct_count / len(counted) if target.mode == "measured" else None,
        fast_p=shares_faster(speed_ups, len(counted)),
        speed_of_light_share=statistics.geometric_mean(shares) if shares else None,
        warnings=tuple(f"{file.name} matches no problem, and is left out." for file in unmatched_files),
    )
