"""Decodes the bytes of a user's file, whatever its encoding."""

import json


def decode_text(content: bytes) -> str:
    """Decode UTF-8 or UTF-16, with or without a byte-order mark, or else Windows-1252."""
    from bs4 import UnicodeDammit

    encodings = [json.detect_encoding(content), "cp1252"]
    return str(UnicodeDammit(content, user_encodings=encodings).unicode_markup) if content else ""
