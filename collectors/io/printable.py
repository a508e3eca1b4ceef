"""Makes text that a model wrote safe to print and to store."""

import re
from typing import Any

_SEQUENCES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """Remove terminal escapes, other control characters but tabs and newlines, and lone surrogates."""
    return re.sub(f"{_SEQUENCES}|{_CONTROLS}", "", text)


def printable_json(value: Any) -> Any:
    """Clean every string of parsed JSON, where an escape such as `\\u001b` has become the character."""
    if isinstance(value, dict):
        return {printable(key): printable_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(printable_json, value))
    return printable(value) if isinstance(value, str) else value
