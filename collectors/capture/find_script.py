"""Turns the path that a user gives into a `Script`."""

import os
import re
from pathlib import Path

from collectors.errors import InputError
from collectors.io.problems import problem_file, read_problem
from collectors.records.script import Script

MAX_SCRIPT_BYTES = 32 * 2**20


def find_script(path: str | Path, arguments: tuple[str, ...] = (), seed: int = 0, task: str = "") -> Script:
    """`-m NAME` stands for a module. `task` gives the inputs for a file in KernelBench's format.

    Raises InputError for a file that is missing, unreadable or too large.
    """
    if str(path).startswith("-m "):
        return Script(str(path).removeprefix("-m ").strip(), arguments, seed, module=True)
    if not Path(path).is_file():
        cause = "is a folder" if Path(path).is_dir() else "does not exist"
        raise InputError(f"the script {path} {cause}. Give the path of a Python file that launches a kernel.")
    if Path(path).stat().st_size > MAX_SCRIPT_BYTES:
        raise InputError(
            f"{path} is over {MAX_SCRIPT_BYTES >> 20} MB, too large for a script. Is it the right file?"
        )
    if not os.access(path, os.R_OK):
        raise InputError(f"the script {path} cannot be read. Check its permissions.")
    if problem := problem_file(Path(path)):
        read_problem(problem, arguments)  # So that a faulty one is refused at once.
        return Script(str(problem.resolve()), arguments, seed, problem=True)
    whole, text = str(Path(path).resolve()), Path(path).read_text("utf-8-sig", "replace")
    defined = set(re.findall(r"^(?:class|def) (\w+)", text, re.MULTILINE))
    if not task and {"ModelNew", "Model"} & defined and "get_inputs" in defined and "__main__" not in text:
        return Script(
            whole, arguments, seed, task=whole, model="ModelNew" if "ModelNew" in defined else "Model"
        )
    return Script(whole, arguments, seed, task=task)
