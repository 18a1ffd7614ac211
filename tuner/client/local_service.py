"""Gives `tuner run` a service on TUNER_HOME: the one that runs there, or a temporary one."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec

from tuner import errors, home_holder, home_lock, slurm
from tuner.artifacts import private
from tuner.client.client import Client
from tuner.client.transport import Transport
from tuner.errors import InputError, ServiceError, SpecError, UnreachableError
from tuner.resources import Resources
from tuner.runtime import cgroups, stop_signals
from tuner.settings import HIDDEN_VARIABLE, Settings
from tuner.spec.sweep import SweepSpec

_POLL_SECONDS = 0.05


def slots_for(settings: Settings, slots: int | None, gpus: int | None = None) -> int:
    if slots is not None and (not isinstance(slots, int) or slots < 1):
        raise InputError(f"slots must be a whole number, 1 or more, not {slots!r}")
    if settings.ray_address and (slots or gpus is not None):
        raise InputError(
            "with TUNER_RAY_ADDRESS, the cluster's nodes give the slots and GPUs: remove --slots and --gpus"
        )
    if (job := slurm.Job.current()) and job.has_other_nodes and (slots or gpus is not None):
        raise InputError(
            "in a job on several nodes, SLURM gives the slots and GPUs: remove --slots and --gpus"
        )
    if job and job.step_tasks > 1:
        raise InputError(
            f"`srun` has started this command {job.step_tasks} times. Run it once, without `srun`: "
            "it uses all the job's nodes by itself"
        )
    return slots or (cgroups.usable_cpus() if sys.platform == "linux" else 1)


def check_installation() -> None:
    if sys.platform != "linux":
        raise ServiceError("the service runs on Linux only. Set TUNER_URL to use a remote service")
    if missing := [name for name in ("ray", "torch", "fastapi", "sqlalchemy") if not find_spec(name)]:
        raise ServiceError(
            f"a service needs {', '.join(missing)}: install elastic-tuner with its [server] extra"
        )


class LocalService:
    def __init__(self, settings: Settings, slots: int) -> None:
        self._settings, self._slots = settings, slots
        self._process: subprocess.Popen[str] | None = None
        self._secrets: list[str] = []  # the names, which other sweeps' trials must not inherit

    @property
    def is_ours(self) -> bool:
        """False if this run has joined a service that was running."""
        return self._process is not None

    @contextmanager
    def used(self, spec: SweepSpec | None) -> Iterator[None]:
        """A temporary service lasts until all runs have left this block. The last waits for it to stop."""
        check_installation()
        home = self._settings.home
        if spec and not self._settings.ray_address:
            nodes = [Resources(slots) for slots in slurm.slots_of_nodes(self._slots)]
            shortage = spec.workers.capacity_error(nodes, gpus_known=False)
            if shortage and not home_lock.has_service(home):
                raise SpecError([shortage])
        self._secrets = (spec and spec.secrets) or []
        self._settings.make_home()
        try:
            with home_lock.for_run(home):
                self._start_if_none_runs()
                yield
        except UnreachableError:
            self.check()  # raises a more specific error if the service has died
            raise
        finally:
            self._await_stop()

    def client(self) -> Client:
        """Wait until the service is ready for sweeps."""
        settings = self._settings
        while True:
            self._start_if_none_runs()  # one that this run was to join may have stopped
            self.check()
            if url := settings.stored_url():  # a killed service's URL is removed before the next takes it
                home_holder.check_may_join(settings.home)
                # The timeout is short because a dead service is only detected between two requests.
                with suppress(ServiceError), Client(url, settings.token, timeout=2, retries=0) as probe:
                    if probe.cluster()["ready"]:
                        return Client(url, settings.token)
            time.sleep(2 * _POLL_SECONDS)

    def reader(self) -> Transport:
        """Reaches the home's results later, whether or not a service then runs there."""
        settings = replace(self._settings, url=None)
        return Transport(None, None, settings, timeout=60, retries=4, stays_at_home=True)

    def check(self) -> None:
        """Raise if the service has ended."""
        process, home = self._process, self._settings.home
        if (process and process.poll() is None) or home_lock.has_service(home):
            return
        kind, _, message = (process.communicate()[0] if process else "").strip().partition("\n")
        ended = f"the service on {home} has stopped: see {self._settings.log_file}"
        raise (errors.InputError if kind == "InputError" else ServiceError)(message or ended)

    def _start_if_none_runs(self) -> None:
        if self._process or home_lock.has_service(self._settings.home):
            return
        self._settings.url_file.unlink(missing_ok=True)
        private.make_file(self._settings.log_file)
        with self._settings.log_file.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tuner.service.temporary", str(self._slots)],
                env=os.environ
                | {"TUNER_HOME": str(self._settings.home), HIDDEN_VARIABLE: " ".join(self._secrets)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,  # the terminal's Ctrl-C is for this run alone
                preexec_fn=stop_signals.block_in_job if slurm.Job.current() else None,
            )

    def _await_stop(self) -> None:
        home, process = self._settings.home, self._process
        while home_lock.has_temporary_service(home) or (process and process.poll() is None):
            if home_lock.has_runs(home):
                return
            try:
                time.sleep(_POLL_SECONDS)
            except KeyboardInterrupt:
                if process:
                    process.send_signal(stop_signals.for_children())  # it then kills its trials
        if process and process.stdout:
            process.stdout.close()
