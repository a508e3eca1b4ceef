"""A recorded table in place of a GPU."""

import hashlib
import os
import re
from pathlib import Path

from collectors.devices.device import Device
from collectors.errors import InputError
from collectors.io.tables import TableRow, UserTable, read_table
from collectors.records.config import MAX_CANDIDATES, Config, ConfigKey, config_key
from collectors.records.launch import Launch
from collectors.records.outcomes import Measurement, Status

RESULT_COLUMNS = ("status", "time_us", "power_w")


class Replay(Device):
    """`configs` is the whole space, in an order that depends neither on the file's nor on any result."""

    needs_binary = False

    def __init__(self, path: str | Path, launch: Launch, method: str = "cold") -> None:
        self.path, settable = os.path.abspath(path), launch.settable
        table = read_table(path, [*settable, *RESULT_COLUMNS], MAX_CANDIDATES)
        self.parameters = [name for name in table.columns if name not in RESULT_COLUMNS]
        if "time_us" not in table.columns or not self.parameters:
            raise InputError(f"{path} needs a column for each parameter, and one named time_us.")
        if method == "power" and "power_w" not in table.columns:
            raise InputError(f"{path} needs a column named power_w, to replay a search for energy.")
        launch.check_parameters(self.parameters, f"in {path}; start a column's name with _ to skip it")
        self._results: dict[ConfigKey, Measurement] = {}
        for row in table.rows:
            key = config_key({name: table.setting(row, name, settable[name]) for name in self.parameters})
            result = _result(table, row, method == "power")
            if self._results.setdefault(key, result) != result:
                raise InputError(f"{row.where}: this configuration has another result above. Keep one.")
        self.configs: list[Config] = [dict(key) for key in sorted(self._results)]
        self.digest = hashlib.sha256(repr(sorted(self._results.items())).encode()).hexdigest()[:16]

    def measure(self, config: Config) -> Measurement:
        return self._results[config_key(config)]


def _result(table: UserTable, row: TableRow, with_power: bool) -> Measurement:
    try:
        status = Status(re.sub(r"[\s-]+", "_", row.cells.get("status", "ok").lower()))
    except ValueError:
        raise row.refuse("status", f"one of {', '.join(Status)}") from None
    if status != Status.OK:
        return Measurement(status, "as recorded")

    def amount(column: str) -> float:
        if row.is_blank(column) or (value := table.number(row, column)) <= 0:
            raise row.refuse(column, "above zero in a row whose status is ok")
        return value

    return Measurement(time_us=amount("time_us"), power_w=amount("power_w") if with_power else None)
