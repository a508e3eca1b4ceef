"""Short SHA-256 digests, which identify a file, a source text or a value in keys and in stored results.

Since stored results hold these digests, their lengths must not change.
"""

import hashlib
from pathlib import Path

_SHORT_HEX_DIGITS = 12
_LONG_HEX_DIGITS = 24


def file_digest(path: str) -> str:
    """Return the digest of a file's bytes, or an empty string if the file cannot be read."""
    try:
        content = Path(path).read_bytes()
    except OSError:
        return ""
    return hashlib.sha256(content).hexdigest()[:_LONG_HEX_DIGITS]


def text_digest(text: str) -> str:
    """Return the digest of a text's UTF-8 bytes."""
    return hashlib.sha256(text.encode()).hexdigest()[:_SHORT_HEX_DIGITS]


def value_digest(value: object) -> str:
    """Return the digest of a value's `repr`, which must be the same in every process."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:_LONG_HEX_DIGITS]
