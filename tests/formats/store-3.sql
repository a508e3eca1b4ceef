PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE rules (
            family TEXT NOT NULL, gpu TEXT NOT NULL, device_name TEXT NOT NULL, triton_version TEXT NOT NULL,
            rule TEXT NOT NULL, recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
            PRIMARY KEY (family, gpu, device_name, triton_version)
        );
INSERT INTO "rules" VALUES('kernel:4567','H100','NVIDIA H100 80GB HBM3','3.6.0','{"kernel": "scale", "family": "kernel:4567", "gpu": "H100", "device_name": "NVIDIA H100 80GB HBM3", "triton_version": "3.6.0", "axes": {"n": {"low": 64, "high": 65536, "multiple_of": 1}}, "ties": {"x.shape[0]": {"factor": 1, "terms": [["n", 1]], "offset": 0}, "grid[0]": {"factor": 1, "terms": [], "offset": 0}}, "options": [{"config": {"BLOCK": 128, "num_warps": 4}, "guards": {}}, {"config": {"BLOCK": 512, "num_warps": 2}, "guards": {"n": {"low": 64, "high": 65536, "multiple_of": 512}}}], "tree": {"size": "n", "at_most": 1024, "below": 0, "above": 1}, "measured_at": [{"n": 256}, {"n": 4096}], "seen_at": [{"n": 256, "x.shape[0]": 256, "grid[0]": 1}], "free_integers": ["seed"], "grid_terms": [{"axis": 0, "size": "n", "constant": "BLOCK", "block": 64}], "baseline_config": null, "dtypes": {"x": "float32"}, "constants": {}}','2026-12-29 15:43:19');
CREATE TABLE trials (
            id INTEGER PRIMARY KEY,
            kernel TEXT NOT NULL, fingerprint TEXT NOT NULL, signature TEXT NOT NULL, scalars TEXT NOT NULL,
            gpu TEXT NOT NULL, triton_version TEXT NOT NULL, timing TEXT NOT NULL, source TEXT NOT NULL,
            config TEXT NOT NULL, status TEXT NOT NULL, time_us REAL, spread_us REAL, detail TEXT NOT NULL,
            forecast_us REAL, recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, energy_uj REAL, proposer TEXT NOT NULL DEFAULT '', reason TEXT NOT NULL DEFAULT '', chance REAL,
            UNIQUE (kernel, fingerprint, signature, scalars, gpu, triton_version, timing, source, config)
        );
CREATE TABLE winners (
            site TEXT NOT NULL, gpu TEXT NOT NULL, device_name TEXT NOT NULL, triton_version TEXT NOT NULL,
            winner TEXT NOT NULL, recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
            PRIMARY KEY (site, gpu, device_name, triton_version)
        );
INSERT INTO "winners" VALUES('kernel:0123','H100','NVIDIA H100 80GB HBM3','3.6.0','{"kernel": "scale", "site": "kernel:0123", "signature": "float32[4096]", "scalars": "n=4096", "gpu": "H100", "device_name": "NVIDIA H100 80GB HBM3", "triton_version": "3.6.0", "timing": "cold", "config": {"BLOCK": 512, "num_warps": 2}, "time_us": 5.0, "baseline_us": 7.5, "constants": {"BLOCK": 64}, "source": "scale.py:5", "source_digest": "abc", "baseline_config": {"BLOCK": 64, "num_warps": 4}, "tensors": [["float32", [4096]]], "key_version": 2, "family": "kernel:4567", "sizes": {"n": 4096, "x.shape[0]": 4096, "grid[0]": 64}, "grid_terms": [{"axis": 0, "size": "n", "constant": "BLOCK", "block": 64}], "marked": null}','2026-12-29 15:43:19');
COMMIT;
