import io
import statistics

import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader

import habits
import methodical
import tuner
from exactness import assert_same
from tuner.errors import TrainingError
from tuner.training.strategies import sparse_sum


def sync(density):
    return {"type": "ok_topk", "density": density}


def test_at_density_1_it_is_all_reduce_to_rounding():
    runs = [
        tuner.run_local(methodical.ours_in_order, {"optimizer": "sgd"}, sync=each) for each in (None, sync(1))
    ]
    torch.testing.assert_close(
        *(torch.load(io.BytesIO(run.files["history.pt"])) for run in runs), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("scale", [1.0, 256.0])
def test_applied_updates_and_residuals_add_up_to_the_gradients(scale):
    def train(trial):
        model = nn.Linear(50, 1, bias=False, dtype=torch.float64)
        scaler = torch.amp.GradScaler("cpu", init_scale=scale)
        trial.track(model=model, scaler=scaler)
        computed = applied = torch.zeros_like(model.weight)
        for step in trial.steps(DataLoader(methodical.noisy_points(85, 50), 16), epochs=7):
            overflows = step.index in (0, 9)
            for x, y in step.shards():
                loss = mse_loss(model(x.double()), y.double())
                if not overflows:
                    (gradient,) = torch.autograd.grad(loss, model.weight, retain_graph=True)
                    computed = computed + gradient * len(x) / step.batch_size
                step.backward(loss * (torch.inf if overflows and len(x) else 1), scaler=scaler)
            if overflows:
                assert not model.weight.grad.isfinite().any()
                continue
            assert model.weight.grad.count_nonzero() <= 1.25 * 5
            applied = applied + model.weight.grad / scale
            waiting = sum(
                loops[0]["residuals"][0] for loops in trial._worker.methods.sync.local_parts().values()
            )
            torch.testing.assert_close(applied + waiting, computed)
        trial.report(applied=applied.abs().sum(), waiting=waiting.abs().sum())

    (report,) = tuner.run_local(train, {}, sync=sync(0.1)).reports
    assert report["applied"] > report["waiting"] > 0


@pytest.mark.parametrize("workers", [2, 5])
def test_each_workers_traffic_keeps_to_the_6k_bound(perform, tmp_path, workers):
    (folder := tmp_path / "sent").mkdir()
    perform("methodical.py:wide", {}, {"folder": str(folder)}, workers, workers, sync=sync(0.02))
    k, files = round(0.02 * 100_501), list(folder.iterdir())
    assert len(files) == workers
    for file in files:
        sent, entries = zip(*(map(int, line.split()) for line in file.read_text().splitlines()), strict=True)
        assert statistics.mean(entries) == pytest.approx(k, rel=0.2)
        assert k < statistics.mean(sent) / 4 <= 6 * k * (workers - 1) / workers


def test_an_all_zero_gradient_selects_nothing(perform):
    local = tuner.run_local(methodical.flat, {}, sync=sync(0.4))
    assert [report["entries"] for report in local.reports[:4]] == [0, 0, 0, 2]
    assert_same(perform("methodical.py:flat", {}, workers=3, sync=sync(0.4)), local)


def test_one_shard_works():
    assert tuner.run_local(methodical.flat, {}, shards=1, sync=sync(0.4)).reports[3] == {"entries": 2}


def test_indices_above_float32_precision_stay_exact():
    vector = torch.zeros(2**24 + 2)
    vector[-1] = 3
    assert sparse_sum.select(vector, 1, None)[0].indices.tolist() == [2**24 + 1]


def test_sparse_gradients_are_refused():
    with pytest.raises(TrainingError, match="drop sparse=True"):
        tuner.run_local(habits.tokens, {}, sync=sync(0.1))
