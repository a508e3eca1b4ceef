import pytest

from collectors.devices.replay import Replay
from collectors.errors import InputError
from collectors.records.outcomes import Status

CLEAN = "BLOCK,num_warps,status,time_us\n64,4,ok,1250.5\n128,4,out_of_resources,\n"


@pytest.fixture
def replay(capture, tmp_path):
    def read(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Replay(path, capture("in_place").launches[0])

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace("1250.5", "1.250,5"),
        CLEAN.replace("1250.5", '"1,250.5"'),
        CLEAN.replace(",", "\t").swapcase(),
        CLEAN.replace(",", " , ").replace("\n", "\n\n,,,\n"),
        CLEAN.replace("64,", "64.0,").replace("out_of_resources", "Out of resources"),
        "Times, by BLOCK\nsep=,\n" + CLEAN,
    ],
)
def test_tables_as_people_save_them(replay, content):
    table = replay(content)
    assert table.configs == [{"BLOCK": 64, "num_warps": 4}, {"BLOCK": 128, "num_warps": 4}]
    assert [(result.status, result.time_us) for result in map(table.measure, table.configs)] == [
        (Status.OK, 1250.5),
        (Status.OUT_OF_RESOURCES, None),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row"),
        (b"PK\x03\x04\0\0", "not text"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace("time_us", "ms"), "one named time_us"),
        (CLEAN.replace("BLOCK", "TILE"), "no parameter 'TILE'"),
        (CLEAN.replace("num_warps", "block"), "two columns named BLOCK"),
        (CLEAN.replace("64,", "6.4,"), "line 2: BLOCK is '6.4', but must be a whole number"),
        (CLEAN.replace("1250.5", ""), "line 2: time_us"),
        (CLEAN.replace("1250.5", "-1"), "above zero"),
        (CLEAN.replace("1250.5", "inf"), "a number"),
        (CLEAN.replace("1250.5", '"1,250"'), "decimals or thousands"),
        (CLEAN.replace("1250.5", "1250,5"), "line 2: 5 cells"),
        (CLEAN.replace("ok", "fine"), "one of ok, compile_error"),
        (CLEAN + "64,4,ok,3\n", "line 4: this configuration has another result"),
    ],
)
def test_malformed_tables(replay, content, message):
    with pytest.raises(InputError, match=message):
        replay(content)
