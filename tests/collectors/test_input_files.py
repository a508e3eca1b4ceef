import shutil
from pathlib import Path

import pytest

from collectors.errors import InputError
from collectors.io.problems import read_problem
from collectors.io.tables import check_table, read_table
from tuner.inference.operator_tables import read_prices, read_requests


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a,b,note\n1,2,"x\n3,4,"y"\n5,6,z', "line 2: a quote is not closed until line 3"),
        ('note,a,b\nw,5,6\n"x,1,2\n"y",3,4', "line 3: a quote is not closed until line 4"),
        ('a,b,note\n1,2,"one, two\nthree, four, five"\n3,4,y', 2),
        ("id,a,b\nx,512,128\ny,900,256\nTotal,1412,384", "line 4: 'Total' marks a summary"),
        ("a,b,id\n512,128,x\n900,256,y\n1412,384,Total", "line 4: 'Total' marks a summary"),
        ("id,a,b\nx,512,128\ny,900,256\n,1412,384", "line 4: this row has no label, and sums"),
        ("id,a,b\nx,512,128\ny,900,256\n,1412,100", 3),
        ("a,b\n512,128\n512,128\n1024,256", 3),
        ("a,b,length\n1,total,short\n2,3,average", 2),
        ("a,b\n#512,128\n900,256", 1),
    ],
)
def test_stray_quotes_totals_and_comments(tmp_path, text, expected):
    (path := tmp_path / "table.csv").write_text(text)
    if isinstance(expected, int):
        assert len(read_table(path, ["a", "b"]).rows) == expected
    else:
        with pytest.raises(InputError, match=expected):
            read_table(path, ["a", "b"])


@pytest.mark.parametrize("limit", [5, 50])
def test_one_row_too_many_is_refused_before_the_header_is_known(tmp_path, limit):
    (path := tmp_path / "table.csv").write_text(text := "Run 3\n\na,b\n" + "1,2\n" * limit)
    check_table(path, limit)
    path.write_text(text + "3,4")
    with pytest.raises(InputError, match=f"limit of {limit} rows"):
        check_table(path, limit)


def test_an_empty_column_of_arrivals_is_no_trace(tmp_path):
    (path := tmp_path / "requests.csv").write_text("prompt_tokens,output_tokens,arrival_s\n5,6,\n7,8,")
    assert [request.arrival_s for request in read_requests(path)] == [None, None]


@pytest.mark.parametrize(
    ("text", "price"),
    [
        ('gpu,price_per_hour,sizes\nH100,1.875,"1,8"', 1.875),
        ("gpu;price_per_hour;note\nH100;1,875;2.5", 1.875),
        ('gpu,price_per_hour\nH100,"$1,875"\nL4,$0.50', 1875),
        ("gpu\tprice_per_hour\nH100\t1.875", 1.875),
        ('gpu,price_per_hour,note\nH100,"1,875",2.5', None),
        ("gpu;price_per_hour;note\nH100;1.875;2,5", None),
        ("gpu\tprice_per_hour\tnote\nH100\t1.875\t2,5", None),
        ("gpu;price_per_hour\nH100;1.875\nL4;0,5\nT4;0.5", None),
    ],
)
def test_only_a_columns_own_cells_and_the_separator_decide_its_decimal_mark(tmp_path, text, price):
    (path := tmp_path / "prices.csv").write_text(text)
    if price:
        assert next(iter(read_prices(path).values())) == price
    else:
        with pytest.raises(InputError, match=r"line 2: price_per_hour .* decimals or thousands"):
            read_prices(path)


@pytest.mark.parametrize(
    ("column", "first", "second", "expected"),
    [
        ("Arrival (s)", 1, 3.5, 2.5),
        ("arrival_ms", 0, 2500, 2.5),
        ("Arrival time [us]", 0, 2500000, 2.5),
        ("arrived_at", 0, 2.5, 2.5),
        ("timestamp", 1700000000000, 1700000002500, 2.5),
        ("arrival_time", 1700000000, 1700000002.5, 2.5),
        ("TIMESTAMP", "2023-11-16 23:59:59.0000000", "2023-11-17 00:00:01.5000000", 2.5),
        ("arrival_time", 0, 2.5, "does not give its unit"),
        ("timestamp", 0, 2500, "does not give its unit"),
        ("inter_arrival_s", 3, 2, "may hold the times"),
        ("start_time", 0, 2.5, "may hold the times"),
        ("timestamp", "3/4/2026 10:00:00", "3/4/2026 10:00:02", "a date and time such as"),
    ],
)
def test_arrivals_are_read_in_their_unit_or_refused(tmp_path, column, first, second, expected):
    (path := tmp_path / "trace.csv").write_text(
        f"{column},prompt_tokens,output_tokens\n{first},5,6\n{second},7,8"
    )
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_requests(path)
        assert len(read_requests(path, with_arrivals=False)) == 2
    else:
        early, late = read_requests(path)
        assert late.arrival_s - early.arrival_s == pytest.approx(expected)


def test_a_problem_file_may_have_any_line_ends_and_no_break_spaces(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "examples/cuda", tmp_path, dirs_exist_ok=True)
    clean = read_problem(path := tmp_path / "saxpy.toml", ())
    path.write_bytes(path.read_text().replace("\n", "\r").replace(" ", "\xa0").encode())
    assert read_problem(path, ()) == clean
