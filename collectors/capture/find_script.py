"""Turns the path that a user gives into a `Script`, by seeing what kind of program it is."""

import os
import re
from pathlib import Path

from collectors.errors import InputError
from collectors.io.problems import problem_file, read_problem
from collectors.records.script import Script

MAX_SCRIPT_MEGABYTES = 32


def find_script(path: str | Path, arguments: tuple[str, ...] = (), seed: int = 0, task: str = "") -> Script:
    """Return the recipe for running a file, or for `-m NAME`, a module.

    `task` is the file that gives the inputs of a model in KernelBench's format, if the model's own does not.
    Raises InputError for a file that is missing, unreadable or too large.
    """
    if str(path).startswith("-m "):
        return Script(str(path).removeprefix("-m ").strip(), arguments, seed, module=True)
    _check_readable(path)
    if problem := problem_file(Path(path)):
        read_problem(problem, arguments)  # So that a faulty one is refused at once.
        return Script(str(problem.resolve()), arguments, seed, problem=True)
    full_path = str(Path(path).resolve())
    model = None if task else _kernelbench_model(Path(path).read_text("utf-8-sig", "replace"))
    if model:
        return Script(full_path, arguments, seed, task=full_path, model=model)
    return Script(full_path, arguments, seed, task=task)


def lacks_inputs(path: str | Path) -> bool:
    """Return whether a file is a solution in KernelBench's format that only its problem's file can run."""
    text = Path(path).read_text("utf-8-sig", "replace")
    defined = _defined_names(text)
    return "ModelNew" in defined and "get_inputs" not in defined and "__main__" not in text


def _defined_names(text: str) -> set[str]:
    return set(re.findall(r"^(?:class|def) (\w+)", text, re.MULTILINE))


def _check_readable(path: str | Path) -> None:
    if not Path(path).is_file():
        cause = "is a folder" if Path(path).is_dir() else "does not exist"
        raise InputError(f"the script {path} {cause}. Give the path of a Python file that launches a kernel.")
    if Path(path).stat().st_size > MAX_SCRIPT_MEGABYTES * 2**20:
        raise InputError(
            f"{path} is over {MAX_SCRIPT_MEGABYTES} MB, too large for a script. Is it the right file?"
        )
    if not os.access(path, os.R_OK):
        raise InputError(f"the script {path} cannot be read. Check its permissions.")


def _kernelbench_model(text: str) -> str | None:
    """Return the model's class, if a file defines one with its inputs and does not run it itself."""
    defined = _defined_names(text)
    if "get_inputs" not in defined or "__main__" in text:
        return None
    return next((name for name in ("ModelNew", "Model") if name in defined), None)
