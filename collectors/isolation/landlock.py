"""Limits this process and its descendants to the files of a sandbox's policy, with Linux's Landlock.

A child process calls `restrict` before it runs code that a language model wrote. Landlock needs no privileges
and cannot be undone. The process creates a *ruleset* that names the rights to deny, adds a rule for each path
beneath which some of them are allowed, and then restricts itself. Python has no wrapper for these three
system calls, so they are made by number. The numbers and structures are those of `linux/landlock.h`.
"""

import ctypes
import os
import struct
from contextlib import suppress

from collectors.isolation.policy import SandboxPolicy

OLDEST_ABI = 3
"""That of Linux 6.2. Older ones cannot allow a rename between folders, or cannot forbid truncating a file."""
_FIRST_ABI_WITH_SCOPES = 6

# System calls, and their flags.
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_ASK_FOR_ABI = 1
_PATH_BENEATH_RULE = 1

# Rights over files and folders.
_EXECUTE = 1 << 0
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_LIST_FOLDER = 1 << 3
_TRUNCATE = 1 << 14
_READ_RIGHTS = _EXECUTE | _READ_FILE | _LIST_FOLDER
_RIGHTS_THAT_APPLY_TO_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_ALL_RIGHTS = (1 << 15) - 1

_SOCKET_AND_SIGNAL_SCOPES = 0b11
"""These keep the process from reaching any outside the sandbox, by an abstract socket or by a signal."""
_PROC_FILES = ("cpuinfo", "devices", "driver", "filesystems", "meminfo", "modules", "stat", "sys", "version")
"""The parts of /proc that GPU drivers read. The other parts describe other processes."""


def abi() -> int:
    """Return the version of Landlock that the kernel offers, or 0."""
    try:
        return _system_call(_CREATE_RULESET, None, 0, _ASK_FOR_ABI)
    except OSError:
        return 0


def restrict(policy: SandboxPolicy) -> None:
    """Deny this process all files but the policy's, or raise OSError.

    The process must have one thread, and must have given up new privileges, as `system_calls.restrict` does.
    """
    ruleset = _create_ruleset()
    for path in policy.readable:
        _allow(ruleset, path, _READ_RIGHTS)
    for name in _PROC_FILES:
        _allow(ruleset, f"/proc/{name}", _READ_RIGHTS)
    for path in policy.listable:
        _allow(ruleset, path, _LIST_FOLDER)
    for path in (*policy.devices, "/proc/self"):  # NVIDIA's driver names its threads through /proc.
        _allow(ruleset, path, _READ_RIGHTS | _WRITE_FILE | _TRUNCATE)
    _allow(ruleset, policy.scratch, _ALL_RIGHTS)
    # This is never closed. A rule is tied to an inode, which /proc keeps only while it is open.
    os.open("/proc/self", os.O_PATH)
    _system_call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _create_ruleset() -> int:
    """Return the descriptor of a ruleset that denies every right over files."""
    network_rights = 0  # `collectors.isolation.system_calls` forbids connections.
    scopes = _SOCKET_AND_SIGNAL_SCOPES if abi() >= _FIRST_ABI_WITH_SCOPES else 0
    attributes = struct.pack("=QQQ", _ALL_RIGHTS, network_rights, scopes)
    return _system_call(_CREATE_RULESET, attributes, len(attributes), 0)


def _allow(ruleset: int, path: str, rights: int) -> None:
    """Allow rights on a file, or on all that is beneath a folder. A path that cannot be opened is skipped."""
    with suppress(FileNotFoundError, PermissionError):
        descriptor = os.open(path, os.O_PATH)
        if not os.path.isdir(path):
            rights &= _RIGHTS_THAT_APPLY_TO_A_FILE
        if rights:
            rule = struct.pack("=Qi", rights, descriptor)
            _system_call(_ADD_RULE, ruleset, _PATH_BENEATH_RULE, rule, 0)
        os.close(descriptor)


def _system_call(*arguments: int | bytes | None) -> int:
    """Make the system call whose number is the first argument. Bytes are passed by address."""
    c_arguments = [
        ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments
    ]
    libc = ctypes.CDLL(None, use_errno=True)
    result = int(libc.syscall(*c_arguments))
    if result < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return result
