"""Optuna with one process for each core, which share a study through its journal file."""

import optuna
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage

from contest import searched_cnn
from contest.journal import Journal
from contest.plans import ETA, Plan
from contest.with_pytorch import on_every_core
from contest.work import Training


def run(plan: Plan) -> None:
    def objective(trial: optuna.Trial) -> float:
        if trial.number >= len(plan.configs):
            trial.study.stop()
            raise optuna.TrialPruned
        for reports, accuracy in enumerate(Training(plan, trial.number).reports(), 1):
            if plan.target is not None:
                trial.report(accuracy, reports)
                if trial.should_prune():
                    raise optuna.TrialPruned
        return accuracy

    def study() -> optuna.Study:
        return optuna.create_study(
            study_name="contest",
            storage=JournalStorage(JournalFileBackend(f"{plan.journal}.optuna")),
            direction="maximize",
            sampler=optuna.samplers.RandomSampler(),
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=ETA),
            load_if_exists=True,
        )

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    Journal(plan.journal).note("ready")
    study()
    on_every_core(lambda _: study().optimize(objective))


def search(plan: Plan) -> None:
    """It runs until it is killed."""

    def objective(trial: optuna.Trial) -> float:
        for name, keys in searched_cnn.PARAMETERS.items():
            if "values" in keys:
                trial.suggest_categorical(name, keys["values"])
            else:
                trial.suggest_float(name, keys["min"], keys["max"], log="distribution" in keys)
        torch.manual_seed(1000 * plan.seed + trial.number)
        best, accuracies = (
            0.0,
            searched_cnn.accuracies(trial.params, plan.data, plan.journal, plan.target or 1),
        )
        for reports, accuracy in enumerate(accuracies, 1):
            best = max(best, accuracy)
            trial.report(accuracy, reports)
            if trial.should_prune():
                raise optuna.TrialPruned
        return best

    def study(rank: int) -> optuna.Study:
        return optuna.create_study(
            study_name="search",
            storage=JournalStorage(JournalFileBackend(f"{plan.journal}.optuna")),
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=100 * plan.seed + rank),
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1),
            load_if_exists=True,
        )

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    Journal(plan.journal).note("ready")
    study(0)
    on_every_core(lambda rank: study(rank).optimize(objective))
