"""The `csv` format of `tuner export`: one row for each winner, the best configuration for one call."""

import csv
import io
import re
from collections.abc import Sequence

from tuner.winners.winner import Winner

_FIELDS = ("kernel", "signature", "scalars", "gpu", "triton_version", "timing", "time_us", "baseline_us")
"""The fields of a winner that make the first columns."""
_FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+@-])""")
"""The start of a cell, or a character at which a spreadsheet may start one, before the sign of a formula."""


def as_csv(winners: Sequence[Winner]) -> str:
    """Return the table. It has a column for each tuned parameter, which is empty where a winner lacks it."""
    parameters = list(dict.fromkeys(name for winner in winners for name in winner.config))
    rows: list[list[object]] = [[*_FIELDS, "checked", *parameters]]
    for winner in winners:
        row = [getattr(winner, field) for field in _FIELDS]
        row.append(bool(winner.device_name))  # A winner from a replay has no device, and was not checked.
        row += [winner.config.get(name) for name in parameters]
        rows.append(row)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow(map(_without_formulas, row))
    return text.getvalue()


def _without_formulas(cell: object) -> object:
    """Put an apostrophe before any text in a cell that a spreadsheet would run as a formula."""
    if isinstance(cell, str):
        return _FORMULA_START.sub(r"\1'", cell)
    return cell
