"""Size against accuracy."""

import optuna
from sklearn.datasets import load_wine
from sklearn.tree import DecisionTreeClassifier


def objective(trial):
    features, labels = load_wine(return_X_y=True)
    leaves = trial.suggest_int("leaves", 2, 12)
    tree = DecisionTreeClassifier(
        max_leaf_nodes=leaves, max_features=trial.suggest_float("share", 0.1, 1), random_state=0
    )
    tree.fit(features[::2], labels[::2])
    return tree.tree_.node_count, tree.score(features[1::2], labels[1::2])


if __name__ == "__main__":
    study = optuna.create_study(directions=["minimize", "maximize"])
    study.optimize(objective, n_trials=12, show_progress_bar=True)
    print(study.best_trials)
