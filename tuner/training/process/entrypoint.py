"""Imports the user's function in a trial's process, runs it, and turns exceptions into errors."""

import importlib
import importlib.util
import os
import re
import sys
import traceback
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType

import torch

from tuner.errors import TrainingError
from tuner.runtime import generators
from tuner.runtime.cache import cached
from tuner.runtime.channel import Channel
from tuner.runtime.imports import import_paths, imported, shadowing
from tuner.runtime.imports.recording import Recorder
from tuner.runtime.launch import Job, Launch, Program
from tuner.runtime.protocol import UNKNOWN_GPU, Conditions, Ended, Outcome
from tuner.training.distributed.process_group import PeerLost
from tuner.training.distributed.rendezvous import NcclFailed
from tuner.training.process import runner, script
from tuner.training.reproducibility import environment, seeding
from tuner.training.worker.trial_worker import TrialWorker

_MAX_ERROR_LENGTH = 50_000
# Other errors at import may pass, such as that of a download.
_LASTING_IMPORT_ERRORS = (ImportError, SyntaxError, NameError, AttributeError, TrainingError)


def run(launch: Launch, channel: Channel) -> Ended:
    worker = TrialWorker(launch.job, channel)
    train = None
    try:
        if leader := launch.job.splitting:
            from tuner.training.splitting import follower_main

            import_paths.of(launch.program).add()
            with environment.applied(launch.job):
                return follower_main.run(launch.job, leader, channel)
        with cached.folder_set(launch.cache):
            imports = None if launch.command else Recorder(launch)
            train = _load(launch, imports)
            with environment.applied(launch.job):
                channel.send(Conditions(environment.describe(launch.job)))
                with imported.announced(channel.send):
                    return runner.run(train, worker, imports, is_elastic=launch.is_elastic)
    except NcclFailed as failed:
        return Ended(Outcome.FAILED, error=str(failed), could_not_connect=True)
    except PeerLost as lost:
        return Ended(Outcome.LOST, error=f"a worker lost contact with the others: {lost}")
    except BaseException as error:
        ended = Ended(Outcome.FAILED, worker.position.step or None, error=_describe(error))
        print(ended.error, file=sys.stderr)
        return replace(ended, fails_every_trial=train is None and isinstance(error, _LASTING_IMPORT_ERRORS))


def describe_for_script(program: Program) -> Conditions | Ended:
    """A GPU that our torch cannot use may still suit the script's own framework."""
    job = Job(0, 0, {}, 1, program.threads, program.device, deterministic=False)
    if job.device != "cpu" and not torch.cuda.is_available():
        return Conditions(environment.describe(replace(job, device="cpu")) | {"device": UNKNOWN_GPU})
    try:
        with environment.applied(job):
            return Conditions(environment.describe(job))
    except (TrainingError, RuntimeError) as error:
        return Ended(Outcome.FAILED, error=str(error))


def _load(launch: Launch, imports: Recorder | None) -> runner.TrainFunction:
    os.chdir(launch.code)
    source, _, name = launch.entrypoint.rpartition(":")
    paths = import_paths.of(launch.program)
    paths.add()
    shadowing.unload_shadowed(launch.program, paths)
    sys.argv = [source]
    seeding.seed_all(generators.IMPORT_LABEL)
    if imports is None:
        return partial(script.run, launch)
    with imports.users_code():
        module = _import_file(launch.code, source) if launch.entry_file else importlib.import_module(source)
    function: runner.TrainFunction | None = getattr(module, name, None)
    if function is None or not callable(function):
        own = [n for n, v in vars(module).items() if getattr(v, "__module__", None) == module.__name__]
        raise TrainingError(f"{source} has no function {name!r}. It defines: {', '.join(own) or 'nothing'}")
    return function


def _import_file(code: Path, source: str) -> ModuleType:
    """Unlike a script, the file is not `__main__`."""
    path, (top, *inner) = code / source, Path(source).with_suffix("").parts
    if top == "src" and len(inner) > 1 and re.search(rb"^\s*from \.", path.read_bytes(), re.MULTILINE):
        return importlib.import_module(".".join(inner))  # its relative imports need its package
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
    package = Path(__file__).parents[2]
    ours = (
        *(str(package / name) for name in ("training", "forking", "scripts", "reporting", "runtime")),
        str(Path(importlib.__file__).parent),
        "<frozen importlib",
    )
    while frames and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    if len(text) > _MAX_ERROR_LENGTH:
        half = _MAX_ERROR_LENGTH // 2
        text = f"{text[:half]}\n[...]\n{text[-half:]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
