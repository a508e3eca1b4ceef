"""Times a whole `tuner run --budget 50` from a cold compile cache."""

import os
import subprocess
import sys
import time


def cold_run(script, arguments, folder):
    """Return the ended process, whose output is the run's JSON, and its seconds. `folder` keeps its files."""
    command = [sys.executable, "-m", "tuner", "run", "--budget", "50", "--json", script, "--", *arguments]
    environment, began = os.environ | {"TRITON_CACHE_DIR": str(folder / "cache")}, time.monotonic()
    with (folder / "log").open("w") as log:
        done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=log)
    wall_s = time.monotonic() - began
    (folder / "run.json").write_bytes(done.stdout)
    return done, wall_s
