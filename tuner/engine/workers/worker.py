"""A worker: a Ray actor that holds CPUs and GPUs, and starts one trial process at a time.

It also has the processes of the trials that were suspended on it. One of those may go on in the slot of
another worker of the node, while this one runs a later trial.
"""

import os
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil
import ray

from tuner.artifacts.backends import Backend
from tuner.artifacts.outages import Outage, attempt
from tuner.engine.cluster import fork_templates
from tuner.engine.messages import Actor
from tuner.engine.workers import gpu_memory, health, packages
from tuner.engine.workers.gpu_holder import visible_gpus
from tuner.engine.workers.memory_meter import MemoryMeter, Reading
from tuner.engine.workers.node import MAX_RECEIVERS
from tuner.engine.workers.staging import Staging
from tuner.forking.fork_client import ForkServer, TrialProcess
from tuner.resources import Resources
from tuner.runtime import protocol, termination, workdir
from tuner.runtime.launch import Launch
from tuner.runtime.protocol import Blocked, Command, Ended, Event, Exited, Forked, Kept, Outcome, Stored
from tuner.settings import for_users_code

# Calls in progress at once: of `receive`, and with `heartbeat` and the short ones.
CONCURRENCY = MAX_RECEIVERS + 6

# Events are sent in batches. A young trial is followed closely, and an older one within a second.
_MIN_BATCH_SECONDS, _MAX_BATCH_SECONDS = 0.25, 0.9
_ANSWERS_BATCH_SECONDS = 0.02  # an objective asks for many parameters in a row
_MAX_SILENT_SECONDS = 10.0
_MAX_IN_A_BATCH = 500
_OUTAGE_PAUSE_SECONDS = 1.0
_MAX_DYING_SECONDS = termination.GRACE_SECONDS + health.SILENT_SECONDS


def can_wait(event: Event) -> bool:
    """True if nothing depends on the event's reaching the coordinator at once."""
    routine = Forked | protocol.Progress | protocol.Output | protocol.Conditions | protocol.Communicated
    of_objective = protocol.Attributes | protocol.Implied
    of_imports = protocol.Imported | protocol.Packages
    return isinstance(event, routine | of_objective | of_imports | protocol.Reported | protocol.Summarized)


@dataclass
class _Running:
    process: TrialProcess
    launch: Launch  # with local paths
    is_alone: bool  # it is a leader that has never had followers
    forked_at: float = field(default_factory=time.monotonic)
    unpublished: list[Event] = field(default_factory=list)  # the first names a file to upload
    saved: set[str] = field(default_factory=set)  # the names from `trial.save` that are in the storage
    unsent: list[Stored] = field(default_factory=list)  # it was interrupted while these waited
    interrupted_at: float | None = None
    has_succeeded: bool = False
    gpu_share: float = 0.0  # the most of the GPU's memory that was seen in use
    exited: Exited | None = None  # a leader's, which is held back until its files are kept
    keeping: Future[Kept] | None = None
    stopped: list[psutil.Process] = field(default_factory=list)  # when it was last suspended

    def end(self) -> None:
        """Return once its processes are gone. If their runner was killed, nothing else would end them."""
        self.process.stop()
        for process in self.stopped:
            if process.is_running():
                health.kill_tree(process.pid)


class Worker:
    def __init__(
        self,
        size: Resources,
        environment: Mapping[str, str] | None,
        scratch: Path | None,
        backend: Backend,
        has_requirements: bool,
        gpu_holder: Actor | None,
    ) -> None:
        """`scratch` has the sockets of the node's fork templates, if those suit this worker."""
        self._host = ray.util.get_node_ip_address()
        if environment is None:
            environment = {k: v for k, v in for_users_code(os.environ).items() if not k.startswith("RAY_")}
        elif has_requirements:  # the programs of those packages lie beside this Python
            path = os.pathsep.join([str(Path(sys.executable).parent), environment.get("PATH", os.defpath)])
            environment = {**environment, "PATH": path, "VIRTUAL_ENV": sys.prefix}
        gpus: str = visible_gpus() if gpu_holder is None else ray.get(gpu_holder.gpu_id.remote())
        environment = {
            **fork_templates.interfaces_with(self._host),
            **environment,
            "CUDA_VISIBLE_DEVICES": gpus,
        }
        self._server = ForkServer(size.cpus, environment, scratch and fork_templates.address(scratch, gpus))
        self._staging = Staging(backend)
        self._meter = MemoryMeter()
        self._gpu = gpus if size.gpus == 1 else None
        self._keeper = ThreadPoolExecutor(1)
        self._stopped_processes = health.StoppedProcesses()
        self._starting, self._lock = threading.Lock(), threading.Lock()
        self._last_id = 0  # no process with this id or a lower one may start
        self._running: dict[int, _Running] = {}

    def await_warm(self) -> None:
        self._server.await_warm()

    def node_id(self) -> str:
        return str(ray.get_runtime_context().get_node_id())

    def heartbeat(self) -> str | None:
        """Returns after a few seconds, or with a reason as soon as this worker can no longer work."""
        if self._server.await_end(health.HEARTBEAT_SECONDS):
            self._server.await_warm()  # raises if it never started
            return self._stopped_processes.found or "a worker's fork server died"
        running = self._all()  # if a process cannot be killed, this waits, and the heartbeat goes silent
        suspended = {each.process.runner for each in running if each.process.is_suspended}
        self._stopped_processes.check(self._server.pid, bool(running), suspended)
        for each in running:
            self._read_gpu(each)
            since = each.interrupted_at
            if since and time.monotonic() - since > _MAX_DYING_SECONDS and each.process.is_alive():
                return "a trial's process could not be killed"
        return self._stopped_processes.found

    def start(self, process: int, launch: Launch) -> list[Event]:
        """Fork the process, and return its first events. If those are only `Blocked`, call this again."""
        self._server.await_warm()
        assert launch.job.folder is not None
        try:
            with self._starting:
                if process <= self._last_id:  # it was stopped before this call ran
                    return [Exited(None)]
                here = replace(launch, job=replace(launch.job, host=self._host))
                local = self._staging.prepare(here, [each.launch for each in self._all()])
            with self._lock:
                if process > self._last_id:
                    for earlier in self._on_the_server():
                        self._kill_process(earlier)
                    forked = attempt(lambda: self._server.fork(local), lambda: None)
                    running = _Running(forked, local, launch.job.leads, saved={*launch.saved_files})
                    self._running[process], self._last_id = running, process
        except Outage as outage:
            time.sleep(_OUTAGE_PAUSE_SECONDS)
            return [Blocked(str(outage))]
        except OSError as error:
            return [Exited(None, f"a worker could not fetch the trial's code or checkpoint: {error}")]
        return [Forked(), *self.receive(process, most_silent_seconds=0)]

    def send(self, process: int, command: Command) -> None:
        if running := self._find(process):
            running.is_alone &= not isinstance(command, protocol.Regroup)
            running.process.send(command)

    def runner(self, process: int) -> int:
        """The pid of the trial process's parent, or 0 if it has none yet."""
        running = self._running.get(process)  # without the lock, which is held while a process dies
        return running.process.runner if running else 0

    def read_memory(self, runners: Mapping[int, int], setting: int | None) -> Reading:
        return self._meter.read(runners, setting)

    def is_alive(self, process: int) -> bool:
        return bool((running := self._find(process)) and running.process.is_alive())

    def receive(self, process: int, most_silent_seconds: float = _MAX_SILENT_SECONDS) -> list[Event]:
        """The next batch of events. If the last is `Exited`, the process is gone and needs no `stop`."""
        if (running := self._find(process)) is None:
            return [Exited(None)]
        if running.keeping:
            return self._await_files(process, running, most_silent_seconds)
        if running.unpublished:
            time.sleep(_OUTAGE_PAUSE_SECONDS)
            events = self._publish(running, running.unpublished)
            events = events if running.unpublished else [Blocked(None), *events]
        else:
            events = self._publish(running, _next_batch(running, most_silent_seconds))
        events = [self._with_real_cause(packages.resolved(event)) for event in events]
        events = [self._with_gpu_share(event, running) for event in events]
        if protocol.Suspended() in events:
            running.stopped = health.tree(running.process.runner, recursive=True)[1:]
        outcomes = {event.outcome for event in events if isinstance(event, Ended)}
        running.has_succeeded |= bool(outcomes & {Outcome.COMPLETED, Outcome.PRUNED})
        if running.is_alone and outcomes:
            events.append(Exited(None))
        for index, event in enumerate(events):
            if isinstance(event, Exited):
                return [*events[:index], *self._finish(process, running, event)]
        return events

    def interrupt(self, process: int) -> None:
        """Have a leader ended. `receive` then gives its last output, its files and its exit."""
        with self._lock:
            if (running := self._running.get(process)) and not running.interrupted_at:
                running.interrupted_at = time.monotonic()
                running.process.interrupt()

    def stop(self, process: int) -> None:
        """Return once the process is gone and can no longer start."""
        with self._lock:
            running, self._last_id = self._running.get(process), max(process, self._last_id)
            if running:
                self._kill_process(process)
        wait([running.keeping] if running and running.keeping else [])

    def end_sweep(self, code: Path) -> None:
        """Free the template and the cached results of the sweep whose code has this key in the storage."""
        local = self._staging.end_sweep(code)
        with self._lock:
            if not self._on_the_server():  # another sweep's trial has replaced the template
                self._server.release(local)

    def end_template(self) -> None:
        """Free the memory of the imports that were made for a sweep, unless a trial is using them."""
        with self._lock:
            if not self._on_the_server():
                self._server.release_all()

    def close(self) -> None:
        if not self._server.await_end(0):  # if it is stopped, it would not notice this actor's end
            health.kill_tree(self._server.pid)
        self._staging.close()

    def _finish(self, process: int, running: _Running, exited: Exited) -> list[Event]:
        if not running.launch.job.leads:
            self.stop(process)
            return [exited]
        with self._lock:
            if process not in self._running:
                return [exited]
            running.end()
            arguments = running.launch, running.saved, running.unsent, not running.has_succeeded
            running.exited, running.keeping = exited, self._keeper.submit(self._staging.keep, *arguments)
        return self._await_files(process, running, _MIN_BATCH_SECONDS)

    def _await_files(self, process: int, running: _Running, seconds: float) -> list[Event]:
        """Storing them may take long, which must not delay the trial's `Ended`, and so count as its time."""
        assert running.keeping is not None
        assert running.exited is not None
        if not wait([running.keeping], seconds).done:
            return []
        self.stop(process)
        return [running.keeping.result(), running.exited]

    def _publish(self, running: _Running, events: list[Event]) -> list[Event]:
        """Upload the files that the events name. Returns the events that the coordinator may now know of."""
        running.unpublished = []
        for index, event in enumerate(events):
            try:
                self._staging.publish(running.launch, event)
                running.saved.update([event.name] if isinstance(event, Stored) else [])
            except Outage as outage:
                if running.interrupted_at:  # a cancel does not wait for the storage
                    running.unsent = [each for each in events[index:] if isinstance(each, Stored)]
                    return [*events[:index], Exited(None)]
                running.unpublished = events[index:]
                return [*events[:index], Blocked(str(outage))]
            except OSError as error:
                running.unsent = [each for each in events[index:] if isinstance(each, Stored)]
                return [*events[:index], Exited(None, f"a file could not be put in the storage: {error}")]
        return events

    def _with_real_cause(self, event: Event) -> Event:
        """Users' code runs in a folder of the storage, so an outage can make it fail in any way."""
        failed = isinstance(event, Exited) or (isinstance(event, Ended) and event.outcome is Outcome.FAILED)
        if failed and self._stopped_processes.found:
            return Exited(None, self._stopped_processes.found)
        if failed and (reason := self._staging.diagnose_local()):
            return Exited(None, f"its code failed while {reason}", excused=True)
        return event

    def _read_gpu(self, running: _Running) -> None:
        if self._gpu:
            running.gpu_share = max(running.gpu_share, gpu_memory.share_in_use(self._gpu))

    def _with_gpu_share(self, event: Event, running: _Running) -> Event:
        """A shorter trial may have ended between two heartbeats, and one that failed, before its peak."""
        has_succeeded = isinstance(event, Ended) and event.outcome in (Outcome.COMPLETED, Outcome.PRUNED)
        if not has_succeeded or time.monotonic() - running.forked_at < 2 * health.HEARTBEAT_SECONDS:
            return event
        assert isinstance(event, Ended)
        self._read_gpu(running)
        return replace(event, gpu_share=running.gpu_share or None)

    def _find(self, process: int) -> _Running | None:
        with self._lock:
            return self._running.get(process)

    def _all(self) -> list[_Running]:
        with self._lock:
            return list(self._running.values())

    def _on_the_server(self) -> list[int]:
        """The process that keeps the fork server from starting another, if there is one."""
        return [process for process, each in self._running.items() if not each.process.was_suspended]

    def _kill_process(self, process: int) -> None:
        running = self._running.pop(process)
        running.end()
        if not running.launch.job.leads:
            workdir.remove_followers_folder(running.launch, running.launch.job.process)


def _next_batch(running: _Running, most_silent_seconds: float) -> list[Event]:
    """Collect events for a moment, so that a trial which reports at every step costs few calls."""
    began = time.monotonic()
    seconds = min(max(_MIN_BATCH_SECONDS, (began - running.forked_at) / 4), _MAX_BATCH_SECONDS)
    events: list[Event] = []
    while len(events) < _MAX_IN_A_BATCH:
        if urgent := [event for event in events if not can_wait(event)]:
            if not all(isinstance(event, protocol.Suggested) for event in urgent):
                break
            seconds = min(seconds, time.monotonic() - began + _ANSWERS_BATCH_SECONDS)
        left = began + seconds - time.monotonic()
        if left <= 0 and (events or left <= -most_silent_seconds):
            break
        events += running.process.receive(left if left > 0 else seconds)
    return events
