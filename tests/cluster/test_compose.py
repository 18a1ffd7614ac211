"""docker-compose.yml, read by Compose itself. No Docker engine is needed, and no image is built."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import postgres
from support import ROOT, TRIALS, need

SECRETS = {name: f"secret-{name.lower()}" for name in ("TUNER_TOKEN", "RAY_AUTH_TOKEN", "POSTGRES_PASSWORD")}
ISOLATED = ["unshare", "--map-root-user", "--net", "--mount"]


def works(*command):
    return shutil.which(command[0]) and subprocess.run(command, capture_output=True).returncode == 0


def configured(*options, **settings):
    compose = next(
        (each for each in (["docker", "compose"], ["docker-compose"]) if works(*each, "version")), None
    )
    need(compose, "Docker Compose")
    arguments = [
        *compose,
        *options,
        "--file",
        ROOT / "docker-compose.yml",
        "--env-file",
        os.devnull,
        "config",
        "--format",
        "json",
    ]
    kept = {name: os.environ[name] for name in ("PATH", "HOME")}
    return subprocess.run(arguments, env=kept | settings, capture_output=True, text=True)


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    done = configured(**{name: value for name, value in SECRETS.items() if name != missing})
    assert (done.returncode != 0, missing in done.stderr) == (True, True)


def test_only_the_api_is_published_and_workers_get_neither_its_token_nor_the_database():
    services = json.loads(configured(**SECRETS).stdout)["services"]
    published = {
        name: [port["host_ip"] for port in each["ports"]]
        for name, each in services.items()
        if "ports" in each
    }
    assert published == {"api": ["127.0.0.1"]}
    assert all(each["healthcheck"]["test"] for each in services.values())
    worker = services["ray-worker"]
    assert set(SECRETS.values()) & set(worker["environment"].values()) == {SECRETS["RAY_AUTH_TOKEN"]}
    assert worker["environment"]["RAY_AUTH_MODE"] == "token"
    assert not worker["networks"].keys() & services["postgres"]["networks"].keys()
    assert "\nUSER tuner\n" in (ROOT / "Dockerfile").read_text()


def test_the_gpu_profile_adds_one_worker_with_all_gpus_and_no_more_access_than_the_others():
    assert "nvidia" not in (default := configured(**SECRETS).stdout)
    services = json.loads(configured("--profile", "gpu", GPU_WORKER_SLOTS="12", **SECRETS).stdout)["services"]
    assert services.keys() - json.loads(default)["services"].keys() == {"ray-gpu-worker"}
    worker, plain = services["ray-gpu-worker"], services["ray-worker"]
    (devices,) = worker["deploy"]["resources"]["reservations"]["devices"]
    assert (devices["driver"], devices["count"]) == ("nvidia", -1)
    assert {"gpu", "compute", "utility"} == set(devices["capabilities"])
    assert (worker["deploy"].get("replicas", 1), "--num-cpus=12" in worker["command"]) == (1, True)
    assert (int(worker["shm_size"]), worker["ulimits"]) == (8 * 2**30, {"memlock": -1})
    for key in ("image", "environment", "networks", "volumes", "healthcheck"):
        assert worker[key] == plain[key]
    assert "ports" not in worker
    assert "ray-gpu-worker" in services["engine"]["depends_on"]


@pytest.mark.isolated
@pytest.mark.timeout(600)
def test_a_trial_spans_two_nodes_on_postgresql_and_s3_and_survives_losing_one(tmp_path):
    need(works(*ISOLATED, "ip", "link", "add", "br0", "type", "bridge"), "network namespaces and iproute2")
    need(postgres.programs(), "PostgreSQL")
    bucket = {"TUNER_STORAGE": "s3://bucket/runs?endpoint_override=s3:9000&scheme=http&region=us-east-1"}
    bucket |= {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "key"}
    (tmp_path / "config.json").write_text(
        configured("--profile", "gpu", WORKER_SLOTS="1", GPU_WORKER_SLOTS="3", **SECRETS, **bucket).stdout
    )
    script = [*ISOLATED, sys.executable, ROOT / "tests/cluster/stack.py", tmp_path / "config.json", tmp_path]
    path = os.pathsep.join(map(str, [ROOT / "tests", TRIALS, ROOT / "benchmarks"]))
    direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    done = subprocess.run(script, env=direct | {"PYTHONPATH": path}, capture_output=True, text=True)
    logs = {path.name: path.read_text() for path in sorted(tmp_path.glob("*.log"))}
    assert done.returncode == 0, "\n".join(
        [*(f"{n}:\n{text[-1200:]}" for n, text in logs.items()), done.stderr[-3000:]]
    )
    assert [name for name, text in logs.items() if any(secret in text for secret in SECRETS.values())] == []
