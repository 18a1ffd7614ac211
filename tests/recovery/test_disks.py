"""A disk that fills up or turns read-only, and a bucket that goes away, while a sweep runs."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path

import boto3
import psutil
import pytest
from moto.server import ThreadedMotoServer

import mixed
from support import (
    TUNER,
    Gate,
    Service,
    events,
    first_trial,
    local_outcome,
    need_network_namespaces,
    outcome,
    wait_for,
)


def sleeps_for_seconds(pid):
    process = psutil.Process(pid)
    before = process.num_ctx_switches()
    time.sleep(3)
    return process.num_ctx_switches() == before


@pytest.mark.isolated
def test_trials_wait_while_the_storage_is_read_only_or_the_homes_disk_is_full(tmp_path):
    need_network_namespaces()
    home, program = tmp_path / "home", tmp_path / "tuner"
    home.mkdir()
    storage = home / "storage"
    mount = f"mount -t tmpfs -o size=30m home {home} && mkdir {storage} && mount --bind {storage} {storage}"
    with subprocess.Popen(
        ["unshare", "-rm", "sh", "-c", f"{mount} && echo && read x"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        assert holder.stdout.readline() == b"\n"
        enter = f"nsenter --preserve-credentials -U -m -t {holder.pid}"
        program.write_text(f'#!/bin/sh\nexec {enter} env TUNER_HOME={home} {TUNER} "$@"\n')
        program.chmod(0o700)
        with Service(Path(f"/proc/{holder.pid}/root{home}"), 2, program=program) as service:
            keys = {"parameters": {"copy": {"values": [0, 1, 2, 3]}}, "workers": {"max": 1}}
            sweep = service.submit("disturbed.py:saves_at_every_step", {"gate": str(tmp_path)}, **keys)
            gates = [Gate(tmp_path, number) for number in range(4)]
            for gate in gates[:2]:
                gate.step(2)

            leaders = [gate.notes("set-up")[0][0] for gate in gates[:2]]

            def remount(mode):
                """A disk's own state reaches every namespace. That of a mount does not reach the trials'."""
                change = f"mount -o remount,bind,{mode} {storage}"
                each = (
                    f"nsenter --preserve-credentials -U -m -t {pid} {change}"
                    for pid in [holder.pid, *leaders]
                )
                return not subprocess.run(" && ".join(each), shell=True).returncode

            wait_for(lambda: remount("ro"))
            for gate in gates[:2]:
                gate.release()
            wait_for(lambda: len(events(sweep, "waiting")) == 2)
            assert "is read-only" in wait_for(lambda: sweep.refresh().reason)
            assert remount("rw")
            wait_for(lambda: sweep.refresh().reason is None)

            with suppress(OSError), (service.home / "filler").open("wb", buffering=0) as filler:
                while True:
                    filler.write(bytes(4096))
            for gate in gates:
                gate.open()
            # Neither SQL nor the log can say so now, but a trial that waits for room sleeps between tries.
            wait_for(lambda: all(sleeps_for_seconds(pid) for pid in leaders))
            (service.home / "filler").unlink()

            trials = sweep.wait(200).trials()
            assert [outcome(trial) for trial in trials] == [
                local_outcome(mixed.train, trial) for trial in trials
            ]
            assert events(sweep, "interrupted", "failed") == []


@pytest.mark.isolated
def test_a_trial_waits_while_its_bucket_does_not_answer(tmp_path, monkeypatch):
    for name, value in {
        "ACCESS_KEY_ID": "key",
        "SECRET_ACCESS_KEY": "key",
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    port = server.get_host_and_port()[1]
    boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", region_name="us-east-1").create_bucket(
        Bucket="away"
    )
    storage = f"s3://away/x?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
    with Service(tmp_path, 1, TUNER_STORAGE=storage) as service:
        sweep = service.submit("disturbed.py:saves_at_every_step", {"gate": str(tmp_path / "gate")})
        trial, gate = first_trial(sweep), Gate(tmp_path / "gate")
        gate.step(2)
        server.stop()
        gate.open()
        assert "bucket cannot be written to" in wait_for(lambda: sweep.refresh().reason, timeout=200)
        (server := ThreadedMotoServer("127.0.0.1", port, verbose=False)).start()

        assert outcome(trial.wait(120)) == local_outcome(mixed.train, trial)
        assert [event["type"] for event in trial.events()] == ["started", "waiting", "completed"]
        assert trial.download(tmp_path, "note.txt").stat().st_size
    server.stop()
