"""The tables of the SQLite store in which `tuner run` keeps its results, and how an old store is updated.

| table | one row is |
|---|---|
| `trials` | one configuration that was tried for one call of a kernel, with its time or its failure |
| `winners` | the best configuration for one call on one GPU, as JSON |
| `rules` | a choice of configuration by size, for a family of calls that differ only in size, as JSON |

The columns `fingerprint` and `site` both hold a call digest, which identifies a call by its code and its
arguments. A store's format is its `PRAGMA user_version`. Users keep their stores, so a migration that has
been released must never be edited: add another.
"""

import sqlite3

MIGRATIONS = (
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
"""The statements that lead to each format from the one before. A new, empty file has format 0."""
FORMAT = len(MIGRATIONS)


def read_format(database: sqlite3.Connection) -> int:
    """Return a store's format, which is above `FORMAT` if a newer release wrote it."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    return int(version)


def migrate(database: sqlite3.Connection, from_format: int) -> None:
    """Bring a store up to `FORMAT`, within the caller's transaction."""
    for statements in MIGRATIONS[from_format:]:
        for statement in statements:
            database.execute(statement)
    database.execute(f"PRAGMA user_version = {FORMAT}")
