"""Reads the text of a user's file, however it was encoded, and whether or not gzip compressed it.

The readers of tables, problem files and imported results start here, so they share these error messages.
"""

import gzip
import zlib
from pathlib import Path

from collectors.errors import InputError
from hardware_specs.encoding import decode_text

_GZIP_MAGIC = b"\x1f\x8b"
"""The first bytes of every gzip file."""


def read_text(path: Path, noun: str, max_bytes: int, cure: str = "Split it.") -> str:
    """Return a file's text, or raise InputError.

    `noun` is what messages call the file, such as "table". `max_bytes` limits the size after unpacking, and
    `cure` tells the user what to do about a larger file.
    """
    try:
        content = _read_unpacked(path, max_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is a damaged gzip file. Copy it again.") from None
    except OSError as error:
        raise InputError(f"cannot read the {noun} {path}: {error.strerror}.") from None
    if len(content) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes // 2**20} MB. {cure}")
    text = decode_text(content)
    if "\0" in text:
        wanted_form = "CSV" if noun == "table" else "UTF-8"
        raise InputError(f"{path} is not text. Save it as {wanted_form}.")
    return text


def _read_unpacked(path: Path, max_bytes: int) -> bytes:
    """Return up to `max_bytes` of a file's content. The file is opened once, so it may be a pipe."""
    with path.open("rb") as file:
        if file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
            return gzip.GzipFile(fileobj=file).read(max_bytes)
        return file.read(max_bytes)
