"""A spec reads the same from TOML, from a spreadsheet and from lines typed by hand."""

from dataclasses import replace

import pytest

from collectors.io.specs import read_gpu
from hardware_specs import SpecError, load_gpu

H100 = load_gpu("H100")
WANTED = replace(
    H100,
    name="mine",
    aliases=(),
    based_on="H100",
    sm_count=1024,
    dram_efficiency=0.85,
    l2_bytes=H100.l2_bytes * 3 // 2,
    **dict.fromkeys(("estimated", "measured"), ()),
)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (
            "toml",
            'extends = "H100"\nsm_count = 1024\ndram_efficiency = 0.85\n[scale]\nl2_bytes = 1.5 # größer',
        ),
        (
            "toml",
            "Draft: mine\n\nExtends: H100\n SM count = 1.024\nDRAM efficiency = 0,85\n[Scale]\nl2_bytes=1,5",
        ),
        (
            "csv",
            'field,value\nextends,H100\nsm_count,"1,024"\ndram_efficiency,0.85\nscale.l2_bytes,1.5\nname,',
        ),
        (
            "csv",
            "Größe\nField;Value\nExtends;h100\n;\nSM count; 1024\ndram_efficiency;0,85\nScale.L2 bytes;1,5",
        ),
        ("tsv", "My GPU\nExtends\tSM count\tdram_efficiency\tscale.l2_bytes\n\nH100\t1024\t0,85\t1,5\n"),
    ],
)
def test_every_way_of_writing_it_gives_the_same_gpu(tmp_path, suffix, text, encoding):
    (path := tmp_path / f"mine.{suffix}").write_text(text, encoding, newline="\r\n")
    assert replace(read_gpu(str(path)), estimated=(), measured=()) == WANTED


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("toml", "extends = H100\nclock_mhz = 1,755", "line 2: clock_mhz is '1,755'.*decimals or thousands"),
        ("csv", "field;value\nextends;H100\nclock_mhz;1.755", "line 3: .*decimals or thousands"),
        ("toml", "extends = H100\nsm_count 3", "not valid TOML"),
        ("toml", "extends = H100\nsm_cuont = many", "Did you mean sm_count"),
        ("csv", "field,value\nsm_count,3\nSM count,4", "given twice"),
        ("csv", "field,value\nscale,3\nscale.sm_count,4", "given twice"),
        ("csv", "extends,sm_count\nH100,3\nH200,4", "line 3: a spec is of one GPU"),
        ("csv", "format,extends\n2,H100", "Upgrade tuner"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, suffix, text, message):
    (path := tmp_path / f"mine.{suffix}").write_text(text)
    with pytest.raises(SpecError, match=message):
        read_gpu(path)
