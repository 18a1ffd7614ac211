BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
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
INSERT INTO "events" VALUES(1,'fa4824824aed','9ec29fecab86','started','slots were free','2026-12-26 12:05:59.258703',0,1,'{"cluster_slots": 1}');
INSERT INTO "events" VALUES(2,'fa4824824aed','9ec29fecab86','completed','the function returned','2026-12-26 12:05:59.616778',12,0,'{}');
INSERT INTO "events" VALUES(3,'ac51a33f1f4c','9ec29fecab86','started','slots were free','2026-12-26 12:05:59.639853',0,1,'{"cluster_slots": 1}');
INSERT INTO "events" VALUES(4,'ac51a33f1f4c','9ec29fecab86','paused','with its sweep, on request','2026-12-26 12:06:00.256572',6,0,'{}');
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
INSERT INTO "reports" VALUES('fa4824824aed',0,1,'{"weight": -31.625, "order": 2}','2026-12-26 12:05:59.516375');
INSERT INTO "reports" VALUES('fa4824824aed',1,2,'{"weight": -57.4375, "order": 8}','2026-12-26 12:05:59.516381');
INSERT INTO "reports" VALUES('fa4824824aed',2,3,'{"weight": -93.96875, "order": 25}','2026-12-26 12:05:59.553423');
INSERT INTO "reports" VALUES('fa4824824aed',3,4,'{"weight": -132.984375, "order": 76}','2026-12-26 12:05:59.553428');
INSERT INTO "reports" VALUES('fa4824824aed',4,5,'{"weight": -173.1171875, "order": 230}','2026-12-26 12:05:59.553429');
INSERT INTO "reports" VALUES('fa4824824aed',5,6,'{"weight": -221.05859375, "order": 690}','2026-12-26 12:05:59.553431');
INSERT INTO "reports" VALUES('fa4824824aed',6,7,'{"weight": -272.654296875, "order": 2070}','2026-12-26 12:05:59.588222');
INSERT INTO "reports" VALUES('fa4824824aed',7,8,'{"weight": -326.0771484375, "order": 6212}','2026-12-26 12:05:59.588225');
INSERT INTO "reports" VALUES('fa4824824aed',8,9,'{"weight": -370.53857421875, "order": 18636}','2026-12-26 12:05:59.588226');
INSERT INTO "reports" VALUES('fa4824824aed',9,10,'{"weight": -418.519287109375, "order": 55908}','2026-12-26 12:05:59.588226');
INSERT INTO "reports" VALUES('fa4824824aed',10,11,'{"weight": -470.3846435546875, "order": 167726}','2026-12-26 12:05:59.588227');
INSERT INTO "reports" VALUES('fa4824824aed',11,12,'{"weight": -510.69232177734375, "order": 503180}','2026-12-26 12:05:59.588227');
INSERT INTO "reports" VALUES('ac51a33f1f4c',0,1,'{"weight": -27.5, "order": 0}','2026-12-26 12:05:59.705286');
INSERT INTO "reports" VALUES('ac51a33f1f4c',1,2,'{"weight": -115.0, "order": 0}','2026-12-26 12:05:59.705290');
INSERT INTO "reports" VALUES('ac51a33f1f4c',2,3,'{"weight": -227.0, "order": 2}','2026-12-26 12:05:59.746416');
INSERT INTO "reports" VALUES('ac51a33f1f4c',3,4,'{"weight": -291.0, "order": 8}','2026-12-26 12:05:59.746420');
INSERT INTO "reports" VALUES('ac51a33f1f4c',4,5,'{"weight": -370.5, "order": 25}','2026-12-26 12:05:59.746421');
INSERT INTO "reports" VALUES('ac51a33f1f4c',5,6,'{"weight": -457.25, "order": 76}','2026-12-26 12:05:59.746422');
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
	ended_at DATETIME, 
	CONSTRAINT pk_sweeps PRIMARY KEY (serial), 
	CONSTRAINT uq_sweeps_id UNIQUE (id), 
	CONSTRAINT uq_sweeps_idempotency_key UNIQUE (idempotency_key)
);
INSERT INTO "sweeps" VALUES(1,'9ec29fecab86','train.py:train','paused','pause',1,3,0,1.03605285300182,0.0,NULL,'{"entrypoint": "train.py:train", "code": "f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210", "method": "grid", "metric": {"name": "weight", "goal": "minimize"}, "seed": 0, "parameters": {"lr": {"distribution": "categorical", "values": [1, 2, 4]}}, "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 3.0}, "retries": 0, "max_failures": 10, "priority": 1.0, "keep_checkpoints": 20, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','c0ba1207454f45da8d9e5270c3c3c979',NULL,NULL,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210','admin','2026-12-26 12:05:59.102647','2026-12-26 12:05:59.299655',NULL);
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
	ended_at DATETIME, bytes_sent INTEGER DEFAULT '0' NOT NULL, communication_seconds DOUBLE DEFAULT '0' NOT NULL, alone_since DATETIME, 
	CONSTRAINT pk_trials PRIMARY KEY (id), 
	CONSTRAINT uq_trials_sweep_id_number UNIQUE (sweep_id, number), 
	CONSTRAINT fk_trials_sweep_id FOREIGN KEY(sweep_id) REFERENCES sweeps (id) ON DELETE CASCADE
);
INSERT INTO "trials" VALUES('fa4824824aed','9ec29fecab86',0,775064679,1,12,0,0,12,0,0,0,1.00639185999170877039e-01,0,'{"lr": 1}','{"weight": -510.69232177734375, "order": 503180}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "torchvision": "0.29.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,5.10692321777343749989e+02,'final.pt','23c07c8f43468079eeeabde57621082ca3c30e08f6493459c0072aa929760b8b',NULL,'2026-12-26 12:05:59.248751','2026-12-26 12:05:59.250459','2026-12-26 12:05:59.612692',0,0.0,NULL);
INSERT INTO "trials" VALUES('ac51a33f1f4c','9ec29fecab86',1,1406862016,1,6,0,0,6,0,0,0,5.95098665002296911552e-01,0,'{"lr": 2}','{"weight": -457.25, "order": 76}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "torchvision": "0.29.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,457.25,'step-6.pt',NULL,NULL,'2026-12-26 12:05:59.636916','2026-12-26 12:05:59.637369',NULL,0,0.0,NULL);
CREATE TABLE verdicts (
	serial INTEGER NOT NULL, 
	trial_id TEXT NOT NULL, 
	rung INTEGER NOT NULL, 
	value DOUBLE, 
	pruned BOOLEAN NOT NULL, 
	CONSTRAINT pk_verdicts PRIMARY KEY (serial), 
	CONSTRAINT uq_verdicts_trial_id_rung UNIQUE (trial_id, rung), 
	CONSTRAINT fk_verdicts_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id) ON DELETE CASCADE
);
INSERT INTO "verdicts" VALUES(1,'fa4824824aed',2,-57.4375,0);
INSERT INTO "verdicts" VALUES(2,'fa4824824aed',6,-221.05859375,0);
INSERT INTO "verdicts" VALUES(3,'ac51a33f1f4c',2,-115.0,0);
INSERT INTO "verdicts" VALUES(4,'ac51a33f1f4c',6,-457.25,0);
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
