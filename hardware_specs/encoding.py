"""Turns the bytes of a user's file into text, whichever editor or spreadsheet saved the file.

Spec files, tables and the output of other programs are all decoded here.
"""

import json


def decode_text(content: bytes) -> str:
    """Decode UTF-8 or UTF-16, with or without a byte-order mark, or else Windows-1252.

    Any bytes give some text, so a caller that must refuse binary files has to look at the result.
    """
    if content.isascii() and b"\0" not in content:  # This spares most commands a slow import.
        return content.decode("ascii")
    from charset_normalizer import from_bytes

    # The standard library tells the Unicode encodings apart by their marks and their zero bytes.
    unicode_encoding = json.detect_encoding(content).removesuffix("-sig")
    matches = from_bytes(
        content,
        # Latin-1 takes the five bytes that Windows-1252 leaves undefined, so there is always a match.
        cp_isolation=[unicode_encoding, "cp1252", "latin_1"],
        # With no sample to score, the first encoding that decodes all the bytes wins. Scoring how natural
        # the text looks would take short UTF-8, such as "H100,€2", for Windows-1252.
        steps=1,
        chunk_size=0,
        # A line such as "encoding = latin_1" is data, not a declaration.
        preemptive_behaviour=False,
    )
    return str(matches.best())
