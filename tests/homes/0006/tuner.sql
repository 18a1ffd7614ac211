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
INSERT INTO "events" VALUES(1,'b4e0c8531c87','e139b00583b7','started','slots were free','2027-01-01 05:38:12.975015',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(2,'b4e0c8531c87','e139b00583b7','completed','the function returned','2027-01-01 05:38:13.164699',12,0,'{}');
INSERT INTO "events" VALUES(3,'8e28c74ff7d5','e139b00583b7','started','slots were free','2027-01-01 05:38:13.169126',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(4,'8e28c74ff7d5','e139b00583b7','paused','with its sweep, on request','2027-01-01 05:38:13.932967',6,0,'{}');
INSERT INTO "events" VALUES(5,'04d214089afb','fc69c9b0e935','started','slots were free','2027-01-01 05:38:14.547717',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(6,'04d214089afb','fc69c9b0e935','completed','the function returned','2027-01-01 05:38:14.695046',12,0,'{}');
INSERT INTO "events" VALUES(7,'2ac995cf2d98','fc69c9b0e935','started','slots were free','2027-01-01 05:38:14.696451',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(8,'2ac995cf2d98','fc69c9b0e935','paused','with its sweep, on request','2027-01-01 05:38:15.440035',6,0,'{}');
INSERT INTO "events" VALUES(9,'f9448db7956b','803d70646bc0','started','slots were free','2027-01-01 05:38:16.029673',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(10,'f9448db7956b','803d70646bc0','completed','the function returned','2027-01-01 05:38:16.165867',12,0,'{}');
INSERT INTO "events" VALUES(11,'4fff6e400daf','803d70646bc0','started','slots were free','2027-01-01 05:38:16.168135',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(12,'4fff6e400daf','803d70646bc0','paused','with its sweep, on request','2027-01-01 05:38:16.912139',6,0,'{}');
INSERT INTO "events" VALUES(13,'5ec49ee398d4','edd84220d0a1','started','slots were free','2027-01-01 05:38:19.914205',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(14,'5ec49ee398d4','edd84220d0a1','paused','with its sweep, on request','2027-01-01 05:38:23.455334',6,0,'{}');
INSERT INTO "events" VALUES(15,'fcbd8eb460b1','ef761399e956','started','slots were free','2027-01-01 05:38:27.426270',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(16,'fcbd8eb460b1','ef761399e956','paused','with its sweep, on request','2027-01-01 05:38:32.097774',6,0,'{}');
CREATE TABLE logs (
	serial INTEGER NOT NULL, 
	trial_id TEXT NOT NULL, 
	text TEXT NOT NULL, 
	CONSTRAINT pk_logs PRIMARY KEY (serial), 
	CONSTRAINT fk_logs_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id) ON DELETE CASCADE
);
INSERT INTO "logs" VALUES(1,'2ac995cf2d98','held
');
INSERT INTO "logs" VALUES(2,'f9448db7956b','deleted.txt exists: False
');
INSERT INTO "logs" VALUES(3,'4fff6e400daf','held
');
INSERT INTO "logs" VALUES(5,'5ec49ee398d4','GPU available: False, used: False
');
INSERT INTO "logs" VALUES(6,'5ec49ee398d4','TPU available: False, using: 0 TPU cores
');
INSERT INTO "logs" VALUES(9,'5ec49ee398d4','held
');
INSERT INTO "logs" VALUES(11,'fcbd8eb460b1','{''eval_loss'': ''-387.7'', ''eval_runtime'': ''0.0011'', ''eval_samples_per_second'': ''879.7'', ''eval_steps_per_second'': ''879.7'', ''epoch'': ''1''}');
INSERT INTO "logs" VALUES(12,'fcbd8eb460b1','
');
INSERT INTO "logs" VALUES(13,'fcbd8eb460b1','held');
INSERT INTO "logs" VALUES(14,'fcbd8eb460b1','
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
INSERT INTO "reports" VALUES('b4e0c8531c87',0,1,'{"weight": -31.625, "order": 2}','2027-01-01 05:38:13.093686');
INSERT INTO "reports" VALUES('b4e0c8531c87',1,2,'{"weight": -57.4375, "order": 8}','2027-01-01 05:38:13.093689');
INSERT INTO "reports" VALUES('b4e0c8531c87',2,3,'{"weight": -93.96875, "order": 25}','2027-01-01 05:38:13.120613');
INSERT INTO "reports" VALUES('b4e0c8531c87',3,4,'{"weight": -132.984375, "order": 76}','2027-01-01 05:38:13.120617');
INSERT INTO "reports" VALUES('b4e0c8531c87',4,5,'{"weight": -173.1171875, "order": 230}','2027-01-01 05:38:13.120618');
INSERT INTO "reports" VALUES('b4e0c8531c87',5,6,'{"weight": -221.05859375, "order": 690}','2027-01-01 05:38:13.120619');
INSERT INTO "reports" VALUES('b4e0c8531c87',6,7,'{"weight": -272.654296875, "order": 2070}','2027-01-01 05:38:13.145720');
INSERT INTO "reports" VALUES('b4e0c8531c87',7,8,'{"weight": -326.0771484375, "order": 6212}','2027-01-01 05:38:13.145723');
INSERT INTO "reports" VALUES('b4e0c8531c87',8,9,'{"weight": -370.53857421875, "order": 18636}','2027-01-01 05:38:13.145724');
INSERT INTO "reports" VALUES('b4e0c8531c87',9,10,'{"weight": -418.519287109375, "order": 55908}','2027-01-01 05:38:13.145725');
INSERT INTO "reports" VALUES('b4e0c8531c87',10,11,'{"weight": -470.3846435546875, "order": 167726}','2027-01-01 05:38:13.145725');
INSERT INTO "reports" VALUES('b4e0c8531c87',11,12,'{"weight": -510.69232177734375, "order": 503180}','2027-01-01 05:38:13.145726');
INSERT INTO "reports" VALUES('8e28c74ff7d5',0,1,'{"weight": -27.5, "order": 0}','2027-01-01 05:38:13.237827');
INSERT INTO "reports" VALUES('8e28c74ff7d5',1,2,'{"weight": -115.0, "order": 0}','2027-01-01 05:38:13.237831');
INSERT INTO "reports" VALUES('8e28c74ff7d5',2,3,'{"weight": -227.0, "order": 2}','2027-01-01 05:38:13.499099');
INSERT INTO "reports" VALUES('8e28c74ff7d5',3,4,'{"weight": -291.0, "order": 8}','2027-01-01 05:38:13.499102');
INSERT INTO "reports" VALUES('8e28c74ff7d5',4,5,'{"weight": -370.5, "order": 25}','2027-01-01 05:38:13.499103');
INSERT INTO "reports" VALUES('8e28c74ff7d5',5,6,'{"weight": -457.25, "order": 76}','2027-01-01 05:38:13.499104');
INSERT INTO "reports" VALUES('04d214089afb',0,1,'{"weight": -34.0}','2027-01-01 05:38:14.680339');
INSERT INTO "reports" VALUES('04d214089afb',1,2,'{"weight": -79.0}','2027-01-01 05:38:14.680342');
INSERT INTO "reports" VALUES('04d214089afb',2,3,'{"weight": -139.5}','2027-01-01 05:38:14.680343');
INSERT INTO "reports" VALUES('04d214089afb',3,4,'{"weight": -193.75}','2027-01-01 05:38:14.680344');
INSERT INTO "reports" VALUES('04d214089afb',4,5,'{"weight": -255.375}','2027-01-01 05:38:14.680344');
INSERT INTO "reports" VALUES('04d214089afb',5,6,'{"weight": -315.4375}','2027-01-01 05:38:14.680345');
INSERT INTO "reports" VALUES('04d214089afb',6,7,'{"weight": -369.71875}','2027-01-01 05:38:14.680346');
INSERT INTO "reports" VALUES('04d214089afb',7,8,'{"weight": -432.859375}','2027-01-01 05:38:14.680346');
INSERT INTO "reports" VALUES('04d214089afb',8,9,'{"weight": -498.6796875}','2027-01-01 05:38:14.680347');
INSERT INTO "reports" VALUES('04d214089afb',9,10,'{"weight": -563.08984375}','2027-01-01 05:38:14.680348');
INSERT INTO "reports" VALUES('04d214089afb',10,11,'{"weight": -632.294921875}','2027-01-01 05:38:14.680348');
INSERT INTO "reports" VALUES('04d214089afb',11,12,'{"weight": -688.1474609375}','2027-01-01 05:38:14.680349');
INSERT INTO "reports" VALUES('04d214089afb',12,12,'{"of_all_trials": -4201.8525390625}','2027-01-01 05:38:14.680350');
INSERT INTO "reports" VALUES('2ac995cf2d98',0,1,'{"weight": -59.0}','2027-01-01 05:38:15.053185');
INSERT INTO "reports" VALUES('2ac995cf2d98',1,2,'{"weight": -169.0}','2027-01-01 05:38:15.053187');
INSERT INTO "reports" VALUES('2ac995cf2d98',2,3,'{"weight": -279.5}','2027-01-01 05:38:15.053188');
INSERT INTO "reports" VALUES('2ac995cf2d98',3,4,'{"weight": -387.75}','2027-01-01 05:38:15.053189');
INSERT INTO "reports" VALUES('2ac995cf2d98',4,5,'{"weight": -520.875}','2027-01-01 05:38:15.053190');
INSERT INTO "reports" VALUES('2ac995cf2d98',5,6,'{"weight": -629.9375}','2027-01-01 05:38:15.053191');
INSERT INTO "reports" VALUES('f9448db7956b',0,1,'{"weight": -34.0}','2027-01-01 05:38:16.114681');
INSERT INTO "reports" VALUES('f9448db7956b',1,2,'{"weight": -79.0}','2027-01-01 05:38:16.114684');
INSERT INTO "reports" VALUES('f9448db7956b',2,3,'{"weight": -139.5}','2027-01-01 05:38:16.145551');
INSERT INTO "reports" VALUES('f9448db7956b',3,4,'{"weight": -193.75}','2027-01-01 05:38:16.145555');
INSERT INTO "reports" VALUES('f9448db7956b',4,5,'{"weight": -255.375}','2027-01-01 05:38:16.145555');
INSERT INTO "reports" VALUES('f9448db7956b',5,6,'{"weight": -315.4375}','2027-01-01 05:38:16.145556');
INSERT INTO "reports" VALUES('f9448db7956b',6,7,'{"weight": -369.71875}','2027-01-01 05:38:16.145557');
INSERT INTO "reports" VALUES('f9448db7956b',7,8,'{"weight": -432.859375}','2027-01-01 05:38:16.145599');
INSERT INTO "reports" VALUES('f9448db7956b',8,9,'{"weight": -498.6796875}','2027-01-01 05:38:16.145599');
INSERT INTO "reports" VALUES('f9448db7956b',9,10,'{"weight": -563.08984375}','2027-01-01 05:38:16.145600');
INSERT INTO "reports" VALUES('f9448db7956b',10,11,'{"weight": -632.294921875}','2027-01-01 05:38:16.145601');
INSERT INTO "reports" VALUES('f9448db7956b',11,12,'{"weight": -688.1474609375}','2027-01-01 05:38:16.145601');
INSERT INTO "reports" VALUES('f9448db7956b',12,12,'{"written": -4201.8525390625, "changed": -90.0, "unchanged": 179.0}','2027-01-01 05:38:16.165169');
INSERT INTO "reports" VALUES('4fff6e400daf',0,1,'{"weight": -59.0}','2027-01-01 05:38:16.229869');
INSERT INTO "reports" VALUES('4fff6e400daf',1,2,'{"weight": -169.0}','2027-01-01 05:38:16.229872');
INSERT INTO "reports" VALUES('4fff6e400daf',2,3,'{"weight": -279.5}','2027-01-01 05:38:16.537020');
INSERT INTO "reports" VALUES('4fff6e400daf',3,4,'{"weight": -387.75}','2027-01-01 05:38:16.537024');
INSERT INTO "reports" VALUES('4fff6e400daf',4,5,'{"weight": -520.875}','2027-01-01 05:38:16.537024');
INSERT INTO "reports" VALUES('4fff6e400daf',5,6,'{"weight": -629.9375}','2027-01-01 05:38:16.537025');
INSERT INTO "reports" VALUES('5ec49ee398d4',0,4,'{"epoch": 0, "weight": -186.96875}','2027-01-01 05:38:23.189034');
INSERT INTO "reports" VALUES('fcbd8eb460b1',0,4,'{"eval_loss": -387.6875, "epoch": 1.0}','2027-01-01 05:38:31.417258');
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
INSERT INTO "sweeps" VALUES(1,'e139b00583b7','train.py:train','paused','pause',1,3,0,9.77953850990161299705e-01,0.0,NULL,'{"entrypoint": "train.py:train", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210", "method": "grid", "metric": {"name": "weight", "goal": "minimize"}, "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"lr": {"distribution": "categorical", "values": [1, 2, 4]}}, "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 3.0}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','c38267e4ca964f61ba52df428cf7b4dd',NULL,NULL,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210','admin','2027-01-01 05:38:12.920983','2027-01-01 05:38:13.078629',NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "sweeps" VALUES(2,'fc69c9b0e935','shared','paused','pause',1,3,0,8.96426930987217929214e-01,0.0,NULL,'{"name": "shared", "entrypoint": "loops.py:in_shared_folder", "workdir": "shared", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"scale": {"distribution": "categorical", "values": [1, 2, 4]}}, "max_concurrent": 1, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','cfebedf8ca66469ca6391fc01d5c1843',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-01 05:38:14.494250','2027-01-01 05:38:14.570567',NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "sweeps" VALUES(3,'803d70646bc0','own','paused','pause',1,3,0,8.86558011006854940205e-01,0.0,NULL,'{"name": "own", "entrypoint": "loops.py:in_own_folder", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"scale": {"distribution": "categorical", "values": [1, 2, 4]}}, "max_concurrent": 1, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','5af9e17e1b7f463086c099c533bb82b2',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-01 05:38:16.020418','2027-01-01 05:38:16.047435',NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "sweeps" VALUES(4,'edd84220d0a1','lightning','paused','pause',1,1,0,3.54278464602975873276e+00,0.0,NULL,'{"name": "lightning", "program": "with_lightning.py", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"unused": {"distribution": "constant", "value": 0}}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": true, "resumable": false, "preload": true, "deterministic": true, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','d89538e2f60941fea2578a1b7dc0fa69',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-01 05:38:19.853573','2027-01-01 05:38:19.935738',NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "sweeps" VALUES(5,'ef761399e956','transformers','paused','pause',1,1,0,4.67607643399969674646e+00,0.0,NULL,'{"name": "transformers", "program": "with_transformers.py", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"unused": {"distribution": "constant", "value": 0}}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": true, "resumable": false, "preload": true, "deterministic": true, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','1a76c008636c4eba85b004556789dc8c',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-01 05:38:27.367519','2027-01-01 05:38:27.452779',NULL,NULL,NULL,NULL,NULL,0);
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
INSERT INTO "trials" VALUES('b4e0c8531c87','e139b00583b7',0,775064679,1,12,0,0,12,0,0,0,1.91194230988912750035e-01,0,'{"lr": 1}','{"weight": -510.69232177734375, "order": 503180}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,5.10692321777343749989e+02,'final.pt','23c07c8f43468079eeeabde57621082ca3c30e08f6493459c0072aa929760b8b',NULL,'2027-01-01 05:38:12.971952','2027-01-01 05:38:12.972804','2027-01-01 05:38:13.162775',0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-5.10692321777343749989e+02,NULL,NULL,1,12,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('8e28c74ff7d5','e139b00583b7',1,1406862016,1,6,0,0,6,0,0,0,0.736135518993251,0,'{"lr": 2}','{"weight": -457.25, "order": 76}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,457.25,'step-6.pt',NULL,NULL,'2027-01-01 05:38:13.168267','2027-01-01 05:38:13.168546',NULL,0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-457.25,NULL,NULL,1,6,NULL,NULL,20336640);
INSERT INTO "trials" VALUES('04d214089afb','fc69c9b0e935',0,775064679,1,12,0,0,13,0,0,0,1.09672778999083675444e-01,0,'{"scale": 1}','{"weight": -688.1474609375, "of_all_trials": -4201.8525390625}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,NULL,'final.pt','0493bafec5443d8e32544931bc28c9a2ab8d28398f445e3812f76c091836de92',NULL,'2027-01-01 05:38:14.546807','2027-01-01 05:38:14.547132','2027-01-01 05:38:14.694446',0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,12,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('2ac995cf2d98','fc69c9b0e935',1,1406862016,1,6,0,0,6,0,0,5,7.26928018986654933542e-01,0,'{"scale": 2}','{"weight": -629.9375}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-01 05:38:14.695511','2027-01-01 05:38:14.695896',NULL,0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,6,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('f9448db7956b','803d70646bc0',0,775064679,1,12,0,0,13,0,0,26,9.75102740048896521329e-02,0,'{"scale": 1}','{"weight": -688.1474609375, "written": -4201.8525390625, "changed": -90.0, "unchanged": 179.0}','{"saved.txt": 5, "changed.txt": 8, "local/.changed.txt": 9, "out/weights.txt": 127}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'completed','run',NULL,NULL,NULL,'final.pt','0493bafec5443d8e32544931bc28c9a2ab8d28398f445e3812f76c091836de92',NULL,'2027-01-01 05:38:16.028809','2027-01-01 05:38:16.029150','2027-01-01 05:38:16.165388',0,0.0,NULL,1,NULL,'{"saved.txt": 1101530797, "changed.txt": null, "local/.changed.txt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,12,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('4fff6e400daf','803d70646bc0',1,1406862016,1,6,0,0,6,0,0,5,7.2869153099600225687e-01,0,'{"scale": 2}','{"weight": -629.9375}','{"saved.txt": 6, "changed.txt": 9, "local/.changed.txt": 10, "out/weights.txt": 47}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-01 05:38:16.167318','2027-01-01 05:38:16.167585',NULL,0,0.0,NULL,1,NULL,'{"saved.txt": 3391826191, "changed.txt": null, "local/.changed.txt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,6,NULL,NULL,21041152);
INSERT INTO "trials" VALUES('5ec49ee398d4','edd84220d0a1',0,775064679,1,6,0,0,1,0,0,80,3.26910707202478079125e+00,0,'{"unused": 0}','{"epoch": 0, "weight": -186.96875}','{"checkpoints/best.ckpt": 3301, "out/weights.txt": 61}','{"python": "3.11.7", "torch": "2.14.1+cu130", "torchvision": "0.29.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-01 05:38:19.913331','2027-01-01 05:38:19.913653',NULL,0,0.0,NULL,1,NULL,'{"checkpoints/best.ckpt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,1,NULL,NULL,59101184);
INSERT INTO "trials" VALUES('fcbd8eb460b1','ef761399e956',0,775064679,1,6,0,0,1,0,0,139,4.37815858499379828572e+00,0,'{"unused": 0}','{"eval_loss": -387.6875, "epoch": 1.0}','{"checkpoints/checkpoint-4/model.safetensors": 200, "checkpoints/checkpoint-4/trainer_state.json": 968, "checkpoints/checkpoint-4/training_args.bin": 5265, "out/weights.txt": 61}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-01 05:38:27.425376','2027-01-01 05:38:27.425717',NULL,0,0.0,NULL,1,NULL,'{"checkpoints/checkpoint-4/model.safetensors": null, "checkpoints/checkpoint-4/trainer_state.json": null, "checkpoints/checkpoint-4/training_args.bin": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,1,NULL,NULL,201052160);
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
INSERT INTO "verdicts" VALUES(1,'b4e0c8531c87',2,-57.4375,0,0,0,1);
INSERT INTO "verdicts" VALUES(2,'b4e0c8531c87',6,-221.05859375,0,0,0,1);
INSERT INTO "verdicts" VALUES(3,'8e28c74ff7d5',2,-115.0,0,0,0,1);
INSERT INTO "verdicts" VALUES(4,'8e28c74ff7d5',6,-457.25,0,0,0,1);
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
