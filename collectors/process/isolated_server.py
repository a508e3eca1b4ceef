"""Starts a fork server for untrusted code, with whichever of Landlock and bubblewrap the system offers."""

import shutil
import subprocess
from enum import StrEnum
from functools import cache
from pathlib import Path

from collectors.errors import InputError
from collectors.isolation import landlock, system_calls
from collectors.isolation.policy import SandboxPolicy, keyless_environment
from collectors.process.requests import Isolate
from collectors.process.worker import ForkServer, Worker, new_fork_server

_NAMESPACES = ("--unshare-user", "--unshare-net", "--unshare-ipc", "--cap-drop", "ALL", "--new-session")
"""The options of bubblewrap. Processes keep their numbers, since the command ends its children by number."""


class Mechanism(StrEnum):
    """A way to confine a process."""

    LANDLOCK = "Landlock"
    BUBBLEWRAP = "bubblewrap"
    NONE = "none"


@cache
def offered_mechanism() -> Mechanism:
    """Return the best mechanism that works on this system."""
    if landlock.abi() >= landlock.OLDEST_ABI and system_calls.library():
        return Mechanism.LANDLOCK
    trial = ["bwrap", *_NAMESPACES, "--ro-bind", "/", "/", "true"]
    if shutil.which("bwrap") and not subprocess.run(trial, capture_output=True, check=False).returncode:
        return Mechanism.BUBBLEWRAP
    return Mechanism.NONE


def choose_mechanism(sandboxed: bool) -> Mechanism:
    """Return the mechanism to use. Raises InputError if a sandbox is wanted and the system has none."""
    if sandboxed and offered_mechanism() == Mechanism.NONE:
        raise InputError(
            "code that a model wrote needs a sandbox, and this system has none. Install bubblewrap, or use "
            "Linux 6.2 or later with Landlock and libseccomp. --no-sandbox runs the code unconfined."
        )
    return offered_mechanism() if sandboxed else Mechanism.NONE


def isolated_server(policy: SandboxPolicy, mechanism: Mechanism) -> Worker:
    """Return a fork server whose children are held to the policy before they run any code."""
    Path(policy.scratch).mkdir(parents=True, exist_ok=True)
    if mechanism == Mechanism.BUBBLEWRAP:
        server: Worker = ForkServer(keyless_environment(), _bubblewrap_command(policy))
    else:
        server = new_fork_server(keyless_environment())
    server.call(Isolate(policy, with_landlock=mechanism == Mechanism.LANDLOCK))
    return server


def _bubblewrap_command(policy: SandboxPolicy) -> list[str]:
    """Return the wrapper that starts a process with only the policy's paths in its file system."""
    command = ["bwrap", *_NAMESPACES, "--dir", "/tmp", "--dir", str(Path.cwd())]
    command += ["--bind", "/proc", "/proc"]
    for controls in ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"):
        command += ["--ro-bind-try", controls, controls]
    for path in policy.readable:
        is_inside_another = any(str(parent) in policy.readable for parent in Path(path).parents)
        if not is_inside_another:
            command += ["--ro-bind", path, path]
    for path in policy.devices:
        command += ["--dev-bind", path, path]
    return [*command, "--bind", policy.scratch, policy.scratch]
