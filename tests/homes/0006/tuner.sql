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
INSERT INTO "events" VALUES(1,'dc6710ab483d','e8f8da281769','started','slots were free','2027-01-02 13:20:00.745567',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(2,'dc6710ab483d','e8f8da281769','completed','the function returned','2027-01-02 13:20:00.927406',12,0,'{}');
INSERT INTO "events" VALUES(3,'b7174920f8b9','e8f8da281769','started','slots were free','2027-01-02 13:20:00.929941',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(4,'b7174920f8b9','e8f8da281769','paused','with its sweep, on request','2027-01-02 13:20:01.700436',6,0,'{}');
INSERT INTO "events" VALUES(5,'ce364b5a5ed3','36fc1016c762','started','slots were free','2027-01-02 13:20:02.059252',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(6,'ce364b5a5ed3','36fc1016c762','completed','the function returned','2027-01-02 13:20:02.202269',12,0,'{}');
INSERT INTO "events" VALUES(7,'57a44e1143e7','36fc1016c762','started','slots were free','2027-01-02 13:20:02.203140',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(8,'57a44e1143e7','36fc1016c762','paused','with its sweep, on request','2027-01-02 13:20:02.655448',6,0,'{}');
INSERT INTO "events" VALUES(9,'0c5491824020','bb0a8dd9180a','started','slots were free','2027-01-02 13:20:03.027250',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(10,'0c5491824020','bb0a8dd9180a','completed','the function returned','2027-01-02 13:20:03.124975',12,0,'{}');
INSERT INTO "events" VALUES(11,'9c9b5991856b','bb0a8dd9180a','started','slots were free','2027-01-02 13:20:03.126394',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(12,'9c9b5991856b','bb0a8dd9180a','paused','with its sweep, on request','2027-01-02 13:20:03.707362',6,0,'{}');
INSERT INTO "events" VALUES(13,'13cbcbbbeab0','1d409a0110c4','started','slots were free','2027-01-02 13:20:05.827885',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(14,'13cbcbbbeab0','1d409a0110c4','paused','with its sweep, on request','2027-01-02 13:20:08.242726',6,0,'{}');
INSERT INTO "events" VALUES(15,'74f86612696a','915f94fdfc57','started','slots were free','2027-01-02 13:20:10.329260',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(16,'74f86612696a','915f94fdfc57','paused','with its sweep, on request','2027-01-02 13:20:12.842389',6,0,'{}');
CREATE TABLE logs (
	serial INTEGER NOT NULL, 
	trial_id TEXT NOT NULL, 
	text TEXT NOT NULL, 
	CONSTRAINT pk_logs PRIMARY KEY (serial), 
	CONSTRAINT fk_logs_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id) ON DELETE CASCADE
);
INSERT INTO "logs" VALUES(1,'57a44e1143e7','held
');
INSERT INTO "logs" VALUES(2,'0c5491824020','deleted.txt exists: False
');
INSERT INTO "logs" VALUES(3,'9c9b5991856b','held
');
INSERT INTO "logs" VALUES(4,'13cbcbbbeab0','$');
INSERT INTO "logs" VALUES(5,'13cbcbbbeab0',' ');
INSERT INTO "logs" VALUES(7,'13cbcbbbeab0','
');
INSERT INTO "logs" VALUES(9,'13cbcbbbeab0','GPU available: False, used: False
');
INSERT INTO "logs" VALUES(10,'13cbcbbbeab0','TPU available: False, using: 0 TPU cores
');
INSERT INTO "logs" VALUES(13,'13cbcbbbeab0','held
');
INSERT INTO "logs" VALUES(14,'74f86612696a','$');
INSERT INTO "logs" VALUES(15,'74f86612696a',' ');
INSERT INTO "logs" VALUES(17,'74f86612696a','
');
INSERT INTO "logs" VALUES(18,'74f86612696a','{''eval_loss'': ''-387.7'', ''eval_runtime'': ''0.0008'', ''eval_samples_per_second'': ''1292'', ''eval_steps_per_second'': ''1292'', ''epoch'': ''1''}
');
INSERT INTO "logs" VALUES(19,'74f86612696a','held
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
INSERT INTO "reports" VALUES('dc6710ab483d',0,1,'{"weight": -31.625, "order": 2}','2027-01-02 13:20:00.895220');
INSERT INTO "reports" VALUES('dc6710ab483d',1,2,'{"weight": -57.4375, "order": 8}','2027-01-02 13:20:00.895222');
INSERT INTO "reports" VALUES('dc6710ab483d',2,3,'{"weight": -93.96875, "order": 25}','2027-01-02 13:20:00.899875');
INSERT INTO "reports" VALUES('dc6710ab483d',3,4,'{"weight": -132.984375, "order": 76}','2027-01-02 13:20:00.899877');
INSERT INTO "reports" VALUES('dc6710ab483d',4,5,'{"weight": -173.1171875, "order": 230}','2027-01-02 13:20:00.899877');
INSERT INTO "reports" VALUES('dc6710ab483d',5,6,'{"weight": -221.05859375, "order": 690}','2027-01-02 13:20:00.899878');
INSERT INTO "reports" VALUES('dc6710ab483d',6,7,'{"weight": -272.654296875, "order": 2070}','2027-01-02 13:20:00.910820');
INSERT INTO "reports" VALUES('dc6710ab483d',7,8,'{"weight": -326.0771484375, "order": 6212}','2027-01-02 13:20:00.910822');
INSERT INTO "reports" VALUES('dc6710ab483d',8,9,'{"weight": -370.53857421875, "order": 18636}','2027-01-02 13:20:00.910822');
INSERT INTO "reports" VALUES('dc6710ab483d',9,10,'{"weight": -418.519287109375, "order": 55908}','2027-01-02 13:20:00.910823');
INSERT INTO "reports" VALUES('dc6710ab483d',10,11,'{"weight": -470.3846435546875, "order": 167726}','2027-01-02 13:20:00.910823');
INSERT INTO "reports" VALUES('dc6710ab483d',11,12,'{"weight": -510.69232177734375, "order": 503180}','2027-01-02 13:20:00.910823');
INSERT INTO "reports" VALUES('b7174920f8b9',0,1,'{"weight": -27.5, "order": 0}','2027-01-02 13:20:00.973995');
INSERT INTO "reports" VALUES('b7174920f8b9',1,2,'{"weight": -115.0, "order": 0}','2027-01-02 13:20:00.973997');
INSERT INTO "reports" VALUES('b7174920f8b9',2,3,'{"weight": -227.0, "order": 2}','2027-01-02 13:20:01.276914');
INSERT INTO "reports" VALUES('b7174920f8b9',3,4,'{"weight": -291.0, "order": 8}','2027-01-02 13:20:01.276916');
INSERT INTO "reports" VALUES('b7174920f8b9',4,5,'{"weight": -370.5, "order": 25}','2027-01-02 13:20:01.276916');
INSERT INTO "reports" VALUES('b7174920f8b9',5,6,'{"weight": -457.25, "order": 76}','2027-01-02 13:20:01.276917');
INSERT INTO "reports" VALUES('ce364b5a5ed3',0,1,'{"weight": -34.0}','2027-01-02 13:20:02.188262');
INSERT INTO "reports" VALUES('ce364b5a5ed3',1,2,'{"weight": -79.0}','2027-01-02 13:20:02.188263');
INSERT INTO "reports" VALUES('ce364b5a5ed3',2,3,'{"weight": -139.5}','2027-01-02 13:20:02.188264');
INSERT INTO "reports" VALUES('ce364b5a5ed3',3,4,'{"weight": -193.75}','2027-01-02 13:20:02.188264');
INSERT INTO "reports" VALUES('ce364b5a5ed3',4,5,'{"weight": -255.375}','2027-01-02 13:20:02.188265');
INSERT INTO "reports" VALUES('ce364b5a5ed3',5,6,'{"weight": -315.4375}','2027-01-02 13:20:02.188265');
INSERT INTO "reports" VALUES('ce364b5a5ed3',6,7,'{"weight": -369.71875}','2027-01-02 13:20:02.188265');
INSERT INTO "reports" VALUES('ce364b5a5ed3',7,8,'{"weight": -432.859375}','2027-01-02 13:20:02.188266');
INSERT INTO "reports" VALUES('ce364b5a5ed3',8,9,'{"weight": -498.6796875}','2027-01-02 13:20:02.188266');
INSERT INTO "reports" VALUES('ce364b5a5ed3',9,10,'{"weight": -563.08984375}','2027-01-02 13:20:02.188266');
INSERT INTO "reports" VALUES('ce364b5a5ed3',10,11,'{"weight": -632.294921875}','2027-01-02 13:20:02.188266');
INSERT INTO "reports" VALUES('ce364b5a5ed3',11,12,'{"weight": -688.1474609375}','2027-01-02 13:20:02.188267');
INSERT INTO "reports" VALUES('ce364b5a5ed3',12,12,'{"of_all_trials": -4201.8525390625}','2027-01-02 13:20:02.201866');
INSERT INTO "reports" VALUES('57a44e1143e7',0,1,'{"weight": -59.0}','2027-01-02 13:20:02.573411');
INSERT INTO "reports" VALUES('57a44e1143e7',1,2,'{"weight": -169.0}','2027-01-02 13:20:02.573413');
INSERT INTO "reports" VALUES('57a44e1143e7',2,3,'{"weight": -279.5}','2027-01-02 13:20:02.573413');
INSERT INTO "reports" VALUES('57a44e1143e7',3,4,'{"weight": -387.75}','2027-01-02 13:20:02.573414');
INSERT INTO "reports" VALUES('57a44e1143e7',4,5,'{"weight": -520.875}','2027-01-02 13:20:02.573414');
INSERT INTO "reports" VALUES('57a44e1143e7',5,6,'{"weight": -629.9375}','2027-01-02 13:20:02.573414');
INSERT INTO "reports" VALUES('0c5491824020',0,1,'{"weight": -34.0}','2027-01-02 13:20:03.098890');
INSERT INTO "reports" VALUES('0c5491824020',1,2,'{"weight": -79.0}','2027-01-02 13:20:03.098892');
INSERT INTO "reports" VALUES('0c5491824020',2,3,'{"weight": -139.5}','2027-01-02 13:20:03.110560');
INSERT INTO "reports" VALUES('0c5491824020',3,4,'{"weight": -193.75}','2027-01-02 13:20:03.110562');
INSERT INTO "reports" VALUES('0c5491824020',4,5,'{"weight": -255.375}','2027-01-02 13:20:03.110562');
INSERT INTO "reports" VALUES('0c5491824020',5,6,'{"weight": -315.4375}','2027-01-02 13:20:03.110563');
INSERT INTO "reports" VALUES('0c5491824020',6,7,'{"weight": -369.71875}','2027-01-02 13:20:03.110563');
INSERT INTO "reports" VALUES('0c5491824020',7,8,'{"weight": -432.859375}','2027-01-02 13:20:03.110564');
INSERT INTO "reports" VALUES('0c5491824020',8,9,'{"weight": -498.6796875}','2027-01-02 13:20:03.110564');
INSERT INTO "reports" VALUES('0c5491824020',9,10,'{"weight": -563.08984375}','2027-01-02 13:20:03.110564');
INSERT INTO "reports" VALUES('0c5491824020',10,11,'{"weight": -632.294921875}','2027-01-02 13:20:03.110564');
INSERT INTO "reports" VALUES('0c5491824020',11,12,'{"weight": -688.1474609375}','2027-01-02 13:20:03.110565');
INSERT INTO "reports" VALUES('0c5491824020',12,12,'{"written": -4201.8525390625, "changed": -90.0, "unchanged": 179.0}','2027-01-02 13:20:03.124557');
INSERT INTO "reports" VALUES('9c9b5991856b',0,1,'{"weight": -59.0}','2027-01-02 13:20:03.185066');
INSERT INTO "reports" VALUES('9c9b5991856b',1,2,'{"weight": -169.0}','2027-01-02 13:20:03.185067');
INSERT INTO "reports" VALUES('9c9b5991856b',2,3,'{"weight": -279.5}','2027-01-02 13:20:03.490072');
INSERT INTO "reports" VALUES('9c9b5991856b',3,4,'{"weight": -387.75}','2027-01-02 13:20:03.490074');
INSERT INTO "reports" VALUES('9c9b5991856b',4,5,'{"weight": -520.875}','2027-01-02 13:20:03.490075');
INSERT INTO "reports" VALUES('9c9b5991856b',5,6,'{"weight": -629.9375}','2027-01-02 13:20:03.490075');
INSERT INTO "reports" VALUES('13cbcbbbeab0',0,4,'{"epoch": 0, "weight": -186.96875}','2027-01-02 13:20:07.665571');
INSERT INTO "reports" VALUES('74f86612696a',0,4,'{"eval_loss": -387.6875, "epoch": 1.0}','2027-01-02 13:20:12.332801');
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
	ended_at DATETIME, secrets JSON, warm_results JSON, source_id TEXT, source_trial_id TEXT, only_retries BOOLEAN DEFAULT 0 NOT NULL, asked JSON, asked_trials INTEGER DEFAULT '0' NOT NULL, allowed_trials INTEGER DEFAULT '0' NOT NULL, 
	CONSTRAINT pk_sweeps PRIMARY KEY (serial), 
	CONSTRAINT uq_sweeps_id UNIQUE (id), 
	CONSTRAINT uq_sweeps_idempotency_key UNIQUE (idempotency_key)
);
INSERT INTO "sweeps" VALUES(1,'e8f8da281769','train.py:train','paused','pause',1,3,0,9.71696724998764693737e-01,0.0,NULL,'{"entrypoint": "train.py:train", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210", "method": "grid", "metric": {"name": "weight", "goal": "minimize"}, "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"lr": {"distribution": "categorical", "values": [1, 2, 4]}}, "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 3.0}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','c09771024b7b4d81b4d3db8b9266d736',NULL,NULL,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210','admin','2027-01-02 13:20:00.722233','2027-01-02 13:20:00.785175',NULL,NULL,NULL,NULL,NULL,0,NULL,0,1000000000);
INSERT INTO "sweeps" VALUES(2,'36fc1016c762','shared','paused','pause',1,3,0,0.600494002996129,0.0,NULL,'{"name": "shared", "entrypoint": "loops.py:in_shared_folder", "workdir": "shared", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"scale": {"distribution": "categorical", "values": [1, 2, 4]}}, "max_concurrent": 1, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','172524e643a44197ba20331ccfb40dd7',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-02 13:20:02.052262','2027-01-02 13:20:02.068750',NULL,NULL,NULL,NULL,NULL,0,NULL,0,1000000000);
INSERT INTO "sweeps" VALUES(3,'bb0a8dd9180a','own','paused','pause',1,3,0,6.83369739999761804938e-01,0.0,NULL,'{"name": "own", "entrypoint": "loops.py:in_own_folder", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"scale": {"distribution": "categorical", "values": [1, 2, 4]}}, "max_concurrent": 1, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','ace75d4fbd6d4759b421505acd7c6acd',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-02 13:20:03.021210','2027-01-02 13:20:03.039722',NULL,NULL,NULL,NULL,NULL,0,NULL,0,1000000000);
INSERT INTO "sweeps" VALUES(4,'1d409a0110c4','lightning','paused','pause',1,1,0,2.41895649299840442836e+00,0.0,NULL,'{"name": "lightning", "program": "with_lightning.py", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"unused": {"distribution": "constant", "value": 0}}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": true, "resumable": false, "preload": true, "deterministic": true, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','d5017844ca864ea1aa62e9ffc3e94e4b',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-02 13:20:05.820732','2027-01-02 13:20:05.842407',NULL,NULL,NULL,NULL,NULL,0,NULL,0,1000000000);
INSERT INTO "sweeps" VALUES(5,'915f94fdfc57','transformers','paused','pause',1,1,0,2.51884160899862763471e+00,0.0,NULL,'{"name": "transformers", "program": "with_transformers.py", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"unused": {"distribution": "constant", "value": 0}}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": true, "resumable": false, "preload": true, "deterministic": true, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','267ffe08bdfe4100a6bfed840af675aa',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-02 13:20:10.320556','2027-01-02 13:20:10.348641',NULL,NULL,NULL,NULL,NULL,0,NULL,0,1000000000);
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
	ended_at DATETIME, bytes_sent INTEGER DEFAULT '0' NOT NULL, communication_seconds DOUBLE DEFAULT '0' NOT NULL, alone_since DATETIME, exact BOOLEAN, gpu_model TEXT, file_checksums JSON, repeat INTEGER DEFAULT '0' NOT NULL, code TEXT, forked_from JSON, value DOUBLE, best_step INTEGER, other_values JSON, feasible BOOLEAN DEFAULT 1, checkpoint_reports INTEGER, rung INTEGER, reason TEXT, peak_memory INTEGER, proposal JSON, distributions JSON, attributes JSON, 
	CONSTRAINT pk_trials PRIMARY KEY (id), 
	CONSTRAINT uq_trials_sweep_id_number UNIQUE (sweep_id, number), 
	CONSTRAINT fk_trials_sweep_id FOREIGN KEY(sweep_id) REFERENCES sweeps (id) ON DELETE CASCADE
);
INSERT INTO "trials" VALUES('dc6710ab483d','e8f8da281769',0,775064679,1,12,0,0,12,0,0,0,1.26518864002719055861e-01,0,'{"lr": 1}','{"weight": -510.69232177734375, "order": 503180}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1, "packages": {"cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "mpmath": "1.3.0", "numpy": "2.4.6", "nvidia-ml-py": "13.620.70", "setuptools": "84.2.1", "sympy": "1.14.0", "torch": "2.14.1", "tqdm": "4.70.2", "triton": "3.8.0", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'completed','run',NULL,NULL,5.10692321777343749989e+02,'final.pt','23c07c8f43468079eeeabde57621082ca3c30e08f6493459c0072aa929760b8b',NULL,'2027-01-02 13:20:00.742746','2027-01-02 13:20:00.743232','2027-01-02 13:20:00.926410',0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-5.10692321777343749989e+02,NULL,NULL,1,12,NULL,NULL,17862656,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('b7174920f8b9','e8f8da281769',1,1406862016,1,6,0,0,6,0,0,0,7.48019564995047403499e-01,0,'{"lr": 2}','{"weight": -457.25, "order": 76}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1, "packages": {"cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "mpmath": "1.3.0", "numpy": "2.4.6", "nvidia-ml-py": "13.620.70", "setuptools": "84.2.1", "sympy": "1.14.0", "torch": "2.14.1", "tqdm": "4.70.2", "triton": "3.8.0", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'paused','run',NULL,NULL,457.25,'step-6.pt',NULL,NULL,'2027-01-02 13:20:00.929384','2027-01-02 13:20:00.929562',NULL,0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-457.25,NULL,NULL,1,6,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('ce364b5a5ed3','36fc1016c762',0,775064679,1,12,0,0,13,0,0,0,1.19199372998991748318e-01,0,'{"scale": 1}','{"weight": -688.1474609375, "of_all_trials": -4201.8525390625}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1, "packages": {"cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "mpmath": "1.3.0", "numpy": "2.4.6", "nvidia-ml-py": "13.620.70", "setuptools": "84.2.1", "sympy": "1.14.0", "torch": "2.14.1", "tqdm": "4.70.2", "triton": "3.8.0", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'completed','run',NULL,NULL,NULL,'final.pt','0493bafec5443d8e32544931bc28c9a2ab8d28398f445e3812f76c091836de92',NULL,'2027-01-02 13:20:02.058636','2027-01-02 13:20:02.058853','2027-01-02 13:20:02.201967',0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,12,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('57a44e1143e7','36fc1016c762',1,1406862016,1,6,0,0,6,0,0,5,4.38366061000124318525e-01,0,'{"scale": 2}','{"weight": -629.9375}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1, "packages": {"cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "mpmath": "1.3.0", "numpy": "2.4.6", "nvidia-ml-py": "13.620.70", "setuptools": "84.2.1", "sympy": "1.14.0", "torch": "2.14.1", "tqdm": "4.70.2", "triton": "3.8.0", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-02 13:20:02.202583','2027-01-02 13:20:02.202798',NULL,0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,6,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('0c5491824020','bb0a8dd9180a',0,775064679,1,12,0,0,13,0,0,26,7.05797700029506813734e-02,0,'{"scale": 1}','{"weight": -688.1474609375, "written": -4201.8525390625, "changed": -90.0, "unchanged": 179.0}','{"saved.txt": 5, "changed.txt": 8, "local/.changed.txt": 9, "out/weights.txt": 127}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1, "packages": {"cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "mpmath": "1.3.0", "numpy": "2.4.6", "nvidia-ml-py": "13.620.70", "setuptools": "84.2.1", "sympy": "1.14.0", "torch": "2.14.1", "tqdm": "4.70.2", "triton": "3.8.0", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'completed','run',NULL,NULL,NULL,'final.pt','0493bafec5443d8e32544931bc28c9a2ab8d28398f445e3812f76c091836de92',NULL,'2027-01-02 13:20:03.026676','2027-01-02 13:20:03.026884','2027-01-02 13:20:03.124700',0,0.0,NULL,1,NULL,'{"saved.txt": 1101530797, "changed.txt": null, "local/.changed.txt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,12,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('9c9b5991856b','bb0a8dd9180a',1,1406862016,1,6,0,0,6,0,0,5,5.6781283200325560756e-01,0,'{"scale": 2}','{"weight": -629.9375}','{"saved.txt": 6, "changed.txt": 9, "local/.changed.txt": 10, "out/weights.txt": 47}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1, "packages": {"cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "mpmath": "1.3.0", "numpy": "2.4.6", "nvidia-ml-py": "13.620.70", "setuptools": "84.2.1", "sympy": "1.14.0", "torch": "2.14.1", "tqdm": "4.70.2", "triton": "3.8.0", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-02 13:20:03.125836','2027-01-02 13:20:03.126001',NULL,0,0.0,NULL,1,NULL,'{"saved.txt": 3391826191, "changed.txt": null, "local/.changed.txt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,6,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('13cbcbbbeab0','1d409a0110c4',0,775064679,1,6,0,0,1,0,0,83,2.16956550699615036137e+00,0,'{"unused": 0}','{"epoch": 0, "weight": -186.96875}','{"checkpoints/best.ckpt": 3301, "out/weights.txt": 61}','{"python": "3.11.7", "torch": "2.14.1+cu130", "torchvision": "0.29.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1, "packages": {"Jinja2": "3.1.6", "MarkupSafe": "3.0.4", "PyYAML": "6.0.5", "antlr4-python3-runtime": "4.9.3", "anyio": "4.16.0", "attrs": "26.1.0", "charset-normalizer": "3.5.3", "cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "filelock": "4.7.0", "fsspec": "2026.9.0", "h11": "0.16.0", "httpcore2": "2.18.2", "httpx2": "2.18.2", "huggingface_hub": "2.8.0", "idna": "3.22", "lightning": "2.6.6", "lightning-utilities": "0.15.3", "mpmath": "1.3.0", "numpy": "2.4.6", "nvidia-ml-py": "13.620.70", "omegaconf": "2.3.1", "packaging": "26.4", "pillow": "13.0.0", "regex": "2026.12.28", "rich": "15.0.0", "scipy": "1.17.1", "setuptools": "84.2.1", "sniffio": "1.3.1", "sympy": "1.14.0", "tokenizers": "0.23.3", "torch": "2.14.1", "torchmetrics": "1.9.0", "torchvision": "0.29.1", "tqdm": "4.70.2", "transformers": "5.27.1", "triton": "3.8.0", "truststore": "0.10.5", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-02 13:20:05.827315','2027-01-02 13:20:05.827528',NULL,0,0.0,NULL,1,NULL,'{"checkpoints/best.ckpt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,1,NULL,NULL,71766016,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('74f86612696a','915f94fdfc57',0,775064679,1,6,0,0,1,0,0,140,2.19150531299601425416e+00,0,'{"unused": 0}','{"eval_loss": -387.6875, "epoch": 1.0}','{"checkpoints/checkpoint-4/model.safetensors": 200, "checkpoints/checkpoint-4/trainer_state.json": 970, "checkpoints/checkpoint-4/training_args.bin": 5265, "out/weights.txt": 61}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX512)", "threads": 1, "numerics": 1, "packages": {"Jinja2": "3.1.6", "MarkupSafe": "3.0.4", "PyYAML": "6.0.5", "accelerate": "1.16.0", "anyio": "4.16.0", "boto3": "1.45.8", "botocore": "1.45.8", "certifi": "2026.10.19.post1", "charset-normalizer": "3.5.3", "cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "datasets": "5.2.0", "dill": "0.4.1", "filelock": "4.7.0", "fsspec": "2026.9.0", "google-auth": "2.63.7", "h11": "0.16.0", "httpcore2": "2.18.2", "httpx2": "2.18.2", "huggingface_hub": "2.8.0", "idna": "3.22", "jmespath": "1.1.0", "kernels": "0.19.3", "mpmath": "1.3.0", "multiprocess": "0.70.19", "numpy": "2.4.6", "nvidia-ml-py": "13.620.70", "packaging": "26.4", "pandas": "3.1.2", "peft": "0.22.0", "pillow": "13.0.0", "protobuf": "7.37.1", "psutil": "7.2.2", "pyarrow": "27.0.0", "python-dateutil": "4.0.0", "regex": "2026.12.28", "s3transfer": "0.19.5", "safetensors": "0.8.0", "scipy": "1.17.1", "setuptools": "84.2.1", "sniffio": "1.3.1", "sympy": "1.14.0", "tokenizers": "0.23.3", "torch": "2.14.1", "torchvision": "0.29.1", "tqdm": "4.70.2", "transformers": "5.27.1", "triton": "3.8.0", "truststore": "0.10.5", "typing_extensions": "4.16.0", "urllib3": "2.8.1", "xxhash": "4.1.0"}}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-02 13:20:10.328656','2027-01-02 13:20:10.328863',NULL,0,0.0,NULL,1,NULL,'{"checkpoints/checkpoint-4/model.safetensors": null, "checkpoints/checkpoint-4/trainer_state.json": null, "checkpoints/checkpoint-4/training_args.bin": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,1,NULL,NULL,192479232,NULL,NULL,NULL);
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
INSERT INTO "verdicts" VALUES(1,'dc6710ab483d',2,-57.4375,0,0,0,1);
INSERT INTO "verdicts" VALUES(2,'dc6710ab483d',6,-221.05859375,0,0,0,1);
INSERT INTO "verdicts" VALUES(3,'b7174920f8b9',2,-115.0,0,0,0,1);
INSERT INTO "verdicts" VALUES(4,'b7174920f8b9',6,-457.25,0,0,0,1);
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
