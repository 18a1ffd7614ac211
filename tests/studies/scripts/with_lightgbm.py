"""LightGBM with its pruning callback, which reads the study's direction."""

import lightgbm
import optuna
from optuna_integration import LightGBMPruningCallback
from sklearn.datasets import load_breast_cancer


def objective(trial):
    features, labels = load_breast_cancer(return_X_y=True)
    train, valid = (
        lightgbm.Dataset(features[::2], labels[::2]),
        lightgbm.Dataset(features[1::2], labels[1::2]),
    )
    settings = {
        "objective": "binary",
        "metric": "auc",
        "verbosity": -1,
        "num_threads": 1,
        "num_leaves": trial.suggest_int("num_leaves", 2, 64),
        "feature_fraction": trial.suggest_float("feature_fraction", 0.1, 1),
    }
    booster = lightgbm.train(settings, train, 10, [valid], callbacks=[LightGBMPruningCallback(trial, "auc")])
    return (booster.predict(features[1::2]).round() == labels[1::2]).mean()


if __name__ == "__main__":
    study = optuna.create_study(direction="maximize")
    study.optimize(objective, n_trials=6, n_jobs=2)
    print(study.best_params)
