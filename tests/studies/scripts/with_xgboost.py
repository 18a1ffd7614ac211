"""XGBoost with its pruning callback. That watches the AUC, and the objective returns the accuracy."""

import optuna
import xgboost
from optuna_integration import XGBoostPruningCallback
from sklearn.datasets import load_breast_cancer


def objective(trial):
    features, labels = load_breast_cancer(return_X_y=True)
    train, valid = xgboost.DMatrix(features[::2], labels[::2]), xgboost.DMatrix(features[1::2], labels[1::2])
    settings = {
        "objective": "binary:logistic",
        "eval_metric": "auc",
        "nthread": 1,
        "max_depth": trial.suggest_int("max_depth", 1, 6),
        "eta": trial.suggest_float("eta", 1e-2, 1, log=True),
        "subsample": trial.suggest_float("subsample", 0.2, 1, step=0.1),
    }
    pruning = XGBoostPruningCallback(trial, "valid-auc")
    booster = xgboost.train(
        settings, train, 10, evals=[(valid, "valid")], callbacks=[pruning], verbose_eval=False
    )
    return (booster.predict(valid).round() == labels[1::2]).mean()


if __name__ == "__main__":
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(n_warmup_steps=2))
    study.optimize(objective, n_trials=6)
    print(study.best_params)
