"""Winners as a CSV table."""

import csv
import io
import re
from collections.abc import Sequence

from tuner.winners.winner import Winner

_COLUMNS = ("kernel", "signature", "scalars", "gpu", "triton_version", "timing", "time_us", "baseline_us")


def as_csv(winners: Sequence[Winner]) -> str:
    names, text = list(dict.fromkeys(name for winner in winners for name in winner.config)), io.StringIO()
    rows: list[Sequence[object]] = [[*_COLUMNS, "checked", *names]]
    rows += (
        [
            *(getattr(winner, name) for name in _COLUMNS),
            bool(winner.device_name),
            *map(winner.config.get, names),
        ]
        for winner in winners
    )
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would take it for a formula, even after what it alone takes for the end of a cell."""
    return re.sub(r"""(^|[;\t\r\n])(?=[\s"]*[=+@-])""", r"\1'", cell) if isinstance(cell, str) else cell
