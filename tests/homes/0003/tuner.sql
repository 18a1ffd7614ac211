BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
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
INSERT INTO "events" VALUES(1,'3f6253811f78','a14bcbafd19d','started','slots were free','2026-12-26 12:12:17.323484',0,1,'{"cluster_slots": 1}');
INSERT INTO "events" VALUES(2,'3f6253811f78','a14bcbafd19d','completed','the function returned','2026-12-26 12:12:17.648172',12,0,'{}');
INSERT INTO "events" VALUES(3,'8db09d6a5ce1','a14bcbafd19d','started','slots were free','2026-12-26 12:12:17.670383',0,1,'{"cluster_slots": 1}');
INSERT INTO "events" VALUES(4,'8db09d6a5ce1','a14bcbafd19d','paused','with its sweep, on request','2026-12-26 12:12:18.330198',6,0,'{}');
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
INSERT INTO "reports" VALUES('3f6253811f78',0,1,'{"weight": -31.625, "order": 2}','2026-12-26 12:12:17.406441');
INSERT INTO "reports" VALUES('3f6253811f78',1,2,'{"weight": -57.4375, "order": 8}','2026-12-26 12:12:17.406447');
INSERT INTO "reports" VALUES('3f6253811f78',2,3,'{"weight": -93.96875, "order": 25}','2026-12-26 12:12:17.597967');
INSERT INTO "reports" VALUES('3f6253811f78',3,4,'{"weight": -132.984375, "order": 76}','2026-12-26 12:12:17.597973');
INSERT INTO "reports" VALUES('3f6253811f78',4,5,'{"weight": -173.1171875, "order": 230}','2026-12-26 12:12:17.597974');
INSERT INTO "reports" VALUES('3f6253811f78',5,6,'{"weight": -221.05859375, "order": 690}','2026-12-26 12:12:17.597976');
INSERT INTO "reports" VALUES('3f6253811f78',6,7,'{"weight": -272.654296875, "order": 2070}','2026-12-26 12:12:17.628783');
INSERT INTO "reports" VALUES('3f6253811f78',7,8,'{"weight": -326.0771484375, "order": 6212}','2026-12-26 12:12:17.628788');
INSERT INTO "reports" VALUES('3f6253811f78',8,9,'{"weight": -370.53857421875, "order": 18636}','2026-12-26 12:12:17.628789');
INSERT INTO "reports" VALUES('3f6253811f78',9,10,'{"weight": -418.519287109375, "order": 55908}','2026-12-26 12:12:17.628790');
INSERT INTO "reports" VALUES('3f6253811f78',10,11,'{"weight": -470.3846435546875, "order": 167726}','2026-12-26 12:12:17.628791');
INSERT INTO "reports" VALUES('3f6253811f78',11,12,'{"weight": -510.69232177734375, "order": 503180}','2026-12-26 12:12:17.628792');
INSERT INTO "reports" VALUES('8db09d6a5ce1',0,1,'{"weight": -27.5, "order": 0}','2026-12-26 12:12:17.706525');
INSERT INTO "reports" VALUES('8db09d6a5ce1',1,2,'{"weight": -115.0, "order": 0}','2026-12-26 12:12:17.706529');
INSERT INTO "reports" VALUES('8db09d6a5ce1',2,3,'{"weight": -227.0, "order": 2}','2026-12-26 12:12:17.739516');
INSERT INTO "reports" VALUES('8db09d6a5ce1',3,4,'{"weight": -291.0, "order": 8}','2026-12-26 12:12:17.739521');
INSERT INTO "reports" VALUES('8db09d6a5ce1',4,5,'{"weight": -370.5, "order": 25}','2026-12-26 12:12:17.739522');
INSERT INTO "reports" VALUES('8db09d6a5ce1',5,6,'{"weight": -457.25, "order": 76}','2026-12-26 12:12:17.739523');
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
INSERT INTO "sweeps" VALUES(1,'a14bcbafd19d','train.py:train','paused','pause',1,3,0,1.10354532700876,0.0,NULL,'{"entrypoint": "train.py:train", "code": "f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210", "method": "grid", "metric": {"name": "weight", "goal": "minimize"}, "seed": 0, "parameters": {"lr": {"distribution": "categorical", "values": [1, 2, 4]}}, "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 3.0}, "retries": 0, "max_failures": 10, "priority": 1.0, "keep_checkpoints": 20, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','9d3a1a4672dd4d579d107c5aff687b88',NULL,NULL,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210','admin','2026-12-26 12:12:17.185875','2026-12-26 12:12:17.301896',NULL);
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
	ended_at DATETIME, bytes_sent INTEGER DEFAULT '0' NOT NULL, communication_seconds DOUBLE DEFAULT '0' NOT NULL, alone_since DATETIME, exact BOOLEAN, gpu_model TEXT, 
	CONSTRAINT pk_trials PRIMARY KEY (id), 
	CONSTRAINT uq_trials_sweep_id_number UNIQUE (sweep_id, number), 
	CONSTRAINT fk_trials_sweep_id FOREIGN KEY(sweep_id) REFERENCES sweeps (id) ON DELETE CASCADE
);
INSERT INTO "trials" VALUES('3f6253811f78','a14bcbafd19d',0,775064679,1,12,0,0,12,0,0,0,3.14075108002725755795e-01,0,'{"lr": 1}','{"weight": -510.69232177734375, "order": 503180}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "torchvision": "0.29.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,5.10692321777343749989e+02,'final.pt','23c07c8f43468079eeeabde57621082ca3c30e08f6493459c0072aa929760b8b',NULL,'2026-12-26 12:12:17.318855','2026-12-26 12:12:17.320219','2026-12-26 12:12:17.645144',0,0.0,NULL,1,NULL);
INSERT INTO "trials" VALUES('8db09d6a5ce1','a14bcbafd19d',1,1406862016,1,6,0,0,6,0,0,0,6.39662516003227210603e-01,0,'{"lr": 2}','{"weight": -457.25, "order": 76}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "torchvision": "0.29.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,457.25,'step-6.pt',NULL,NULL,'2026-12-26 12:12:17.668655','2026-12-26 12:12:17.669199',NULL,0,0.0,NULL,1,NULL);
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
INSERT INTO "verdicts" VALUES(1,'3f6253811f78',2,-57.4375,0);
INSERT INTO "verdicts" VALUES(2,'3f6253811f78',6,-221.05859375,0);
INSERT INTO "verdicts" VALUES(3,'8db09d6a5ce1',2,-115.0,0);
INSERT INTO "verdicts" VALUES(4,'8db09d6a5ce1',6,-457.25,0);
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
