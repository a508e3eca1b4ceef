PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE trials (
            id INTEGER PRIMARY KEY,
            kernel TEXT NOT NULL, fingerprint TEXT NOT NULL, signature TEXT NOT NULL, scalars TEXT NOT NULL,
            gpu TEXT NOT NULL, triton_version TEXT NOT NULL, timing TEXT NOT NULL, source TEXT NOT NULL,
            config TEXT NOT NULL, status TEXT NOT NULL, time_us REAL, spread_us REAL, detail TEXT NOT NULL,
            forecast_us REAL, recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, energy_uj REAL, proposer TEXT NOT NULL DEFAULT '', reason TEXT NOT NULL DEFAULT '', chance REAL,
            UNIQUE (kernel, fingerprint, signature, scalars, gpu, triton_version, timing, source, config)
        );
INSERT INTO "trials" VALUES(1,'scale','f1','float32[4096]','n=4096','H100','3.6.0','cold','gpu','{"BLOCK": 512, "num_warps": 2}','ok',5.0,0.1,'',NULL,'2026-12-25 19:05:44',NULL,'llm','',NULL);
CREATE TABLE winners (
            site TEXT NOT NULL, gpu TEXT NOT NULL, device_name TEXT NOT NULL, triton_version TEXT NOT NULL,
            winner TEXT NOT NULL, recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
            PRIMARY KEY (site, gpu, device_name, triton_version)
        );
INSERT INTO "winners" VALUES('kernel:0123','H100','NVIDIA H100 80GB HBM3','3.6.0','{"kernel": "scale", "site": "kernel:0123", "signature": "float32[4096]", "scalars": "n=4096", "gpu": "H100", "device_name": "NVIDIA H100 80GB HBM3", "triton_version": "3.6.0", "timing": "cold", "config": {"BLOCK": 512, "num_warps": 2}, "time_us": 5.0, "baseline_us": 7.5, "constants": {"BLOCK": 64}, "source": "scale.py:5", "source_digest": "abc"}','2026-12-25 19:05:44');
COMMIT;
