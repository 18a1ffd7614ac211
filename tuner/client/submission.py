"""Validates a sweep and packs its code, without contacting a service."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tuner.artifacts import archive
from tuner.errors import Mistake, SpecError
from tuner.settings import Settings
from tuner.spec import entry_check, loading
from tuner.spec.sweep import SweepSpec

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Submission:
    spec: SweepSpec
    warnings: list[str]
    archive: bytes | None

    @classmethod
    def prepare(
        cls,
        sweep: StrPath | Mapping[str, Any],
        code: StrPath | None,
        run_cap: int | None,
        program: str | None = None,
    ) -> Self:
        source = None if code is None else Path(code)
        loaded = loading.load(sweep, run_cap=run_cap, program=program)
        if not isinstance(sweep, Mapping):
            loaded.spec.name = loaded.spec.name or Path(sweep).stem[:200]
            if source is None and loaded.spec.code is None:
                source = Path(sweep).absolute().parent
        spec = loaded.spec
        if source is None:
            if spec.entry_file and not spec.code:
                raise SpecError(
                    [Mistake(spec.entry_key, f'pass code="the folder that holds {spec.entry_file}"')]
                )
            return cls(spec, loaded.warnings, None)
        if missing := entry_check.missing_file(spec, source):
            raise SpecError([missing])
        # TUNER_HOME may be inside the code folder, and its token must not be uploaded.
        settings = Settings.from_environment()
        packed = archive.pack(source, leave_out=settings.own_paths)
        entry = archive.read(io.BytesIO(packed), spec.entry_file) if spec.entry_file else None
        if spec.entry_file and entry is None:
            message = (
                f"{spec.entry_file} would not be uploaded: "
                "a .gitignore matches it, or it is in a folder that is never uploaded"
            )
            raise SpecError([Mistake(spec.entry_key, message)])
        if entry is not None and (missing := entry_check.missing_function(spec, entry)):
            raise SpecError([missing])
        return cls(spec, loaded.warnings, packed)
