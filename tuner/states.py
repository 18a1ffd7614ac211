"""The states of sweeps and trials, and the allowed transitions between them."""

from enum import StrEnum


class State(StrEnum):
    """The state of a sweep or a trial. Each member equals its lowercase name as a string.

    Attributes:
        QUEUED: It is waiting for workers.
        RUNNING: It is training.
        PAUSED: It has released its workers, and waits to be resumed.
        COMPLETED: It finished normally.
        FAILED: It ended with an error, which its `error` attribute holds.
        CANCELLED: It was cancelled before it finished.
        PRUNED: Early stopping ended it. Only a trial can be pruned.

    Example:
        >>> sweep.wait().state == tuner.State.COMPLETED == "completed"
        True
    """

    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PRUNED = "pruned"

    @property
    def ended(self) -> bool:
        """Whether the state is final: completed, failed, cancelled or pruned.

        Example:
            >>> tuner.State.PAUSED.ended
            False
        """
        return self not in TRANSITIONS


class Request(StrEnum):
    """The action that a user has requested for a sweep or a trial.

    The state changes once the engine has carried it out.
    """

    RUN = "run"
    PAUSE = "pause"
    CANCEL = "cancel"

    def combined_with(self, sweep: "Request") -> "Request":
        """Combine this trial request with its sweep's request.

        Cancel overrides pause, and pause overrides run.
        """
        return max(self, sweep, key=list(Request).index)


TRANSITIONS: dict[State, frozenset[State]] = {
    # A queued sweep completes when its last trial is cancelled while it waits. A suspended trial is queued.
    State.QUEUED: frozenset(State) - {State.QUEUED},
    State.RUNNING: frozenset(State) - {State.RUNNING},
    State.PAUSED: frozenset({State.QUEUED, State.COMPLETED, State.FAILED, State.CANCELLED}),
}

UNFINISHED = tuple(TRANSITIONS)

# `extend` and `retry` queue a sweep in one of these states again, and `retry` queues a failed trial.
# No other transition leaves a final state.
EXTENDABLE = (State.COMPLETED, State.FAILED, State.CANCELLED)


def sources(target: State) -> list[State]:
    """The states from which `target` can be reached."""
    return [state for state, targets in TRANSITIONS.items() if target in targets]
