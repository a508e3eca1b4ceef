"""Runs commands in forks of one process that has already imported torch, Triton and the product.

Those imports take longer than most commands under test. Each line of standard input is a request, and
each line of standard output is an exit status. Tests of start-up and of signals use `Command.start`.
"""

import atexit
import gc
import json
import os
import runpy
import subprocess
import sys
import tempfile
import traceback
from types import SimpleNamespace

import optuna  # noqa: F401
import pyarrow.parquet  # noqa: F401
import torch.distributed.tensor  # noqa: F401 - `assert_close` imports it.
import triton

import tuner.cli.main
import tuner.commands.predict.api
import tuner.rewrite.checks.role
import tuner.tuning.run  # noqa: F401
from collectors.process import worker
from collectors.roles import fork_server, start
from surrogate.llm import client
from tests import interpreted_gpu


class ForkedServer(subprocess.Popen):
    """Starts the product's fork server by a fork, so that it keeps the imports too."""

    def _execute_child(self, command, *rest):
        self.pid, self._child_created = os.fork(), True
        if not self.pid:
            os.setpgid(0, 0)
            if environment := rest[5]:
                os.environ.clear()
                os.environ.update(environment)
            os.dup2(2, 1)
            sys.stdout.reconfigure(write_through=True)
            start.main(command[-1])
            os._exit(0)


def run(arguments, folder, environment, outputs):
    """Do what `python ARGUMENTS` would, and return its exit status."""
    for descriptor, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    if "INTERPRETED_GPU" in environment:
        interpreted_gpu.install()
    try:
        if arguments[0] == "-m":
            sys.argv = arguments[1:]
            runpy.run_module(arguments[1], run_name="__main__")
        else:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as leaving:
        return leaving.code or 0
    except Exception:
        traceback.print_exc()
        return 1
    return 0


worker.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": ForkedServer})
triton.runtime.cache.triton_key()
fork_server.import_common_roles()
gc.freeze()
for line in sys.stdin:
    if "--llm" in json.loads(line)["arguments"]:
        client._import_litellm()
    if not (pid := os.fork()):
        status = run(**json.loads(line))
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(status)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
