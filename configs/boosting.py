"""Gradient boosting on scikit-learn's breast cancer data (Wolberg, Street and Mangasarian, UCI).

This is an ordinary script that does not import Elastic Tuner. It prints its metrics after every ten trees.
"""

import argparse

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learning_rate", type=float, default=0.1)
    parser.add_argument("--max_depth", type=int, default=3)
    parser.add_argument("--subsample", type=float, default=1.0)
    options = parser.parse_args()
    x, y = load_breast_cancer(return_X_y=True)
    x_train, x_val, y_train, y_val = train_test_split(x, y, stratify=y, random_state=0)
    model = GradientBoostingClassifier(**vars(options), warm_start=True, random_state=0)
    for trees in range(10, 101, 10):
        model.set_params(n_estimators=trees).fit(x_train, y_train)
        loss = log_loss(y_val, model.predict_proba(x_val))
        print(f"trees={trees} val_loss={loss:.5f} accuracy={model.score(x_val, y_val):.4f}")


if __name__ == "__main__":
    main()
