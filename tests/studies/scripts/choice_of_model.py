"""scikit-learn, with a choice of model whose parameters differ."""

import optuna
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier


def objective(trial):
    features, labels = load_wine(return_X_y=True)
    if trial.suggest_categorical("model", ["neighbours", "tree"]) == "tree":
        depth = trial.suggest_int("tree_depth", 1, 16, log=True)
        model = DecisionTreeClassifier(max_depth=depth, random_state=0)
    else:
        model = KNeighborsClassifier(trial.suggest_int("neighbours", 1, 21, step=2))
    scores = cross_val_score(model, features, labels, cv=3)
    trial.set_user_attr("folds", scores)
    return scores.mean()


if __name__ == "__main__":
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=1))
    study.optimize(objective, n_trials=13)
    print(study.best_trial)
