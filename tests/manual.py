"""Runs the commands that the manual shows, and writes their real output into it.

A `console` block of a page holds commands, each after `$ `, and what each one printed. A command that is
meant to fail ends with `# exits with N`. A block that opens with "```console gpu" needs a GPU.

Usage: python -m tests.manual PAGE...
Blocks for a GPU are recorded only on a machine that has one, and the others only on a machine that has none.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?ms)^```console(?P<gpu> gpu)?\n(?P<body>.*?)^```$")
STEP = re.compile(r"(?ms)^\$ (?P<command>.*?(?<!\\))\n(?P<output>.*?)(?=^\$ |\Z)")


@dataclass
class Step:
    """One command of a page, with the output that the page shows."""

    command: str
    output: str

    @property
    def status(self):
        stated = re.search(r"# exits with (\d+)$", self.command)
        return int(stated[1]) if stated else 0


def steps_of(block):
    return [Step(**step.groupdict()) for step in STEP.finditer(block["body"])]


class Terminal:
    """A shell of 80 columns, in a folder that holds a copy of the examples as a clone does."""

    def __init__(self, folder, hide_gpu):
        shutil.copytree(ROOT / "examples", folder / "examples")
        self.clone = folder.resolve()
        self.folder = self.clone
        # A page may run pytest, which must not take itself for a part of the test run around it.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        self.environment = inherited | {
            "COLUMNS": "80",
            "PYTHONUNBUFFERED": "1",
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        }
        if hide_gpu:
            self.environment |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}

    def skip(self, block):
        """Run nothing of a block but its changes of folder, on which later blocks depend."""
        for step in steps_of(block):
            if step.command.startswith("cd "):
                self.run(step)

    def run(self, step):
        """Run a step, check its exit status, and return all that it printed."""
        if step.command.startswith("cd "):
            self.folder = (self.folder / step.command.removeprefix("cd ")).resolve()
            return ""
        done = subprocess.run(
            ["bash", "-c", step.command],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == step.status, f"$ {step.command}\n{done.stdout}"
        output = done.stdout.replace(str(self.clone), "~/tuner").strip("\n")
        return f"{output}\n" if output else ""


def record(page, has_gpu):
    """Replace the outputs in the blocks of a page that this machine can run."""
    with tempfile.TemporaryDirectory() as folder:
        terminal = Terminal(Path(folder), hide_gpu=False)

        def recorded(block):
            if bool(block["gpu"]) != has_gpu:
                terminal.skip(block)
                return block[0]
            body = "".join(f"$ {step.command}\n{terminal.run(step)}" for step in steps_of(block))
            return block[0].replace(block["body"], body)

        page.write_text(BLOCK.sub(recorded, page.read_text()))


if __name__ == "__main__":
    import torch

    for name in sys.argv[1:]:
        record(Path(name), torch.cuda.is_available())
