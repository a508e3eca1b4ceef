"""Makes untrusted text, such as a language model's reply, safe to print in a terminal and to store."""

import re

from collectors.io.json_text import JsonValue

_UNPRINTABLE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # A terminal's control sequence, which sets colours or moves the cursor.
    r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # A terminal's command, which sets a title or makes a link.
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"  # Control characters, other than the tab and the newline.
    r"|[\u202a-\u202e\u2066-\u2069]"  # Marks that reverse the direction of text.
    r"|[\ud800-\udfff]"  # Lone surrogates, which cannot be encoded as UTF-8.
)


def printable(text: str) -> str:
    """Remove terminal escapes, other control characters but tabs and newlines, and lone surrogates."""
    return _UNPRINTABLE.sub("", text)


def printable_json(value: JsonValue) -> JsonValue:
    """Clean every string of parsed JSON, where an escape such as `\\u001b` has become the character."""
    if isinstance(value, dict):
        return {printable(key): printable_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [printable_json(item) for item in value]
    if isinstance(value, str):
        return printable(value)
    return value
