"""Runs `tuner` and scripts as a user would: in a process, a folder and a compile cache of their own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path


def python_command(*arguments):
    return [sys.executable, *map(str, arguments)]


def tuner_command(*arguments):
    """Return the command line of `tuner ARGUMENTS`. With `-P`, no file in its folder can hide a module."""
    return python_command("-P", "-m", "tuner", *arguments)


def tuner_json(verb, *arguments, **process_options):
    """Run `tuner VERB --json ARGUMENTS`, and return what it prints. Raises CalledProcessError if it fails."""
    command = tuner_command(verb, "--json", *arguments)
    return json.loads(subprocess.check_output(command, **process_options))


def space_flags(space):
    """Return the `--space` flags that give each parameter of a dictionary its values."""
    return [f"--space={name}={','.join(map(str, values))}" for name, values in space.items()]


def with_compile_cache(folder):
    """Return this process's environment, with compiled kernels kept in `folder`."""
    return os.environ | {"TRITON_CACHE_DIR": str(folder)}


@contextmanager
def results_folder(keep):
    """Yield the folder `keep`. If that is None, yield a temporary folder."""
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        yield keep.resolve()
    else:
        with tempfile.TemporaryDirectory() as temporary:
            yield Path(temporary)


def new_folder(parent, name):
    """Make a folder for one case. It must not exist yet, since a run would resume from the results in it."""
    folder = parent / name
    folder.mkdir()
    return folder


def cold_run(script, arguments, folder, flags=()):
    """Time a whole `tuner run --budget 50` from an empty compile cache. `folder` keeps its log and its JSON.

    Return the ended process, whose output is that JSON, and its seconds.
    """
    command = tuner_command("run", "--budget", 50, "--json", *flags, script, "--", *arguments)
    environment = with_compile_cache(folder / "cache")
    began = time.monotonic()
    with (folder / "log").open("w") as log:
        done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=log)
    wall_s = time.monotonic() - began
    (folder / "run.json").write_bytes(done.stdout)
    return done, wall_s
