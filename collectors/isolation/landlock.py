"""Holds this process and its descendants to a policy's files, with Linux's Landlock."""

import ctypes
import os
import struct
from contextlib import suppress

from collectors.isolation.policy import SandboxPolicy

OLDEST_ABI = 3
"""That of Linux 6.2. Older ones cannot allow a rename between folders, or cannot forbid truncating a file."""
_SCOPES_ABI = 6
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_ASK_FOR_ABI = 1
_PATH_BENEATH = 1

_EXECUTE = 1 << 0
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_READ_FOLDER = 1 << 3
_TRUNCATE = 1 << 14
_READ = _EXECUTE | _READ_FILE | _READ_FOLDER
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_EVERYTHING = (1 << 15) - 1
_SOCKETS_AND_SIGNALS = 0b11
_PROC_FILES = ("cpuinfo", "devices", "driver", "filesystems", "meminfo", "modules", "stat", "sys", "version")
"""What drivers read. The rest of /proc describes other processes."""


def abi() -> int:
    """Return the version of Landlock that the kernel offers, or 0."""
    try:
        return _system_call(_CREATE_RULESET, None, 0, _ASK_FOR_ABI)
    except OSError:
        return 0


def restrict(policy: SandboxPolicy) -> None:
    """The process must have one thread, and must have given up new privileges."""
    scopes = _SOCKETS_AND_SIGNALS if abi() >= _SCOPES_ABI else 0
    attributes = struct.pack("=QQQ", _EVERYTHING, 0, scopes)
    ruleset = _system_call(_CREATE_RULESET, attributes, len(attributes), 0)
    for path in (*policy.readable, *(f"/proc/{name}" for name in _PROC_FILES)):
        _allow(ruleset, path, _READ)
    for path in policy.listable:
        _allow(ruleset, path, _READ_FOLDER)
    for path in (*policy.devices, "/proc/self"):  # NVIDIA's driver names its threads through /proc.
        _allow(ruleset, path, _READ | _WRITE_FILE | _TRUNCATE)
    _allow(ruleset, policy.scratch, _EVERYTHING)
    os.open("/proc/self", os.O_PATH)  # A rule is tied to an inode, which /proc keeps only while it is open.
    _system_call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    with suppress(FileNotFoundError, PermissionError):
        descriptor = os.open(path, os.O_PATH)
        if not os.path.isdir(path):
            rights &= _OF_FILES
        if rights:
            _system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)


def _system_call(*arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result = int(ctypes.CDLL(None, use_errno=True).syscall(*words))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
