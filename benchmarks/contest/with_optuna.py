"""Optuna with one process for each core, which share a study through its journal file."""

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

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
