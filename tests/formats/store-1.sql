PRAGMA user_version = 1;
CREATE TABLE trials (
    id INTEGER PRIMARY KEY,
    kernel TEXT NOT NULL, fingerprint TEXT NOT NULL, signature TEXT NOT NULL, scalars TEXT NOT NULL,
    gpu TEXT NOT NULL, triton_version TEXT NOT NULL, timing TEXT NOT NULL, source TEXT NOT NULL,
    config TEXT NOT NULL, status TEXT NOT NULL, time_us REAL, spread_us REAL, detail TEXT NOT NULL,
    forecast_us REAL, recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    UNIQUE (kernel, fingerprint, signature, scalars, gpu, triton_version, timing, source, config)
);
INSERT INTO trials VALUES (
    1, 'kernel', 'abc', 'float32[4]', 'n=4', 'H100', '3.6.0', 'cold', 'gpu',
    '{"A": 1}', 'ok', 1.5, 0.1, '', 2.0, '2026-12-25 12:00:00'
);
