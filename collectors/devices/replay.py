"""A table of recorded times that stands in for a GPU, for `tuner run --replay`.

With it a search can be repeated, tested and compared with no GPU. The table is CSV. It has a row for each
configuration, a column for each tunable parameter, the column `time_us`, and optionally `status` and
`power_w`.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from collectors.devices.device import Device
from collectors.errors import InputError
from collectors.io.tables import TableRow, UserTable, read_table
from collectors.records.config import MAX_CANDIDATES, Config, ConfigKey, config_key
from collectors.records.launch import Launch
from collectors.records.outcomes import Measurement, Status

RESULT_COLUMNS = ("status", "time_us", "power_w")
_DIGEST_HEX_DIGITS = 16


class Replay(Device):
    """A device that looks each configuration up in a table. Only the table's `configs` may be measured."""

    needs_binary = False

    def __init__(self, path: str | Path, launch: Launch, method: str = "cold") -> None:
        """Read the table of a launch, or raise InputError. The method `power` also needs each row's power."""
        script_values = launch.settable  # A cell is read as the same type as the script's own value.
        with_power = method == "power"
        table = read_table(path, [*script_values, *RESULT_COLUMNS], MAX_CANDIDATES)
        self.path = os.path.abspath(path)
        self.parameters = [name for name in table.columns if name not in RESULT_COLUMNS]
        if "time_us" not in table.columns or not self.parameters:
            raise InputError(f"{path} needs a column for each parameter, and one named time_us.")
        if with_power and "power_w" not in table.columns:
            raise InputError(f"{path} needs a column named power_w, to replay a search for energy.")
        launch.check_parameters(self.parameters, f"in {path}; start a column's name with _ to skip it")

        self._results: dict[ConfigKey, Measurement] = {}
        for row in table.rows:
            config = {name: table.setting(row, name, like=script_values[name]) for name in self.parameters}
            result = _recorded_result(table, row, with_power)
            first_result = self._results.setdefault(config_key(config), result)
            if first_result != result:
                raise InputError(f"{row.where}: this configuration has another result above. Keep one.")

        self.configs: list[Config] = [dict(key) for key in sorted(self._results)]
        """The whole space to search. It is sorted, so that its order reveals nothing of the results."""
        self.digest = _digest(self._results)
        """Identifies the table's contents, whatever the order and the formatting of its rows."""

    def measure(self, config: Config) -> Measurement:
        return self._results[config_key(config)]


def _recorded_result(table: UserTable, row: TableRow, with_power: bool) -> Measurement:
    status = _recorded_status(row)
    if status != Status.OK:
        return Measurement(status=status, detail="as recorded")
    time_us = _positive_number(table, row, "time_us")
    power_w = _positive_number(table, row, "power_w") if with_power else None
    return Measurement(time_us=time_us, power_w=power_w)


def _recorded_status(row: TableRow) -> Status:
    """Read a status in any spelling, such as `Out of resources`. With no such column, every row is ok."""
    text = row.cells.get("status", "ok")
    try:
        return Status(re.sub(r"[\s-]+", "_", text.lower()))
    except ValueError:
        raise row.refuse("status", f"one of {', '.join(Status)}") from None


def _positive_number(table: UserTable, row: TableRow, column: str) -> float:
    value = 0.0 if row.is_blank(column) else table.number(row, column)
    if value <= 0:
        raise row.refuse(column, "above zero in a row whose status is ok")
    return value


def _digest(results: Mapping[ConfigKey, Measurement]) -> str:
    text = repr(sorted(results.items()))
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_HEX_DIGITS]
