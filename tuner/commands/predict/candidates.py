"""Reads the configurations that a user gives `rank` to put in order: a table's file, or a Python list."""

from collections.abc import Sequence
from os import PathLike

from collectors.devices.replay import RESULT_COLUMNS
from collectors.errors import InputError
from collectors.io.tables import check_table, read_table
from collectors.records.config import MAX_CANDIDATES, Config, ConfigKey, config_key
from collectors.records.launch import Launch

CandidateSource = str | PathLike[str] | Sequence[Config]


def check_candidates(candidates: CandidateSource) -> None:
    """Raise InputError for a missing table or too many candidates, before the script has run."""
    if isinstance(candidates, str | PathLike):
        check_table(str(candidates), MAX_CANDIDATES)
    elif not 0 < len(candidates) <= MAX_CANDIDATES:
        raise InputError(f"there must be between 1 and {MAX_CANDIDATES:,} candidates.")


def candidate_configs(candidates: CandidateSource, launch: Launch) -> list[Config]:
    """Return the distinct configurations, all naming the same parameters. One omitted has the script's value.

    They are sorted, so that a ranking does not depend on the order in which they were given.
    """
    script_values = launch.settable
    if isinstance(candidates, str | PathLike):
        names, given = _read_rows(str(candidates), launch)
    else:
        given = list(candidates)
        names = _names_in(given)
        launch.check_parameters(names, "in the candidates")
    if not names:
        raise InputError(
            f"the candidates name no parameter. {launch.kernel} has: {', '.join(script_values)}."
        )
    by_key: dict[ConfigKey, Config] = {}
    for partial in given:
        config = {name: partial.get(name, script_values[name]) for name in names}
        by_key.setdefault(config_key(config), config)
    return [by_key[key] for key in sorted(by_key)]


def _read_rows(path: str, launch: Launch) -> tuple[list[str], list[Config]]:
    """Return the parameters that a table has columns for, and its rows. Recorded results are ignored."""
    script_values = launch.settable
    table = read_table(path, [*script_values, *RESULT_COLUMNS], MAX_CANDIDATES)
    names = [name for name in table.columns if name not in RESULT_COLUMNS]
    launch.check_parameters(names, f"in {path}; start a column's name with _ to skip it")
    configs: list[Config] = []
    for row in table.rows:
        configs.append({name: table.setting(row, name, script_values[name]) for name in names})
    return names, configs


def _names_in(configs: Sequence[Config]) -> list[str]:
    """Return the parameters that any of the configurations names, in the order first named."""
    names: dict[str, None] = {}
    for config in configs:
        names |= dict.fromkeys(config)
    return list(names)
