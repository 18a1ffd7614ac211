"""Opens a service's database and storage, keeps its processes going, and stops them."""

import os
import shutil
import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from sqlalchemy import select

from tuner.artifacts import private
from tuner.artifacts.layout import Storage
from tuner.db.database import Database, is_outage
from tuner.db.tables import SweepRow, TrialRow
from tuner.errors import ServiceError
from tuner.runtime import processes
from tuner.service import file_modes
from tuner.service.children import Api, Child, Engine
from tuner.service.idling import Idling
from tuner.settings import Settings

_LOG_BYTES_KEPT = 20 * 2**20
_MAX_FAILED_STARTS = 5
_CHECK_LOG_SIZE_SECONDS = 60


@dataclass
class Service:
    url: str | None
    children: list[Child]
    log_file: Path | None
    _log_start: int = 0
    idling: Idling | None = None
    _failed_starts: Counter[Child] = field(default_factory=Counter)
    _restarted: set[Child] = field(default_factory=set)
    _log_checked_at: float = 0.0

    def kill(self) -> None:
        """Kill the API and the engine, without waiting for checkpoints."""
        for child in self.children:
            if child.process:
                child.process.kill()

    def check(self) -> list[str]:
        """Start again whatever has died, and return its names. Raises if a process keeps failing to start."""
        processes.reap_orphans(own=self._pids)
        if self.log_file and time.monotonic() - self._log_checked_at > _CHECK_LOG_SIZE_SECONDS:
            self._log_checked_at, self._log_start = time.monotonic(), _trim(self.log_file, self._log_start)
        if self.idling:
            self.idling.check()
        dead = [child for child in self.children if child.process and child.process.poll() is not None]
        return [child.name for child in dead if self._restart(child)]

    def stop_engine(self, engine: Engine) -> None:
        """For an idle one, which has nothing to save."""
        assert engine.process is not None
        engine.process.kill()
        engine.process.wait()
        engine.process = None
        processes.kill_orphans(own=self._pids)
        engine.remove_scratch()

    @property
    def _pids(self) -> set[int]:
        return {child.process.pid for child in self.children if child.process}

    def _restart(self, child: Child) -> bool:
        assert child.process is not None
        processes.kill_orphans(own=self._pids)
        try:
            failed = child.process.returncode > 0 and not child.had_started()
            if failed and (child not in self._restarted or self._failed_starts[child] >= _MAX_FAILED_STARTS):
                raise ServiceError(self._describe_failed_start(child.name, child.process.returncode))
            child.start()
        except Exception as error:
            if is_outage(error):
                return False
            raise
        self._failed_starts[child] = self._failed_starts[child] + 1 if failed else 0
        self._restarted.add(child)
        return True

    def _describe_failed_start(self, name: str, code: int) -> str:
        summary = f"the {name} could not start (exit code {code})"
        if self.log_file is None:
            return summary
        with self.log_file.open("rb") as log:
            log.seek(self._log_start)
            last_lines = log.read().decode(errors="replace").splitlines()[-15:]
        return "\n".join([f"{summary}; see {self.log_file}", *last_lines])


@contextmanager
def running_service(
    settings: Settings,
    engine: Engine | None,
    listener: socket.socket | None,
    log: IO[bytes] | None,
    log_start: int,
) -> Iterator[Service]:
    """With a `listener`, it has an API."""
    with ExitStack() as stack:
        database = Database(settings.database)
        stack.callback(database.close)
        file_modes.restrict_home(settings, database)
        database.migrate()
        Storage(settings.storage_root).check(holds_files=storage_should_hold_files(settings, database))
        file_modes.restrict_storage(settings)
        service = Service(
            _url(listener) if listener else None, [], settings.log_file if log else None, log_start
        )
        if engine:
            engine.database = database
            service.children.append(engine)
            if not settings.ray_address:
                stop = partial(service.stop_engine, engine)
                service.idling = Idling(database, settings.max_idle_seconds, stop, engine.start)
                stack.callback(service.idling.close)
        stack.callback(processes.kill_descendants)
        if listener:
            settings.service_token()
            service.children.append(Api(settings, log, listener))
        for child in reversed(service.children):  # the API answers until the engine has stopped
            stack.callback(child.stop)
        for child in service.children:
            child.start()
        if service.url:
            private.make_file(settings.url_file)
            settings.url_file.write_text(service.url + "\n")
            stack.callback(settings.url_file.unlink, missing_ok=True)
        yield service


def storage_should_hold_files(settings: Settings, database: Database) -> bool:
    if not settings.storage and not os.path.lexists(settings.storage_root):
        return False  # the home's own storage folder was deleted. An unmounted disk would have left it there
    with_code = select(SweepRow.id).where(SweepRow.code.is_not(None))
    with_checkpoint = select(TrialRow.id).where(TrialRow.checkpoint > "")
    with database.reading() as session:
        return any(session.scalar(query.limit(1)) for query in (with_code, with_checkpoint))


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _trim(path: Path, position: int) -> int:
    """Rotate the log if it is long, by copying and truncating it. Returns the new value of `position`."""
    with suppress(OSError):
        if path.stat().st_size > _LOG_BYTES_KEPT:
            private.make_file(older := path.with_suffix(".log.1"))
            shutil.copyfile(path, older)
            os.truncate(path, 0)
            return 0
    return position
