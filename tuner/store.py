"""Keeps every measurement, in SQLite, from the moment it is made."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

from collectors.errors import InputError, RunError
from collectors.launch import Config, Status
from tuner.results import Trial

FORMAT = 1
DEFAULT_PATH = Path(".tuner/results.sqlite")
_SCHEMA = """
CREATE TABLE IF NOT EXISTS trials (
    id INTEGER PRIMARY KEY,
    kernel TEXT NOT NULL, fingerprint TEXT NOT NULL, signature TEXT NOT NULL, scalars TEXT NOT NULL,
    gpu TEXT NOT NULL, triton_version TEXT NOT NULL, timing TEXT NOT NULL, source TEXT NOT NULL,
    config TEXT NOT NULL, status TEXT NOT NULL, time_us REAL, spread_us REAL, detail TEXT NOT NULL,
    forecast_us REAL, recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    UNIQUE (kernel, fingerprint, signature, scalars, gpu, triton_version, timing, source, config)
)
"""
_CONTEXT = "kernel, fingerprint, signature, scalars, gpu, triton_version, timing, source"
_OUTCOME = "config, status, time_us, spread_us, detail, forecast_us"


@dataclass(frozen=True)
class Context:
    """All that a time depends on, but for the configuration."""

    kernel: str
    fingerprint: str
    signature: str
    scalars: str
    gpu: str
    triton_version: str
    timing: str
    source: str
    """`gpu`, or `replay:` and a digest of the table."""


@dataclass(frozen=True)
class Timed:
    """A measurement, as another command needs it."""

    gpu: str
    kernel: str
    signature: str
    config: Config
    time_us: float


def read_times(path: Path) -> list[Timed]:
    """Every `cold` time in a store, which is left untouched."""
    query = (
        "SELECT gpu, kernel, signature, config, time_us FROM trials WHERE status = 'ok' AND timing = 'cold'"
    )
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise InputError(f"{path} comes from a newer tuner. Upgrade.")
            rows = database.execute(f"{query} AND time_us > 0 ORDER BY id").fetchall()
    except sqlite3.Error as error:
        raise InputError(f"{path} is not a result store ({error}). Give a .tuner folder.") from None
    return [
        Timed(gpu, kernel, signature, json.loads(config), time_us)
        for gpu, kernel, signature, config, time_us in rows
    ]


class Store:
    def __init__(self, path: Path = DEFAULT_PATH) -> None:
        self.path = path
        with self._transaction() as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise RunError(f"{path} has format {version}, from a newer tuner. Upgrade, or move it aside.")
            database.execute(_SCHEMA)
            database.execute(f"PRAGMA user_version = {FORMAT}")

    def save(self, context: Context, trial: Trial) -> None:
        """A configuration that is saved again keeps its place in the order."""
        config = json.dumps(dict(trial.config), sort_keys=True)
        outcome = (config, trial.status, trial.time_us, trial.spread_us, trial.detail, trial.forecast_us)
        with self._transaction() as database:
            database.execute(
                f"INSERT INTO trials ({_CONTEXT}, {_OUTCOME}) VALUES ({', '.join('?' * 14)}) "
                f"ON CONFLICT ({_CONTEXT}, config) DO UPDATE SET ({_OUTCOME}) = ({', '.join('?' * 6)})",
                (*astuple(context), *outcome, *outcome),
            )

    def load(self, context: Context) -> list[Trial]:
        with self._transaction() as database:
            query = f"SELECT {_OUTCOME} FROM trials WHERE ({_CONTEXT}) = ({', '.join('?' * 8)}) ORDER BY id"
            rows = database.execute(query, astuple(context)).fetchall()
        return [
            Trial(json.loads(config), Status(status), time_us, spread_us, detail, forecast_us, resumed=True)
            for config, status, time_us, spread_us, detail, forecast_us in rows
        ]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                yield database
        except (sqlite3.Error, OSError) as error:
            raise RunError(
                f"cannot use the result store {self.path}: {error}. Run from a folder that you can write to, "
                "with free space; if the file is damaged, move it aside."
            ) from None
