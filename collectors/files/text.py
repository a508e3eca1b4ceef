"""The text of a user's file, however it was encoded or compressed."""

import codecs
import gzip
import zlib
from pathlib import Path

from collectors.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"


def read_text(path: Path, noun: str, most_bytes: int) -> str:
    """`noun` says what the file should be, for messages. The limit holds after unpacking too."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == _GZIP_MAGIC
            data = (gzip.GzipFile(fileobj=file) if packed else file).read(most_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is a damaged gzip file. Copy it again.") from None
    except OSError as error:
        raise InputError(f"cannot read the {noun} {path}: {error.strerror}.") from None
    if len(data) > most_bytes:
        raise InputError(f"{path} is larger than the limit of {most_bytes // 2**20} MB. Split it.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    if b"\0" in data:
        raise InputError(f"{path} is not text. Save it as {'CSV' if noun == 'table' else 'UTF-8'}.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
