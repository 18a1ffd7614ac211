"""An elastic trial's leader: finds where steps end, and takes followers in between them."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from tuner.runtime.channel import Channel
from tuner.runtime.launch import Job
from tuner.runtime.protocol import Follow, NotSplit, Regrouped, Splitting
from tuner.training.distributed.rendezvous import Rendezvous
from tuner.training.reproducibility import environment
from tuner.training.splitting.followers import Followers
from tuner.training.splitting.splitter import Splitter, Tally
from tuner.training.state import hashes

_RECENT_STEPS = 16  # a module that was not called in these is no longer being trained
_STEPS_BEFORE_TELLING = 2  # a model's first calls may prove nothing

_STAYS = "the trial stays on one worker, because its model cannot be split"
_NO_MODEL = "`elastic` had no effect, because no PyTorch module was called and trained on the main thread"


class SplitTraining:
    """Splits calls from its creation until `stop`.

    Attributes:
        is_announced: The service knows that the trial can have followers.
        size: The number of workers, as the service counts them.
    """

    def __init__(self, job: Job, channel: Channel, step_ended: Callable[[], None]) -> None:
        """`step_ended` is called when the weights of a module that was called have been updated."""
        self.is_announced, self.size = False, 1
        self.followers = Followers(self._answer)
        self._job, self._channel, self._step_ended = job, channel, step_ended
        self._splitter = Splitter(job.shards, job.states_shards, self.followers, self._note_call)
        self._rendezvous: Rendezvous | None = None
        self._created_at, self._first_call_at = time.perf_counter(), 0.0
        self._steps = self._step = self._steps_not_split = 0
        self._unanswered: list[float] = []  # for each `Follow`: the time in exchanges until then
        self._has_called = self._has_optimizer = self._has_told = self._has_split = False
        self._reason: str | None = None
        self._called_at: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()
        self._checksums: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()
        self._held: dict[int, nn.Module] = {}  # a function's models would be gone when it returns
        self._stack = ExitStack()
        self._stack.enter_context(self._splitter.installed())
        self._stack.enter_context(register_optimizer_step_post_hook(self._optimizer_stepped))

    def stop(self) -> None:
        self._stack.close()

    def models(self) -> dict[str, nn.Module]:
        """Return the modules that were trained last, in the order of their first calls."""
        recent = (module for module, step in self._called_at.items() if step >= self._steps - _RECENT_STEPS)
        return {f"model{number or ''}": module for number, module in enumerate(recent)}

    def state_dict(self, names: Mapping[int, str]) -> dict[str, Any]:
        return self._splitter.state_dict(names)

    def load_state_dict(self, state: Mapping[str, Any], modules: Mapping[str, nn.Module]) -> None:
        self._splitter.load_state_dict(state, modules)

    def end_step(self, step: int) -> bool:
        """Return whether the service has just been told that the trial can have followers."""
        self._answer()
        self._step = step
        tally, self._splitter.tally = self._splitter.tally, Tally()
        is_split = tally.split > tally.whole
        self._has_split |= is_split
        self._steps_not_split = 0 if is_split else self._steps_not_split + 1
        self._reason = tally.reasons[0] if tally.reasons and not is_split else None
        if self._steps_not_split >= _STEPS_BEFORE_TELLING:
            self._tell()
        # A test that resizes at given steps waits for the service there, whatever is split.
        if self.is_announced or not self._job.folder or not (is_split or self._job.waits_at):
            return False
        self._rendezvous = self._rendezvous or Rendezvous.host(self._job.host)
        self._rendezvous.serve()
        seconds, device = self._first_call_at - self._created_at, environment.device_name(self._job)
        self._channel.send(Splitting(self._rendezvous.address, seconds, device, tuple(sorted(tally.imports))))
        self.is_announced = True
        return True

    def follow(self, command: Follow) -> None:
        """One that was sent before `go_on_alone` is only answered."""
        rendezvous, before = self._rendezvous, self.size
        if rendezvous and self.is_announced:
            device = torch.device(self._job.device)
            self.followers.change(command.followers, lambda process: rendezvous.take_link(process, device))
            self.size = 1 + len(command.followers)
        self._unanswered.append(self.followers.traffic.seconds)
        if self.size <= before:
            self._answer()

    def go_on_alone(self) -> None:
        """The service is about to learn that a loop has ended or begun, and then stops the followers."""
        self._answer()
        self.followers.change((), lambda _: None)
        self.is_announced, self.size = False, 1

    def finish(self) -> None:
        self._answer()
        self._reason = self._reason or next(iter(self._splitter.tally.reasons), None)
        if not (self._first_call_at or self._reason) and self._job.leads:
            self._channel.send(NotSplit(_NO_MODEL))
        elif not self._has_split and not self._splitter.tally.split:
            self._tell()

    def _tell(self) -> None:
        if self._reason and not self._has_told and self._job.leads:
            self._has_told = True
            self._channel.send(NotSplit(f"{_STAYS}: {self._reason}"))

    def _answer(self) -> None:
        """A resize is over once the new followers have computed their first shards."""
        for seconds in self._unanswered:
            self._channel.send(
                Regrouped(self._step, max(0.0, self.followers.traffic.seconds - seconds), "TCP")
            )
        self._unanswered.clear()

    def _note_call(self, module: nn.Module) -> None:
        self._first_call_at = self._first_call_at or time.perf_counter()
        if not self._has_optimizer:  # the program may update the weights by hand
            weight = next(each for each in module.parameters() if each.requires_grad)
            now = 0 if nn.parameter.is_lazy(weight) else hashes.on_device([weight])[0]
            if self._checksums.get(module, 0) not in (0, now):
                self._checksums.clear()
                self._count_step()
            self._checksums[module] = now
        if module not in self._called_at:  # the program may want an earlier model's memory back
            self._held.clear()
        self._has_called, self._called_at[module], self._held[id(module)] = True, self._steps, module

    def _optimizer_stepped(self, *_: Any) -> None:
        if not torch.compiler.is_compiling() and self._splitter.is_on_own_thread:
            self._has_optimizer = True
            self._count_step()

    def _count_step(self) -> None:
        if self._has_called:
            self._has_called, self._steps = False, self._steps + 1
            self._step_ended()
