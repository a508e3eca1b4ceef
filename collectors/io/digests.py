"""Short SHA-256 digests of files and of text. Stored results hold them, so their lengths are fixed."""

import hashlib
from pathlib import Path


def file_digest(path: str) -> str:
    """Return the digest of a file's bytes, or an empty string if the file cannot be read."""
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:24]
    except OSError:
        return ""


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def value_digest(value: object) -> str:
    """Return the digest of a value's `repr`, which must be the same in every process."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
