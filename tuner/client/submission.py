"""Validates a sweep, packs its code and reads its secrets, before anything is sent."""

import io
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tuner import machine, slurm
from tuner.artifacts import archive
from tuner.client import git
from tuner.errors import Mistake, SpecError
from tuner.settings import Settings
from tuner.spec import entry_check, loading
from tuner.spec.surroundings import Origin
from tuner.spec.sweep import SweepSpec

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Submission:
    spec: SweepSpec
    warnings: list[str]
    archive: bytes | None
    secrets: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def prepare(
        cls,
        sweep: StrPath | Mapping[str, Any],
        code: StrPath | None,
        run_cap: int | None,
        program: str | None = None,
        *,
        is_local: Callable[[], bool] = lambda: False,
    ) -> Self:
        """`is_local` says whether the workers are on this machine. It is asked only if that matters."""
        source = None if code is None else Path(code)
        sweep, pickled = with_function_as_files(sweep)
        loaded = loading.load(sweep, source, pickled, run_cap=run_cap, program=program)
        spec, file = loaded.spec, None if isinstance(sweep, Mapping) else Path(sweep)
        secrets = loaded.secrets or secrets_from_environment(spec)
        spec.name = spec.name or (file.stem[:200] if file else None)
        if source is None and spec.code is None and (file or spec.root):
            source = folder_to_upload(spec, file)
        if source is None and not pickled:
            if spec.entry_file and not spec.code:
                raise SpecError(
                    [Mistake(spec.entry_key, f'pass code="the folder that holds {spec.entry_file}"')]
                )
            return cls(spec, loaded.warnings, None, secrets)
        if source and not pickled and (missing := entry_check.missing_file(spec, source)):
            raise SpecError([missing])
        # TUNER_HOME may be inside the code folder, and its token must not be uploaded.
        packed = archive.pack(
            source, pickled, leave_out=Settings.from_environment().own_paths, is_local=is_local
        )
        folder = (source.parent if source and source.is_file() else source or Path()).resolve()
        spec.origin = Origin(
            machine=machine.identity(),
            folder=_text(folder),
            file=_text(file.resolve()) if file else None,
            job=job.id if (job := slurm.Job.current()) and is_local() else None,
            git=git.state_of(folder),
        )
        entry = _checked_entry(spec, packed)
        return cls(spec, entry_check.warnings_that_hold(loaded.warnings, entry), packed, secrets)


def folder_to_upload(spec: SweepSpec, file: Path | None) -> Path:
    folder = Path(os.path.normpath((file.parent if file else Path()).absolute() / (spec.root or "")))
    if not os.path.isdir(folder):  # noqa: PTH112
        raise SpecError([Mistake("root", f"there is no folder {folder}")])
    return folder


def secrets_from_environment(spec: SweepSpec) -> dict[str, str]:
    values = {name: os.environ.get(name, "") for name in spec.secrets or ()}
    if unset := [name for name, value in values.items() if not value.strip()]:
        message = "is not set in this environment: export it before submitting"
        raise SpecError([Mistake("secrets", f"{name} {message}") for name in unset])
    return values


def with_function_as_files(
    sweep: StrPath | Mapping[str, Any],
) -> tuple[StrPath | Mapping[str, Any], dict[str, bytes]]:
    if not isinstance(sweep, Mapping) or not callable(function := sweep.get("entrypoint")):
        return sweep, {}
    from tuner.client import pickling

    name = pickling.name_of(function)
    keys = {"entrypoint": f"{pickling.FILE}:{name}", "python": pickling.python_version()}
    return {"name": name[:200], **sweep, **keys}, pickling.files_for(
        function, ["optuna"] if sweep.get("optuna") else []
    )


def _checked_entry(spec: SweepSpec, packed: bytes) -> bytes:
    if not spec.entry_file:
        return b""
    if (entry := archive.read(io.BytesIO(packed), spec.entry_file)) is None:
        message = (
            f"{spec.entry_file} would not be uploaded: "
            "a .gitignore matches it, or it is in a folder that is never uploaded"
        )
        raise SpecError([Mistake(spec.entry_key, message)])
    if missing := entry_check.missing_function(spec, entry):
        raise SpecError([missing])
    return entry


def _text(path: Path) -> str:
    """JSON cannot hold a name that is not UTF-8. Such a folder is then not found, as on another machine."""
    return os.fsencode(path).decode(errors="replace")
