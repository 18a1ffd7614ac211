BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0005');
CREATE TABLE engine (
	id INTEGER NOT NULL, 
	nodes JSON NOT NULL, 
	holder TEXT NOT NULL, 
	tenure TEXT NOT NULL, 
	commits INTEGER NOT NULL, 
	ready BOOLEAN NOT NULL, 
	can_grow BOOLEAN NOT NULL, 
	seen_at DATETIME NOT NULL, 
	CONSTRAINT pk_engine PRIMARY KEY (id)
);
CREATE TABLE events (
	id INTEGER NOT NULL, 
	trial_id TEXT NOT NULL, 
	sweep_id TEXT NOT NULL, 
	type TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	time DATETIME NOT NULL, 
	step INTEGER NOT NULL, 
	workers INTEGER NOT NULL, 
	details JSON NOT NULL, 
	CONSTRAINT pk_events PRIMARY KEY (id), 
	CONSTRAINT fk_events_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id) ON DELETE CASCADE
);
INSERT INTO "events" VALUES(1,'801666add8a5','2437e690d5f9','started','slots were free','2026-12-29 11:04:54.023913',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(2,'801666add8a5','2437e690d5f9','completed','the function returned','2026-12-29 11:04:55.412926',12,0,'{}');
INSERT INTO "events" VALUES(3,'bc9c7f6593a5','2437e690d5f9','started','slots were free','2026-12-29 11:04:55.444169',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(4,'bc9c7f6593a5','2437e690d5f9','paused','with its sweep, on request','2026-12-29 11:04:55.754953',6,0,'{}');
CREATE TABLE logs (
	serial INTEGER NOT NULL, 
	trial_id TEXT NOT NULL, 
	text TEXT NOT NULL, 
	CONSTRAINT pk_logs PRIMARY KEY (serial), 
	CONSTRAINT fk_logs_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id) ON DELETE CASCADE
);
CREATE TABLE reports (
	trial_id TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	metrics JSON NOT NULL, 
	time DATETIME NOT NULL, 
	CONSTRAINT pk_reports PRIMARY KEY (trial_id, number), 
	CONSTRAINT fk_reports_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id) ON DELETE CASCADE
);
INSERT INTO "reports" VALUES('801666add8a5',0,1,'{"weight": -31.625, "order": 2}','2026-12-29 11:04:54.335409');
INSERT INTO "reports" VALUES('801666add8a5',1,2,'{"weight": -57.4375, "order": 8}','2026-12-29 11:04:54.335418');
INSERT INTO "reports" VALUES('801666add8a5',2,3,'{"weight": -93.96875, "order": 25}','2026-12-29 11:04:55.320301');
INSERT INTO "reports" VALUES('801666add8a5',3,4,'{"weight": -132.984375, "order": 76}','2026-12-29 11:04:55.320311');
INSERT INTO "reports" VALUES('801666add8a5',4,5,'{"weight": -173.1171875, "order": 230}','2026-12-29 11:04:55.320312');
INSERT INTO "reports" VALUES('801666add8a5',5,6,'{"weight": -221.05859375, "order": 690}','2026-12-29 11:04:55.320313');
INSERT INTO "reports" VALUES('801666add8a5',6,7,'{"weight": -272.654296875, "order": 2070}','2026-12-29 11:04:55.373073');
INSERT INTO "reports" VALUES('801666add8a5',7,8,'{"weight": -326.0771484375, "order": 6212}','2026-12-29 11:04:55.373077');
INSERT INTO "reports" VALUES('801666add8a5',8,9,'{"weight": -370.53857421875, "order": 18636}','2026-12-29 11:04:55.373079');
INSERT INTO "reports" VALUES('801666add8a5',9,10,'{"weight": -418.519287109375, "order": 55908}','2026-12-29 11:04:55.373079');
INSERT INTO "reports" VALUES('801666add8a5',10,11,'{"weight": -470.3846435546875, "order": 167726}','2026-12-29 11:04:55.373080');
INSERT INTO "reports" VALUES('801666add8a5',11,12,'{"weight": -510.69232177734375, "order": 503180}','2026-12-29 11:04:55.373081');
INSERT INTO "reports" VALUES('bc9c7f6593a5',0,1,'{"weight": -27.5, "order": 0}','2026-12-29 11:04:55.520537');
INSERT INTO "reports" VALUES('bc9c7f6593a5',1,2,'{"weight": -115.0, "order": 0}','2026-12-29 11:04:55.520542');
INSERT INTO "reports" VALUES('bc9c7f6593a5',2,3,'{"weight": -227.0, "order": 2}','2026-12-29 11:04:55.553553');
INSERT INTO "reports" VALUES('bc9c7f6593a5',3,4,'{"weight": -291.0, "order": 8}','2026-12-29 11:04:55.553559');
INSERT INTO "reports" VALUES('bc9c7f6593a5',4,5,'{"weight": -370.5, "order": 25}','2026-12-29 11:04:55.553560');
INSERT INTO "reports" VALUES('bc9c7f6593a5',5,6,'{"weight": -457.25, "order": 76}','2026-12-29 11:04:55.553561');
CREATE TABLE sign_outs (
	cookie_id TEXT NOT NULL, 
	time DATETIME NOT NULL, 
	CONSTRAINT pk_sign_outs PRIMARY KEY (cookie_id)
);
CREATE TABLE sweeps (
	serial INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	request VARCHAR(16) NOT NULL, 
	revision INTEGER NOT NULL, 
	planned_trials INTEGER NOT NULL, 
	excused_failures INTEGER NOT NULL, 
	seconds DOUBLE NOT NULL, 
	extra_seconds DOUBLE NOT NULL, 
	target_reached_by INTEGER, 
	spec JSON NOT NULL, 
	warnings JSON NOT NULL, 
	idempotency_key TEXT, 
	error TEXT, 
	reason TEXT, 
	code TEXT, 
	submitted_by TEXT, 
	created_at DATETIME NOT NULL, 
	started_at DATETIME, 
	ended_at DATETIME, secrets JSON, warm_results JSON, 
	CONSTRAINT pk_sweeps PRIMARY KEY (serial), 
	CONSTRAINT uq_sweeps_id UNIQUE (id), 
	CONSTRAINT uq_sweeps_idempotency_key UNIQUE (idempotency_key)
);
INSERT INTO "sweeps" VALUES(1,'2437e690d5f9','train.py:train','paused','pause',1,3,0,1.77004075500053659197e+00,0.0,NULL,'{"entrypoint": "train.py:train", "workdir": "shared", "origin": {"machine": "0000000000000000", "folder": "/project"}, "code": "f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210", "method": "grid", "metric": {"name": "weight", "goal": "minimize", "summary": "last"}, "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"lr": {"distribution": "categorical", "values": [1, 2, 4]}}, "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 3.0}, "retries": 0, "max_failures": 10, "priority": 1.0, "keep_checkpoints": 20, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','e43262b892124b089fd022492ad6e3e7',NULL,NULL,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210','admin','2026-12-29 11:04:53.871589','2026-12-29 11:04:54.143388',NULL,NULL,NULL);
CREATE TABLE tokens (
	name TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	read_only BOOLEAN NOT NULL, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT pk_tokens PRIMARY KEY (name), 
	CONSTRAINT uq_tokens_digest UNIQUE (digest)
);
CREATE TABLE trials (
	id TEXT NOT NULL, 
	sweep_id TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	seed INTEGER NOT NULL, 
	numerics INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	workers INTEGER NOT NULL, 
	slots INTEGER NOT NULL, 
	reports INTEGER NOT NULL, 
	losses INTEGER NOT NULL, 
	retries INTEGER NOT NULL, 
	log_length INTEGER NOT NULL, 
	seconds DOUBLE NOT NULL, 
	inherited BOOLEAN NOT NULL, 
	params JSON NOT NULL, 
	metrics JSON NOT NULL, 
	files JSON NOT NULL, 
	conditions JSON NOT NULL, 
	lineage JSON NOT NULL, 
	replay JSON, 
	state VARCHAR(16) NOT NULL, 
	request VARCHAR(16) NOT NULL, 
	pinned_workers INTEGER, 
	generation INTEGER, 
	score DOUBLE, 
	checkpoint TEXT, 
	digest TEXT, 
	error TEXT, 
	created_at DATETIME NOT NULL, 
	started_at DATETIME, 
	ended_at DATETIME, bytes_sent INTEGER DEFAULT '0' NOT NULL, communication_seconds DOUBLE DEFAULT '0' NOT NULL, alone_since DATETIME, exact BOOLEAN, gpu_model TEXT, file_checksums JSON, repeat INTEGER DEFAULT '0' NOT NULL, code TEXT, forked_from JSON, value DOUBLE, best_step INTEGER, other_values JSON, feasible BOOLEAN DEFAULT 1, checkpoint_reports INTEGER, rung INTEGER, reason TEXT, 
	CONSTRAINT pk_trials PRIMARY KEY (id), 
	CONSTRAINT uq_trials_sweep_id_number UNIQUE (sweep_id, number), 
	CONSTRAINT fk_trials_sweep_id FOREIGN KEY(sweep_id) REFERENCES sweeps (id) ON DELETE CASCADE
);
INSERT INTO "trials" VALUES('801666add8a5','2437e690d5f9',0,775064679,1,12,0,0,12,0,0,0,1.23712643400040178676e+00,0,'{"lr": 1}','{"weight": -510.69232177734375, "order": 503180}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,5.10692321777343749989e+02,'final.pt','23c07c8f43468079eeeabde57621082ca3c30e08f6493459c0072aa929760b8b',NULL,'2026-12-29 11:04:54.016576','2026-12-29 11:04:54.018543','2026-12-29 11:04:55.409410',0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-5.10692321777343749989e+02,NULL,NULL,1,12,NULL,NULL);
INSERT INTO "trials" VALUES('bc9c7f6593a5','2437e690d5f9',1,1406862016,1,6,0,0,6,0,0,0,2.34717283999998471699e-01,0,'{"lr": 2}','{"weight": -457.25, "order": 76}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,457.25,'step-6.pt',NULL,NULL,'2026-12-29 11:04:55.442470','2026-12-29 11:04:55.443058',NULL,0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-457.25,NULL,NULL,1,6,NULL,NULL);
CREATE TABLE verdicts (
	serial INTEGER NOT NULL, 
	trial_id TEXT NOT NULL, 
	rung INTEGER NOT NULL, 
	value DOUBLE, 
	pruned BOOLEAN NOT NULL, waits BOOLEAN DEFAULT 0 NOT NULL, missed BOOLEAN DEFAULT 0 NOT NULL, feasible BOOLEAN DEFAULT 1 NOT NULL, 
	CONSTRAINT pk_verdicts PRIMARY KEY (serial), 
	CONSTRAINT uq_verdicts_trial_id_rung UNIQUE (trial_id, rung), 
	CONSTRAINT fk_verdicts_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id) ON DELETE CASCADE
);
INSERT INTO "verdicts" VALUES(1,'801666add8a5',2,-57.4375,0,0,0,1);
INSERT INTO "verdicts" VALUES(2,'801666add8a5',6,-221.05859375,0,0,0,1);
INSERT INTO "verdicts" VALUES(3,'bc9c7f6593a5',2,-115.0,0,0,0,1);
INSERT INTO "verdicts" VALUES(4,'bc9c7f6593a5',6,-457.25,0,0,0,1);
CREATE INDEX ix_sweeps_state ON sweeps (state);
CREATE INDEX ix_sweeps_code ON sweeps (code);
CREATE INDEX ix_trials_sweep_id_state_score ON trials (sweep_id, state, score);
CREATE INDEX ix_trials_sweep_id_checkpoint ON trials (sweep_id, checkpoint);
CREATE INDEX ix_trials_slots ON trials (slots);
CREATE INDEX ix_events_trial_id ON events (trial_id);
CREATE INDEX ix_events_sweep_id_id ON events (sweep_id, id);
CREATE INDEX ix_logs_trial_id ON logs (trial_id);
CREATE INDEX ix_trials_ended_at ON trials (ended_at);
COMMIT;
