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
	seen_at DATETIME NOT NULL, memory INTEGER, 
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
INSERT INTO "events" VALUES(1,'c4ac078a5bc8','5a6a3c963ea5','started','slots were free','2027-01-01 05:01:11.993531',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(2,'c4ac078a5bc8','5a6a3c963ea5','completed','the function returned','2027-01-01 05:01:12.733088',12,0,'{}');
INSERT INTO "events" VALUES(3,'88a6710d6205','5a6a3c963ea5','started','slots were free','2027-01-01 05:01:12.770562',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(4,'88a6710d6205','5a6a3c963ea5','paused','with its sweep, on request','2027-01-01 05:01:14.093806',6,0,'{}');
INSERT INTO "events" VALUES(5,'2b9e5f045c8d','014f927db233','started','slots were free','2027-01-01 05:01:15.747213',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(6,'2b9e5f045c8d','014f927db233','completed','the function returned','2027-01-01 05:01:16.139160',12,0,'{}');
INSERT INTO "events" VALUES(7,'18909b74c24d','014f927db233','started','slots were free','2027-01-01 05:01:16.143230',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(8,'18909b74c24d','014f927db233','paused','with its sweep, on request','2027-01-01 05:01:17.100285',6,0,'{}');
INSERT INTO "events" VALUES(9,'539f5b1916c9','60b76f992b34','started','slots were free','2027-01-01 05:01:19.206897',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(10,'539f5b1916c9','60b76f992b34','completed','the function returned','2027-01-01 05:01:19.576778',12,0,'{}');
INSERT INTO "events" VALUES(11,'f071aae4eaa4','60b76f992b34','started','slots were free','2027-01-01 05:01:19.580864',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(12,'f071aae4eaa4','60b76f992b34','paused','with its sweep, on request','2027-01-01 05:01:20.621507',6,0,'{}');
INSERT INTO "events" VALUES(13,'4a9e48e35f94','481edae1f7b0','started','slots were free','2027-01-01 05:01:32.737259',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(14,'4a9e48e35f94','481edae1f7b0','paused','with its sweep, on request','2027-01-01 05:01:44.880794',6,0,'{}');
INSERT INTO "events" VALUES(15,'645f4962191d','448131ba1156','started','slots were free','2027-01-01 05:01:58.549788',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(16,'645f4962191d','448131ba1156','paused','with its sweep, on request','2027-01-01 05:02:14.607548',6,0,'{}');
CREATE TABLE logs (
	serial INTEGER NOT NULL, 
	trial_id TEXT NOT NULL, 
	text TEXT NOT NULL, 
	CONSTRAINT pk_logs PRIMARY KEY (serial), 
	CONSTRAINT fk_logs_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id) ON DELETE CASCADE
);
INSERT INTO "logs" VALUES(1,'18909b74c24d','held
');
INSERT INTO "logs" VALUES(2,'539f5b1916c9','deleted.txt exists: False
');
INSERT INTO "logs" VALUES(3,'f071aae4eaa4','held');
INSERT INTO "logs" VALUES(4,'f071aae4eaa4','
');
INSERT INTO "logs" VALUES(5,'4a9e48e35f94','$');
INSERT INTO "logs" VALUES(9,'4a9e48e35f94','held');
INSERT INTO "logs" VALUES(10,'4a9e48e35f94','
');
INSERT INTO "logs" VALUES(11,'645f4962191d','$');
INSERT INTO "logs" VALUES(12,'645f4962191d',' ');
INSERT INTO "logs" VALUES(14,'645f4962191d','
');
INSERT INTO "logs" VALUES(15,'645f4962191d','[INFO] Running in WANDB offline mode');
INSERT INTO "logs" VALUES(16,'645f4962191d','
');
INSERT INTO "logs" VALUES(17,'645f4962191d','{''eval_loss'': ''-387.7'', ''eval_runtime'': ''0.0102'', ''eval_samples_per_second'': ''98.38'', ''eval_steps_per_second'': ''98.38'', ''epoch'': ''1''}');
INSERT INTO "logs" VALUES(18,'645f4962191d','
');
INSERT INTO "logs" VALUES(19,'645f4962191d','held');
INSERT INTO "logs" VALUES(20,'645f4962191d','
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
INSERT INTO "reports" VALUES('c4ac078a5bc8',0,1,'{"weight": -31.625, "order": 2}','2027-01-01 05:01:12.463681');
INSERT INTO "reports" VALUES('c4ac078a5bc8',1,2,'{"weight": -57.4375, "order": 8}','2027-01-01 05:01:12.463686');
INSERT INTO "reports" VALUES('c4ac078a5bc8',2,3,'{"weight": -93.96875, "order": 25}','2027-01-01 05:01:12.556365');
INSERT INTO "reports" VALUES('c4ac078a5bc8',3,4,'{"weight": -132.984375, "order": 76}','2027-01-01 05:01:12.556371');
INSERT INTO "reports" VALUES('c4ac078a5bc8',4,5,'{"weight": -173.1171875, "order": 230}','2027-01-01 05:01:12.556372');
INSERT INTO "reports" VALUES('c4ac078a5bc8',5,6,'{"weight": -221.05859375, "order": 690}','2027-01-01 05:01:12.556374');
INSERT INTO "reports" VALUES('c4ac078a5bc8',6,7,'{"weight": -272.654296875, "order": 2070}','2027-01-01 05:01:12.620902');
INSERT INTO "reports" VALUES('c4ac078a5bc8',7,8,'{"weight": -326.0771484375, "order": 6212}','2027-01-01 05:01:12.620907');
INSERT INTO "reports" VALUES('c4ac078a5bc8',8,9,'{"weight": -370.53857421875, "order": 18636}','2027-01-01 05:01:12.620908');
INSERT INTO "reports" VALUES('c4ac078a5bc8',9,10,'{"weight": -418.519287109375, "order": 55908}','2027-01-01 05:01:12.620909');
INSERT INTO "reports" VALUES('c4ac078a5bc8',10,11,'{"weight": -470.3846435546875, "order": 167726}','2027-01-01 05:01:12.620909');
INSERT INTO "reports" VALUES('c4ac078a5bc8',11,12,'{"weight": -510.69232177734375, "order": 503180}','2027-01-01 05:01:12.620910');
INSERT INTO "reports" VALUES('88a6710d6205',0,1,'{"weight": -27.5, "order": 0}','2027-01-01 05:01:13.065799');
INSERT INTO "reports" VALUES('88a6710d6205',1,2,'{"weight": -115.0, "order": 0}','2027-01-01 05:01:13.065804');
INSERT INTO "reports" VALUES('88a6710d6205',2,3,'{"weight": -227.0, "order": 2}','2027-01-01 05:01:13.419986');
INSERT INTO "reports" VALUES('88a6710d6205',3,4,'{"weight": -291.0, "order": 8}','2027-01-01 05:01:13.419990');
INSERT INTO "reports" VALUES('88a6710d6205',4,5,'{"weight": -370.5, "order": 25}','2027-01-01 05:01:13.419991');
INSERT INTO "reports" VALUES('88a6710d6205',5,6,'{"weight": -457.25, "order": 76}','2027-01-01 05:01:13.419992');
INSERT INTO "reports" VALUES('2b9e5f045c8d',0,1,'{"weight": -34.0}','2027-01-01 05:01:16.077085');
INSERT INTO "reports" VALUES('2b9e5f045c8d',1,2,'{"weight": -79.0}','2027-01-01 05:01:16.077090');
INSERT INTO "reports" VALUES('2b9e5f045c8d',2,3,'{"weight": -139.5}','2027-01-01 05:01:16.077091');
INSERT INTO "reports" VALUES('2b9e5f045c8d',3,4,'{"weight": -193.75}','2027-01-01 05:01:16.077092');
INSERT INTO "reports" VALUES('2b9e5f045c8d',4,5,'{"weight": -255.375}','2027-01-01 05:01:16.077092');
INSERT INTO "reports" VALUES('2b9e5f045c8d',5,6,'{"weight": -315.4375}','2027-01-01 05:01:16.077093');
INSERT INTO "reports" VALUES('2b9e5f045c8d',6,7,'{"weight": -369.71875}','2027-01-01 05:01:16.077094');
INSERT INTO "reports" VALUES('2b9e5f045c8d',7,8,'{"weight": -432.859375}','2027-01-01 05:01:16.077095');
INSERT INTO "reports" VALUES('2b9e5f045c8d',8,9,'{"weight": -498.6796875}','2027-01-01 05:01:16.077095');
INSERT INTO "reports" VALUES('2b9e5f045c8d',9,10,'{"weight": -563.08984375}','2027-01-01 05:01:16.077096');
INSERT INTO "reports" VALUES('2b9e5f045c8d',10,11,'{"weight": -632.294921875}','2027-01-01 05:01:16.077097');
INSERT INTO "reports" VALUES('2b9e5f045c8d',11,12,'{"weight": -688.1474609375}','2027-01-01 05:01:16.077097');
INSERT INTO "reports" VALUES('2b9e5f045c8d',12,12,'{"of_all_trials": -4201.8525390625}','2027-01-01 05:01:16.077098');
INSERT INTO "reports" VALUES('18909b74c24d',0,1,'{"weight": -59.0}','2027-01-01 05:01:16.638632');
INSERT INTO "reports" VALUES('18909b74c24d',1,2,'{"weight": -169.0}','2027-01-01 05:01:16.638636');
INSERT INTO "reports" VALUES('18909b74c24d',2,3,'{"weight": -279.5}','2027-01-01 05:01:16.638637');
INSERT INTO "reports" VALUES('18909b74c24d',3,4,'{"weight": -387.75}','2027-01-01 05:01:16.638638');
INSERT INTO "reports" VALUES('18909b74c24d',4,5,'{"weight": -520.875}','2027-01-01 05:01:16.638639');
INSERT INTO "reports" VALUES('18909b74c24d',5,6,'{"weight": -629.9375}','2027-01-01 05:01:16.638639');
INSERT INTO "reports" VALUES('539f5b1916c9',0,1,'{"weight": -34.0}','2027-01-01 05:01:19.470729');
INSERT INTO "reports" VALUES('539f5b1916c9',1,2,'{"weight": -79.0}','2027-01-01 05:01:19.470735');
INSERT INTO "reports" VALUES('539f5b1916c9',2,3,'{"weight": -139.5}','2027-01-01 05:01:19.532850');
INSERT INTO "reports" VALUES('539f5b1916c9',3,4,'{"weight": -193.75}','2027-01-01 05:01:19.532855');
INSERT INTO "reports" VALUES('539f5b1916c9',4,5,'{"weight": -255.375}','2027-01-01 05:01:19.532856');
INSERT INTO "reports" VALUES('539f5b1916c9',5,6,'{"weight": -315.4375}','2027-01-01 05:01:19.532857');
INSERT INTO "reports" VALUES('539f5b1916c9',6,7,'{"weight": -369.71875}','2027-01-01 05:01:19.532858');
INSERT INTO "reports" VALUES('539f5b1916c9',7,8,'{"weight": -432.859375}','2027-01-01 05:01:19.532858');
INSERT INTO "reports" VALUES('539f5b1916c9',8,9,'{"weight": -498.6796875}','2027-01-01 05:01:19.532859');
INSERT INTO "reports" VALUES('539f5b1916c9',9,10,'{"weight": -563.08984375}','2027-01-01 05:01:19.532859');
INSERT INTO "reports" VALUES('539f5b1916c9',10,11,'{"weight": -632.294921875}','2027-01-01 05:01:19.532860');
INSERT INTO "reports" VALUES('539f5b1916c9',11,12,'{"weight": -688.1474609375}','2027-01-01 05:01:19.532861');
INSERT INTO "reports" VALUES('539f5b1916c9',12,12,'{"written": -4201.8525390625, "changed": -90.0, "unchanged": 179.0}','2027-01-01 05:01:19.532862');
INSERT INTO "reports" VALUES('f071aae4eaa4',0,1,'{"weight": -59.0}','2027-01-01 05:01:19.806572');
INSERT INTO "reports" VALUES('f071aae4eaa4',1,2,'{"weight": -169.0}','2027-01-01 05:01:19.806578');
INSERT INTO "reports" VALUES('f071aae4eaa4',2,3,'{"weight": -279.5}','2027-01-01 05:01:20.124222');
INSERT INTO "reports" VALUES('f071aae4eaa4',3,4,'{"weight": -387.75}','2027-01-01 05:01:20.124226');
INSERT INTO "reports" VALUES('f071aae4eaa4',4,5,'{"weight": -520.875}','2027-01-01 05:01:20.124227');
INSERT INTO "reports" VALUES('f071aae4eaa4',5,6,'{"weight": -629.9375}','2027-01-01 05:01:20.124228');
INSERT INTO "reports" VALUES('4a9e48e35f94',0,4,'{"epoch": 0, "weight": -186.96875}','2027-01-01 05:01:43.479217');
INSERT INTO "reports" VALUES('645f4962191d',0,4,'{"eval_loss": -387.6875, "epoch": 1.0}','2027-01-01 05:02:13.173063');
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
INSERT INTO "sweeps" VALUES(1,'5a6a3c963ea5','train.py:train','paused','pause',1,3,0,2.17837873798271175473e+00,0.0,NULL,'{"entrypoint": "train.py:train", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210", "method": "grid", "metric": {"name": "weight", "goal": "minimize"}, "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"lr": {"distribution": "categorical", "values": [1, 2, 4]}}, "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 3.0}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','f1c1fe3a42de4b1192f49d9ae8417431',NULL,NULL,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210','admin','2027-01-01 05:01:11.848055','2027-01-01 05:01:12.115178',NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "sweeps" VALUES(2,'014f927db233','shared','paused','pause',1,3,0,1.36200106400065124034e+00,0.0,NULL,'{"name": "shared", "entrypoint": "loops.py:in_shared_folder", "workdir": "shared", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"scale": {"distribution": "categorical", "values": [1, 2, 4]}}, "max_concurrent": 1, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','75e71879b7184ff49f3f13e150c4aebb',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-01 05:01:15.679548','2027-01-01 05:01:15.834171',NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "sweeps" VALUES(3,'60b76f992b34','own','paused','pause',1,3,0,1.43046331001460202969e+00,0.0,NULL,'{"name": "own", "entrypoint": "loops.py:in_own_folder", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"scale": {"distribution": "categorical", "values": [1, 2, 4]}}, "max_concurrent": 1, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','077a3b9288924f1aab172acbd0c69631',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-01 05:01:19.129657','2027-01-01 05:01:19.307110',NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "sweeps" VALUES(4,'481edae1f7b0','lightning','paused','pause',1,1,0,12.1631853570143,0.0,NULL,'{"name": "lightning", "program": "with_lightning.py", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"unused": {"distribution": "constant", "value": 0}}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": true, "resumable": false, "preload": true, "deterministic": true, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','7ff7cf4a7ae441c8b5731290dc07b7ba',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-01 05:01:32.613327','2027-01-01 05:01:32.866381',NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "sweeps" VALUES(5,'448131ba1156','transformers','paused','pause',1,1,0,1.61129926749999867756e+01,0.0,NULL,'{"name": "transformers", "program": "with_transformers.py", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"unused": {"distribution": "constant", "value": 0}}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": true, "resumable": false, "preload": true, "deterministic": true, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','47f80f9a44c2480b98d6b95c84d3db44',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-01 05:01:58.378463','2027-01-01 05:01:58.679492',NULL,NULL,NULL,NULL,NULL,0);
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
	ended_at DATETIME, bytes_sent INTEGER DEFAULT '0' NOT NULL, communication_seconds DOUBLE DEFAULT '0' NOT NULL, alone_since DATETIME, exact BOOLEAN, gpu_model TEXT, file_checksums JSON, repeat INTEGER DEFAULT '0' NOT NULL, code TEXT, forked_from JSON, value DOUBLE, best_step INTEGER, other_values JSON, feasible BOOLEAN DEFAULT 1, checkpoint_reports INTEGER, rung INTEGER, reason TEXT, peak_memory INTEGER, 
	CONSTRAINT pk_trials PRIMARY KEY (id), 
	CONSTRAINT uq_trials_sweep_id_number UNIQUE (sweep_id, number), 
	CONSTRAINT fk_trials_sweep_id FOREIGN KEY(sweep_id) REFERENCES sweeps (id) ON DELETE CASCADE
);
INSERT INTO "trials" VALUES('c4ac078a5bc8','5a6a3c963ea5',0,775064679,1,12,0,0,12,0,0,0,3.54400751002685865387e-01,0,'{"lr": 1}','{"weight": -510.69232177734375, "order": 503180}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,5.10692321777343749989e+02,'final.pt','23c07c8f43468079eeeabde57621082ca3c30e08f6493459c0072aa929760b8b',NULL,'2027-01-01 05:01:11.984553','2027-01-01 05:01:11.985605','2027-01-01 05:01:12.718412',0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-5.10692321777343749989e+02,NULL,NULL,1,12,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('88a6710d6205','5a6a3c963ea5',1,1406862016,1,6,0,0,6,0,0,0,1.07233164998979191295e+00,0,'{"lr": 2}','{"weight": -457.25, "order": 76}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,457.25,'step-6.pt',NULL,NULL,'2027-01-01 05:01:12.769424','2027-01-01 05:01:12.769833',NULL,0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-457.25,NULL,NULL,1,6,NULL,NULL,29351936);
INSERT INTO "trials" VALUES('2b9e5f045c8d','014f927db233',0,775064679,1,12,0,0,13,0,0,0,1.25471466002636589109e-01,0,'{"scale": 1}','{"weight": -688.1474609375, "of_all_trials": -4201.8525390625}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,NULL,'final.pt','0493bafec5443d8e32544931bc28c9a2ab8d28398f445e3812f76c091836de92',NULL,'2027-01-01 05:01:15.746126','2027-01-01 05:01:15.746566','2027-01-01 05:01:16.138461',0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,12,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('18909b74c24d','014f927db233',1,1406862016,1,6,0,0,6,0,0,5,7.8083763199538225308e-01,0,'{"scale": 2}','{"weight": -629.9375}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-01 05:01:16.142262','2027-01-01 05:01:16.142657',NULL,0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,6,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('539f5b1916c9','60b76f992b34',0,775064679,1,12,0,0,13,0,0,26,0.225313875998836,0,'{"scale": 1}','{"weight": -688.1474609375, "written": -4201.8525390625, "changed": -90.0, "unchanged": 179.0}','{"saved.txt": 5, "changed.txt": 8, "local/.changed.txt": 9, "out/weights.txt": 127}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,NULL,'final.pt','0493bafec5443d8e32544931bc28c9a2ab8d28398f445e3812f76c091836de92',NULL,'2027-01-01 05:01:19.205840','2027-01-01 05:01:19.206248','2027-01-01 05:01:19.576083',0,0.0,NULL,1,NULL,'{"saved.txt": 1101530797, "changed.txt": null, "local/.changed.txt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,12,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('f071aae4eaa4','60b76f992b34',1,1406862016,1,6,0,0,6,0,0,5,8.49000799007626483216e-01,0,'{"scale": 2}','{"weight": -629.9375}','{"saved.txt": 6, "changed.txt": 9, "local/.changed.txt": 10, "out/weights.txt": 47}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-01 05:01:19.579648','2027-01-01 05:01:19.580142',NULL,0,0.0,NULL,1,NULL,'{"saved.txt": 3391826191, "changed.txt": null, "local/.changed.txt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,6,NULL,NULL,30040064);
INSERT INTO "trials" VALUES('4a9e48e35f94','481edae1f7b0',0,775064679,1,6,0,0,1,0,0,6,1.18519677820113429329e+01,0,'{"unused": 0}','{"epoch": 0, "weight": -186.96875}','{"checkpoints/best.ckpt": 3301, "out/weights.txt": 61}','{"python": "3.11.7", "torch": "2.14.1+cu130", "torchvision": "0.29.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-01 05:01:32.736189','2027-01-01 05:01:32.736622',NULL,0,0.0,NULL,1,NULL,'{"checkpoints/best.ckpt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,1,NULL,NULL,64204800);
INSERT INTO "trials" VALUES('645f4962191d','448131ba1156',0,775064679,1,6,0,0,1,0,0,179,1.57422209879987349268e+01,0,'{"unused": 0}','{"eval_loss": -387.6875, "epoch": 1.0}','{"checkpoints/checkpoint-4/model.safetensors": 200, "checkpoints/checkpoint-4/trainer_state.json": 966, "checkpoints/checkpoint-4/training_args.bin": 5265, "out/weights.txt": 61}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-01 05:01:58.533376','2027-01-01 05:01:58.533923',NULL,0,0.0,NULL,1,NULL,'{"checkpoints/checkpoint-4/model.safetensors": null, "checkpoints/checkpoint-4/trainer_state.json": null, "checkpoints/checkpoint-4/training_args.bin": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,1,NULL,NULL,210231296);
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
INSERT INTO "verdicts" VALUES(1,'c4ac078a5bc8',2,-57.4375,0,0,0,1);
INSERT INTO "verdicts" VALUES(2,'c4ac078a5bc8',6,-221.05859375,0,0,0,1);
INSERT INTO "verdicts" VALUES(3,'88a6710d6205',2,-115.0,0,0,0,1);
INSERT INTO "verdicts" VALUES(4,'88a6710d6205',6,-457.25,0,0,0,1);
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
COMMIT;
