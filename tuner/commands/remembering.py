"""Answers a repeated question without running the script again, if nothing that it depends on has changed.

The first time, the script is watched by `collectors.inputs`, and the answer is kept with the state of every
file and folder that was used. All that is known beforehand, such as the options and the whole environment,
goes into the digest under which it is kept. An answer is never kept if in doubt: `--verbose` says why.
"""

import hashlib
import json
import linecache
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from msgspec import convert

from collectors.imports import OUR_PACKAGES, ROOT
from collectors.inputs.journal import Journal, Unrepeatable, new_journal
from collectors.inputs.origins import is_installed, module_files
from collectors.inputs.states import Aspect, Input, changed_since
from collectors.io.json_text import to_json
from collectors.records.script import Script
from tuner.store.answers import Entry, read_entry, write_entry

FRESH_VARIABLE = "TUNER_FRESH"
"""If this is set, scripts always run, and no answer is read or kept."""
MIN_SECRET_LENGTH = 4
MIN_UNNAMED_SECRET_LENGTH = 16
"""A variable's value of this length may be a secret whatever its name, unless it is a path."""
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|COOKIE", re.IGNORECASE)

_Answer = TypeVar("_Answer")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Question:
    """All that an answer depends on, apart from the process that asks and what the script reads."""

    command: str
    script: Script
    options: object
    """Any value whose `repr` is complete, and the same in every process. It includes the GPU's spec."""
    files: Sequence[str | os.PathLike[str]] = ()
    """The files that the command itself reads, such as a model."""


def recall_or_compute(question: Question, answer_type: Any, compute: Callable[[], _Answer]) -> _Answer:
    """Return the remembered answer if it still holds. Otherwise compute it, and remember it if that is safe.

    `compute` must have no effect, and must run scripts only in a `WorkerPool` that it makes itself.
    """
    if os.environ.get(FRESH_VARIABLE, "0") not in ("", "0"):
        return compute()
    digest = _digest_of(question)
    remembered: _Answer | None = _recall(digest, answer_type)
    if remembered is not None:
        name = os.path.basename(question.script.path)
        print(
            f"{name} did not run again: nothing it reads has changed. {FRESH_VARIABLE}=1 runs it.",
            file=sys.stderr,
        )
        return remembered
    with ExitStack() as stack:
        try:
            journal = stack.enter_context(new_journal())
        except OSError:
            return compute()
        _note_files(journal, question.files)
        _forget_source_lines()
        answer = compute()
        try:
            write_entry(digest, Entry(_checked_json(answer, answer_type), _checked_inputs(journal)))
        except Unrepeatable as reason:
            _log.debug("the answer is not remembered, because %s", reason)
        return answer


def _digest_of(question: Question) -> str:
    """Take in the whole environment, since native code reads variables unseen. Only this digest is stored."""
    process = (ROOT, sys.executable, sys.version, os.getcwd(), os.getuid(), sorted(os.environ.items()))
    machine = (tuple(os.uname()), len(os.sched_getaffinity(0)))
    return hashlib.sha256(ascii((question, process, machine)).encode()).hexdigest()


def _recall(digest: str, answer_type: Any) -> Any:
    entry = read_entry(digest)
    if entry is None:
        return None
    for noted in entry.inputs:
        if not noted.is_unchanged():
            _log.debug("the remembered answer is out of date, because %s has changed", noted.path)
            return None
    with suppress(ValueError):
        return convert(json.loads(entry.answer_json), answer_type)
    return None


def _note_files(journal: Journal, files: Sequence[str | os.PathLike[str]]) -> None:
    for file in files:
        path = os.path.join(os.getcwd(), file)
        if not os.path.isfile(path) or path.startswith(("/dev/stdin", "/dev/fd/", "/proc/")):
            journal.rule_out(f"{file} is no ordinary file")
        journal.add([Input.of(Aspect.CONTENT, path)])


def _forget_source_lines() -> None:
    """Have source files read anew for the lines that an answer quotes. A notebook's cells have no file."""
    for name in list(linecache.cache):
        if os.path.isfile(name):
            linecache.cache.pop(name, None)


def _checked_json(answer: object, answer_type: Any) -> str:
    """Return an answer's JSON. Raises Unrepeatable unless that gives back the very same answer."""
    text = to_json(answer)
    try:
        restored = convert(json.loads(text), answer_type)
    except ValueError as error:
        raise Unrepeatable(f"it could not be read back: {error}") from None
    if restored != answer:
        raise Unrepeatable("it would not be read back exactly")
    _refuse_secrets(text)
    return text


def _checked_inputs(journal: Journal) -> list[Input]:
    """Return all the inputs. Raises Unrepeatable if the work may have seen any in another state."""
    our_code = (Input.of(Aspect.LOADED, file) for file in _our_files())
    inputs = list(dict.fromkeys([*journal.read(), *our_code]))
    started_ns = _process_start_ns()
    for noted in inputs:
        is_loaded = noted.aspect is Aspect.LOADED and os.path.exists(noted.path)
        if not noted.is_unchanged() or (is_loaded and changed_since(os.stat(noted.path), started_ns)):
            raise Unrepeatable(f"{noted.path} has only just changed")
    _refuse_secrets(json.dumps([noted.path for noted in inputs if not is_installed(noted.path)]))
    return inputs


def _our_files() -> Iterator[str]:
    """Yield our code and our models, and the files of the libraries that this process has imported."""
    yield from filter(is_installed, module_files())
    for package in OUR_PACKAGES:
        for folder, subfolders, names in os.walk(os.path.join(ROOT, package)):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            yield from (os.path.join(folder, name) for name in names)


def _process_start_ns() -> int:
    """Return when this process started. A server or a notebook still runs the code that it loaded then."""
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    after_boot_ns = int(fields[19]) * 10**9 // os.sysconf("SC_CLK_TCK")
    age_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - after_boot_ns
    return time.time_ns() - age_ns


def _refuse_secrets(json_text: str) -> None:
    """Raise Unrepeatable if a text quotes a variable that may be a secret, as a script's error can."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name):
            may_be_secret = len(value) >= MIN_SECRET_LENGTH and value.lower() not in ("true", "false")
        else:
            may_be_secret = len(value) >= MIN_UNNAMED_SECRET_LENGTH and not value.startswith("/")
        if may_be_secret and json.dumps(value)[1:-1] in json_text:
            raise Unrepeatable(f"it quotes the variable {name}")
