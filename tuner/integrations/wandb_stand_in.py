"""The module that a script gets from `import wandb` where wandb is not installed.

It has runs with their config, log and summary. Everything else accepts any use and does nothing.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, Self

from tuner.errors import TrainingError
from tuner.integrations import wandb_calls
from tuner.reporting import reports

_DEFAULTS_FILE = Path("config-defaults.yaml")
# A script that goes on without what these fetch would compute something else.
_FETCHING = ("Api", "restore", "use_artifact", "use_model")
_OF_THE_RUN = ("config", "summary", "log", "define_metric")


def spec(name: str = "wandb") -> ModuleSpec:
    return ModuleSpec(name, _Importer(), is_package=True)  # type: ignore[arg-type]


class _Importer:
    """Makes `wandb`, and an empty module for each name below it."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return spec(name) if name.startswith("wandb.") else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return (_Wandb if spec.name == "wandb" else _EmptyModule)(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "wandb":
            sys.meta_path.append(self)
            os.environ.setdefault("WANDB_SWEEP_ID", reports.sweep_id())


def _inert(name: str) -> Any:
    if name in _FETCHING:
        return lambda *args, **kwargs: _refuse(f"wandb's {name} fetches from W&B")
    if name.startswith("_") or name in ("shape", "item"):
        raise AttributeError(name)
    if name.startswith("Wandb"):  # a framework's callback, which would do the logging
        return lambda *args, **kwargs: _refuse(f"{name} is a part of wandb")
    if name.endswith("Error"):
        return _Error
    return _Inert if name[0].isupper() else _Inert()


def _refuse(reason: str) -> NoReturn:
    raise TrainingError(f"{reason}, which is not installed for the workers: add it to `requirements`")


class _Error(Exception):
    """Never raised."""


class _InertClass(type):
    def __getattr__(cls, name: str) -> Any:
        return _inert(name) if name.islower() else _Inert()


class _Inert(metaclass=_InertClass):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> Self:
        return self

    def __getattr__(self, name: str) -> Any:
        return _inert(name)


class _EmptyModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return _inert(name)


class Config:
    """The sweep's parameters are locked, as under W&B's agent: no default or update replaces them."""

    def __init__(self, defaults: Any, locked: dict[str, Any]) -> None:
        given = _as_dict(str(_DEFAULTS_FILE)) if _DEFAULTS_FILE.exists() else {}
        vars(self).update(_items=_merged(given | _as_dict(defaults), locked), _locked=set(locked))

    def update(self, values: Any, allow_val_change: bool | None = None) -> None:
        self._items.update({k: v for k, v in _as_dict(values).items() if k not in self._locked})

    def setdefaults(self, values: Any) -> None:
        self.update({name: value for name, value in _as_dict(values).items() if name not in self})

    def as_dict(self) -> dict[str, Any]:
        return dict(self._items)

    def __getattr__(self, name: str) -> Any:
        items = vars(self).get("_items", {})
        if name in ("get", "keys", "items"):
            return getattr(items, name)
        if name not in items:
            raise AttributeError(f"wandb.config has no {name!r}")
        return items[name]

    def __getitem__(self, name: str) -> Any:
        return self._items[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def __iter__(self) -> Iterator[str]:
        return iter(self.as_dict())

    def __repr__(self) -> str:
        return repr(self._items)

    __setattr__ = __setitem__
    _as_dict = as_dict


def _as_dict(config: Any) -> dict[str, Any]:
    if isinstance(config, str):
        from ruamel.yaml import YAML

        entries = YAML(typ="safe").load(Path(config)) or {}
        return {name: entry["value"] for name, entry in entries.items() if name != "wandb_version"}
    return dict(config if hasattr(config, "keys") else vars(config)) if config is not None else {}


def _merged(defaults: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    nested = (n for n in chosen if isinstance(chosen[n], Mapping) and isinstance(defaults.get(n), Mapping))
    return {**defaults, **chosen, **{name: _merged(defaults[name], chosen[name]) for name in nested}}


class Run:
    def __init__(
        self, config: Any = None, name: str | None = None, id: str | None = None, **options: Any
    ) -> None:
        self._calls = wandb_calls.Calls()
        self.config, self.summary = Config(config, wandb_calls.params()), self._calls.summary
        self.define_metric = self._calls.define_metric
        self.id = id or os.urandom(4).hex()
        self.name, self.group = name or f"run-{self.id}", options.get("group")
        self.project, self.entity = wandb_calls.labels(options).values()
        self.tags, self.notes = tuple(options.get("tags") or ()), options.get("notes")
        self.resumed, self.disabled, self.offline = False, True, False
        self.url, self.sweep_id = None, os.environ.get("WANDB_SWEEP_ID")

    @property
    def step(self) -> int:
        return self._calls.logged.step

    @property
    def dir(self) -> str:
        return self._calls.folder()

    def log(self, data: Any, step: int | None = None, commit: bool | None = None, **options: Any) -> None:
        self._calls.log(data, step, commit)

    def finish(self, *args: Any, **kwargs: Any) -> None:
        if (wandb := sys.modules["wandb"]).run is self:
            vars(wandb)["run"] = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.finish()

    def __getattr__(self, name: str) -> Any:
        return _inert(name)


class _BeforeInit:
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else self()

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TrainingError("call wandb.init() before using wandb.config, wandb.log or wandb.summary")

    __getitem__ = __setitem__ = __call__


class _Wandb(ModuleType):
    run: Run | None = None
    Run, Config = Run, Config
    sweep, agent = staticmethod(wandb_calls.sweep), staticmethod(wandb_calls.agent)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__version__ = "0+stand.in"

    def init(self, *args: Any, **options: Any) -> Any:
        run = self.run = Run(**options)
        vars(self).update({name: getattr(run, name) for name in _OF_THE_RUN})
        return run

    def finish(self, *args: Any, **kwargs: Any) -> None:
        self.run = None

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_RUN:
            return _BeforeInit()
        return _inert(name)
