"""Keeps old pickles loadable: a pickled `prepare_data_loader` result may name `Position` here."""

from tuner.training.data.sampling import Position

__all__ = ["Position"]
