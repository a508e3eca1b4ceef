"""The text of a user's file, however it was encoded or compressed."""

import gzip
import zlib
from pathlib import Path

from collectors.errors import InputError
from hardware_specs.encoding import decode_text

_GZIP_MAGIC = b"\x1f\x8b"


def read_text(path: Path, noun: str, max_bytes: int, cure: str = "Split it.") -> str:
    """Raises InputError, which calls the file a `noun`. `max_bytes` also limits its unpacked size."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == _GZIP_MAGIC
            data = (gzip.GzipFile(fileobj=file) if packed else file).read(max_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is a damaged gzip file. Copy it again.") from None
    except OSError as error:
        raise InputError(f"cannot read the {noun} {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes // 2**20} MB. {cure}")
    if "\0" in (text := decode_text(data)):
        raise InputError(f"{path} is not text. Save it as {'CSV' if noun == 'table' else 'UTF-8'}.")
    return text
