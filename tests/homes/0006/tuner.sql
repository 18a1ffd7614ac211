BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0006');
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
INSERT INTO "events" VALUES(1,'ad5b29f4f641','5270c9032055','started','slots were free','2026-12-31 21:18:16.896745',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(2,'ad5b29f4f641','5270c9032055','completed','the function returned','2026-12-31 21:18:20.711238',12,0,'{}');
INSERT INTO "events" VALUES(3,'bb0e465a30bc','5270c9032055','started','slots were free','2026-12-31 21:18:20.810973',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(4,'bb0e465a30bc','5270c9032055','paused','with its sweep, on request','2026-12-31 21:18:22.079516',6,0,'{}');
INSERT INTO "events" VALUES(5,'65dc20765b9b','0f67c1769b6a','started','slots were free','2026-12-31 21:18:24.872626',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(6,'65dc20765b9b','0f67c1769b6a','completed','the function returned','2026-12-31 21:18:26.051526',12,0,'{}');
INSERT INTO "events" VALUES(7,'e63c1244e3b2','0f67c1769b6a','started','slots were free','2026-12-31 21:18:26.066608',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(8,'e63c1244e3b2','0f67c1769b6a','paused','with its sweep, on request','2026-12-31 21:18:27.176705',6,0,'{}');
INSERT INTO "events" VALUES(9,'c2db58bd2cc1','7eb6955e3bce','started','slots were free','2026-12-31 21:18:29.806991',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(10,'c2db58bd2cc1','7eb6955e3bce','completed','the function returned','2026-12-31 21:18:30.526051',12,0,'{}');
INSERT INTO "events" VALUES(11,'99401ff82e37','7eb6955e3bce','started','slots were free','2026-12-31 21:18:30.543699',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(12,'99401ff82e37','7eb6955e3bce','paused','with its sweep, on request','2026-12-31 21:18:31.793858',6,0,'{}');
INSERT INTO "events" VALUES(13,'6e649d2c30a8','679002985d14','started','slots were free','2026-12-31 21:18:43.830720',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(14,'6e649d2c30a8','679002985d14','paused','with its sweep, on request','2026-12-31 21:18:51.943494',6,0,'{}');
INSERT INTO "events" VALUES(15,'ade9ce65f07d','c740832ea33c','started','slots were free','2026-12-31 21:19:03.072250',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(16,'ade9ce65f07d','c740832ea33c','paused','with its sweep, on request','2026-12-31 21:19:19.992456',6,0,'{}');
CREATE TABLE logs (
	serial INTEGER NOT NULL, 
	trial_id TEXT NOT NULL, 
	text TEXT NOT NULL, 
	CONSTRAINT pk_logs PRIMARY KEY (serial), 
	CONSTRAINT fk_logs_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id) ON DELETE CASCADE
);
INSERT INTO "logs" VALUES(1,'e63c1244e3b2','held
');
INSERT INTO "logs" VALUES(2,'c2db58bd2cc1','deleted.txt exists: False
');
INSERT INTO "logs" VALUES(3,'99401ff82e37','held');
INSERT INTO "logs" VALUES(4,'99401ff82e37','
');
INSERT INTO "logs" VALUES(6,'6e649d2c30a8','GPU available: False, used: False
');
INSERT INTO "logs" VALUES(7,'6e649d2c30a8','TPU available: False, using: 0 TPU cores
');
INSERT INTO "logs" VALUES(10,'6e649d2c30a8','held
');
INSERT INTO "logs" VALUES(12,'ade9ce65f07d','[INFO] Running in WANDB offline mode');
INSERT INTO "logs" VALUES(13,'ade9ce65f07d','
');
INSERT INTO "logs" VALUES(14,'ade9ce65f07d','{''eval_loss'': ''-387.7'', ''eval_runtime'': ''0.012'', ''eval_samples_per_second'': ''83.37'', ''eval_steps_per_second'': ''83.37'', ''epoch'': ''1''}');
INSERT INTO "logs" VALUES(15,'ade9ce65f07d','
');
INSERT INTO "logs" VALUES(16,'ade9ce65f07d','held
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
INSERT INTO "reports" VALUES('ad5b29f4f641',0,1,'{"weight": -31.625, "order": 2}','2026-12-31 21:18:17.519625');
INSERT INTO "reports" VALUES('ad5b29f4f641',1,2,'{"weight": -57.4375, "order": 8}','2026-12-31 21:18:17.519632');
INSERT INTO "reports" VALUES('ad5b29f4f641',2,3,'{"weight": -93.96875, "order": 25}','2026-12-31 21:18:20.345344');
INSERT INTO "reports" VALUES('ad5b29f4f641',3,4,'{"weight": -132.984375, "order": 76}','2026-12-31 21:18:20.345353');
INSERT INTO "reports" VALUES('ad5b29f4f641',4,5,'{"weight": -173.1171875, "order": 230}','2026-12-31 21:18:20.345354');
INSERT INTO "reports" VALUES('ad5b29f4f641',5,6,'{"weight": -221.05859375, "order": 690}','2026-12-31 21:18:20.345356');
INSERT INTO "reports" VALUES('ad5b29f4f641',6,7,'{"weight": -272.654296875, "order": 2070}','2026-12-31 21:18:20.604138');
INSERT INTO "reports" VALUES('ad5b29f4f641',7,8,'{"weight": -326.0771484375, "order": 6212}','2026-12-31 21:18:20.604145');
INSERT INTO "reports" VALUES('ad5b29f4f641',8,9,'{"weight": -370.53857421875, "order": 18636}','2026-12-31 21:18:20.604147');
INSERT INTO "reports" VALUES('ad5b29f4f641',9,10,'{"weight": -418.519287109375, "order": 55908}','2026-12-31 21:18:20.604148');
INSERT INTO "reports" VALUES('ad5b29f4f641',10,11,'{"weight": -470.3846435546875, "order": 167726}','2026-12-31 21:18:20.604148');
INSERT INTO "reports" VALUES('ad5b29f4f641',11,12,'{"weight": -510.69232177734375, "order": 503180}','2026-12-31 21:18:20.604149');
INSERT INTO "reports" VALUES('bb0e465a30bc',0,1,'{"weight": -27.5, "order": 0}','2026-12-31 21:18:21.194136');
INSERT INTO "reports" VALUES('bb0e465a30bc',1,2,'{"weight": -115.0, "order": 0}','2026-12-31 21:18:21.194146');
INSERT INTO "reports" VALUES('bb0e465a30bc',2,3,'{"weight": -227.0, "order": 2}','2026-12-31 21:18:21.369121');
INSERT INTO "reports" VALUES('bb0e465a30bc',3,4,'{"weight": -291.0, "order": 8}','2026-12-31 21:18:21.369131');
INSERT INTO "reports" VALUES('bb0e465a30bc',4,5,'{"weight": -370.5, "order": 25}','2026-12-31 21:18:21.369132');
INSERT INTO "reports" VALUES('bb0e465a30bc',5,6,'{"weight": -457.25, "order": 76}','2026-12-31 21:18:21.369134');
INSERT INTO "reports" VALUES('65dc20765b9b',0,1,'{"weight": -34.0}','2026-12-31 21:18:25.771037');
INSERT INTO "reports" VALUES('65dc20765b9b',1,2,'{"weight": -79.0}','2026-12-31 21:18:25.771041');
INSERT INTO "reports" VALUES('65dc20765b9b',2,3,'{"weight": -139.5}','2026-12-31 21:18:25.771042');
INSERT INTO "reports" VALUES('65dc20765b9b',3,4,'{"weight": -193.75}','2026-12-31 21:18:25.771043');
INSERT INTO "reports" VALUES('65dc20765b9b',4,5,'{"weight": -255.375}','2026-12-31 21:18:25.771044');
INSERT INTO "reports" VALUES('65dc20765b9b',5,6,'{"weight": -315.4375}','2026-12-31 21:18:25.771045');
INSERT INTO "reports" VALUES('65dc20765b9b',6,7,'{"weight": -369.71875}','2026-12-31 21:18:25.771046');
INSERT INTO "reports" VALUES('65dc20765b9b',7,8,'{"weight": -432.859375}','2026-12-31 21:18:25.771047');
INSERT INTO "reports" VALUES('65dc20765b9b',8,9,'{"weight": -498.6796875}','2026-12-31 21:18:25.771048');
INSERT INTO "reports" VALUES('65dc20765b9b',9,10,'{"weight": -563.08984375}','2026-12-31 21:18:25.879311');
INSERT INTO "reports" VALUES('65dc20765b9b',10,11,'{"weight": -632.294921875}','2026-12-31 21:18:25.879317');
INSERT INTO "reports" VALUES('65dc20765b9b',11,12,'{"weight": -688.1474609375}','2026-12-31 21:18:25.879318');
INSERT INTO "reports" VALUES('65dc20765b9b',12,12,'{"of_all_trials": -4201.8525390625}','2026-12-31 21:18:26.050561');
INSERT INTO "reports" VALUES('e63c1244e3b2',0,1,'{"weight": -59.0}','2026-12-31 21:18:26.613150');
INSERT INTO "reports" VALUES('e63c1244e3b2',1,2,'{"weight": -169.0}','2026-12-31 21:18:26.613157');
INSERT INTO "reports" VALUES('e63c1244e3b2',2,3,'{"weight": -279.5}','2026-12-31 21:18:26.613158');
INSERT INTO "reports" VALUES('e63c1244e3b2',3,4,'{"weight": -387.75}','2026-12-31 21:18:26.613159');
INSERT INTO "reports" VALUES('e63c1244e3b2',4,5,'{"weight": -520.875}','2026-12-31 21:18:26.613159');
INSERT INTO "reports" VALUES('e63c1244e3b2',5,6,'{"weight": -629.9375}','2026-12-31 21:18:26.613160');
INSERT INTO "reports" VALUES('c2db58bd2cc1',0,1,'{"weight": -34.0}','2026-12-31 21:18:30.254145');
INSERT INTO "reports" VALUES('c2db58bd2cc1',1,2,'{"weight": -79.0}','2026-12-31 21:18:30.254151');
INSERT INTO "reports" VALUES('c2db58bd2cc1',2,3,'{"weight": -139.5}','2026-12-31 21:18:30.427656');
INSERT INTO "reports" VALUES('c2db58bd2cc1',3,4,'{"weight": -193.75}','2026-12-31 21:18:30.427663');
INSERT INTO "reports" VALUES('c2db58bd2cc1',4,5,'{"weight": -255.375}','2026-12-31 21:18:30.427664');
INSERT INTO "reports" VALUES('c2db58bd2cc1',5,6,'{"weight": -315.4375}','2026-12-31 21:18:30.427665');
INSERT INTO "reports" VALUES('c2db58bd2cc1',6,7,'{"weight": -369.71875}','2026-12-31 21:18:30.427666');
INSERT INTO "reports" VALUES('c2db58bd2cc1',7,8,'{"weight": -432.859375}','2026-12-31 21:18:30.427666');
INSERT INTO "reports" VALUES('c2db58bd2cc1',8,9,'{"weight": -498.6796875}','2026-12-31 21:18:30.427667');
INSERT INTO "reports" VALUES('c2db58bd2cc1',9,10,'{"weight": -563.08984375}','2026-12-31 21:18:30.427668');
INSERT INTO "reports" VALUES('c2db58bd2cc1',10,11,'{"weight": -632.294921875}','2026-12-31 21:18:30.427669');
INSERT INTO "reports" VALUES('c2db58bd2cc1',11,12,'{"weight": -688.1474609375}','2026-12-31 21:18:30.427669');
INSERT INTO "reports" VALUES('c2db58bd2cc1',12,12,'{"written": -4201.8525390625, "changed": -90.0, "unchanged": 179.0}','2026-12-31 21:18:30.524886');
INSERT INTO "reports" VALUES('99401ff82e37',0,1,'{"weight": -59.0}','2026-12-31 21:18:30.894976');
INSERT INTO "reports" VALUES('99401ff82e37',1,2,'{"weight": -169.0}','2026-12-31 21:18:30.894986');
INSERT INTO "reports" VALUES('99401ff82e37',2,3,'{"weight": -279.5}','2026-12-31 21:18:31.158371');
INSERT INTO "reports" VALUES('99401ff82e37',3,4,'{"weight": -387.75}','2026-12-31 21:18:31.158380');
INSERT INTO "reports" VALUES('99401ff82e37',4,5,'{"weight": -520.875}','2026-12-31 21:18:31.158381');
INSERT INTO "reports" VALUES('99401ff82e37',5,6,'{"weight": -629.9375}','2026-12-31 21:18:31.158383');
INSERT INTO "reports" VALUES('6e649d2c30a8',0,4,'{"epoch": 0, "weight": -192.9375}','2026-12-31 21:18:50.239541');
INSERT INTO "reports" VALUES('ade9ce65f07d',0,4,'{"eval_loss": -387.6875, "epoch": 1.0}','2026-12-31 21:19:19.069530');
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
	ended_at DATETIME, secrets JSON, warm_results JSON, source_id TEXT, source_trial_id TEXT, only_retries BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT pk_sweeps PRIMARY KEY (serial), 
	CONSTRAINT uq_sweeps_id UNIQUE (id), 
	CONSTRAINT uq_sweeps_idempotency_key UNIQUE (idempotency_key)
);
INSERT INTO "sweeps" VALUES(1,'5270c9032055','train.py:train','paused','pause',1,3,0,5.34455548999903840012e+00,0.0,NULL,'{"entrypoint": "train.py:train", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210", "method": "grid", "metric": {"name": "weight", "goal": "minimize"}, "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"lr": {"distribution": "categorical", "values": [1, 2, 4]}}, "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 3.0}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','516cc23aa6e54d359d8c965220eb2fd4',NULL,NULL,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210','admin','2026-12-31 21:18:16.601067','2026-12-31 21:18:17.149059',NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "sweeps" VALUES(2,'0f67c1769b6a','shared','paused','pause',1,3,0,2.36748819499962337431e+00,0.0,NULL,'{"name": "shared", "entrypoint": "loops.py:in_shared_folder", "workdir": "shared", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"scale": {"distribution": "categorical", "values": [1, 2, 4]}}, "max_concurrent": 1, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','c8bcd1fa150341ca89b9a0e7ffc5f321',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2026-12-31 21:18:24.695096','2026-12-31 21:18:25.007363',NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "sweeps" VALUES(3,'7eb6955e3bce','own','paused','pause',1,3,0,1.99357006700029160128e+00,0.0,NULL,'{"name": "own", "entrypoint": "loops.py:in_own_folder", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"scale": {"distribution": "categorical", "values": [1, 2, 4]}}, "max_concurrent": 1, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','3dba9d3a8f9b406eac5552a1638cf776',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2026-12-31 21:18:29.722095','2026-12-31 21:18:29.918518',NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "sweeps" VALUES(4,'679002985d14','lightning','paused','pause',1,1,0,8.13400696100325149018e+00,0.0,NULL,'{"name": "lightning", "program": "with_lightning.py", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"unused": {"distribution": "constant", "value": 0}}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": true, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','a6d15fa7e1f7401cb12359892bcd57d2',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2026-12-31 21:18:43.705817','2026-12-31 21:18:43.965408',NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "sweeps" VALUES(5,'c740832ea33c','transformers','paused','pause',1,1,0,1.69494336540037693339e+01,0.0,NULL,'{"name": "transformers", "program": "with_transformers.py", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"unused": {"distribution": "constant", "value": 0}}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": true, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','397110cef83845bc9a21feed950a905a',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2026-12-31 21:19:02.949002','2026-12-31 21:19:03.190317',NULL,NULL,NULL,NULL,NULL,0);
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
INSERT INTO "trials" VALUES('ad5b29f4f641','5270c9032055',0,775064679,1,12,0,0,12,0,0,0,3.26180378300023221527e+00,0,'{"lr": 1}','{"weight": -510.69232177734375, "order": 503180}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,5.10692321777343749989e+02,'final.pt','23c07c8f43468079eeeabde57621082ca3c30e08f6493459c0072aa929760b8b',NULL,'2026-12-31 21:18:16.850136','2026-12-31 21:18:16.865058','2026-12-31 21:18:20.705218',0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-5.10692321777343749989e+02,NULL,NULL,1,12,NULL,NULL);
INSERT INTO "trials" VALUES('bb0e465a30bc','5270c9032055',1,1406862016,1,6,0,0,6,0,0,0,1.01964668199843799811e+00,0,'{"lr": 2}','{"weight": -457.25, "order": 76}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,457.25,'step-6.pt',NULL,NULL,'2026-12-31 21:18:20.783268','2026-12-31 21:18:20.800983',NULL,0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-457.25,NULL,NULL,1,6,NULL,NULL);
INSERT INTO "trials" VALUES('65dc20765b9b','0f67c1769b6a',0,775064679,1,12,0,0,13,0,0,0,8.82968026999606081517e-01,0,'{"scale": 1}','{"weight": -688.1474609375, "of_all_trials": -4201.8525390625}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,NULL,'final.pt','0493bafec5443d8e32544931bc28c9a2ab8d28398f445e3812f76c091836de92',NULL,'2026-12-31 21:18:24.858279','2026-12-31 21:18:24.859000','2026-12-31 21:18:26.050836',0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,12,NULL,NULL);
INSERT INTO "trials" VALUES('e63c1244e3b2','0f67c1769b6a',1,1406862016,1,6,0,0,6,0,0,5,9.08831249000741081545e-01,0,'{"scale": 2}','{"weight": -629.9375}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2026-12-31 21:18:26.065039','2026-12-31 21:18:26.065618',NULL,0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,6,NULL,NULL);
INSERT INTO "trials" VALUES('c2db58bd2cc1','7eb6955e3bce',0,775064679,1,12,0,0,13,0,0,26,3.84052531000179442344e-01,0,'{"scale": 1}','{"weight": -688.1474609375, "written": -4201.8525390625, "changed": -90.0, "unchanged": 179.0}','{"saved.txt": 5, "changed.txt": 8, "local/.changed.txt": 9, "out/weights.txt": 127}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,NULL,'final.pt','0493bafec5443d8e32544931bc28c9a2ab8d28398f445e3812f76c091836de92',NULL,'2026-12-31 21:18:29.802350','2026-12-31 21:18:29.805862','2026-12-31 21:18:30.525243',0,0.0,NULL,1,NULL,'{"saved.txt": 1101530797, "changed.txt": null, "local/.changed.txt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,12,NULL,NULL);
INSERT INTO "trials" VALUES('99401ff82e37','7eb6955e3bce',1,1406862016,1,6,0,0,6,0,0,5,0.995534595999743,0,'{"scale": 2}','{"weight": -629.9375}','{"saved.txt": 6, "changed.txt": 9, "local/.changed.txt": 10, "out/weights.txt": 47}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2026-12-31 21:18:30.533734','2026-12-31 21:18:30.536342',NULL,0,0.0,NULL,1,NULL,'{"saved.txt": 3391826191, "changed.txt": null, "local/.changed.txt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,6,NULL,NULL);
INSERT INTO "trials" VALUES('6e649d2c30a8','679002985d14',0,775064679,1,6,0,0,1,0,0,80,7.85831721800332161365e+00,0,'{"unused": 0}','{"epoch": 0, "weight": -192.9375}','{"checkpoints/best.ckpt": 3301, "out/weights.txt": 55}','{"python": "3.11.7", "torch": "2.14.1+cu130", "torchvision": "0.29.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2026-12-31 21:18:43.829264','2026-12-31 21:18:43.829858',NULL,0,0.0,NULL,1,NULL,'{"checkpoints/best.ckpt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('ade9ce65f07d','c740832ea33c',0,775064679,1,6,0,0,1,0,0,175,1.66397916500036444631e+01,0,'{"unused": 0}','{"eval_loss": -387.6875, "epoch": 1.0}','{"checkpoints/checkpoint-4/model.safetensors": 200, "checkpoints/checkpoint-4/trainer_state.json": 965, "checkpoints/checkpoint-4/training_args.bin": 5265, "out/weights.txt": 61}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2026-12-31 21:19:03.064510','2026-12-31 21:19:03.065102',NULL,0,0.0,NULL,1,NULL,'{"checkpoints/checkpoint-4/model.safetensors": null, "checkpoints/checkpoint-4/trainer_state.json": null, "checkpoints/checkpoint-4/training_args.bin": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,NULL,NULL,NULL);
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
INSERT INTO "verdicts" VALUES(1,'ad5b29f4f641',2,-57.4375,0,0,0,1);
INSERT INTO "verdicts" VALUES(2,'ad5b29f4f641',6,-221.05859375,0,0,0,1);
INSERT INTO "verdicts" VALUES(3,'bb0e465a30bc',2,-115.0,0,0,0,1);
INSERT INTO "verdicts" VALUES(4,'bb0e465a30bc',6,-457.25,0,0,0,1);
CREATE INDEX ix_sweeps_state ON sweeps (state);
CREATE INDEX ix_sweeps_code ON sweeps (code);
CREATE INDEX ix_trials_sweep_id_state_score ON trials (sweep_id, state, score);
CREATE INDEX ix_trials_sweep_id_checkpoint ON trials (sweep_id, checkpoint);
CREATE INDEX ix_trials_slots ON trials (slots);
CREATE INDEX ix_events_trial_id ON events (trial_id);
CREATE INDEX ix_events_sweep_id_id ON events (sweep_id, id);
CREATE INDEX ix_logs_trial_id ON logs (trial_id);
CREATE INDEX ix_trials_ended_at ON trials (ended_at);
CREATE INDEX ix_sweeps_source_id ON sweeps (source_id);
ALTER TABLE trials ADD COLUMN peak_memory INTEGER;
ALTER TABLE engine ADD COLUMN memory INTEGER;
COMMIT;
