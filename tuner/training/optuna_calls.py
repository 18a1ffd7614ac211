"""The methods by which a `Trial` serves as the trial of an Optuna objective."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tuner.metrics import Metrics
from tuner.reporting.objective_reports import ObjectiveReports
from tuner.suggesting import plain_data
from tuner.training.worker.trial_worker import TrialWorker

if TYPE_CHECKING:
    import optuna

Choice = TypeVar("Choice")

_DEPRECATED = ("suggest_uniform", "suggest_loguniform", "suggest_discrete_uniform")


class OptunaCalls:
    """Optuna is imported at the first of these calls."""

    params: dict[str, Any]
    number: int

    def __init__(self, worker: TrialWorker) -> None:
        self._worker = worker
        self._objective = ObjectiveReports(worker.job, worker.channel, worker.reporter)
        self._started_at = datetime.now()  # noqa: DTZ005

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        """Ask the sweep's search for a number, as in Optuna. Every run of the trial gets the same one.

        Args:
            name: The parameter's name. If the sweep lists it under `parameters`, that value is returned.
            low: The lowest value.
            high: The highest value.
            step: If given, the value is `low` plus a multiple of this.
            log: Whether to search on a logarithmic scale.

        Returns:
            The value, which is then also in `params`.

        Raises:
            ValueError: The range is empty or infinite, a grid has no `step`, or the name has been asked for
                as another kind.

        Example:
            >>> import tuner
            >>> tuner.run_local(lambda trial: trial.suggest_float("x", -5, 5) ** 2, {"x": 3}).reports
            [{'value': 9.0}]
        """
        return self._optuna.suggest_float(name, low, high, step=step, log=log)

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> int:
        """Ask the sweep's search for an integer, as `suggest_float` does for a number.

        Args:
            name: The parameter's name.
            low: The lowest value.
            high: The highest value.
            step: The value is `low` plus a multiple of this.
            log: Whether to search on a logarithmic scale.

        Returns:
            The value.

        Raises:
            ValueError: The range is empty, or the name has been asked for as another kind.

        Example:
            >>> import tuner
            >>> tuner.run_local(lambda trial: trial.suggest_int("layers", 1, 4), {"layers": 2}).reports
            [{'value': 2.0}]
        """
        return self._optuna.suggest_int(name, low, high, step=step, log=log)

    def suggest_categorical(self, name: str, choices: Sequence[Choice]) -> Choice:
        """Ask the sweep's search for one of these choices, as `suggest_float` does for a number.

        Args:
            name: The parameter's name.
            choices: Any objects. One that JSON cannot hold is stored and shown as text.

        Returns:
            The chosen object.

        Raises:
            ValueError: There are no choices, they lack the value that the sweep states, or the name has been
                asked for with others.

        Example:
            >>> import tuner
            >>> tuner.run_local(lambda trial: trial.suggest_categorical("n", [8, 16]), {"n": 16}).reports
            [{'value': 16.0}]
        """
        listed: Any = choices
        chosen: Any = self._optuna.suggest_categorical(name, listed)
        return chosen  # type: ignore[no-any-return]

    def should_prune(self) -> bool:
        """Ask for the verdict on the values from `report(value, step)`. Under `promote` it may wait here.

        A sweep that states no `early_terminate` takes on the recommended rule. In a `steps` loop or an
        elastic Trainer this returns False, and a pruned trial is stopped at the end of its step.

        Returns:
            Whether the objective should raise `optuna.TrialPruned`.

        Raises:
            NotImplementedError: The sweep has several objectives.

        Example:
            >>> import optuna, tuner
            >>> def objective(trial):
            ...     trial.report(0.5, step=0)
            ...     if trial.should_prune():
            ...         raise optuna.TrialPruned
            ...     return 0.4
            >>> tuner.run_local(objective, {}).reports
            [{'value': 0.5, 'step': 0}, {'value': 0.4}]
        """
        self._worker.check_may_go_on()
        return self._optuna.should_prune()

    def set_user_attr(self, key: str, value: Any) -> None:
        """Store a value among the trial's `attributes`.

        Args:
            key: Its name. An earlier value of that name is replaced.
            value: It is stored as JSON, and any part that JSON cannot hold as text.

        Example:
            >>> import tuner
            >>> def objective(trial):
            ...     trial.set_user_attr("folds", [0.8, 0.9])
            ...     return max(trial.user_attrs["folds"])
            >>> tuner.run_local(objective, {}).reports
            [{'value': 0.9}]
        """
        self._optuna.set_user_attr(key, value)

    def set_constraint(self, key: str, value: float) -> None:
        """Report a value that is at most 0 in a feasible trial. The sweep gets that among its `constraints`.

        Args:
            key: The constraint's name. Its metric is named `constraint/KEY`.
            value: Only the first for each name counts.

        Raises:
            ValueError: The value is NaN.

        Example:
            >>> import tuner
            >>> def objective(trial):
            ...     trial.set_constraint("size", -3)
            ...     return 1
            >>> tuner.run_local(objective, {}).reports
            [{'constraint/size': -3.0}, {'value': 1.0}]
        """
        is_new = key not in self._optuna.constraints
        self._optuna.set_constraint(key, value)
        if is_new:
            self._objective.set_constraint(key, float(value))

    def __deepcopy__(self, memo: object) -> Self:
        """scikit-learn copies an estimator with its callbacks, which must still reach this trial."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """For a model that is saved with its trial. The copy has the parameters, and reports nothing."""
        if not self._is_objective:
            raise TypeError("a trial cannot be pickled")
        import optuna

        return optuna.trial.FixedTrial, (dict(self.params), self.number)

    if not TYPE_CHECKING:  # a type checker should still find misspelt names

        def __getattr__(self, name: str) -> Any:
            if name == "user_attrs":
                return self._user_attrs()
            if name == "datetime_start":
                return self._started_at
            if name in (*_DEPRECATED, "study", "storage", "distributions", "constraints", "_trial_id"):
                return getattr(self._optuna, name)
            raise AttributeError(f"'Trial' object has no attribute {name!r}")

    @cached_property
    def _optuna(self) -> "optuna.Trial":
        from tuner.training import objective

        self._objective.begin()
        return objective.ask(self._worker.job, self._objective, self.params.__setitem__)

    @property
    def _is_objective(self) -> bool:
        return "_optuna" in vars(self) or self._worker.job.study is not None

    def _user_attrs(self) -> dict[str, Any]:
        """A checkpoint has them only as JSON."""
        given = self._optuna.user_attrs
        stored = self._objective.attributes.items()
        return given | {n: v for n, v in stored if n not in given or plain_data.as_json(given[n]) != v}

    def _result(self, returned: Any) -> Metrics | None:
        """The metrics for what an objective has returned. None if the function is not one."""
        job, is_sequence = self._worker.job, isinstance(returned, tuple | list)
        is_objective = self._is_objective or (is_sequence and len(returned) == len(job.objectives) > 1)
        has_other_reports = self._worker.reporter.has_metric and not self._objective.steps
        if not is_objective or isinstance(returned, Mapping) or (returned is None and has_other_reports):
            return None
        from tuner.training import objective

        takes_all = is_sequence and self._objective.takes(len(returned))
        goals = ["minimize"] * len(returned) if takes_all else self._objective.goals
        return self._objective.as_metrics(objective.values_of(returned, goals))
