"""Forbids untrusted code to make connections, to change files' permissions, and to use root's powers.

Landlock (`collectors.isolation.landlock`) limits the files of a sandboxed process, and leaves these open.
They are closed with seccomp, the Linux filter of system calls, through the C library libseccomp. Our filter
allows every call but those that a rule names. It cannot be removed, and the process's descendants inherit it.
"""

import ctypes
import errno
import socket
import struct

# From seccomp.h.
_ALLOW = 0x7FFF0000
_RETURN_ERRNO = 0x00050000
_NOT_EQUAL = 1
_MASKED_EQUAL = 7
_UNKNOWN_CALL = -1
_ARGUMENT_TEST = struct.Struct("=IIQQ")
"""An argument's position, an operator, and the operator's two operands."""

# From linux/capability.h.
_CAPABILITIES_VERSION = 0x20080522
_CAPABILITY_SETS_BYTES = 24

_SOCKET_TYPE_MASK = 0xF
"""Separates a socket's type from the flags that are passed with it."""
_REFUSED_CALLS = ("connect", "io_uring_setup", "keyctl", "request_key")
"""io_uring could connect without being filtered, and the last two reach the kernel's store of secrets."""
_IGNORED_CALLS = ("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat")
"""These do nothing and report success, since compilers call them on their own files."""


def library() -> ctypes.CDLL | None:
    """Return libseccomp, or None if it is not installed."""
    try:
        seccomp = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        return None
    seccomp.seccomp_init.restype = ctypes.c_void_p
    return seccomp


def restrict() -> None:
    """Install the filter, which also gives up new privileges, and drop all capabilities. Raises OSError.

    NVIDIA's driver listens on a local stream socket, so one of those may be made, but never connected.
    Datagram and raw sockets are refused, since they can send without connecting.
    """
    call_filter = _SeccompFilter()
    for name in ("socket", "socketpair"):
        is_not_local = _ARGUMENT_TEST.pack(0, _NOT_EQUAL, socket.AF_UNIX, 0)
        call_filter.answer(name, errno.EACCES, when=is_not_local)
        for socket_type in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            has_type = _ARGUMENT_TEST.pack(1, _MASKED_EQUAL, _SOCKET_TYPE_MASK, socket_type)
            call_filter.answer(name, errno.EACCES, when=has_type)
    for name in _REFUSED_CALLS:
        call_filter.answer(name, errno.EACCES)
    for name in _IGNORED_CALLS:
        call_filter.answer(name, error_number=0)
    call_filter.install()
    _drop_capabilities()


class _SeccompFilter:
    """A filter that is being built. It starts by allowing every system call."""

    def __init__(self) -> None:
        seccomp = library()
        if seccomp is None:
            raise OSError("the system calls cannot be restricted without libseccomp")
        self._seccomp = seccomp
        self._context = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))

    def answer(self, name: str, error_number: int, when: bytes = b"") -> None:
        """Make a system call return an error number without running: always, or `when` a test of it holds."""
        call_number = self._seccomp.seccomp_syscall_resolve_name(name.encode())
        if call_number == _UNKNOWN_CALL:  # The call is newer than the library.
            return
        action = _RETURN_ERRNO | error_number
        test_count = len(when) // _ARGUMENT_TEST.size
        _check(self._seccomp.seccomp_rule_add_array(self._context, action, call_number, test_count, when))

    def install(self) -> None:
        _check(self._seccomp.seccomp_load(self._context))


def _drop_capabilities() -> None:
    """Give up all of root's powers, which matters if the user is root, as is usual in a container."""
    this_process = 0
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITIES_VERSION, this_process))
    empty_sets = bytes(_CAPABILITY_SETS_BYTES)
    libc = ctypes.CDLL(None)
    _check(libc.capset(header, empty_sets))


def _check(status: int) -> None:
    if status:
        raise OSError(f"the system calls cannot be restricted (status {status})")
