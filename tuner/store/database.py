"""Keeps every measurement, in SQLite, from the moment it is made. Several runs may share a store."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any

from collectors.errors import InputError, RunError
from collectors.io.json_text import to_json
from collectors.records.config import Config
from collectors.records.outcomes import Status
from tuner.results import Trial
from tuner.winners.rule import Rule
from tuner.winners.tuned import Tuned
from tuner.winners.winner import Winner

DEFAULT_PATH = Path(".tuner/results.sqlite")
_MIGRATIONS = (
    (
        """CREATE TABLE trials (
            id INTEGER PRIMARY KEY,
            kernel TEXT NOT NULL, fingerprint TEXT NOT NULL, signature TEXT NOT NULL, scalars TEXT NOT NULL,
            gpu TEXT NOT NULL, triton_version TEXT NOT NULL, timing TEXT NOT NULL, source TEXT NOT NULL,
            config TEXT NOT NULL, status TEXT NOT NULL, time_us REAL, spread_us REAL, detail TEXT NOT NULL,
            forecast_us REAL, recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
            UNIQUE (kernel, fingerprint, signature, scalars, gpu, triton_version, timing, source, config)
        )""",
    ),
    (
        "ALTER TABLE trials ADD COLUMN energy_uj REAL",
        "ALTER TABLE trials ADD COLUMN proposer TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE trials ADD COLUMN reason TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE trials ADD COLUMN chance REAL",
        """CREATE TABLE winners (
            site TEXT NOT NULL, gpu TEXT NOT NULL, device_name TEXT NOT NULL, triton_version TEXT NOT NULL,
            winner TEXT NOT NULL, recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
            PRIMARY KEY (site, gpu, device_name, triton_version)
        )""",
    ),
    (
        """CREATE TABLE rules (
            family TEXT NOT NULL, gpu TEXT NOT NULL, device_name TEXT NOT NULL, triton_version TEXT NOT NULL,
            rule TEXT NOT NULL, recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
            PRIMARY KEY (family, gpu, device_name, triton_version)
        )""",
    ),
)
"""The statements that lead to each format from the one before."""
FORMAT = len(_MIGRATIONS)
_NO_ACCESS = tuple(f"SQLITE_{name}" for name in ("FULL", "IOERR", "READONLY", "CANTOPEN", "BUSY", "PERM"))
_DAMAGE = (sqlite3.Error, ValueError, TypeError, AttributeError)
"""SQLite does not notice damage within a row."""


@dataclass(frozen=True)
class TrialKey:
    """All that a time depends on, but for the configuration."""

    kernel: str
    fingerprint: str
    signature: str
    scalars: str
    gpu: str
    triton_version: str
    timing: str
    """A method, or `power` for a search for energy."""
    source: str
    """`gpu`, or `replay:` and a digest of the table."""


@dataclass(frozen=True)
class RuleKey:
    family: str
    gpu: str
    device_name: str
    triton_version: str


_SAME_RULE = "(family, gpu, device_name, triton_version) = (?, ?, ?, ?)"
_KEY_COLUMNS = [field.name for field in fields(TrialKey)]
_OUTCOME_COLUMNS = [
    "time_us",
    "spread_us",
    "detail",
    "forecast_us",
    "energy_uj",
    "proposer",
    "reason",
    "chance",
]


@dataclass(frozen=True)
class StoredTime:
    """A measurement, as another run or command needs it."""

    gpu: str
    kernel: str
    signature: str
    config: Config
    time_us: float
    forecast_us: float | None = None
    timing: str = "cold"
    search: str = ""
    """Tells apart searches of one kernel on one GPU with the same tensors."""


def locate(path: Path) -> Path:
    """The store in a `.tuner` folder or in the folder above it. A file stands for itself."""
    if not path.is_dir():
        return path
    return path / (DEFAULT_PATH.name if (path / DEFAULT_PATH.name).exists() else DEFAULT_PATH)


def read_times(path: Path) -> list[StoredTime]:
    with _reading(path) as database:
        return _times(database, "TRUE")


def read_store(path: Path) -> Tuned:
    def column(name: str) -> list[Any]:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (f"{name}s",)).fetchone():
            return []
        return [
            json.loads(text) for (text,) in database.execute(f"SELECT {name} FROM {name}s ORDER BY rowid")
        ]

    with _reading(path) as database:
        return Tuned(
            tuple(map(Winner.from_json, column("winner"))), tuple(map(Rule.from_json, column("rule")))
        )


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Leaves the store untouched, in whatever format it is."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, timeout=30)) as database:
            if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise InputError(f"{path} comes from a newer tuner. Upgrade.")
            yield database
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path} is damaged, or is not a result store ({error}). Give a .tuner folder."
        ) from None


def _times(database: sqlite3.Connection, condition: str, *values: str) -> list[StoredTime]:
    rows = database.execute(
        "SELECT gpu, kernel, signature, config, time_us, forecast_us, timing, "
        "fingerprint || scalars || triton_version || timing || source "
        f"FROM trials WHERE status = 'ok' AND time_us > 0 AND {condition} ORDER BY id",
        values,
    )
    return [
        StoredTime(gpu, kernel, signature, json.loads(config), *rest)
        for gpu, kernel, signature, config, *rest in rows
    ]


def _placeholders(count: int) -> str:
    return ", ".join("?" * count)


_SAME_KEY = f"({', '.join(_KEY_COLUMNS)}) = ({_placeholders(len(_KEY_COLUMNS))})"


class Store:
    def __init__(self, path: Path = DEFAULT_PATH) -> None:
        self.path = path
        with self._transaction() as database:
            database.execute("BEGIN IMMEDIATE")  # Two runs that start together must not both migrate.
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise InputError(
                    f"{path} has format {version}, from a newer tuner. Upgrade, or move it aside."
                )
            for statement in (statement for step in _MIGRATIONS[version:] for statement in step):
                database.execute(statement)
            database.execute(f"PRAGMA user_version = {FORMAT}")

    def save(self, key: TrialKey, trial: Trial) -> None:
        """A configuration that is saved again keeps its place in the order, and a wrong result stays."""
        row = (*astuple(key), json.dumps(dict(trial.config), sort_keys=True))
        outcome = (trial.status, *(getattr(trial, name) for name in _OUTCOME_COLUMNS))
        keys, outcomes = ", ".join([*_KEY_COLUMNS, "config"]), ", ".join(["status", *_OUTCOME_COLUMNS])
        with self._transaction() as database:
            database.execute(
                f"INSERT INTO trials ({keys}, {outcomes}) VALUES ({_placeholders(len(row) + len(outcome))}) "
                f"ON CONFLICT ({keys}) DO UPDATE SET ({outcomes}) = ({_placeholders(len(outcome))}) "
                "WHERE status != 'wrong_result'",
                (*row, *outcome, *outcome),
            )

    def save_winner(self, winner: Winner) -> None:
        """Replace the call's last winner on this GPU, and any that an earlier check accepted for it."""
        key = (winner.site, winner.gpu, winner.device_name, winner.triton_version)
        with self._transaction() as database:
            database.execute(
                "DELETE FROM winners WHERE (gpu, device_name, triton_version) = (?, ?, ?) "
                "AND json_extract(winner, '$.kernel') = ? AND json_extract(winner, '$.signature') = ? "
                "AND json_extract(winner, '$.scalars') = ? "
                "AND ifnull(json_extract(winner, '$.check_version'), 0) < ?",
                (*key[1:], winner.kernel, winner.signature, winner.scalars, winner.check_version),
            )
            database.execute(
                "INSERT OR REPLACE INTO winners (site, gpu, device_name, triton_version, winner) "
                "VALUES (?, ?, ?, ?, ?)",
                (*key, to_json(winner)),
            )

    def withdraw_winners(self, key: TrialKey, is_wrong: Callable[[Winner], bool]) -> None:
        with self._transaction() as database:
            query = "SELECT rowid, winner FROM winners WHERE (site, gpu, triton_version) = (?, ?, ?)"
            for row, text in database.execute(
                query, (key.fingerprint, key.gpu, key.triton_version)
            ).fetchall():
                if is_wrong(Winner.from_json(json.loads(text))):
                    database.execute("DELETE FROM winners WHERE rowid = ?", (row,))

    def save_rule(self, place: RuleKey, rule: Rule | None) -> None:
        """It replaces the family's last rule on this GPU. None only removes that."""
        with self._transaction() as database:
            database.execute(f"DELETE FROM rules WHERE {_SAME_RULE}", astuple(place))
            if rule:
                columns = "family, gpu, device_name, triton_version, rule"
                database.execute(
                    f"INSERT INTO rules ({columns}) VALUES (?, ?, ?, ?, ?)", (*astuple(place), to_json(rule))
                )

    def rule(self, place: RuleKey) -> Rule | None:
        with self._transaction() as database:
            row = database.execute(f"SELECT rule FROM rules WHERE {_SAME_RULE}", astuple(place)).fetchone()
            return row and Rule.from_json(json.loads(row[0]))

    def family_results(self, place: RuleKey, timing: str) -> list[tuple[Winner, list[Trial]]]:
        """The winners of one family that were measured by this method, each with its search's trials."""
        with self._transaction() as database:
            query = "SELECT winner FROM winners WHERE (json_extract(winner, '$.family'), gpu, device_name, "
            rows = database.execute(f"{query}triton_version) = (?, ?, ?, ?) ORDER BY rowid", astuple(place))
            winners = [Winner.from_json(json.loads(text)) for (text,) in rows]
        shared = {"gpu": place.gpu, "triton_version": place.triton_version, "timing": timing, "source": "gpu"}
        return [
            (won, self._trials(shared | {"fingerprint": won.site})) for won in winners if won.timing == timing
        ]

    def wrong_results(self, key: TrialKey) -> list[Trial]:
        """Under any timing method, since the output does not depend on it."""
        shared = {name: value for name, value in vars(key).items() if name != "timing"}
        return self._trials(shared | {"status": Status.WRONG_RESULT})

    def load(self, key: TrialKey) -> list[Trial]:
        return self._trials(vars(key))

    def _trials(self, wanted: Mapping[str, str]) -> list[Trial]:
        """Those with these values in these columns."""
        with self._transaction() as database:
            columns, condition = (
                ", ".join(_OUTCOME_COLUMNS),
                " AND ".join(f"{name} = :{name}" for name in wanted),
            )
            query = f"SELECT config, status, {columns} FROM trials WHERE {condition} ORDER BY id"
            rows = database.execute(query, wanted)
            return [
                Trial(
                    json.loads(config),
                    Status(status),
                    resumed=True,
                    **dict(zip(_OUTCOME_COLUMNS, rest, strict=True)),
                )
                for config, status, *rest in rows
            ]

    def others(self, key: TrialKey) -> list[StoredTime]:
        """What a GPU measured for a kernel of this name, under any other key."""
        with self._transaction() as database:
            condition = f"kernel = ? AND source = 'gpu' AND NOT {_SAME_KEY}"
            return _times(database, condition, key.kernel, *astuple(key))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                yield database
        except InputError:
            raise
        except (*_DAMAGE, OSError) as error:
            if isinstance(error, OSError) or getattr(error, "sqlite_errorname", "").startswith(_NO_ACCESS):
                cure = "Run from a folder that you can write to, with free space."
                raise RunError(f"cannot use the result store {self.path}: {error}. {cure}") from None
            raise InputError(f"the result store {self.path} is damaged ({error}). Move it aside.") from None
