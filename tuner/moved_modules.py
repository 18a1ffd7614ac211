"""Lets a stored pickle find a class or a function whose module has moved.

Checkpoints, uploaded functions and the files that users save are all pickles. Moving a module that one of
them may name needs a line here. An import hook serves them all, since uploaded code also imports by name.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each former name, with the present one.
MOVED = {
    "tuner.client.trial": "tuner",  # it had `Report` and `SweepTrial`, which are now in two modules
    "tuner.runtime.cache_keys": "tuner.runtime.cache.cache_keys",
    "tuner.runtime.caching": "tuner.runtime.cache.cached",
    "tuner.runtime.mapped_pickles": "tuner.runtime.cache.mapped_pickles",
    "tuner.runtime.reports": "tuner.reporting.reports",
    "tuner.training.collating": "tuner.training.data.collate",
    "tuner.training.feeds": "tuner.training.data.batches",
    "tuner.training.order": "tuner.training.data.sampling",
    "tuner.training.sharding": "tuner.training.data.sharding",
    "tuner.training.step": "tuner.training.loop.step",
    "tuner.training.trainers.changes": "tuner.training.state.object_graph.changes",
    "tuner.training.trainers.contents": "tuner.training.state.object_graph.contents",
    "tuner.training.values": "tuner.training.state.values",
}


class _Importer:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


def install() -> None:
    sys.meta_path.append(_Importer())
