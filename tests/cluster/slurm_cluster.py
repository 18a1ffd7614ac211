"""Debian's SLURM on a login node and two compute nodes, each in namespaces of its own, with no way out."""

import os
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil

from support import TUNER, wait_for

HOSTS = {"login": "10.78.0.1", "n1": "10.78.0.11", "n2": "10.78.0.12"}
CONFIGURATION = """
ClusterName=tests
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=60
KillWait=90
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=n[1-2] CPUs=4 RealMemory=64000 Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm(ExitStack):
    """Each host has its own /run, which is the jobs' TMPDIR. Each node declares one GPU, and has none."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.hosts = folder, {}
        kept = {name: os.environ[name] for name in ("PYTHONPATH", "HOME") if name in os.environ}
        path = f"{Path(TUNER).parent}:{os.environ['PATH']}:/usr/sbin"
        self.environment = kept | {"PATH": path, "SLURM_CONF": str(folder / "slurm.conf"), "TMPDIR": "/run"}

    def start(self):
        files = {
            "slurm.conf": CONFIGURATION.format(folder=self.folder),
            "gres.conf": "Name=gpu File=/dev/zero\n",
            "cgroup.conf": "CgroupPlugin=cgroup/v1\n",
            "hosts": "127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in HOSTS.items()),
            "munge.key": os.urandom(64).hex(),
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
        munge = "munged -F -f --key-file munge.key --socket $PWD/munge.socket --pid-file pid --seed-file seed"
        self._boot("login", f"{munge} & until [ -S munge.socket ]; do sleep 0.1; done; slurmctld -D -c")
        for name in ("n1", "n2"):
            self._boot(name, "slurmd -D")
        wait_for(lambda: self.run("sinfo", "-h", "-o", "%D %t", check=False).stdout == "2 idle\n")

    def run(self, *command, host="login", cwd="/", check=True, **variables):
        enter = ["nsenter", f"--target={self.hosts[host].pid}", "--net", "--uts", "--mount", "--pid"]
        inside = [*enter, "env", f"--chdir={cwd}", *map(str, command)]
        done = subprocess.run(inside, env=self.environment | variables, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    def about(self, job, field):
        return self.run("squeue", "-h", "-t", "all", "-j", job, "-O", f"{field}:40").stdout.strip()

    def _boot(self, name, daemon):
        """Killing the first process of a host ends all its processes."""
        address = f"{HOSTS[name]}/24"
        network = f"ip link add eth0 type bridge && ip addr add {address} dev eth0 && ip link set eth0 up"
        if name != "login":
            network = f"read go && ip addr add {address} dev eth0 && ip link set eth0 up"
        script = (
            f"hostname {name} && mount --bind hosts /etc/hosts && mount -t tmpfs none /run && "
            f"ip link set lo up && {network} && touch {name}.up && ({daemon}); exit"
        )
        isolated = ["unshare", "--net", "--uts", "--mount", "--pid", "--kill-child", "--mount-proc"]
        with (self.folder / f"{name}.log").open("w") as log:
            outer = psutil.Popen(
                [*isolated, "bash", "-c", script],
                env=self.environment,
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        self.callback(outer.communicate)
        self.callback(outer.kill)
        (self.hosts[name],) = wait_for(outer.children)
        if name != "login":
            link = f"ip link add {name} type veth peer name eth0 netns {self.hosts[name].pid}"
            command = f"{link} && ip link set {name} master eth0 up"
            subprocess.run(
                shlex.split(f"nsenter --target={self.hosts['login'].pid} --net sh -c '{command}'"),
                env=self.environment,
                check=True,
            )
            outer.stdin.write(b"\n")
            outer.stdin.flush()
        wait_for((self.folder / f"{name}.up").exists)
