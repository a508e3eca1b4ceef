"""Keeps the answers of commands in the user's cache folder, each with the inputs that it depends on.

An entry is one file of compressed JSON, named by the digest of its question. Any may be deleted at any time.
A cache that cannot be read or written is as good as an empty one, so nothing here raises for that.
"""

import gzip
import json
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import convert

from collectors.errors import RunError
from collectors.inputs.states import Input
from collectors.io.atomic_write import write_atomically

FORMAT = 1
FOLDER_VARIABLE = "TUNER_CACHE_DIR"
MAX_TOTAL_BYTES = 64 * 2**20
"""Beyond this, the entries that were used longest ago are deleted."""
_SUFFIX = ".json.gz"
_DAMAGE_ERRORS = (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError, RecursionError)


@dataclass(frozen=True)
class Entry:
    """An answer, which holds for as long as none of its inputs changes."""

    answer_json: str
    inputs: list[Input]


def answers_folder() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get(FOLDER_VARIABLE) or Path(user_cache, "tuner"), "answers")


def read_entry(digest: str) -> Entry | None:
    """Return a question's entry. One that is damaged, of another format or another user's counts as none."""
    path = answers_folder() / f"{digest}{_SUFFIX}"
    with suppress(*_DAMAGE_ERRORS):
        document = json.loads(gzip.decompress(path.read_bytes()))
        is_ours = path.stat().st_uid == os.getuid()
        if is_ours and document["format"] == FORMAT and document["digest"] == digest:
            with suppress(OSError):
                os.utime(path)
            return convert(document, Entry)
    return None


def write_entry(digest: str, entry: Entry) -> None:
    """Keep an entry in place of the question's last one, where only this user can read it."""
    document = {"format": FORMAT, "digest": digest, **vars(entry)}
    content = gzip.compress(json.dumps(document).encode(), compresslevel=1)
    folder = answers_folder()
    with suppress(OSError, RunError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(folder / f"{digest}{_SUFFIX}", content)
        _trim(folder)


def _trim(folder: Path) -> None:
    """Delete the least recently used entries, until the rest fit."""
    statuses = {}
    for path in folder.glob(f"*{_SUFFIX}*"):  # A killed command may have left a partial one.
        with suppress(OSError):
            statuses[path] = path.stat()
    total_bytes = 0
    for path in sorted(statuses, key=lambda path: statuses[path].st_mtime_ns, reverse=True):
        total_bytes += statuses[path].st_size
        if total_bytes > MAX_TOTAL_BYTES:
            path.unlink(missing_ok=True)
