"""Chooses the places to watch: those whose earlier values reach the trial's result, and are not tracked."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from tuner.training.state.tracking import Tracked
from tuner.training.untracked import flow, objects, user_code
from tuner.training.untracked.effects import Effects
from tuner.training.untracked.flow import UNKNOWN, Memory, Origin, Place, Sink, Source
from tuner.training.untracked.interpreter import Interpreter
from tuner.training.untracked.objects import is_a
from tuner.training.untracked.places import Frames


@dataclass(frozen=True)
class Watch:
    place: Place
    origin: Origin
    affects_training: bool = True  # and not only reports and files
    is_certain: bool = False  # the code shows that it changes, so nothing needs to confirm that
    is_hidden: bool = False  # its changes cannot be seen, so it counts as changed after any step
    is_counter: bool = False
    loads_data: bool = False


def from_code(
    tracked: Tracked,
    kept: set[Any],
    loader: DataLoader[Any],
    frames: Frames,
    by_epochs: bool,
) -> list[Watch]:
    """`kept` holds the ids of the objects that checkpoints have.

    This adds to it the attributes and items that are watched apart from the objects that hold them.
    """
    memory = Memory()
    interpreter = Interpreter(Effects(memory, tracked), frames)
    interpreter.run_loader(loader, frames.name_of(loader) or "loader")
    last_step = [flow.IS_LAST, flow.ENDS_EPOCH] if by_epochs else [flow.IS_LAST]
    interpreter.run_frames(user_code.frames(), frozenset(last_step))
    memory.reach(Sink.DATA, _changes_to(loader, memory))
    reaching = {sink: memory.reaching(sink) for sink in Sink}
    from_data = {source for source in reaching[Sink.DATA] if _is_no_cache(source.place, memory)}
    training = reaching[Sink.TRAINING] | from_data
    results = {source for source in reaching[Sink.RESULT] if source.origin is not Origin.LAST_SHARD}
    watches = [
        _watch(source, source in training, source in from_data, interpreter.counters, memory, loader, kept)
        for source in training | results
    ]
    kept.update(place.key for place in memory.step_writes if not place.is_contents)
    return sorted(filter(None, watches), key=lambda watch: (-watch.origin.value, watch.place.name))


def without_code(frames: Frames) -> list[Watch]:
    """Watch every variable that has a value before the loop."""
    variables = [place for frame in user_code.frames() for place in frames.scope(frame).variables.values()]
    values = [(place, place.read()) for place in variables if place.read]
    bound = [[place, *flow.live(value, place.name).views] for place, value in values if value is not UNKNOWN]
    return [Watch(place, Origin.EARLIER_STEP) for place in chain.from_iterable(bound)]


def _watch(
    source: Source,
    affects_training: bool,
    loads_data: bool,
    counters: set[Place],
    memory: Memory,
    loader: DataLoader[Any],
    kept: Container[Any],
) -> Watch | None:
    origin, place = source
    is_variable, is_kept = place.owner is UNKNOWN, id(place.owner) in kept
    # Nothing in this process changes when the loader's processes change their copies.
    in_processes = loads_data and loader.num_workers > 0 and not isinstance(loader.dataset, IterableDataset)
    if origin is Origin.EARLIER_SHARD:
        is_certain = is_variable or in_processes
        return Watch(place, origin, affects_training, is_certain, in_processes, loads_data=loads_data)
    if origin is Origin.LAST_SHARD:
        return Watch(place, origin, is_certain=is_variable)
    if origin is not Origin.EARLIER_STEP:
        return None
    if place in counters:
        return Watch(place, origin, affects_training, is_certain=True, is_hidden=True, is_counter=True)
    writes = [write for write in memory.step_writes.get(place, ()) if not write.context.loads_data]
    if place.is_contents and _is_iterator(place.owner):
        is_certain = any(not write.context.is_optional for write in writes)
        return Watch(place, origin, affects_training, is_certain, is_hidden=True) if writes else None
    is_certain = not place.is_contents and any(w.replaces and not w.context.is_optional for w in writes)
    return None if is_kept else Watch(place, origin, affects_training, is_certain)


def _is_iterator(obj: Any) -> bool:
    """One that is running now is the step loop, or wraps it."""
    is_running = getattr(obj, "gi_running", False) if type(obj).__name__ == "generator" else False
    return hasattr(type(obj), "__next__") and not is_running and not objects.is_users(obj)


def _is_no_cache(place: Place, memory: Memory) -> bool:
    """What a dataset stores in itself is taken to be a cache, except for generators and counters."""
    value = place.read() if place.read else UNKNOWN
    by_loop = any(not write.context.loads_data for write in memory.step_writes.get(place, ()))
    return by_loop or is_a(value, (*objects.GENERATORS, int, float))


def _changes_to(loader: DataLoader[Any], memory: Memory) -> Iterator[Source]:
    """Yield what the loop changes in the loader's samplers, and in objects that a library's code reads."""
    samplers = [loader.sampler, loader.batch_sampler]
    in_libraries = {id(obj) for _, obj, _ in objects.walk("", loader) if not objects.is_users(obj)}
    in_samplers = {id(obj) for _, obj, _ in objects.walk("", samplers)}
    for place, writes in memory.step_writes.items():
        is_set_for_us = place.name.endswith(".epoch") or place.key in [id(each) for each in samplers]
        is_read = id(place.owner) in in_libraries or (id(place.owner) in in_samplers and not is_set_for_us)
        if is_read and any(not write.context.loads_data for write in writes):
            yield Source(Origin.EARLIER_STEP, place)
