"""Settings from the environment, and the files that a service keeps in TUNER_HOME."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from tuner import sizes, slurm
from tuner.errors import InputError

DEFAULT_PORT = 8470
# Names further variables that users' code must not inherit: the secrets of the run that starts a service.
HIDDEN_VARIABLE = "TUNER_HIDDEN_VARIABLES"

_SECRETS = ("TUNER_TOKEN", "TUNER_DATABASE_URL", "PGPASSWORD", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")
_EXPECTED = {
    "TUNER_NCCL": "true, false, yes, no, on, off, 1 or 0",
    "TUNER_IDLE_SECONDS": "a whole number",
    "TUNER_MEMORY": sizes.EXPECTED,
}


def for_users_code(environment: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of the environment, without the service's tokens and passwords, or SLURM's variables."""
    hidden = {*_SECRETS, HIDDEN_VARIABLE, *environment.get(HIDDEN_VARIABLE, "").split()}
    hidden |= {name for name in environment if name.startswith(slurm.VARIABLES)}
    return {name: value for name, value in environment.items() if name not in hidden}


@dataclass(frozen=True)
class ServiceOptions:
    """The command-line options that a service is started with."""

    slots: int
    gpus: int | None = None
    host: str = "127.0.0.1"
    port: int = 0
    api: bool = True
    engine: bool = True
    log_to_stderr: bool = False
    defer_tune: bool = False  # be ready before Tune has been imported, for a sweep that is already waiting


@dataclass(frozen=True)
class Settings:
    """The values of the `TUNER_*` environment variables, and the paths that follow from them.

    This is a plain dataclass, so a Ray actor that unpickles it gets the sender's values and does not read
    its own environment.
    """

    home: Path
    url: str | None = None
    token: str | None = field(default=None, repr=False)
    database_url: str | None = field(default=None, repr=False)
    storage: str | None = None
    ray_address: str | None = None
    allocation_function: str | None = None  # MODULE:FUNCTION, which replaces the built-in allocator
    nccl: bool = True
    idle_seconds: float | None = None
    memory: int | None = None  # the bytes that the trials on one node may take together

    @classmethod
    def from_environment(cls) -> Self:
        """Read the `TUNER_*` variables. A blank variable counts as unset, and unknown ones are ignored.

        Raises:
            InputError: A variable has an invalid value. The message names the variable.
        """
        values = _read_environment()
        return cls(home=_absolute("TUNER_HOME", values.pop("home", "~/.tuner")), **values)

    @property
    def max_idle_seconds(self) -> float:
        """After this long, an idle worker goes back to an external cluster, or the embedded cluster stops."""
        return (120 if self.ray_address else 240) if self.idle_seconds is None else self.idle_seconds

    @property
    def database(self) -> str | Path:
        """A database URL, or the path of the default SQLite file."""
        return self.database_url or self.home / "tuner.db"

    @property
    def storage_root(self) -> str | Path:
        """The bucket URL or the folder in which code and checkpoints are stored."""
        if self.storage and "://" in self.storage:
            return self.storage
        return _absolute("TUNER_STORAGE", self.storage) if self.storage else self.home / "storage"

    @property
    def token_file(self) -> Path:
        return self.home / "token"

    @property
    def url_file(self) -> Path:
        """The file that holds the service's URL while a service runs on this TUNER_HOME."""
        return self.home / "url"

    @property
    def scratch_file(self) -> Path:
        """The file that names the engine's temporary folder, so that it can be removed after a crash."""
        return self.home / "engine.scratch"

    @property
    def log_file(self) -> Path:
        return self.home / "service.log"

    @property
    def own_paths(self) -> list[Path]:
        """The service's paths, which are never uploaded as code.

        The files are listed separately because TUNER_HOME may be the project's folder itself.
        """
        database = [self.home / f"tuner.db{suffix}" for suffix in ("", "-wal", "-shm")]
        return [self.home, Path(self.storage_root), self.token_file, self.url_file, self.log_file, *database]

    def make_home(self) -> None:
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"TUNER_HOME cannot be {self.home}: {error.strerror}") from None

    def stored_token(self) -> str | None:
        return _read(self.token_file)

    def stored_url(self) -> str | None:
        return _read(self.url_file)

    def service_token(self) -> str:
        """Return TUNER_TOKEN, or else the token stored in TUNER_HOME, which the first call creates."""
        if token := self.token or self.stored_token():
            return token
        token = secrets.token_urlsafe(32)
        self.token_file.touch(mode=0o600)
        self.token_file.write_text(token + "\n")
        return token


def _read_environment() -> dict[str, Any]:
    """Return the parsed value of each variable that is set, under the name of its field in `Settings`."""
    # Imported here because `tuner --help` and every Ray worker import this module, and need no pydantic.
    from pydantic import BeforeValidator, Field, ValidationError, model_validator
    from pydantic_settings import BaseSettings, SettingsConfigDict

    class Environment(BaseSettings):
        model_config = SettingsConfigDict(
            alias_generator=lambda name: f"TUNER_{name.upper()}", case_sensitive=True
        )

        home: str | None = None
        url: str | None = None
        token: str | None = None
        database_url: str | None = None
        storage: str | None = None
        ray_address: str | None = None
        allocation_function: str | None = None
        nccl: bool | None = None
        idle_seconds: int | None = Field(default=None, ge=0)
        memory: Annotated[int, BeforeValidator(sizes.parse)] | None = None

        @model_validator(mode="before")
        @classmethod
        def _strip_and_drop_blanks(cls, values: dict[str, str]) -> dict[str, str]:
            return {name: value.strip() for name, value in values.items() if value.strip()}

    try:
        return Environment().model_dump(exclude_unset=True)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        name = str(first["loc"][0])
        # Only the variables in _EXPECTED are quoted, because another one may hold a token or a password.
        problem = (
            f"must be {_EXPECTED[name]}, not {first['input']!r}" if name in _EXPECTED else "is not valid"
        )
        raise InputError(f"{name} {problem}") from None


def _absolute(variable: str, path: str) -> Path:
    try:
        return Path(path).expanduser().absolute()
    except RuntimeError:
        raise InputError(f"{variable} cannot be {path}: that user's home folder is unknown") from None


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip() or None
    except (FileNotFoundError, NotADirectoryError):
        return None
