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
INSERT INTO "events" VALUES(1,'fa9828f9b2a2','4fe08d70c31f','started','slots were free','2027-01-01 08:00:45.725476',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(2,'fa9828f9b2a2','4fe08d70c31f','conditions_changed','since the trial began, torch changed from 2.14.1+cu130 to 2.14.1, which may change its result','2027-01-01 08:00:46.007732',0,1,'{}');
INSERT INTO "events" VALUES(3,'fa9828f9b2a2','4fe08d70c31f','completed','the function returned','2027-01-01 08:00:46.171055',12,0,'{}');
INSERT INTO "events" VALUES(4,'3cfb28552b18','4fe08d70c31f','started','slots were free','2027-01-01 08:00:46.178718',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(5,'3cfb28552b18','4fe08d70c31f','conditions_changed','since the trial began, torch changed from 2.14.1+cu130 to 2.14.1, which may change its result','2027-01-01 08:00:46.258379',0,1,'{}');
INSERT INTO "events" VALUES(6,'3cfb28552b18','4fe08d70c31f','paused','with its sweep, on request','2027-01-01 08:00:47.180745',6,0,'{}');
INSERT INTO "events" VALUES(7,'9326769ef451','ce7edc93327b','started','slots were free','2027-01-01 08:00:48.700333',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(8,'9326769ef451','ce7edc93327b','conditions_changed','since the trial began, torch changed from 2.14.1+cu130 to 2.14.1, which may change its result','2027-01-01 08:00:48.929284',0,1,'{}');
INSERT INTO "events" VALUES(9,'9326769ef451','ce7edc93327b','completed','the function returned','2027-01-01 08:00:49.054366',12,0,'{}');
INSERT INTO "events" VALUES(10,'4320f7220f68','ce7edc93327b','started','slots were free','2027-01-01 08:00:49.059656',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(11,'4320f7220f68','ce7edc93327b','conditions_changed','since the trial began, torch changed from 2.14.1+cu130 to 2.14.1, which may change its result','2027-01-01 08:00:49.355012',0,1,'{}');
INSERT INTO "events" VALUES(12,'4320f7220f68','ce7edc93327b','paused','with its sweep, on request','2027-01-01 08:00:50.442526',6,0,'{}');
INSERT INTO "events" VALUES(13,'6d5062f9153c','e0fba7af7753','started','slots were free','2027-01-01 08:00:53.740507',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(14,'6d5062f9153c','e0fba7af7753','conditions_changed','since the trial began, torch changed from 2.14.1+cu130 to 2.14.1, which may change its result','2027-01-01 08:00:54.042980',0,1,'{}');
INSERT INTO "events" VALUES(15,'6d5062f9153c','e0fba7af7753','completed','the function returned','2027-01-01 08:00:54.422296',12,0,'{}');
INSERT INTO "events" VALUES(16,'8ae3f6d1db98','e0fba7af7753','started','slots were free','2027-01-01 08:00:54.433771',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(17,'8ae3f6d1db98','e0fba7af7753','conditions_changed','since the trial began, torch changed from 2.14.1+cu130 to 2.14.1, which may change its result','2027-01-01 08:00:54.693185',0,1,'{}');
INSERT INTO "events" VALUES(18,'8ae3f6d1db98','e0fba7af7753','paused','with its sweep, on request','2027-01-01 08:00:55.546970',6,0,'{}');
INSERT INTO "events" VALUES(19,'b418f04c3644','39b28f598735','started','slots were free','2027-01-01 08:01:02.579442',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(20,'b418f04c3644','39b28f598735','conditions_changed','since the trial began, torch changed from 2.14.1+cu130 to 2.14.1, torchvision changed from 0.29.1+cu130 to 0.29.1, which may change its result','2027-01-01 08:01:06.023648',0,1,'{}');
INSERT INTO "events" VALUES(21,'b418f04c3644','39b28f598735','paused','with its sweep, on request','2027-01-01 08:01:07.729013',6,0,'{}');
INSERT INTO "events" VALUES(22,'86fcd5f200cf','e6decd10ebc3','started','slots were free','2027-01-01 08:01:13.116705',0,1,'{"cluster_slots": 1, "seconds_before": 0.0}');
INSERT INTO "events" VALUES(23,'86fcd5f200cf','e6decd10ebc3','conditions_changed','since the trial began, torch changed from 2.14.1+cu130 to 2.14.1, which may change its result','2027-01-01 08:01:13.466116',0,1,'{}');
INSERT INTO "events" VALUES(24,'86fcd5f200cf','e6decd10ebc3','paused','with its sweep, on request','2027-01-01 08:01:18.449262',6,0,'{}');
CREATE TABLE logs (
	serial INTEGER NOT NULL, 
	trial_id TEXT NOT NULL, 
	text TEXT NOT NULL, 
	CONSTRAINT pk_logs PRIMARY KEY (serial), 
	CONSTRAINT fk_logs_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id) ON DELETE CASCADE
);
INSERT INTO "logs" VALUES(1,'4320f7220f68','held
');
INSERT INTO "logs" VALUES(2,'6d5062f9153c','deleted.txt exists: False
');
INSERT INTO "logs" VALUES(3,'8ae3f6d1db98','held
');
INSERT INTO "logs" VALUES(4,'b418f04c3644','$');
INSERT INTO "logs" VALUES(5,'b418f04c3644',' ');
INSERT INTO "logs" VALUES(7,'b418f04c3644','
');
INSERT INTO "logs" VALUES(8,'b418f04c3644','GPU available: False, used: False
');
INSERT INTO "logs" VALUES(9,'b418f04c3644','TPU available: False, using: 0 TPU cores
');
INSERT INTO "logs" VALUES(12,'b418f04c3644','held');
INSERT INTO "logs" VALUES(13,'b418f04c3644','
');
INSERT INTO "logs" VALUES(14,'86fcd5f200cf','$');
INSERT INTO "logs" VALUES(16,'86fcd5f200cf','{''eval_loss'': ''-387.7'', ''eval_runtime'': ''0.0015'', ''eval_samples_per_second'': ''682'', ''eval_steps_per_second'': ''682'', ''epoch'': ''1''}
');
INSERT INTO "logs" VALUES(17,'86fcd5f200cf','held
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
INSERT INTO "reports" VALUES('fa9828f9b2a2',0,1,'{"weight": -31.625, "order": 2}','2027-01-01 08:00:46.024823');
INSERT INTO "reports" VALUES('fa9828f9b2a2',1,2,'{"weight": -57.4375, "order": 8}','2027-01-01 08:00:46.024828');
INSERT INTO "reports" VALUES('fa9828f9b2a2',2,3,'{"weight": -93.96875, "order": 25}','2027-01-01 08:00:46.064697');
INSERT INTO "reports" VALUES('fa9828f9b2a2',3,4,'{"weight": -132.984375, "order": 76}','2027-01-01 08:00:46.064703');
INSERT INTO "reports" VALUES('fa9828f9b2a2',4,5,'{"weight": -173.1171875, "order": 230}','2027-01-01 08:00:46.064705');
INSERT INTO "reports" VALUES('fa9828f9b2a2',5,6,'{"weight": -221.05859375, "order": 690}','2027-01-01 08:00:46.064706');
INSERT INTO "reports" VALUES('fa9828f9b2a2',6,7,'{"weight": -272.654296875, "order": 2070}','2027-01-01 08:00:46.133094');
INSERT INTO "reports" VALUES('fa9828f9b2a2',7,8,'{"weight": -326.0771484375, "order": 6212}','2027-01-01 08:00:46.133097');
INSERT INTO "reports" VALUES('fa9828f9b2a2',8,9,'{"weight": -370.53857421875, "order": 18636}','2027-01-01 08:00:46.133098');
INSERT INTO "reports" VALUES('fa9828f9b2a2',9,10,'{"weight": -418.519287109375, "order": 55908}','2027-01-01 08:00:46.133100');
INSERT INTO "reports" VALUES('fa9828f9b2a2',10,11,'{"weight": -470.3846435546875, "order": 167726}','2027-01-01 08:00:46.133100');
INSERT INTO "reports" VALUES('fa9828f9b2a2',11,12,'{"weight": -510.69232177734375, "order": 503180}','2027-01-01 08:00:46.133101');
INSERT INTO "reports" VALUES('3cfb28552b18',0,1,'{"weight": -27.5, "order": 0}','2027-01-01 08:00:46.297523');
INSERT INTO "reports" VALUES('3cfb28552b18',1,2,'{"weight": -115.0, "order": 0}','2027-01-01 08:00:46.297532');
INSERT INTO "reports" VALUES('3cfb28552b18',2,3,'{"weight": -227.0, "order": 2}','2027-01-01 08:00:46.628824');
INSERT INTO "reports" VALUES('3cfb28552b18',3,4,'{"weight": -291.0, "order": 8}','2027-01-01 08:00:46.628834');
INSERT INTO "reports" VALUES('3cfb28552b18',4,5,'{"weight": -370.5, "order": 25}','2027-01-01 08:00:46.628836');
INSERT INTO "reports" VALUES('3cfb28552b18',5,6,'{"weight": -457.25, "order": 76}','2027-01-01 08:00:46.628837');
INSERT INTO "reports" VALUES('9326769ef451',0,1,'{"weight": -34.0}','2027-01-01 08:00:49.030147');
INSERT INTO "reports" VALUES('9326769ef451',1,2,'{"weight": -79.0}','2027-01-01 08:00:49.030153');
INSERT INTO "reports" VALUES('9326769ef451',2,3,'{"weight": -139.5}','2027-01-01 08:00:49.030154');
INSERT INTO "reports" VALUES('9326769ef451',3,4,'{"weight": -193.75}','2027-01-01 08:00:49.030155');
INSERT INTO "reports" VALUES('9326769ef451',4,5,'{"weight": -255.375}','2027-01-01 08:00:49.030156');
INSERT INTO "reports" VALUES('9326769ef451',5,6,'{"weight": -315.4375}','2027-01-01 08:00:49.030156');
INSERT INTO "reports" VALUES('9326769ef451',6,7,'{"weight": -369.71875}','2027-01-01 08:00:49.030157');
INSERT INTO "reports" VALUES('9326769ef451',7,8,'{"weight": -432.859375}','2027-01-01 08:00:49.030158');
INSERT INTO "reports" VALUES('9326769ef451',8,9,'{"weight": -498.6796875}','2027-01-01 08:00:49.030159');
INSERT INTO "reports" VALUES('9326769ef451',9,10,'{"weight": -563.08984375}','2027-01-01 08:00:49.030160');
INSERT INTO "reports" VALUES('9326769ef451',10,11,'{"weight": -632.294921875}','2027-01-01 08:00:49.030161');
INSERT INTO "reports" VALUES('9326769ef451',11,12,'{"weight": -688.1474609375}','2027-01-01 08:00:49.030161');
INSERT INTO "reports" VALUES('9326769ef451',12,12,'{"of_all_trials": -4201.8525390625}','2027-01-01 08:00:49.030162');
INSERT INTO "reports" VALUES('4320f7220f68',0,1,'{"weight": -59.0}','2027-01-01 08:00:49.625531');
INSERT INTO "reports" VALUES('4320f7220f68',1,2,'{"weight": -169.0}','2027-01-01 08:00:49.625536');
INSERT INTO "reports" VALUES('4320f7220f68',2,3,'{"weight": -279.5}','2027-01-01 08:00:49.625537');
INSERT INTO "reports" VALUES('4320f7220f68',3,4,'{"weight": -387.75}','2027-01-01 08:00:49.625538');
INSERT INTO "reports" VALUES('4320f7220f68',4,5,'{"weight": -520.875}','2027-01-01 08:00:49.625538');
INSERT INTO "reports" VALUES('4320f7220f68',5,6,'{"weight": -629.9375}','2027-01-01 08:00:49.625539');
INSERT INTO "reports" VALUES('6d5062f9153c',0,1,'{"weight": -34.0}','2027-01-01 08:00:54.121961');
INSERT INTO "reports" VALUES('6d5062f9153c',1,2,'{"weight": -79.0}','2027-01-01 08:00:54.121966');
INSERT INTO "reports" VALUES('6d5062f9153c',2,3,'{"weight": -139.5}','2027-01-01 08:00:54.121967');
INSERT INTO "reports" VALUES('6d5062f9153c',3,4,'{"weight": -193.75}','2027-01-01 08:00:54.294013');
INSERT INTO "reports" VALUES('6d5062f9153c',4,5,'{"weight": -255.375}','2027-01-01 08:00:54.294017');
INSERT INTO "reports" VALUES('6d5062f9153c',5,6,'{"weight": -315.4375}','2027-01-01 08:00:54.294018');
INSERT INTO "reports" VALUES('6d5062f9153c',6,7,'{"weight": -369.71875}','2027-01-01 08:00:54.294019');
INSERT INTO "reports" VALUES('6d5062f9153c',7,8,'{"weight": -432.859375}','2027-01-01 08:00:54.294019');
INSERT INTO "reports" VALUES('6d5062f9153c',8,9,'{"weight": -498.6796875}','2027-01-01 08:00:54.294020');
INSERT INTO "reports" VALUES('6d5062f9153c',9,10,'{"weight": -563.08984375}','2027-01-01 08:00:54.294021');
INSERT INTO "reports" VALUES('6d5062f9153c',10,11,'{"weight": -632.294921875}','2027-01-01 08:00:54.294022');
INSERT INTO "reports" VALUES('6d5062f9153c',11,12,'{"weight": -688.1474609375}','2027-01-01 08:00:54.294022');
INSERT INTO "reports" VALUES('6d5062f9153c',12,12,'{"written": -4201.8525390625, "changed": -90.0, "unchanged": 179.0}','2027-01-01 08:00:54.421368');
INSERT INTO "reports" VALUES('8ae3f6d1db98',0,1,'{"weight": -59.0}','2027-01-01 08:00:54.778640');
INSERT INTO "reports" VALUES('8ae3f6d1db98',1,2,'{"weight": -169.0}','2027-01-01 08:00:54.778645');
INSERT INTO "reports" VALUES('8ae3f6d1db98',2,3,'{"weight": -279.5}','2027-01-01 08:00:55.044577');
INSERT INTO "reports" VALUES('8ae3f6d1db98',3,4,'{"weight": -387.75}','2027-01-01 08:00:55.044587');
INSERT INTO "reports" VALUES('8ae3f6d1db98',4,5,'{"weight": -520.875}','2027-01-01 08:00:55.044589');
INSERT INTO "reports" VALUES('8ae3f6d1db98',5,6,'{"weight": -629.9375}','2027-01-01 08:00:55.044590');
INSERT INTO "reports" VALUES('b418f04c3644',0,4,'{"epoch": 0, "weight": -186.96875}','2027-01-01 08:01:06.997484');
INSERT INTO "reports" VALUES('86fcd5f200cf',0,4,'{"eval_loss": -387.6875, "epoch": 1.0}','2027-01-01 08:01:17.779587');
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
	ended_at DATETIME, secrets JSON, warm_results JSON, source_id TEXT, source_trial_id TEXT, only_retries BOOLEAN DEFAULT 0 NOT NULL, asked JSON, asked_trials INTEGER DEFAULT '0' NOT NULL, 
	CONSTRAINT pk_sweeps PRIMARY KEY (serial), 
	CONSTRAINT uq_sweeps_id UNIQUE (id), 
	CONSTRAINT uq_sweeps_idempotency_key UNIQUE (idempotency_key)
);
INSERT INTO "sweeps" VALUES(1,'4fe08d70c31f','train.py:train','paused','pause',1,3,0,1.48660512000788,0.0,NULL,'{"entrypoint": "train.py:train", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210", "method": "grid", "metric": {"name": "weight", "goal": "minimize"}, "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"lr": {"distribution": "categorical", "values": [1, 2, 4]}}, "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 3.0}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','1794ffc959f6491daa9802f8066055c2',NULL,NULL,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210','admin','2027-01-01 08:00:45.591643','2027-01-01 08:00:45.840032',NULL,NULL,NULL,NULL,NULL,0,NULL,0);
INSERT INTO "sweeps" VALUES(2,'ce7edc93327b','shared','paused','pause',1,3,0,1.77253370301332324743e+00,0.0,NULL,'{"name": "shared", "entrypoint": "loops.py:in_shared_folder", "workdir": "shared", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"scale": {"distribution": "categorical", "values": [1, 2, 4]}}, "max_concurrent": 1, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','4d56bceeec8845efaeba9fe92bee3b44',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-01 08:00:48.561569','2027-01-01 08:00:48.811460',NULL,NULL,NULL,NULL,NULL,0,NULL,0);
INSERT INTO "sweeps" VALUES(3,'e0fba7af7753','own','paused','pause',1,3,0,1.87029228099709143862e+00,0.0,NULL,'{"name": "own", "entrypoint": "loops.py:in_own_folder", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"scale": {"distribution": "categorical", "values": [1, 2, 4]}}, "max_concurrent": 1, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": false, "resumable": false, "preload": true, "deterministic": true, "shards": 4, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','d78a651388f84235922766493d25ce6b',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-01 08:00:53.621168','2027-01-01 08:00:53.858067',NULL,NULL,NULL,NULL,NULL,0,NULL,0);
INSERT INTO "sweeps" VALUES(4,'39b28f598735','lightning','paused','pause',1,1,0,5.1556422990106511861e+00,0.0,NULL,'{"name": "lightning", "program": "with_lightning.py", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"unused": {"distribution": "constant", "value": 0}}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": true, "resumable": false, "preload": true, "deterministic": true, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','a8b9a758f9924351828bc36953ff9a53',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-01 08:01:02.513322','2027-01-01 08:01:02.633238',NULL,NULL,NULL,NULL,NULL,0,NULL,0);
INSERT INTO "sweeps" VALUES(5,'e6decd10ebc3','transformers','paused','pause',1,1,0,5.34106683498248457908e+00,0.0,NULL,'{"name": "transformers", "program": "with_transformers.py", "workdir": "trial", "origin": {"machine": "$MACHINE", "folder": "$SUBMITTER/ada/work/project"}, "code": "bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d", "method": "grid", "repeats": 1, "repeatable": false, "seed": 0, "parameters": {"unused": {"distribution": "constant", "value": 0}}, "retries": 0, "max_failures": 10, "priority": 1.0, "workers": {"min": 1, "max": 4, "cpus": 1, "gpus": 0}, "elastic": true, "resumable": false, "preload": true, "deterministic": true, "sync": {"type": "all_reduce"}, "shard_optimizer": false, "noise_scale": false}','[]','5cea2a852db44d8f9f43e6f41dea344a',NULL,NULL,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d','admin','2027-01-01 08:01:13.088854','2027-01-01 08:01:13.155613',NULL,NULL,NULL,NULL,NULL,0,NULL,0);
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
INSERT INTO "trials" VALUES('fa9828f9b2a2','4fe08d70c31f',0,775064679,1,12,0,0,12,0,0,0,1.73582059003820177167e-01,0,'{"lr": 1}','{"weight": -510.69232177734375, "order": 503180}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1, "packages": {"cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "mpmath": "1.3.0", "numpy": "2.4.6", "setuptools": "84.2.1", "sympy": "1.14.0", "torch": "2.14.1", "tqdm": "4.70.2", "triton": "3.8.0", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'completed','run',NULL,NULL,5.10692321777343749989e+02,'final.pt','23c07c8f43468079eeeabde57621082ca3c30e08f6493459c0072aa929760b8b',NULL,'2027-01-01 08:00:45.721546','2027-01-01 08:00:45.722554','2027-01-01 08:00:46.168168',0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-5.10692321777343749989e+02,NULL,NULL,1,12,NULL,NULL,22548480,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('3cfb28552b18','4fe08d70c31f',1,1406862016,1,6,0,0,6,0,0,0,0.919619041014812,0,'{"lr": 2}','{"weight": -457.25, "order": 76}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1, "packages": {"cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "mpmath": "1.3.0", "numpy": "2.4.6", "setuptools": "84.2.1", "sympy": "1.14.0", "torch": "2.14.1", "tqdm": "4.70.2", "triton": "3.8.0", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'paused','run',NULL,NULL,457.25,'step-6.pt',NULL,NULL,'2027-01-01 08:00:46.176688','2027-01-01 08:00:46.177457',NULL,0,0.0,NULL,1,NULL,NULL,0,'f42409b87096a18e90ed484b1fcb40ff3f02f21a0ad2986f963a889b4b436210',NULL,-457.25,NULL,NULL,1,6,NULL,NULL,22519808,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('9326769ef451','ce7edc93327b',0,775064679,1,12,0,0,13,0,0,0,0.199859218999336,0,'{"scale": 1}','{"weight": -688.1474609375, "of_all_trials": -4201.8525390625}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1, "packages": {"cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "mpmath": "1.3.0", "numpy": "2.4.6", "setuptools": "84.2.1", "sympy": "1.14.0", "torch": "2.14.1", "tqdm": "4.70.2", "triton": "3.8.0", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'completed','run',NULL,NULL,NULL,'final.pt','0493bafec5443d8e32544931bc28c9a2ab8d28398f445e3812f76c091836de92',NULL,'2027-01-01 08:00:48.688861','2027-01-01 08:00:48.689282','2027-01-01 08:00:49.051974',0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,12,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('4320f7220f68','ce7edc93327b',1,1406862016,1,6,0,0,6,0,0,5,1.13187865300278645008e+00,0,'{"scale": 2}','{"weight": -629.9375}','{}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1, "packages": {"cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "mpmath": "1.3.0", "numpy": "2.4.6", "setuptools": "84.2.1", "sympy": "1.14.0", "torch": "2.14.1", "tqdm": "4.70.2", "triton": "3.8.0", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-01 08:00:49.055030','2027-01-01 08:00:49.055524',NULL,0,0.0,NULL,1,NULL,NULL,0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,6,NULL,NULL,22753280,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('6d5062f9153c','e0fba7af7753',0,775064679,1,12,0,0,13,0,0,26,3.29146958996716421097e-01,0,'{"scale": 1}','{"weight": -688.1474609375, "written": -4201.8525390625, "changed": -90.0, "unchanged": 179.0}','{"saved.txt": 5, "changed.txt": 8, "local/.changed.txt": 9, "out/weights.txt": 127}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1, "packages": {"cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "mpmath": "1.3.0", "numpy": "2.4.6", "setuptools": "84.2.1", "sympy": "1.14.0", "torch": "2.14.1", "tqdm": "4.70.2", "triton": "3.8.0", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'completed','run',NULL,NULL,NULL,'final.pt','0493bafec5443d8e32544931bc28c9a2ab8d28398f445e3812f76c091836de92',NULL,'2027-01-01 08:00:53.713933','2027-01-01 08:00:53.714452','2027-01-01 08:00:54.421675',0,0.0,NULL,1,NULL,'{"saved.txt": 1101530797, "changed.txt": null, "local/.changed.txt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,12,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('8ae3f6d1db98','e0fba7af7753',1,1406862016,1,6,0,0,6,0,0,5,8.79534670995781198143e-01,0,'{"scale": 2}','{"weight": -629.9375}','{"saved.txt": 6, "changed.txt": 9, "local/.changed.txt": 10, "out/weights.txt": 47}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1, "packages": {"cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "mpmath": "1.3.0", "numpy": "2.4.6", "setuptools": "84.2.1", "sympy": "1.14.0", "torch": "2.14.1", "tqdm": "4.70.2", "triton": "3.8.0", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-01 08:00:54.432505','2027-01-01 08:00:54.432901',NULL,0,0.0,NULL,1,NULL,'{"saved.txt": 3391826191, "changed.txt": null, "local/.changed.txt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,6,NULL,NULL,22978560,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('b418f04c3644','39b28f598735',0,775064679,1,6,0,0,1,0,0,83,4.79415143900405382737e+00,0,'{"unused": 0}','{"epoch": 0, "weight": -186.96875}','{"checkpoints/best.ckpt": 3301, "out/weights.txt": 61}','{"python": "3.11.7", "torch": "2.14.1+cu130", "torchvision": "0.29.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1, "packages": {"Jinja2": "3.1.6", "MarkupSafe": "3.0.4", "PyYAML": "6.0.5", "antlr4-python3-runtime": "4.9.3", "anyio": "4.16.0", "attrs": "26.1.0", "charset-normalizer": "3.5.3", "cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "dill": "0.4.1", "filelock": "4.7.0", "fsspec": "2026.9.0", "h11": "0.16.0", "httpcore2": "2.18.2", "httpx2": "2.18.2", "huggingface_hub": "2.8.0", "idna": "3.22", "lightning": "2.6.6", "lightning-utilities": "0.15.3", "mpmath": "1.3.0", "numpy": "2.4.6", "omegaconf": "2.3.1", "packaging": "26.4", "pillow": "13.0.0", "regex": "2026.12.28", "rich": "15.0.0", "scipy": "1.17.1", "setuptools": "84.2.1", "sniffio": "1.3.1", "sympy": "1.14.0", "tokenizers": "0.23.3", "torch": "2.14.1", "torchmetrics": "1.9.0", "torchvision": "0.29.1", "tqdm": "4.70.2", "transformers": "5.27.1", "triton": "3.8.0", "truststore": "0.10.5", "typing_extensions": "4.16.0", "xxhash": "4.1.0"}}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-01 08:01:02.578166','2027-01-01 08:01:02.578600',NULL,0,0.0,NULL,1,NULL,'{"checkpoints/best.ckpt": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,1,NULL,NULL,61112320,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('86fcd5f200cf','e6decd10ebc3',0,775064679,1,6,0,0,1,0,0,136,5.05365188598807435482e+00,0,'{"unused": 0}','{"eval_loss": -387.6875, "epoch": 1.0}','{"checkpoints/checkpoint-4/model.safetensors": 200, "checkpoints/checkpoint-4/trainer_state.json": 968, "checkpoints/checkpoint-4/training_args.bin": 5265, "out/weights.txt": 61}','{"python": "3.11.7", "torch": "2.14.1+cu130", "numpy": "2.4.6", "elastic-tuner": "0.1.0", "device": "cpu", "processor": "AMD EPYC (AVX2)", "threads": 1, "numerics": 1, "packages": {"Jinja2": "3.1.6", "MarkupSafe": "3.0.4", "PyYAML": "6.0.5", "accelerate": "1.16.0", "anyio": "4.16.0", "boto3": "1.45.8", "botocore": "1.45.8", "certifi": "2026.10.19.post1", "charset-normalizer": "3.5.3", "cloudpickle": "3.1.3", "cuda-bindings": "13.5.1", "cuda-pathfinder": "1.10.2", "datasets": "5.2.0", "dill": "0.4.1", "filelock": "4.7.0", "fsspec": "2026.9.0", "google-auth": "2.63.7", "h11": "0.16.0", "httpcore2": "2.18.2", "httpx2": "2.18.2", "huggingface_hub": "2.8.0", "idna": "3.22", "jmespath": "1.1.0", "kernels": "0.19.3", "mpmath": "1.3.0", "multiprocess": "0.70.19", "numpy": "2.4.6", "packaging": "26.4", "pandas": "3.1.2", "peft": "0.22.0", "pillow": "13.0.0", "protobuf": "7.37.1", "psutil": "7.2.2", "pyarrow": "27.0.0", "python-dateutil": "4.0.0", "regex": "2026.12.28", "s3transfer": "0.19.5", "safetensors": "0.8.0", "scipy": "1.17.1", "setuptools": "84.2.1", "sniffio": "1.3.1", "sympy": "1.14.0", "tokenizers": "0.23.3", "torch": "2.14.1", "torchvision": "0.29.1", "tqdm": "4.70.2", "transformers": "5.27.1", "triton": "3.8.0", "truststore": "0.10.5", "typing_extensions": "4.16.0", "urllib3": "2.8.1", "xxhash": "4.1.0"}}','[]',NULL,'paused','run',NULL,NULL,NULL,'step-6.pt',NULL,NULL,'2027-01-01 08:01:13.114539','2027-01-01 08:01:13.115299',NULL,0,0.0,NULL,1,NULL,'{"checkpoints/checkpoint-4/model.safetensors": null, "checkpoints/checkpoint-4/trainer_state.json": null, "checkpoints/checkpoint-4/training_args.bin": null, "out/weights.txt": null}',0,'bedc8b7a62ecf65cae3d4a80e90b633f7004bc81ba1cf32296a8f4910999924d',NULL,NULL,NULL,NULL,1,1,NULL,NULL,204955648,NULL,NULL,NULL);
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
INSERT INTO "verdicts" VALUES(1,'fa9828f9b2a2',2,-57.4375,0,0,0,1);
INSERT INTO "verdicts" VALUES(2,'fa9828f9b2a2',6,-221.05859375,0,0,0,1);
INSERT INTO "verdicts" VALUES(3,'3cfb28552b18',2,-115.0,0,0,0,1);
INSERT INTO "verdicts" VALUES(4,'3cfb28552b18',6,-457.25,0,0,0,1);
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
