"""Runs docker-compose.yml's commands as plain processes, each in namespaces of its own, and uses the result.

`python stack.py CONFIG FOLDER` must itself be in new user, network and mount namespaces, with no way out.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import boto3
import httpx
import torch
from moto.server import ThreadedMotoServer

import mixed
import postgres
import tuner
from support import TRIALS, Gate, descendants, events, first_trial, local_outcome, outcome, wait_for

NETWORK = "10.77.0"
HOSTS = {"s3": 1, "postgres": 2, "ray-head": 3, "engine": 4, "api": 5, "ray-worker": 10, "ray-gpu-worker": 12}


def shell(command):
    subprocess.run(command, shell=True, check=True)


class Stack:
    def __init__(self, services, folder, ray_folder):
        self.services, self.folder, self.ray_folder = services, folder, ray_folder
        self.containers = {}
        names = [*HOSTS.items(), *((f"host{number}", number) for number in range(1, 14))]
        hosts = "".join(f"{NETWORK}.{number} {name}\n" for name, number in names)
        for name, text in {"hosts": f"127.0.0.1 localhost\n{hosts}", "resolv.conf": ""}.items():
            (folder / name).write_text(text)
            shell(f"mount --bind {shlex.quote(str(folder / name))} /etc/{name}")
        shell("ip link set lo up")
        shell(f"ip link add br0 type bridge && ip addr add {NETWORK}.1/24 dev br0 && ip link set br0 up")

    def up(self, name, replica=0, command=None, **settings):
        number, home = HOSTS[name] + replica, self.folder / f"{name}-{replica}"
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # as in the Dockerfile
        given = {key: value for key, value in self.services[name]["environment"].items() if value is not None}
        path = f"{sysconfig.get_path('scripts')}:{postgres.programs()}:{os.environ['PATH']}"
        environment = given | settings | {"HOME": str(home), "PATH": path, "RAY_TMPDIR": self.ray_folder}
        environment |= {"AWS_EC2_METADATA_DISABLED": "true", "RAY_health_check_initial_delay_ms": "0"}
        prepare = (
            f"read go && mount -t tmpfs none {self.ray_folder} && ip link set lo up && "
            f"ip addr add {NETWORK}.{number}/24 dev in{number} && ip link set in{number} up && "
            f'hostname host{number} && exec "$@"'
        )
        isolated = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        container = self.containers[name, replica] = subprocess.Popen(
            [*isolated, "sh", "-c", prepare, "sh", *(command or self.services[name]["command"])],
            env=environment,
            cwd=home,
            stdin=subprocess.PIPE,
            stdout=(self.folder / f"{name}-{replica}.log").open("w"),
            stderr=subprocess.STDOUT,
        )
        container.environment = environment
        wait_for(
            lambda: Path(f"/proc/{container.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
        )
        shell(f"ip link add out{number} master br0 up type veth peer name in{number} netns {container.pid}")
        container.stdin.write(b"\n")
        container.stdin.close()

    def await_health(self, name):
        container, check = self.containers[name, 0], self.services[name]["healthcheck"]["test"][1:]

        def is_healthy():
            assert container.poll() is None, f"{name} has ended"
            return subprocess.run(check, env=container.environment, capture_output=True).returncode == 0

        wait_for(is_healthy)

    def down(self):
        for container in self.containers.values():
            container.send_signal(signal.SIGKILL)
            container.wait()


def start(stack):
    # The image does this much, and also refuses to be root.
    setup = (
        'echo "$POSTGRES_PASSWORD" > password'
        ' && initdb -D data -U "$POSTGRES_USER" --pwfile password -A md5 -E UTF8 -N'
        " && echo 'host all all all md5' >> data/pg_hba.conf"
        " && echo 'CREATE DATABASE tuner' | postgres --single -D data postgres"
        " && exec postgres -D data -h '*' -k ."
    )
    stack.up("ray-head")
    stack.up("postgres", command=["unshare", "--user", "--map-user=1000", "sh", "-c", setup])
    stack.await_health("postgres")
    stack.up("api")
    stack.await_health("ray-head")
    stack.up("engine", TUNER_IDLE_SECONDS="8")
    stack.up("ray-worker")
    for name in ("api", "engine"):
        stack.await_health(name)


def use(stack, bucket):
    client = tuner.Client("http://api:8470", stack.services["api"]["environment"]["TUNER_TOKEN"])
    wait_for(lambda: client.cluster()["slots"] == 1)
    params = {"gate": str(stack.folder / "gate"), "size": 800, "epochs": 1}
    spec = {
        "entrypoint": "mixed.py:train",
        "method": "grid",
        "parameters": {k: {"value": v} for k, v in params.items()},
    }

    # A sweep that is too large for the cluster waits for it to grow.
    surroundings = client.submit(
        {"entrypoint": "plain.py:environment", "method": "grid", "workers": {"min": 2}}, TRIALS
    )
    assert "cannot run until the cluster grows" in wait_for(lambda: surroundings.refresh().reason)
    stack.up("ray-worker", replica=1)
    seen = first_trial(surroundings).wait(120).download(stack.folder, "environment.json").read_text()
    secrets = [value for service in stack.services.values() for value in service["environment"].values()]
    assert "HOME" in seen
    assert [secret for secret in secrets if secret and secret.startswith("secret-") and secret in seen] == []

    # One trial on both nodes, which have a slot each. It resumes from the bucket, and then loses a node.
    sweep = client.submit(spec, TRIALS)
    trial, gate = first_trial(sweep).resize(2), Gate(stack.folder / "gate")
    wait_for(lambda: len(gate.notes("set-up")) == 2)
    gate.step_until(lambda: trial.refresh().workers == 2)
    trial.pause()
    gate.step_until(lambda: trial.refresh().state == "paused")
    trial.resume()
    gate.step(3)
    assert trial.refresh().workers == 2
    stack.containers["ray-worker", 1].kill()
    gate.open()
    assert sweep.wait(200).state == "completed"
    assert len(events(trial, "interrupted")) == 1
    wait_for(lambda: client.cluster()["slots"] == 1)
    assert outcome(trial) == local_outcome(mixed.train, trial)
    assert len([step for _, step in gate.notes("shard") if step == 0]) == 4

    def stored():
        keys = [item["Key"] for item in bucket.list_objects_v2(Bucket="bucket")["Contents"]]
        return [key for key in keys if trial.id in key and not key.endswith("/")]

    assert stored() == [f"runs/trials/{trial.id}/final.pt"]
    assert torch.load(trial.download(stack.folder), weights_only=True)["step"] == 100
    sweep.delete()
    assert stored() == []

    node = stack.containers["ray-worker", 0]
    wait_for(lambda: not descendants(node.pid, "ray::Worker"))  # it has been given back
    assert httpx.get("http://api:8470/healthz").status_code == 200


def use_gpus(stack):
    """Ray takes the nodes' word for their GPUs, so trials are placed, and then find none."""
    client = tuner.Client("http://api:8470", stack.services["api"]["environment"]["TUNER_TOKEN"])
    spec = {"entrypoint": "on_gpu.py:train", "method": "random", "run_cap": 2}
    halves = client.submit(spec | {"workers": {"gpus": 0.5}}, TRIALS)
    assert "cannot run until the cluster grows" in wait_for(lambda: halves.refresh().reason)
    for replica, model in enumerate(["T4", "A100"]):
        declared = ["--num-gpus=1", "--resources", json.dumps({f"accelerator_type:{model}": 1})]
        stack.up("ray-gpu-worker", replica, [*stack.services["ray-gpu-worker"]["command"], *declared])
    assert [trial.logs().splitlines()[0] for trial in halves.wait(200).trials()] == ["GPUs: '0'"] * 2
    two = client.submit(spec | {"workers": {"gpus": 1, "min": 2}}, TRIALS)
    wait_for(lambda: "on GPUs of one model" in (two.refresh().reason or ""))


def main(config, folder):
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="r") as ray_folder:
        stack = Stack(json.loads(config.read_text())["services"], folder, ray_folder)
        ThreadedMotoServer(f"{NETWORK}.1", 9000, verbose=False).start()
        keys = {"aws_access_key_id": "key", "aws_secret_access_key": "key", "region_name": "us-east-1"}
        bucket = boto3.client("s3", endpoint_url="http://s3:9000", **keys)
        bucket.create_bucket(Bucket="bucket")
        try:
            start(stack)
            use(stack, bucket)
            use_gpus(stack)
        finally:
            stack.down()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
