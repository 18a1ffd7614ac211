"""Runs a user's folder on real worker processes, with no service."""

import itertools
import os
import shlex
import subprocess
import sys
import textwrap
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest import mock

from support import need
from tuner.client.submission import Submission
from tuner.runtime.launch import Job
from tuner.training.verify import verification
from tuner.training.verify.local_cluster import LocalCluster, fork_servers
from tuner.workspace import unpacking


@contextmanager
def three_workers():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    quiet = {"WANDB_ERROR_REPORTING": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}
    with fork_servers([environment | quiet] * 3) as servers:
        yield LocalCluster(servers)


PRELOADING = """
import contextlib, pathlib, sys
from tuner.forking import variables
from tuner.runtime import collector
from tuner.runtime.imports import preloading
from tuner.runtime.launch import Program
from tuner.training.process import fork_main

fork_main.import_torch()
file = pathlib.Path(sys.argv.pop(1))
variables.apply(program := Program(file.parent, file.name, file.name, True, True, "cpu", 1, is_elastic=True))
with collector.paused(), contextlib.suppress(preloading.Unsafe):  # the oldest versions lack some
    preloading.preload(program, None, lambda _: None)
preloading.note_temporary_folders()
preloading.python_draws.clear()
del sys.argv[1:-1]
fork_main.main()
"""


@contextmanager
def workers_that_have_imported(file, folder):
    """Three workers that have made this file's imports once, as each would otherwise do for each upload."""
    (python := folder / "python").write_text(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, "-Pc", PRELOADING, str(file)])} "$@"\n'
    )
    python.chmod(0o755)
    with ExitStack() as stack:
        with mock.patch.object(sys, "executable", str(python)):
            cluster = stack.enter_context(three_workers())
        yield cluster


@contextmanager
def workers_of_a_user(folder, has_namespaces):
    """Two workers that are not root. Without namespaces, the kernel refuses them as it does in Docker."""
    limit = "true" if has_namespaces else "echo 0 > /proc/sys/user/max_user_namespaces"
    without_privileges = f'setpriv --ambient-caps=-all --inh-caps=-all {sys.executable} "$@"'
    (python := folder / "python").write_text(
        "#!/bin/sh\nexec unshare --map-user=1000 --map-group=1000 --keep-caps "
        f"sh -ec '{limit}; exec {without_privileges}' sh \"$@\"\n"
    )
    python.chmod(0o755)
    need(subprocess.run([python, "-c", ""]).returncode == 0, "user namespaces")
    with ExitStack() as stack:
        with mock.patch.object(sys, "executable", str(python)):
            servers = stack.enter_context(fork_servers([os.environ] * 2))
        yield LocalCluster(servers)


class Project:
    """A user's folder. Its trials run on real worker processes, from an upload, with no service."""

    def __init__(self, cluster, tmp_path, preloads_followers=False):
        """With `preloads_followers`, the other workers are as if they had run trials of the same sweep.

        Otherwise each follower of split calls imports its model's libraries, which can take seconds.
        """
        self._preloads_followers = preloads_followers
        self.folder, self.storage = tmp_path / "work/project", tmp_path / "storage"
        self.folder.mkdir(parents=True)
        self._cluster, self._ids = cluster, itertools.count()

    def write(self, files):
        for name, content in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return self

    def submit(self, file=None, *, is_local=True, **keys):
        entry = {} if "entrypoint" in keys else {"program": "train.py"}
        keys |= {"metric": {"name": keys["metric"]}} if isinstance(keys.get("metric"), str) else {}
        sweep = self.folder / file if file else {"method": "grid"} | entry | keys
        submission = Submission.prepare(sweep, None if file else self.folder, None, is_local=lambda: is_local)
        self.spec, self.top = submission.spec, self.storage / f"sweeps/{next(self._ids)}"
        if not is_local:
            self.spec.origin.machine = "another"
        launch = self.spec.launch(Job(0, 0, {}, 1), self.top)
        code = unpacking.code_folder(self.top, launch.origin, launch.has_own_folder)
        (packed := self.folder.parent.with_name("code.zip")).write_bytes(submission.archive)
        unpacking.prepare(packed, self.top, code, self.spec.entry_file, launch.origin)
        self._launch = replace(launch, code=code, secrets=submission.secrets)
        return self

    def run(self, params=None, changes=None, workers=1, crashes=0, shards=None, name=None, seed=0, **options):
        spec, folder = self.spec, self.storage / "trials" / (name or f"t{next(self._ids)}")
        metric, pattern = (spec.metric.name, spec.metric.pattern) if spec.metric else (None, None)
        job = Job(
            0,
            seed,
            params or {},
            shards or spec.shards,
            metric=metric,
            pattern=pattern,
            folder=folder,
            **options,
        )
        run = self._cluster.run(self._launch_of(job), changes or {}, workers, crashes)
        run.folder = folder
        run.metrics, run.error = [report.metrics for report in run.reports], run.ended.error
        files = (path for path in (folder / "files").rglob("*") if path.is_file())
        run.kept = {str(path.relative_to(folder / "files")): path.read_bytes() for path in files}
        return run

    def verify(self, params, steps):
        job = Job(0, 0, params, self.spec.shards, folder=self.storage / f"verify{next(self._ids)}")
        return verification.verify(self._cluster, self._launch_of(job), steps)

    def _launch_of(self, job):
        launch = replace(self._launch, job=job)
        for server in self._cluster._servers if self._preloads_followers else ():
            server._latest = launch.program
        return launch

    @contextmanager
    def moved_to(self, storage):
        """Each node has a bucket's files at a path of its own."""
        launch, before = self._launch, self.storage
        self._launch = replace(launch, code=storage / launch.code.relative_to(before))
        self.storage = before.rename(storage)
        try:
            yield
        finally:
            self._launch, self.storage = launch, storage.rename(before)

    def script(self, text, params=None, **keys):
        return self.write({"train.py": text}).submit(**keys).run(params)

    def function(self, text, params=None, changes=None, **keys):
        return self.write({"train.py": text}).submit(entrypoint="train.py:train", **keys).run(params, changes)
