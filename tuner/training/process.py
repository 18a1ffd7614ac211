"""The life of one forked process: import the user's function, run it, and say how it ended."""

import atexit
import faulthandler
import importlib
import importlib.util
import multiprocessing
import os
import sys
import traceback
from contextlib import suppress
from functools import partial
from mmap import mmap
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType

from tuner.errors import TrainingError
from tuner.training import conditions, running, scripts, seeding
from tuner.training.group import PeerLost
from tuner.training.link import STEP_COUNTER, PipeLink
from tuner.training.member import Member
from tuner.training.protocol import Conditions, Ended, Launch, Outcome

_MAX_ERROR_LENGTH = 50_000


def serve(control: int, output: int, counter: int) -> None:
    for stream in (1, 2):
        os.dup2(output, stream)
    os.close(output)
    faulthandler.enable()
    connection = Connection(control)
    launch: Launch = connection.recv()
    assert launch.job.folder is not None
    link = PipeLink(connection, mmap(counter, STEP_COUNTER.size), launch.job.folder)
    # Loader processes leave sockets in multiprocessing's temporary folder when they are killed.
    multiprocessing.current_process()._config["tempdir"] = str(launch.scratch)  # type: ignore[attr-defined]
    member = Member(launch.job, link)
    pid = os.getpid()
    try:
        train = _load(launch)
        with conditions.applied(launch.job):
            link.tell(Conditions(conditions.describe(launch.job)))
            ended = running.run(train, member)
    except PeerLost as lost:
        ended = Ended(Outcome.LOST, error=f"a worker lost contact with the others: {lost}")
    except scripts.ScriptFailed as failure:
        ended = Ended(Outcome.FAILED, error=str(failure))
    except BaseException as error:
        ended = Ended(Outcome.FAILED, member.position.step or None, error=_describe(error))
        print(ended.error, file=sys.stderr)
    if os.getpid() != pid:  # the user's code forked, and the copy came back here
        return
    atexit._run_exitfuncs()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    link.tell(ended)
    # Stay until killed: closing sockets now could cut off a peer that is still reading.
    with suppress(EOFError):
        while True:
            connection.recv()


def _load(launch: Launch) -> running.TrainFunction:
    os.chdir(launch.code)
    if launch.command:
        return partial(scripts.run, launch)
    source, _, name = launch.entrypoint.rpartition(":")
    sys.path.insert(0, str(launch.code))
    sys.argv = [source]
    # What a module draws as it is imported is then the same in every worker, and in every trial.
    seeding.seed_all("import")
    module = _import_file(launch.code / source) if launch.entry_file else importlib.import_module(source)
    function: running.TrainFunction | None = getattr(module, name, None)
    if function is None or not callable(function):
        own = [n for n, v in vars(module).items() if getattr(v, "__module__", None) == module.__name__]
        raise TrainingError(f"{source} has no function {name!r}. It defines: {', '.join(own) or 'nothing'}")
    return function


def _import_file(path: Path) -> ModuleType:
    """As Python runs a script, its neighbours come first on the path. But it is not `__main__`."""
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"sweep_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _describe(error: BaseException) -> str:
    """The traceback, from the first frame that is the user's."""
    frames = error.__traceback__
    ours = (str(Path(__file__).parent), str(Path(importlib.__file__).parent), "<frozen importlib")
    while frames and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    if len(text) > _MAX_ERROR_LENGTH:
        half = _MAX_ERROR_LENGTH // 2
        text = f"{text[:half]}\n[...]\n{text[-half:]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
