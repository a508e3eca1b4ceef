"""Runs commands in forks of one process that has already imported torch, Triton and the product.

Those imports take longer than most commands under test. Each line of standard input is a request in JSON,
and each line of standard output is an exit status. Tests of start-up and of signals use `Command.start`.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback
from types import SimpleNamespace

import optuna  # noqa: F401
import pyarrow.parquet  # noqa: F401
import scipy.sparse.linalg
import scipy.spatial
import scipy.special  # noqa: F401
import torch.distributed.tensor  # noqa: F401 - `assert_close` imports it.
import triton

import tuner.cli.main
import tuner.commands.predict.api
import tuner.rewrite.checks.role
import tuner.tuning.run  # noqa: F401
from collectors.process import worker
from collectors.roles import fork_server, start
from surrogate.llm import client
from tests import interpreted_gpu, rocm_machine, time_limits


class ForkedServer(subprocess.Popen):
    """A `Popen` that starts the product's fork server by a fork, so that it keeps the imports too."""

    def _execute_child(self, command, executable, preexec_fn, close_fds, pass_fds, cwd, environment, *_):
        self.pid = os.fork()
        self._child_created = True
        if self.pid:
            return
        os.setpgid(0, 0)
        if environment:
            set_environment(environment)
        os.dup2(2, 1)
        sys.stdout.reconfigure(write_through=True)
        start.main(command[-1])
        os._exit(0)


def set_environment(environment):
    os.environ.clear()
    os.environ.update(environment)


def run(arguments, folder, environment, outputs):
    """Do what `python ARGUMENTS` would, and return its exit status. `outputs` take descriptors 1 and 2."""
    for descriptor, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
    os.chdir(folder)
    set_environment(environment)
    tempfile.tempdir = None
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores Ctrl-C.
    if "ROCM_GPU" in environment:
        rocm_machine.install()
    elif "INTERPRETED_GPU" in environment:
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


def main():
    worker.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": ForkedServer})
    time_limits.lift()
    triton.runtime.cache.triton_key()
    fork_server.import_common_roles()
    gc.freeze()
    for line in sys.stdin:
        request = json.loads(line)
        if "--llm" in request["arguments"]:
            client._import_litellm()
        pid = os.fork()
        if not pid:
            status = run(**request)
            atexit._run_exitfuncs()
            sys.stdout.flush()
            os._exit(status)
        _, wait_status = os.waitpid(pid, 0)
        print(os.waitstatus_to_exitcode(wait_status), flush=True)


if __name__ == "__main__":
    main()
