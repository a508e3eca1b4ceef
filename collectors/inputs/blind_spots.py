"""Lists the ways in which a script can read or change the world without our seeing what it got.

A script that uses one of them is run again by every command.
"""

import os
import random
import time
from collections.abc import Iterator
from types import CodeType, ModuleType

CLOCKS = (
    *("time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns"),
    *("process_time", "process_time_ns", "thread_time", "thread_time_ns"),
    *("clock_gettime", "clock_gettime_ns", "localtime", "gmtime", "strftime", "ctime", "asctime"),
)
CHANGING_VALUES: tuple[tuple[ModuleType, tuple[str, ...], str], ...] = (
    (time, CLOCKS, "reads the clock"),
    (os, ("urandom", "getrandom"), "draws random numbers with no seed"),
    (random, ("_urandom",), "draws random numbers with no seed"),
    (os, ("getpid", "getppid", "getloadavg", "times", "statvfs"), "asks about the state of the machine"),
)
"""Functions whose results differ from run to run: their module, their names, and what a caller does."""

BOOKKEEPERS = frozenset({"logging", "threading", "queue", "selectors", "asyncio.base_events"})
"""Standard modules that read the clock only for a log's lines or for a timeout."""

EVENTS = {
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.forkpty"),
        "starts a process",
    ),
    **dict.fromkeys(
        ("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo"),
        "uses the network",
    ),
    **dict.fromkeys(("socket.gethostbyname", "socket.gethostbyaddr"), "uses the network"),
    **dict.fromkeys(("os.kill", "os.killpg"), "signals a process"),
    **dict.fromkeys(("os.getxattr", "os.listxattr"), "reads a file's extended attributes"),
    "sqlite3.connect": "opens a database",
    "syslog.syslog": "writes to the system's log",
}
"""Python's audit events that rule out remembering, with what the script does."""

NATIVE_FILE_METHODS = {
    "PyTorchFileReader": "__init__",
    "PyTorchFileWriter": "__init__",
    "ScriptModule": "save",
    "ScriptFunction": "save",
}
"""By a class of `torch._C`, its method that opens a file in C++ if it is given a path."""
NATIVE_FILE_FUNCTIONS = ("import_ir_module", "_load_for_lite_interpreter")
"""The functions of `torch._C` that do the same."""

COMPUTING_EXTENSIONS = ("/yaml/", "/regex/", "/charset_normalizer/", "/pydantic_core/")
"""Libraries whose native code opens no file. That of any other untrusted library might."""
OPAQUE_STANDARD_EXTENSIONS = ("_dbm.", "_gdbm.", "_posixshmem.", "_tkinter.")

_TELLTALE_WORDS = {
    frozenset({"datetime", "now"}): "reads the clock",
    frozenset({"datetime", "utcnow"}): "reads the clock",
    frozenset({"datetime64", "now"}): "reads the clock",
    frozenset({"datetime64", "today"}): "reads the clock",
    frozenset({"Timestamp", "now"}): "reads the clock",
    frozenset({"timeit"}): "reads the clock",
    frozenset({"getrusage"}): "asks about the state of the machine",
    frozenset({"__stdin__"}): "reads standard input",
    frozenset({"select", "stdin"}): "reads standard input",
    frozenset({"torch", "from_file"}): "has torch open a file",
    frozenset({"FileStore"}): "has torch open a file",
}
"""What cannot be intercepted is recognised by the words that a module must all use to reach it."""


def telltale_in(code: CodeType) -> str | None:
    """Return what a module's code may do unseen, or None."""
    words = set(_words_in(code))
    return next((deed for telltale, deed in _TELLTALE_WORDS.items() if telltale <= words), None)


def _words_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words_in(constant)
        elif isinstance(constant, str):
            yield constant
