"""Finds out how a real embedded cluster behaves, for test_ray_contract.py, and writes that as JSON."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import psutil

from support import ask, wait_for
from tuner.engine.cluster import actor_template, ray_logs
from tuner.engine.cluster.startup import embedded_cluster
from tuner.runtime import processes

facts = {}


def probe_processes(ray):
    @ray.remote(num_cpus=1)
    class Actor:
        def pid(self):
            return os.getpid()

    from ray.autoscaler.v2.sdk import get_cluster_status

    from tuner.engine.controller.autoscaling import _poll

    actor = Actor.remote()
    process = psutil.Process(ray.get(actor.pid.remote()))
    facts["actor's parent"] = process.parent().cmdline()
    commands = ask(psutil.Process().children(recursive=True), lambda each: " ".join(each.cmdline())).values()
    facts["monitors"] = [command for command in commands if "monitor.py --" in command]
    scripts = ("dashboard.py --host", "agent.py --node-id", "main.py --node-id")
    facts["other daemons"] = [
        c for c in commands if "/raylet/raylet " not in c and any(s in c for s in scripts)
    ]
    facts["slots left by another program"] = wait_for(
        lambda: [n.cpus for n in _poll({})[0].values() if n.cpus < 2]
    )

    waiting = Actor.options(num_cpus=2).remote()
    address = ray.get_runtime_context().gcs_address
    (demand,) = wait_for(lambda: get_cluster_status(address).resource_demands.ray_task_actor_demand)
    facts["demand of a waiting actor"] = [dict(each.bundle) for each in demand.bundles_by_count]
    ray.kill(waiting)

    process.suspend()
    call = actor.pid.remote()
    ray.kill(actor)
    try:
        ray.get(call, timeout=60)
    except ray.exceptions.RayError as error:
        facts["call to a stopped actor that is killed"] = type(error).__name__
    wait_for(lambda: not psutil.pid_exists(process.pid))
    return process.pid


def probe_template(ray, scratch):
    @ray.remote(num_cpus=0)
    class Actor:
        def has_tune(self):
            return "ray.tune" in sys.modules

    early = [Actor.remote() for _ in range(2)]  # they take the processes that Ray has started ahead
    before = any(ray.get([actor.has_tune.remote() for actor in early]))
    actor_template.preload_tune(scratch)
    late = Actor.remote()
    facts["a new actor has Tune"] = [before, ray.get(late.has_tune.remote())]


def probe_logs(scratch, pid):
    def files():
        return [path.name for path in (scratch / "ray/session_latest/logs").rglob(f"*[-_]{pid}.*")]

    before, ray_logs._KEPT_SECONDS = files(), -1
    ray_logs.remove_old(scratch)
    facts["an ended actor's files"] = [len(before), files()]


def probe_tune(scratch):
    from ray import tune
    from ray.tune.schedulers import FIFOScheduler

    from tuner.engine.tune import experiment
    from tuner.engine.tune.trainable import LeaseTrainable

    calls = []

    class Trainable(tune.Trainable):
        default_resource_request = LeaseTrainable.default_resource_request

        def step(self):
            (scratch / f"started-{self.config['n']}").touch()
            while len(list(scratch.glob("started-*"))) < 3:
                time.sleep(0.01)
            return {"done": self.iteration == 1}

    class Searcher(tune.search.Searcher):
        def suggest(self, trial_id):
            calls.append("suggest")
            if calls.count("completed") == 3:
                return self.FINISHED
            if calls.count("suggest") == 5:
                time.sleep(0.7)  # longer than Tune lets a callback or the scheduler take without a warning
            return {"n": calls.count("suggest")} if calls.count("suggest") <= 3 else None

        def on_trial_start(self, trial_id):
            calls.append("started")

        def on_trial_complete(self, trial_id, result=None, error=False):
            calls.append("completed")

    class Scheduler(FIFOScheduler):
        def choose_trial_to_run(self, tune_controller):
            calls.append("turn")

        def on_trial_result(self, tune_controller, trial, result):
            calls.append("result")
            return self.CONTINUE

    os.environ.update(experiment._TUNE_SETTINGS)
    tracker = experiment._TrialTracker(Searcher())
    tune.Tuner(
        Trainable,
        tune_config=tune.TuneConfig(search_alg=tracker.searcher, scheduler=Scheduler(), num_samples=-1),
        run_config=tune.RunConfig(
            name="probe",
            storage_path=str(scratch / "tune"),
            verbose=0,
            callbacks=[tracker],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
    facts["Tune's calls"] = calls
    facts["trackers that Tune has imported"] = [*{"wandb", "mlflow"} & sys.modules.keys()]
    (folder,) = experiment._folders_of("probe")
    facts["Tune's trial folders"] = [str(path) for path in folder.glob("*/*") if path.is_dir()]


def main(output):
    processes.adopt_orphans()
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, embedded_cluster(2, 0, Path(scratch)):
        import ray

        probe_logs(Path(scratch), probe_processes(ray))
        probe_template(ray, Path(scratch))
        probe_tune(Path(scratch))
    processes.kill_descendants()
    output.write_text(json.dumps(facts))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
