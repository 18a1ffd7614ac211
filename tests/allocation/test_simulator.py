"""The simulator's clock is its own, so these are results and not timings."""

from simulator import CURVES, Workload, compare


def test_an_asha_sweep_ends_sooner_where_workers_help_and_hardly_later_where_they_do_not():
    for name, least in (("fashion-cnn", 1.3), ("tiny-mlp", 0.97)):
        sooner, over_the_bound, resizes = compare(Workload(**CURVES["measured"][name]), 64, 256, seed=0)
        assert (sooner >= least, over_the_bound >= 1, resizes < 1) == (True, True, True), (name, sooner)
