"""The recipe for running a user's program in a child process."""

from dataclasses import dataclass

from collectors.records.marks import MarkedFunction


@dataclass(frozen=True)
class Script:
    """A program that makes launches. `collectors.capture.script.run_script` runs it.

    By default `path` is a Python file. At most one of `module`, `task`, `call_folder`, `problem` and
    `extraction_file` is set, to say that the program is of another kind.
    """

    path: str
    arguments: tuple[str, ...] = ()
    seed: int = 0
    """Seeds Python's, numpy's and torch's generators, so that each run makes the same launches."""
    module: bool = False
    """Whether `path` is a module's name, to be run as `python -m` does."""
    task: str = ""
    """For a file in KernelBench's format, the file that has `get_inputs`. The model is called once."""
    model: str = "ModelNew"
    """The name of that model's class."""
    marked: tuple[MarkedFunction, ...] = ()
    """The host functions that are made to ask for their block sizes."""
    call_folder: str = ""
    """The folder of a saved call of a function, which runs in place of a script. `path` is its name."""
    last_step: bool = False
    """Whether only the program's last training step is counted."""
    gated: bool = False
    """Whether the capture must tell if the program made all its launches, as `tuner check` needs."""
    problem: bool = False
    """Whether `path` is the problem file of a CUDA or HIP kernel. `arguments` then change its sizes."""
    extraction_file: str = ""
    """If `path` is a rewrite of a launch, the JSON file of its `Extraction`. The rewrite is called once."""
