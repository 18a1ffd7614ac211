import numpy as np
import xgboost
from pace import paced


def fit(go):
    x = np.random.default_rng(0).normal(size=(300, 5))
    data, rounds = xgboost.DMatrix(x, np.sin(x).sum(axis=1)), paced(range(399), go)

    class Pace(xgboost.callback.TrainingCallback):
        def after_iteration(self, *_):
            next(rounds, None)

    model = xgboost.train({"subsample": 0.5, "eta": 0.02, "nthread": 1}, data, 400, callbacks=[Pace()])
    return float(model.predict(data).std())


def train(trial):
    trial.report(result=fit(trial.params["go"]))


if __name__ == "__main__":
    print(f"result={fit('.')!r}")
