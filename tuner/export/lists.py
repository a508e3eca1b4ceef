"""Winners as a CSV table, and as lists of `triton.Config`."""

import csv
import io
import json
import re
from collections.abc import Sequence

from collectors.winner import Winner
from tuner.formatting import triton_config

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


def as_configs(winners: Sequence[Winner]) -> str:
    """Python source: a dictionary from each kernel's name to a list for its autotuner."""
    lines = ["import triton", "", "CONFIGS = {"]
    for name in dict.fromkeys(winner.kernel for winner in winners):
        own = dict.fromkeys(
            repr(dict(winner.config)) if winner.kind == "cuda" else triton_config(winner.config)
            for winner in winners
            if winner.kernel == name
        )
        lines += [f"    {json.dumps(name)}: [", *(f"        {entry}," for entry in own), "    ],"]
    return "\n".join([*lines, "}", ""])
