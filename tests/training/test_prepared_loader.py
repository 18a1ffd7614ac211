"""`tuner.prepare_data_loader` in a plain loop."""

import itertools
import json
import pickle
import random

import pytest
import torch
from torch.utils import data
from torch.utils.data import DataLoader

import habits
import mixed
import tuner
from tuner.errors import TrainingError
from tuner.training.data.collate import empty_batch

LOADERS = {
    "shuffled": lambda: data.DataLoader(mixed.Noisy(11), 4, shuffle=True),
    "processes": lambda: data.DataLoader(
        mixed.Noisy(11), 4, shuffle=True, num_workers=2, worker_init_fn=mixed.open_dataset
    ),
    "persistent, no init": lambda: data.DataLoader(
        habits.points(), 16, shuffle=True, num_workers=1, persistent_workers=True
    ),
    "weighted": lambda: data.DataLoader(
        mixed.Noisy(11), 4, sampler=data.WeightedRandomSampler(range(11), 11)
    ),
    "buckets": lambda: data.DataLoader(habits.points(), batch_sampler=habits.Buckets()),
    "stream": lambda: data.DataLoader(habits.Stream(), 16),
    "stream in processes": lambda: data.DataLoader(habits.Stream(), 12, num_workers=2),
}


def batches(loader, until_epoch):
    while loader.epoch < until_epoch:
        yield from ([part.tolist() for part in batch] for batch in loader)


@pytest.mark.parametrize("kind", LOADERS)
def test_it_resumes_after_any_batch_of_any_epoch(kind):
    straight = tuner.prepare_data_loader(LOADERS[kind](), seed=5)
    expected, states = zip(
        *((batch, json.dumps(straight.state_dict())) for batch in batches(straight, 3)), strict=True
    )
    assert len({repr(batch) for batch in expected}) == len(expected) >= 9
    for taken, state in enumerate(states, 1):
        resumed = tuner.prepare_data_loader(LOADERS[kind]())
        resumed.load_state_dict(json.loads(state))
        assert tuple(batches(resumed, 3)) == expected[taken:]


def test_iterating_continues_to_the_end_of_the_epoch_and_set_epoch_moves_the_position():
    loader = tuner.prepare_data_loader(data.DataLoader(range(10), 4, shuffle=True, collate_fn=list))
    first, second = list(loader), list(loader)
    assert sorted(itertools.chain(*first)) == sorted(itertools.chain(*second)) == list(range(10))
    assert (first != second, len(loader), loader.epoch) == (True, 3, 2)

    loader.set_epoch(1)
    assert next(iter(loader)) == second[0]
    state = loader.state_dict()
    assert next(iter(loader)) == second[1]
    loader.set_epoch(1)
    assert list(loader) == second

    loader.load_state_dict(state)
    loader.set_epoch(1)  # as at the top of a resumed epoch loop
    assert list(loader) == second[1:]


def test_the_seed_decides_the_batches_and_the_global_generators_are_unchanged():
    def epoch(seed, **settings):
        loader = data.DataLoader(
            mixed.Noisy(11), 4, shuffle=True, worker_init_fn=mixed.open_dataset, **settings
        )
        return list(batches(tuner.prepare_data_loader(loader, seed), 1))

    before = random.getstate(), torch.get_rng_state().tolist()
    assert epoch(1) == epoch(1, num_workers=2) != epoch(2)
    assert (random.getstate(), torch.get_rng_state().tolist()) == before


def test_a_state_that_does_not_fit_is_refused():
    loader = tuner.prepare_data_loader(data.DataLoader(range(10), 4))
    with pytest.raises(TrainingError, match="lacks"):
        loader.load_state_dict({"epoch": 1})
    loader.load_state_dict(loader.state_dict() | {"samples": 3})
    with pytest.raises(TrainingError, match="batch sizes must be the same"):
        list(loader)


def test_an_empty_batch_has_the_structure_of_a_full_one():
    empty = empty_batch(data.default_collate, {"image": torch.ones(1, 4), "pair": (1, "text")})
    assert (empty["image"].shape, empty["pair"][0].shape, len(empty["pair"][1])) == ((0, 1, 4), (0,), 0)
    assert empty_batch(torch.nn.utils.rnn.pad_sequence, torch.ones(5)).shape == (5, 0)
    assert empty_batch(list, (1, 2)) == []


def test_a_pickle_that_names_the_former_module_of_its_position_still_loads():
    loader = tuner.prepare_data_loader(DataLoader(list(range(8)), batch_size=2, shuffle=True), seed=3)
    today = pickle.dumps(loader, protocol=2)
    former = today.replace(b"tuner.training.data.sampling\n", b"tuner.training.order\n")
    assert former != today
    assert [batch.tolist() for batch in pickle.loads(former)] == [batch.tolist() for batch in loader]
