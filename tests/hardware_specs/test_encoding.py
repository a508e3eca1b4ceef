"""A user's file reads the same in every supported encoding, however short or unnatural its text is."""

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from hardware_specs.encoding import decode_text

seeded = settings(max_examples=500, deadline=None, derandomize=True, database=None)
BYTE_ORDER_MARK = "\ufeff"
WINDOWS_CHARACTERS = bytes(range(1, 256)).decode("cp1252", errors="ignore")
any_text = st.text(st.characters(codec="utf-8", exclude_characters="\0" + BYTE_ORDER_MARK))
# The library treats content of more than a few thousand bytes in another way.
repeats = st.sampled_from([1, 1, 1, 700])


def is_utf_8(content):
    return content.decode("utf-8", errors="ignore").encode() == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@seeded
@given(text=any_text, count=repeats)
@example(text="gpu,price\nH100,€2", count=1)
@example(text="# coding: cp1252\nname = 'é'", count=1)
def test_utf_8_is_read(encoding, text, count):
    assert decode_text((text * count).encode(encoding)) == text * count


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@seeded
@given(text=any_text, count=repeats)
def test_utf_16_with_a_mark_is_read(encoding, text, count):
    assert decode_text((BYTE_ORDER_MARK + text * count).encode(encoding)) == text * count


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@seeded
@given(text=any_text, count=repeats)
def test_utf_16_without_a_mark_is_read_if_it_starts_in_ascii(encoding, text, count):
    text = "gpu" + text * count
    assert decode_text(text.encode(encoding)) == text


@seeded
@given(text=st.text(WINDOWS_CHARACTERS), count=repeats)
@example(text="gpu,price\nH100,€2", count=1)
def test_windows_1252_is_read_unless_it_is_also_unicode(text, count):
    content = (text * count).encode("cp1252")
    assume(content.isascii() or not is_utf_8(content))
    assume(not text.startswith(("ÿþ", "þÿ")))
    assert decode_text(content) == text * count


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_large_file_is_read(encoding):
    text = "gpu,price\n" * 1_100_000 + "H100,€2"
    is_unchanged = decode_text(text.encode(encoding)) == text
    assert is_unchanged


def test_bytes_that_no_encoding_defines_leave_the_other_text():
    assert decode_text(b"gpu,\x81\nH100").splitlines()[-1] == "H100"


@seeded
@given(content=st.binary())
def test_a_binary_file_keeps_its_zero_bytes(content):
    assert "\0" in decode_text(b"PK\3\4\0\0" + content)
