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
INSERT INTO "events" VALUES(1,'c0bc317baf01','14787861ba1b','started','slots were free','2026-12-31 20:00:36.464778',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(2,'c0bc317baf01','14787861ba1b','completed','the function returned','2026-12-31 20:00:36.979998',12,0,'{}');
INSERT INTO "events" VALUES(3,'05ad0589462c','14787861ba1b','started','slots were free','2026-12-31 20:00:36.998749',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(4,'05ad0589462c','14787861ba1b','paused','with its sweep, on request','2026-12-31 20:00:37.665922',6,0,'{}');
INSERT INTO "events" VALUES(5,'8dfc3a9e47b4','1cbfaed3760c','started','slots were free','2026-12-31 20:00:38.214074',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(6,'8dfc3a9e47b4','1cbfaed3760c','completed','the function returned','2026-12-31 20:00:38.332212',12,0,'{}');
INSERT INTO "events" VALUES(7,'3ed838708d97','1cbfaed3760c','started','slots were free','2026-12-31 20:00:38.335065',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(8,'3ed838708d97','1cbfaed3760c','paused','with its sweep, on request','2026-12-31 20:00:39.184882',6,0,'{}');
INSERT INTO "events" VALUES(9,'16a63ab5028d','4d90343227b0','started','slots were free','2026-12-31 20:00:39.831710',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(10,'16a63ab5028d','4d90343227b0','completed','the function returned','2026-12-31 20:00:39.993332',12,0,'{}');
INSERT INTO "events" VALUES(11,'d4a1d038bdb8','4d90343227b0','started','slots were free','2026-12-31 20:00:39.995669',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(12,'d4a1d038bdb8','4d90343227b0','paused','with its sweep, on request','2026-12-31 20:00:40.674692',6,0,'{}');
INSERT INTO "events" VALUES(13,'91f8994ecb0e','db18f123d33c','started','slots were free','2026-12-31 20:00:43.115804',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(14,'91f8994ecb0e','db18f123d33c','paused','with its sweep, on request','2026-12-31 20:00:46.240127',6,0,'{}');
INSERT INTO "events" VALUES(15,'5b1d66293efc','5a4fc8d13f04','started','slots were free','2026-12-31 20:00:50.168466',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(16,'5b1d66293efc','5a4fc8d13f04','paused','with its sweep, on request','2026-12-31 20:00:55.321404',6,0,'{}');
CREATE TABLE logs (
	serial INTEGER NOT NULL, 
	trial_id TEXT NOT NULL, 
	text TEXT NOT NULL, 
	CONSTRAINT pk_logs PRIMARY KEY (serial), 
	CONSTRAINT fk_logs_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id) ON DELETE CASCADE
);
INSERT INTO "logs" VALUES(1,'3ed838708d97','held');
INSERT INTO "logs" VALUES(2,'3ed838708d97','
');
INSERT INTO "logs" VALUES(3,'16a63ab5028d','deleted.txt exists: False
');
INSERT INTO "logs" VALUES(4,'d4a1d038bdb8','held
');
INSERT INTO "logs" VALUES(6,'91f8994ecb0e','GPU available: False, used: False
');
INSERT INTO "logs" VALUES(7,'91f8994ecb0e','TPU available: False, using: 0 TPU cores
');
INSERT INTO "logs" VALUES(10,'91f8994ecb0e','held
');
INSERT INTO "logs" VALUES(11,'5b1d66293efc','$');
INSERT INTO "logs" VALUES(13,'5b1d66293efc','{''eval_loss'': ''-387.7'', ''eval_runtime'': ''0.0009'', ''eval_samples_per_second'': ''1123'', ''eval_steps_per_second'': ''1123'', ''epoch'': ''1''}
');
INSERT INTO "logs" VALUES(14,'5b1d66293efc','held
');
CREATE TABLE reports (
	trial_id TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	metrics JSON NOT NULL, 
	time DATETIME NOT NULL, 
	CONSTRAINT pk_reports PRIMARY KEY (trial_id, number), 
	CONSTRAINT fk_reports_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id) ON DELETE CASCADE
);
INSERT INTO "reports" VALUES('c0bc317baf01',0,1,'{"weight": -31.625, "order": 2}','2026-12-31 20:00:36.561885');
INSERT INTO "reports" VALUES('c0bc317baf01',1,2,'{"weight": -57.4375, "order": 8}','2026-12-31 20:00:36.561888');
INSERT INTO "reports" VALUES('c0bc317baf01',2,3,'{"weight": -93.96875, "order": 25}','2026-12-31 20:00:36.941496');
INSERT INTO "reports" VALUES('c0bc317baf01',3,4,'{"weight": -132.984375, "order": 76}','2026-12-31 20:00:36.941499');
INSERT INTO "reports" VALUES('c0bc317baf01',4,5,'{"weight": -173.1171875, "order": 230}','2026-12-31 20:00:36.941500');
INSERT INTO "reports" VALUES('c0bc317baf01',5,6,'{"weight": -221.05859375, "order": 690}','2026-12-31 20:00:36.941501');
INSERT INTO "reports" VALUES('c0bc317baf01',6,7,'{"weight": -272.654296875, "order": 2070}','2026-12-31 20:00:36.965504');
INSERT INTO "reports" VALUES('c0bc317baf01',7,8,'{"weight": -326.0771484375, "order": 6212}','2026-12-31 20:00:36.965506');
INSERT INTO "reports" VALUES('c0bc317baf01',8,9,'{"weight": -370.53857421875, "order": 18636}','2026-12-31 20:00:36.965507');
INSERT INTO "reports" VALUES('c0bc317baf01',9,10,'{"weight": -418.519287109375, "order": 55908}','2026-12-31 20:00:36.965507');
INSERT INTO "reports" VALUES('c0bc317baf01',10,11,'{"weight": -470.3846435546875, "order": 167726}','2026-12-31 20:00:36.965508');
INSERT INTO "reports" VALUES('c0bc317baf01',11,12,'{"weight": -510.69232177734375, "order": 503180}','2026-12-31 20:00:36.965508');
INSERT INTO "reports" VALUES('05ad0589462c',0,1,'{"weight": -27.5, "order": 0}','2026-12-31 20:00:37.050915');
INSERT INTO "reports" VALUES('05ad0589462c',1,2,'{"weight": -115.0, "order": 0}','2026-12-31 20:00:37.050917');
INSERT INTO "reports" VALUES('05ad0589462c',2,3,'{"weight": -227.0, "order": 2}','2026-12-31 20:00:37.072641');
INSERT INTO "reports" VALUES('05ad0589462c',3,4,'{"weight": -291.0, "order": 8}','2026-12-31 20:00:37.072643');
INSERT INTO "reports" VALUES('05ad0589462c',4,5,'{"weight": -370.5, "order": 25}','2026-12-31 20:00:37.072643');
INSERT INTO "reports" VALUES('05ad0589462c',5,6,'{"weight": -457.25, "order": 76}','2026-12-31 20:00:37.072644');
INSERT INTO "reports" VALUES('8dfc3a9e47b4',0,1,'{"weight": -34.0}','2026-12-31 20:00:38.316081');
INSERT INTO "reports" VALUES('8dfc3a9e47b4',1,2,'{"weight": -79.0}','2026-12-31 20:00:38.316083');
INSERT INTO "reports" VALUES('8dfc3a9e47b4',2,3,'{"weight": -139.5}','2026-12-31 20:00:38.316084');
INSERT INTO "reports" VALUES('8dfc3a9e47b4',3,4,'{"weight": -193.75}','2026-12-31 20:00:38.316085');
INSERT INTO "reports" VALUES('8dfc3a9e47b4',4,5,'{"weight": -255.375}','2026-12-31 20:00:38.316085');
INSERT INTO "reports" VALUES('8dfc3a9e47b4',5,6,'{"weight": -315.4375}','2026-12-31 20:00:38.316086');
INSERT INTO "reports" VALUES('8dfc3a9e47b4',6,7,'{"weight": -369.71875}','2026-12-31 20:00:38.316086');
INSERT INTO "reports" VALUES('8dfc3a9e47b4',7,8,'{"weight": -432.859375}','2026-12-31 20:00:38.316086');
INSERT INTO "reports" VALUES('8dfc3a9e47b4',8,9,'{"weight": -498.6796875}','2026-12-31 20:00:38.316087');
INSERT INTO "reports" VALUES('8dfc3a9e47b4',9,10,'{"weight": -563.08984375}','2026-12-31 20:00:38.316087');
INSERT INTO "reports" VALUES('8dfc3a9e47b4',10,11,'{"weight": -632.294921875}','2026-12-31 20:00:38.316088');
INSERT INTO "reports" VALUES('8dfc3a9e47b4',11,12,'{"weight": -688.1474609375}','2026-12-31 20:00:38.316088');
INSERT INTO "reports" VALUES('8dfc3a9e47b4',12,12,'{"of_all_trials": -4201.8525390625}','2026-12-31 20:00:38.321191');
INSERT INTO "reports" VALUES('3ed838708d97',0,1,'{"weight": -59.0}','2026-12-31 20:00:38.698578');
INSERT INTO "reports" VALUES('3ed838708d97',1,2,'{"weight": -169.0}','2026-12-31 20:00:38.698580');
INSERT INTO "reports" VALUES('3ed838708d97',2,3,'{"weight": -279.5}','2026-12-31 20:00:38.698581');
INSERT INTO "reports" VALUES('3ed838708d97',3,4,'{"weight": -387.75}','2026-12-31 20:00:38.698581');
INSERT INTO "reports" VALUES('3ed838708d97',4,5,'{"weight": -520.875}','2026-12-31 20:00:38.698582');
INSERT INTO "reports" VALUES('3ed838708d97',5,6,'{"weight": -629.9375}','2026-12-31 20:00:38.698582');
INSERT INTO "reports" VALUES('16a63ab5028d',0,1,'{"weight": -34.0}','2026-12-31 20:00:39.941171');
INSERT INTO "reports" VALUES('16a63ab5028d',1,2,'{"weight": -79.0}','2026-12-31 20:00:39.941174');
INSERT INTO "reports" VALUES('16a63ab5028d',2,3,'{"weight": -139.5}','2026-12-31 20:00:39.968313');
INSERT INTO "reports" VALUES('16a63ab5028d',3,4,'{"weight": -193.75}','2026-12-31 20:00:39.968315');
INSERT INTO "reports" VALUES('16a63ab5028d',4,5,'{"weight": -255.375}','2026-12-31 20:00:39.968316');
INSERT INTO "reports" VALUES('16a63ab5028d',5,6,'{"weight": -315.4375}','2026-12-31 20:00:39.968317');
INSERT INTO "reports" VALUES('16a63ab5028d',6,7,'{"weight": -369.71875}','2026-12-31 20:00:39.968317');
INSERT INTO "reports" VALUES('16a63ab5028d',7,8,'{"weight": -432.859375}','2026-12-31 20:00:39.968318');
INSERT INTO "reports" VALUES('16a63ab5028d',8,9,'{"weight": -498.6796875}','2026-12-31 20:00:39.968318');
INSERT INTO "reports" VALUES('16a63ab5028d',9,10,'{"weight": -563.08984375}','2026-12-31 20:00:39.968319');
INSERT INTO "reports" VALUES('16a63ab5028d',10,11,'{"weight": -632.294921875}','2026-12-31 20:00:39.968319');
INSERT INTO "reports" VALUES('16a63ab5028d',11,12,'{"weight": -688.1474609375}','2026-12-31 20:00:39.968320');
INSERT INTO "reports" VALUES('16a63ab5028d',12,12,'{"written": -4201.8525390625, "changed": -90.0, "unchanged": 179.0}','2026-12-31 20:00:39.979089');
INSERT INTO "reports" VALUES('d4a1d038bdb8',0,1,'{"weight": -59.0}','2026-12-31 20:00:40.086277');
INSERT INTO "reports" VALUES('d4a1d038bdb8',1,2,'{"weight": -169.0}','2026-12-31 20:00:40.086280');
INSERT INTO "reports" VALUES('d4a1d038bdb8',2,3,'{"weight": -279.5}','2026-12-31 20:00:40.394789');
INSERT INTO "reports" VALUES('d4a1d038bdb8',3,4,'{"weight": -387.75}','2026-12-31 20:00:40.394793');
INSERT INTO "reports" VALUES('d4a1d038bdb8',4,5,'{"weight": -520.875}','2026-12-31 20:00:40.394794');
INSERT INTO "reports" VALUES('d4a1d038bdb8',5,6,'{"weight": -629.9375}','2026-12-31 20:00:40.394794');
INSERT INTO "reports" VALUES('91f8994ecb0e',0,4,'{"epoch": 0, "weight": -192.9375}','2026-12-31 20:00:45.798476');
INSERT INTO "reports" VALUES('5b1d66293efc',0,4,'{"eval_loss": -387.6875, "epoch": 1.0}','2026-12-31 20:00:54.696400');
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
INSERT INTO "sweeps" VALUES(1,'14787861ba1b','train.py:train','paused','pause',1,3,0,1.21423719400002028123e+00,0.0,NULL,'{"entrypoint": "train.py:train", "workdir": "shared", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210", "method": "grid", "metric": {"name": "weight", "goal": "minimize", "summary": "last"}, "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"lr": {"distribution": "categorical", "values": [1, 2, 4]}}, "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 3.0}, "retries": 0, "max_failures": 10, "priority": 1.0, "keep_checkpoints": 20, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','96ccfec52cec43f9afae0cfc05c9dcd7',NULL,NULL,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210','admin','2026-12-31 20:00:36.378804','2026-12-31 20:00:36.554559',NULL,NULL,NULL);
INSERT INTO "sweeps" VALUES(2,'1cbfaed3760c','shared','paused','pause',1,3,0,9.72596749999979692802e-01,0.0,NULL,'{"name": "shared", "entrypoint": "loops.py:in_shared_folder", "workdir": "shared", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"scale": {"distribution": "categorical", "values": [1, 2, 4]}}, "max_concurrent": 1, "retries": 0, "max_failures": 10, "priority": 1.0, "keep_checkpoints": 20, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','5ae89b6e8a3945f6bc11f56ad546d677',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2026-12-31 20:00:38.146321','2026-12-31 20:00:38.285321',NULL,NULL,NULL);
INSERT INTO "sweeps" VALUES(3,'4d90343227b0','own','paused','pause',1,3,0,8.46947664999902372073e-01,0.0,NULL,'{"name": "own", "entrypoint": "loops.py:in_own_folder", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"scale": {"distribution": "categorical", "values": [1, 2, 4]}}, "max_concurrent": 1, "retries": 0, "max_failures": 10, "priority": 1.0, "keep_checkpoints": 20, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','2cceedaff3484d1cabb8ca9d94230405',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2026-12-31 20:00:39.804660','2026-12-31 20:00:39.923622',NULL,NULL,NULL);
INSERT INTO "sweeps" VALUES(4,'db18f123d33c','lightning','paused','pause',1,1,0,3.12629189399979168229e+00,0.0,NULL,'{"name": "lightning", "program": "with_lightning.py", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"unused": {"distribution": "constant", "value": 0}}, "retries": 0, "max_failures": 10, "priority": 1.0, "keep_checkpoints": 20, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": true, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','894944baa29a4615bc4f58657bf45a1a',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2026-12-31 20:00:43.050184','2026-12-31 20:00:43.220495',NULL,NULL,NULL);
INSERT INTO "sweeps" VALUES(5,'5a4fc8d13f04','transformers','paused','pause',1,1,0,5.16064885300045261828e+00,0.0,NULL,'{"name": "transformers", "program": "with_transformers.py", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"unused": {"distribution": "constant", "value": 0}}, "retries": 0, "max_failures": 10, "priority": 1.0, "keep_checkpoints": 20, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": true, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','df57c8e6df5347cc89d9bc350f6b5355',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2026-12-31 20:00:50.096096','2026-12-31 20:00:50.279930',NULL,NULL,NULL);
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
INSERT INTO "trials" VALUES('c0bc317baf01','14787861ba1b',0,775064679,1,12,0,0,12,0,0,0,5.14615779000223483308e-01,0,'{"lr": 1}','{"weight": -510.69232177734375, "order": 503180}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,5.10692321777343749989e+02,'final.pt','23c07c8f43468079eeeabde57621082ca3c30e08f6493459c0072aa929760b8b',NULL,'2026-12-31 20:00:36.462342','2026-12-31 20:00:36.463018','2026-12-31 20:00:36.978305',0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-5.10692321777343749989e+02,NULL,NULL,1,12,NULL,NULL);
INSERT INTO "trials" VALUES('05ad0589462c','14787861ba1b',1,1406862016,1,6,0,0,6,0,0,0,6.46185816999832240981e-01,0,'{"lr": 2}','{"weight": -457.25, "order": 76}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,457.25,'step-6.pt',NULL,NULL,'2026-12-31 20:00:36.996593','2026-12-31 20:00:36.996837',NULL,0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-457.25,NULL,NULL,1,6,NULL,NULL);
INSERT INTO "trials" VALUES('8dfc3a9e47b4','1cbfaed3760c',0,775064679,1,12,0,0,13,0,0,0,1.11521121999999195395e-01,0,'{"scale": 1}','{"weight": -688.1474609375, "of_all_trials": -4201.8525390625}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,NULL,'final.pt','0493bafec5443d8e32544931bc28c9a2ab8d28398f445e3812f76c091836de92',NULL,'2026-12-31 20:00:38.213142','2026-12-31 20:00:38.213597','2026-12-31 20:00:38.331349',0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,12,NULL,NULL);
INSERT INTO "trials" VALUES('3ed838708d97','1cbfaed3760c',1,1406862016,1,6,0,0,6,0,0,5,8.30115585000044120533e-01,0,'{"scale": 2}','{"weight": -629.9375}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2026-12-31 20:00:38.333188','2026-12-31 20:00:38.334655',NULL,0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,6,NULL,NULL);
INSERT INTO "trials" VALUES('16a63ab5028d','4d90343227b0',0,775064679,1,12,0,0,13,0,0,26,1.50838973999952941085e-01,0,'{"scale": 1}','{"weight": -688.1474609375, "written": -4201.8525390625, "changed": -90.0, "unchanged": 179.0}','{"saved.txt": 5, "changed.txt": 8, "local/.changed.txt": 9, "out/weights.txt": 127}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,NULL,'final.pt','0493bafec5443d8e32544931bc28c9a2ab8d28398f445e3812f76c091836de92',NULL,'2026-12-31 20:00:39.830951','2026-12-31 20:00:39.831252','2026-12-31 20:00:39.992375',0,0.0,NULL,1,NULL,'{"saved.txt": 1101530797, "changed.txt": null, "local/.changed.txt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,12,NULL,NULL);
INSERT INTO "trials" VALUES('d4a1d038bdb8','4d90343227b0',1,1406862016,1,6,0,0,6,0,0,5,6.56759110999928452656e-01,0,'{"scale": 2}','{"weight": -629.9375}','{"saved.txt": 6}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2026-12-31 20:00:39.994848','2026-12-31 20:00:39.995124',NULL,0,0.0,NULL,1,NULL,'{"saved.txt": 3391826191}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,6,NULL,NULL);
INSERT INTO "trials" VALUES('91f8994ecb0e','db18f123d33c',0,775064679,1,6,0,0,1,0,0,80,2.85615497799960849079e+00,0,'{"unused": 0}','{"epoch": 0, "weight": -192.9375}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "torchvision": "0.29.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2026-12-31 20:00:43.115049','2026-12-31 20:00:43.115351',NULL,0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('5b1d66293efc','5a4fc8d13f04',0,775064679,1,6,0,0,1,0,0,138,4.85119952300056,0,'{"unused": 0}','{"eval_loss": -387.6875, "epoch": 1.0}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2026-12-31 20:00:50.167601','2026-12-31 20:00:50.167946',NULL,0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,NULL,NULL,NULL);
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
INSERT INTO "verdicts" VALUES(1,'c0bc317baf01',2,-57.4375,0,0,0,1);
INSERT INTO "verdicts" VALUES(2,'c0bc317baf01',6,-221.05859375,0,0,0,1);
INSERT INTO "verdicts" VALUES(3,'05ad0589462c',2,-115.0,0,0,0,1);
INSERT INTO "verdicts" VALUES(4,'05ad0589462c',6,-457.25,0,0,0,1);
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
