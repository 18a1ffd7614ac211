"""The states of sweeps and trials, and the one table of moves between them."""

from enum import StrEnum


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PRUNED = "pruned"  # trials only

    @property
    def ended(self) -> bool:
        return self not in MOVES


class Request(StrEnum):
    """What a user wants of a sweep or a trial. The state follows once the engine has acted."""

    RUN = "run"
    PAUSE = "pause"
    CANCEL = "cancel"

    def within(self, sweep: "Request") -> "Request":
        """What applies to a trial with this request, given its sweep's."""
        return max(self, sweep, key=list(Request).index)


MOVES: dict[State, frozenset[State]] = {
    # A queued sweep completes when its last trial is cancelled while it waits.
    State.QUEUED: frozenset({State.RUNNING, State.PAUSED, State.COMPLETED, State.FAILED, State.CANCELLED}),
    State.RUNNING: frozenset(State) - {State.RUNNING},
    State.PAUSED: frozenset({State.QUEUED, State.COMPLETED, State.FAILED, State.CANCELLED}),
}

UNFINISHED = tuple(MOVES)

# The one way out of a final state: `extend` queues such a sweep again.
REOPENED = (State.COMPLETED, State.FAILED, State.CANCELLED)


def sources(target: State) -> list[State]:
    """The states from which `target` can be reached."""
    return [state for state, targets in MOVES.items() if target in targets]
