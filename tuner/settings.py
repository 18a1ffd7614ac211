"""Settings from the environment, and the files that a service keeps in TUNER_HOME."""

import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tuner.errors import InputError

DEFAULT_PORT = 8470

_SECRETS = ("TUNER_TOKEN", "TUNER_DATABASE_URL", "PGPASSWORD", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name not in _SECRETS}


@dataclass(frozen=True)
class Plan:
    """What the command line says of a service."""

    slots: int
    gpus: int | None = None
    host: str = "127.0.0.1"
    port: int = 0
    api: bool = True
    engine: bool = True
    log_to_stderr: bool = False


@dataclass(frozen=True)
class Settings:
    home: Path
    url: str | None = None
    token: str | None = field(default=None, repr=False)
    database_url: str | None = field(default=None, repr=False)
    storage: str | None = None
    ray_address: str | None = None
    allocation_function: str | None = None  # MODULE:FUNCTION, in place of the built-in one
    nccl: bool = True
    idle_seconds: float = 120  # after which a worker goes back to a cluster that others run

    @classmethod
    def from_environment(cls) -> Self:
        def read(name: str) -> str | None:
            return os.environ.get(name, "").strip() or None

        if not (idle_seconds := read("TUNER_IDLE_SECONDS") or "120").isdecimal():
            raise InputError(f"TUNER_IDLE_SECONDS must be a whole number, not {idle_seconds!r}")
        return cls(
            home=Path(read("TUNER_HOME") or "~/.tuner").expanduser().absolute(),
            url=read("TUNER_URL"),
            token=read("TUNER_TOKEN"),
            database_url=read("TUNER_DATABASE_URL"),
            storage=read("TUNER_STORAGE"),
            ray_address=read("TUNER_RAY_ADDRESS"),
            allocation_function=read("TUNER_ALLOCATION_FUNCTION"),
            nccl=read("TUNER_NCCL") != "0",
            idle_seconds=int(idle_seconds),
        )

    @property
    def database(self) -> str | Path:
        """A database URL, or the path of the default SQLite file."""
        return self.database_url or self.home / "tuner.db"

    @property
    def storage_root(self) -> str | Path:
        """A bucket's URL, or a folder."""
        if self.storage and "://" in self.storage:
            return self.storage
        return Path(self.storage).expanduser().absolute() if self.storage else self.home / "storage"

    @property
    def token_file(self) -> Path:
        return self.home / "token"

    @property
    def url_file(self) -> Path:
        """Holds the address of the service while one runs on this home."""
        return self.home / "url"

    @property
    def scratch_file(self) -> Path:
        """Names the engine's temporary folder, so that one which a killed service has left can be removed."""
        return self.home / "engine.scratch"

    @property
    def log_file(self) -> Path:
        return self.home / "service.log"

    @property
    def own_paths(self) -> list[Path]:
        """The home, and what a service keeps in it, in case the home is a project's own folder."""
        database = [self.home / f"tuner.db{suffix}" for suffix in ("", "-wal", "-shm")]
        return [self.home, Path(self.storage_root), self.token_file, self.url_file, self.log_file, *database]

    def stored_token(self) -> str | None:
        return _read(self.token_file)

    def stored_url(self) -> str | None:
        return _read(self.url_file)

    def service_token(self) -> str:
        """TUNER_TOKEN, else the token in this home, which is made on first use."""
        if token := self.token or self.stored_token():
            return token
        token = secrets.token_urlsafe(32)
        self.token_file.touch(mode=0o600)
        self.token_file.write_text(token + "\n")
        return token


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip() or None
    except (FileNotFoundError, NotADirectoryError):
        return None
