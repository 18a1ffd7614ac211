"""The value that ranks a trial, on the running service."""

SCORE = {"name": "score", "goal": "maximize"}


def test_a_mean_ranks_and_prunes_and_goes_on_through_a_suspension_and_a_fork(service):
    # At the rung, the second curve has the better report and the worse mean. At the end, the third has.
    curves = [[8, 2, 9, 3], [0, 4, 9, 9], [9, 9, 0, 4], [0, 3, 9, 9]]
    keys = {
        "metric": SCORE | {"summary": "mean", "window": 2},
        "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 2, "promote": True},
        "parameters": {"curve": {"values": curves}},
    }
    sweep = service.submit("scored.py:train", {"epochs": 4}, max_concurrent=1, **keys).wait(120)
    best = sweep.best()
    assert [(row["state"], row["value"], row["metrics.score"]) for row in sweep.rows()] == [
        ("completed", 6, 3),
        ("pruned", 2, 4),
        ("completed", 2, 4),
        ("pruned", 1.5, 3),
    ]
    assert (best.number, "suspended" in [event["type"] for event in best.events()]) == (0, True)
    assert best.fork(epochs=5, curve=[0, 0, 0, 0, 7]).wait(120).best().value == 5
