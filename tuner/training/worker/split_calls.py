"""A leader's part in splitting an elastic program's calls. Until `start`, it does nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tuner.runtime.channel import Channel
from tuner.runtime.launch import Job
from tuner.runtime.protocol import Follow, Regrouped
from tuner.training.distributed.process_group import TrafficStats
from tuner.training.state.tracking import Tracked

if TYPE_CHECKING:
    from tuner.training.splitting.training import SplitTraining


class SplitCalls:
    """`weights_updated` is called after each update of a module whose calls may be split."""

    def __init__(
        self, job: Job, channel: Channel, tracked: Tracked, weights_updated: Callable[[], None]
    ) -> None:
        self.training: SplitTraining | None = None
        self._job, self._channel, self._tracked = job, channel, tracked
        self._weights_updated = weights_updated
        self._is_announced = self._has_waited = False

    def start(self) -> None:
        """From here on, the calls of the program's models may be split."""
        from tuner.training.splitting.training import SplitTraining  # `gpu_check` runs without cloudpickle

        self.training = self.training or SplitTraining(self._job, self._channel, self._weights_updated)

    def stop(self) -> None:
        if self.training:
            self.training.stop()

    def finish(self) -> None:
        """The program has returned."""
        if self.training:
            self.training.finish()

    def go_on_alone(self) -> None:
        if self.training:
            self.training.go_on_alone()

    def give_way(self) -> None:
        """A `trial.steps` loop begins, which shares each step among the workers itself."""
        self.go_on_alone()
        self.stop()
        self.training = None

    def end_step(self, step: int) -> None:
        self._is_announced = bool(self.training and self.training.end_step(step))

    def awaits_followers(self) -> bool:
        """True once, for a trial that starts on several workers, after the step that showed it can."""
        waits = self._is_announced and self._job.waits_for_peers and not self._has_waited
        self._has_waited |= waits
        return waits

    def follow(self, command: Follow, step: int) -> int:
        """Returns the number of workers. A command that has come too late is only answered."""
        if not self.training:
            self._channel.send(Regrouped(step, 0.0))
            return 1
        self.training.follow(command)
        return self.training.size

    def take_traffic(self) -> TrafficStats | None:
        return self.training.followers.take_traffic() if self.training else None

    @contextmanager
    def models_tracked(self) -> Iterator[None]:
        """Track the modules that were trained last. The program may later track its own under their names."""
        models = self.training.models() if self.training and not vars(self._tracked.state) else {}
        self._tracked.add(models)
        try:
            yield
        finally:
            self._tracked.remove(models)
