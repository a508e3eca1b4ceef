"""The configurations that a user gives to `rank`, as a table or as a list."""

from collections.abc import Sequence
from os import PathLike

from collectors.devices.replay import RESULT_COLUMNS
from collectors.errors import InputError
from collectors.io.tables import check_table, read_table
from collectors.records.config import MAX_CANDIDATES, Config, config_key
from collectors.records.launch import Launch

CandidateSource = str | PathLike[str] | Sequence[Config]


def check_candidates(candidates: CandidateSource) -> None:
    """Raises InputError for a missing table or too many candidates, before the script has run."""
    if isinstance(candidates, str | PathLike):
        check_table(str(candidates), MAX_CANDIDATES)
    elif not 0 < len(candidates) <= MAX_CANDIDATES:
        raise InputError(f"there must be between 1 and {MAX_CANDIDATES:,} candidates.")


def candidate_configs(candidates: CandidateSource, launch: Launch) -> list[Config]:
    """The distinct configurations, sorted. A parameter that one omits takes the script's value."""
    settable = launch.settable
    if isinstance(candidates, str | PathLike):
        table = read_table(str(candidates), [*settable, *RESULT_COLUMNS], MAX_CANDIDATES)
        names = [name for name in table.columns if name not in RESULT_COLUMNS]
        launch.check_parameters(names, f"in {candidates}; start a column's name with _ to skip it")
        given: Sequence[Config] = [
            {name: table.setting(row, name, settable[name]) for name in names} for row in table.rows
        ]
    else:
        given, names = candidates, list(dict.fromkeys(name for config in candidates for name in config))
        launch.check_parameters(names, "in the candidates")
    if not names:
        raise InputError(f"the candidates name no parameter. {launch.kernel} has: {', '.join(settable)}.")
    complete = ({name: config.get(name, settable[name]) for name in names} for config in given)
    return [{name: dict(key)[name] for name in names} for key in sorted(set(map(config_key, complete)))]
