"""Forbids what Landlock leaves open: every kind of connection, a file's permissions, and root's powers."""

import ctypes
import errno
import socket
import struct
from typing import Any

_ALLOW = 0x7FFF0000
_RETURN_ERRNO = 0x00050000
_NOT_EQUAL = 1
_MASKED_EQUAL = 7
_SOCKET_TYPE_MASK = 0xF
_CAPABILITIES_VERSION = 0x20080522
_PRETENDED = ("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat")
"""These do nothing and report success, since compilers call them on their own files."""


def library() -> Any:
    """Return libseccomp, or None if it is not installed."""
    try:
        seccomp = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        return None
    seccomp.seccomp_init.restype = ctypes.c_void_p
    return seccomp


def restrict() -> None:
    """Install the filter, which also gives up new privileges, and drop all capabilities.

    NVIDIA's driver listens on a local stream socket, so one of those may be made, but never connected.
    """
    seccomp = library()
    context = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))

    def answer(name: str, error_number: int, *comparisons: tuple[int, int, int, int]) -> None:
        """Each comparison has an argument's place, an operator and two operands."""
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        packed = b"".join(struct.pack("=IIQQ", *comparison) for comparison in comparisons)
        if number != -1:  # It is newer than the library.
            _check(
                seccomp.seccomp_rule_add_array(
                    context, _RETURN_ERRNO | error_number, number, len(comparisons), packed
                )
            )

    for name in ("socket", "socketpair"):
        answer(name, errno.EACCES, (0, _NOT_EQUAL, socket.AF_UNIX, 0))
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            answer(name, errno.EACCES, (1, _MASKED_EQUAL, _SOCKET_TYPE_MASK, kind))
    for name in ("connect", "io_uring_setup", "keyctl", "request_key"):
        answer(name, errno.EACCES)
    for name in _PRETENDED:
        answer(name, 0)
    _check(seccomp.seccomp_load(context))
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITIES_VERSION, 0))
    _check(ctypes.CDLL(None).capset(header, bytes(24)))


def _check(status: int) -> None:
    if status:
        raise OSError(f"the system calls cannot be restricted (status {status})")
