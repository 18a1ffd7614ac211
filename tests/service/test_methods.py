"""The training methods, through the whole service."""

import methodical
from support import events, local_outcome, outcome


def test_a_swept_setting_reaches_its_trial_and_a_pruned_one_ends_on_the_average(service):
    sweep = service.submit(
        "methodical.py:train",
        {"epochs": 2},
        sync={"type": "local_sgd", "period": {"values": [1, 5]}},
        workers={"min": 2},
        metric={"name": "period"},
        early_terminate={"type": "hyperband", "min_iter": 3, "eta": 100},
    )
    often, rarely = sweep.wait(120).trials()
    assert (often.params["sync.period"], often.state, rarely.state) == (1, "completed", "pruned")
    assert outcome(often) == local_outcome(methodical.train, often, sync={"type": "local_sgd", "period": 1})
    rarely.params["break_at"] = 2
    assert (
        rarely.digest == local_outcome(methodical.train, rarely, sync={"type": "local_sgd", "period": 5})[0]
    )
    assert often.bytes_sent > rarely.bytes_sent > 0
    assert often.communication_seconds > 0


def test_a_batchs_growth_is_an_event_and_a_metric(service):
    keys = {"adaptive_batch": {"max": 32, "efficiency": 0.6}, "shard_optimizer": True}
    (trial,) = service.submit("methodical.py:train", workers={"min": 2}, **keys).wait(120).trials()
    assert outcome(trial) == local_outcome(methodical.train, trial, **keys)
    (grown,) = events(trial, "batch_grown")
    assert (grown["batch_size"], trial.metrics["batch_size"], grown["reason"][:9]) == (32, 32, "16 -> 32:")
