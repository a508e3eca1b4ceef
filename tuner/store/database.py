"""The store: an SQLite file that keeps every result of `tuner run` from the moment that it is made.

It holds three kinds of result, in the tables that `schema.py` defines:

- A trial is one configuration that was tried for one call of a kernel. A killed run resumes from these.
- A winner is the best configuration for one exact call, which programs are later served.
- A rule chooses a configuration by size, for a family of calls that differ only in their sizes.

`Store` is for a run, which writes. Each of its operations opens a connection and is one transaction, so
several runs may share a file. `read_times` and `read_store` are for other commands, and change nothing.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from collectors.errors import InputError, RunError
from collectors.io.json_text import to_json
from collectors.records.config import Config
from collectors.records.outcomes import Status
from collectors.records.transformations import is_transformed
from tuner.results import Trial
from tuner.store.schema import FORMAT, migrate, read_format
from tuner.winners.rule import Rule
from tuner.winners.tuned import Tuned
from tuner.winners.winner import Winner

DEFAULT_PATH = Path(".tuner/results.sqlite")
LOCK_TIMEOUT_S = 30
"""How long to wait for another run that is writing."""
_ACCESS_ERROR_NAMES = (
    "SQLITE_FULL",
    "SQLITE_IOERR",
    "SQLITE_READONLY",
    "SQLITE_CANTOPEN",
    "SQLITE_BUSY",
    "SQLITE_PERM",
)
"""How the names of SQLite's errors begin if the fault is with the disk or a lock, and not with the file."""
_DAMAGE_ERRORS = (sqlite3.Error, ValueError, TypeError, AttributeError)
"""SQLite does not notice damage within a row, which shows only when we parse the row."""


@dataclass(frozen=True)
class TrialKey:
    """All that a time depends on, but for the configuration. The fields are named after their columns."""

    kernel: str
    fingerprint: str
    """The call digest, which identifies the call by its code and its arguments."""
    signature: str
    """The dtypes and the shapes of the call's tensors, as text."""
    scalars: str
    """The call's scalar arguments, as text."""
    gpu: str
    triton_version: str
    timing: str
    """A method such as `cold`, or `power` for a search for energy."""
    source: str
    """`gpu`, or for times from a recorded table, `replay:` and a digest of the table."""


@dataclass(frozen=True)
class RuleKey:
    """The identity of a rule, of which the store keeps one for each key."""

    family: str
    gpu: str
    """The name of the GPU's spec."""
    device_name: str
    """The GPU's name as its driver gives it."""
    triton_version: str


@dataclass(frozen=True)
class StoredTime:
    """A successful measurement, as another search or a prediction needs it."""

    gpu: str
    kernel: str
    signature: str
    config: Config
    time_us: float
    forecast_us: float | None = None
    """What the model had predicted."""
    timing: str = "cold"
    search: str = ""
    """An opaque text that tells apart searches of one kernel on one GPU with the same tensors."""


def _columns_equal(columns: Sequence[str]) -> str:
    """Return SQL such as `(a, b) = (?, ?)`, which serves both as a condition and as an assignment."""
    return f"({', '.join(columns)}) = ({_placeholders(len(columns))})"


def _placeholders(count: int) -> str:
    return ", ".join(["?"] * count)


_KEY_COLUMNS = [field.name for field in fields(TrialKey)]
_OUTCOME_COLUMNS = [
    "status",
    "time_us",
    "spread_us",
    "detail",
    "forecast_us",
    "energy_uj",
    "proposer",
    "reason",
    "chance",
]
"""The fields of a `Trial` that are stored beside its configuration, each in the column of its name."""
_HAS_TRIAL_KEY = _columns_equal(_KEY_COLUMNS)
_HAS_RULE_KEY = _columns_equal([field.name for field in fields(RuleKey)])


def locate(path: Path) -> Path:
    """Return the store's file, given a `.tuner` folder or the folder above it. A file stands for itself."""
    if not path.is_dir():
        return path
    inside = path / DEFAULT_PATH.name
    return inside if inside.exists() else path / DEFAULT_PATH


def read_times(path: Path) -> list[StoredTime]:
    """Read every successful measurement of a store."""
    with _open_read_only(path) as database:
        return _select_times(database, "TRUE")


def read_store(path: Path) -> Tuned:
    """Read every winner and rule of a store, the oldest first."""
    with _open_read_only(path) as database:
        winners = tuple(map(Winner.from_json, _select_documents(database, table="winners", column="winner")))
        rules = tuple(map(Rule.from_json, _select_documents(database, table="rules", column="rule")))
        return Tuned(winners, rules)


@contextmanager
def _open_read_only(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a store and leave it in whatever format it has. Damage within the block becomes an InputError."""
    try:
        uri = f"{path.resolve().as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True, timeout=LOCK_TIMEOUT_S)) as database:
            if read_format(database) > FORMAT:
                raise InputError(f"{path} comes from a newer tuner. Upgrade.")
            yield database
    except InputError:
        raise
    except _DAMAGE_ERRORS as error:
        raise InputError(
            f"{path} is damaged, or is not a result store ({error}). Give a .tuner folder."
        ) from None


def _select_documents(database: sqlite3.Connection, table: str, column: str) -> list[object]:
    """Parse a column of JSON. A store in an old format may lack the table."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone():
        return []
    rows = database.execute(f"SELECT {column} FROM {table} ORDER BY rowid")
    return [json.loads(text) for (text,) in rows]


def _select_times(
    database: sqlite3.Connection, condition: str, values: Sequence[str] = ()
) -> list[StoredTime]:
    """Return the successful trials of kernels as written that meet an SQL condition with these `values`."""
    rows = database.execute(
        "SELECT gpu, kernel, signature, config, time_us, forecast_us, timing, "
        "fingerprint || scalars || triton_version || timing || source "
        f"FROM trials WHERE status = 'ok' AND time_us > 0 AND {condition} ORDER BY id",
        values,
    )
    times = [
        StoredTime(gpu, kernel, signature, json.loads(config), time_us, forecast_us, timing, search)
        for gpu, kernel, signature, config, time_us, forecast_us, timing, search in rows
    ]
    return [time for time in times if not is_transformed(time.config)]


class Store:
    """A store that is open for writing.

    Every method raises RunError if the file cannot be reached, and InputError if it is damaged.
    """

    def __init__(self, path: Path = DEFAULT_PATH) -> None:
        """Create the file, or bring an existing one up to the current format."""
        self.path = path
        with self._transaction() as database:
            database.execute("BEGIN IMMEDIATE")  # Two runs that start together must not both migrate.
            stored_format = read_format(database)
            if stored_format > FORMAT:
                raise InputError(
                    f"{path} has format {stored_format}, from a newer tuner. Upgrade, or move it aside."
                )
            migrate(database, stored_format)

    def save(self, key: TrialKey, trial: Trial) -> None:
        """Save a trial, or update that of the same configuration, which keeps its place in the order.

        A configuration that once gave a wrong result is never updated, however it does later.
        """
        identity_columns = [*_KEY_COLUMNS, "config"]
        identity = [*astuple(key), json.dumps(dict(trial.config), sort_keys=True)]
        outcome = [getattr(trial, column) for column in _OUTCOME_COLUMNS]
        all_columns = [*identity_columns, *_OUTCOME_COLUMNS]
        with self._transaction() as database:
            database.execute(
                f"INSERT INTO trials ({', '.join(all_columns)}) VALUES ({_placeholders(len(all_columns))}) "
                f"ON CONFLICT ({', '.join(identity_columns)}) "
                f"DO UPDATE SET {_columns_equal(_OUTCOME_COLUMNS)} WHERE status != 'wrong_result'",
                (*identity, *outcome, *outcome),
            )

    def load(self, key: TrialKey, transformed: bool = False) -> list[Trial]:
        """Return the trials that were saved under a key, in the order in which they were first tried."""
        return self._select_trials(vars(key), transformed)

    def wrong_results(self, key: TrialKey, transformed: bool = False) -> list[Trial]:
        """Return a call's trials that gave wrong output, under any timing method, which cannot affect it."""
        filters = {column: value for column, value in vars(key).items() if column != "timing"}
        filters["status"] = Status.WRONG_RESULT
        return self._select_trials(filters, transformed)

    def others(self, key: TrialKey) -> list[StoredTime]:
        """Return what a GPU measured for a kernel of the same name, under any other key."""
        condition = f"kernel = ? AND source = 'gpu' AND NOT {_HAS_TRIAL_KEY}"
        with self._transaction() as database:
            return _select_times(database, condition, (key.kernel, *astuple(key)))

    def save_winner(self, winner: Winner) -> None:
        """Save a winner in place of the same call's last one on this GPU, and of any outdated one."""
        with self._transaction() as database:
            database.execute("BEGIN IMMEDIATE")  # No other run may change a row between our read and delete.
            _delete_outdated_winners(database, winner)
            database.execute(
                "INSERT OR REPLACE INTO winners (site, gpu, device_name, triton_version, winner) "
                "VALUES (?, ?, ?, ?, ?)",
                (winner.site, winner.gpu, winner.device_name, winner.triton_version, to_json(winner)),
            )

    def withdraw_winners(self, key: TrialKey, is_wrong: Callable[[Winner], bool]) -> None:
        """Delete each winner of the key's call, GPU and Triton version for which `is_wrong` is true."""
        with self._transaction() as database:
            rows = database.execute(
                "SELECT rowid, winner FROM winners WHERE (site, gpu, triton_version) = (?, ?, ?)",
                (key.fingerprint, key.gpu, key.triton_version),
            ).fetchall()
            for row_id, text in rows:
                if is_wrong(Winner.from_json(json.loads(text))):
                    database.execute("DELETE FROM winners WHERE rowid = ?", (row_id,))

    def save_rule(self, key: RuleKey, rule: Rule | None) -> None:
        """Replace a family's rule on one GPU. With None, only delete the rule that it has."""
        with self._transaction() as database:
            database.execute(f"DELETE FROM rules WHERE {_HAS_RULE_KEY}", astuple(key))
            if rule:
                database.execute(
                    "INSERT INTO rules (family, gpu, device_name, triton_version, rule) "
                    "VALUES (?, ?, ?, ?, ?)",
                    (*astuple(key), to_json(rule)),
                )

    def rule(self, key: RuleKey) -> Rule | None:
        """Return a family's rule on one GPU, if it has one."""
        with self._transaction() as database:
            row = database.execute(f"SELECT rule FROM rules WHERE {_HAS_RULE_KEY}", astuple(key)).fetchone()
            return Rule.from_json(json.loads(row[0])) if row else None

    def joined_rules(self) -> list[Rule]:
        """Return the rules that count a constant among their sizes."""
        with self._transaction() as database:
            rows = database.execute(
                "SELECT rule FROM rules WHERE json_array_length(rule, '$.size_constants')"
            )
            return [Rule.from_json(json.loads(text)) for (text,) in rows]

    def family_results(self, key: RuleKey, timing: str) -> list[tuple[Winner, list[Trial]]]:
        """Return a family's winners that were timed by one method, each with the trials of its search."""
        with self._transaction() as database:
            rows = database.execute(
                "SELECT winner FROM winners "
                "WHERE (json_extract(winner, '$.family'), gpu, device_name, triton_version) = (?, ?, ?, ?) "
                "ORDER BY rowid",
                astuple(key),
            )
            winners = [Winner.from_json(json.loads(text)) for (text,) in rows]
        filters = {"gpu": key.gpu, "triton_version": key.triton_version, "timing": timing, "source": "gpu"}
        return [
            (winner, self._select_trials({**filters, "fingerprint": winner.site}))
            for winner in winners
            if winner.timing == timing
        ]

    def _select_trials(self, filters: Mapping[str, str], transformed: bool = False) -> list[Trial]:
        """Return the trials that have the given value in each given column, marked as resumed.

        They are either those of the kernel as it is written, or those of the `transformed` kernel.
        """
        condition = " AND ".join(f"{column} = :{column}" for column in filters)
        query = f"SELECT config, {', '.join(_OUTCOME_COLUMNS)} FROM trials WHERE {condition} ORDER BY id"
        trials = []
        with self._transaction() as database:
            for config_json, *outcome_values in database.execute(query, filters):
                outcome = dict(zip(_OUTCOME_COLUMNS, outcome_values, strict=True))
                outcome["status"] = Status(outcome["status"])
                trials.append(Trial(config=json.loads(config_json), resumed=True, **outcome))
        return [trial for trial in trials if is_transformed(trial.config) == transformed]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Lend a connection, and commit if the block ends without an error."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=LOCK_TIMEOUT_S)) as database, database:
                yield database
        except InputError:
            raise
        except (*_DAMAGE_ERRORS, OSError) as error:
            sqlite_name = getattr(error, "sqlite_errorname", "")
            if isinstance(error, OSError) or sqlite_name.startswith(_ACCESS_ERROR_NAMES):
                cure = "Run from a folder that you can write to, with free space."
                raise RunError(f"cannot use the result store {self.path}: {error}. {cure}") from None
            raise InputError(f"the result store {self.path} is damaged ({error}). Move it aside.") from None


def _delete_outdated_winners(database: sqlite3.Connection, new: Winner) -> None:
    """Delete the winners of the new winner's call that passed only an older release's weaker check.

    That release may have computed another digest for the call. So the call is recognised by its kernel's
    name, its tensors, its scalars and its constants.
    """
    rows = database.execute(
        "SELECT rowid, winner FROM winners WHERE (gpu, device_name, triton_version) = (?, ?, ?) "
        "AND json_extract(winner, '$.kernel') = ? AND json_extract(winner, '$.signature') = ? "
        "AND json_extract(winner, '$.scalars') = ? "
        "AND ifnull(json_extract(winner, '$.check_version'), 0) < ?",
        (
            new.gpu,
            new.device_name,
            new.triton_version,
            new.kernel,
            new.signature,
            new.scalars,
            new.check_version,
        ),
    ).fetchall()
    for row_id, text in rows:
        outdated = Winner.from_json(json.loads(text))
        if _have_same_constants(outdated, new):
            database.execute("DELETE FROM winners WHERE rowid = ?", (row_id,))


def _have_same_constants(first: Winner, second: Winner) -> bool:
    """Return whether the script gave two winners' calls the same compile-time constants.

    Behind Triton's autotuner, the tuned constants are the autotuner's choice, which varies from run to run
    for one call. They are not compared.
    """
    names = {*first.constants, *second.constants}
    if first.kind == second.kind == "autotuner":
        names -= first.config.keys() & second.config.keys()
    return all(first.constants.get(name) == second.constants.get(name) for name in names)
