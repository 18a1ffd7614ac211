"""The user's DataLoader inside `trial.steps`."""

import os
import random
from collections import namedtuple
from dataclasses import make_dataclass
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

import tuner
from tuner.training.data.batches import open_feed
from tuner.training.data.collate import to_device
from tuner.training.data.sampling import Position
from tuner.training.data.sharding import Cutting, ShardAssignment

Pair = namedtuple("Pair", "left right")
Box = make_dataclass("Box", ["item"], frozen=True)


class RandomDraws(Dataset):
    def __init__(self):
        self.loaded = []

    def __len__(self):
        return 11

    def __getitem__(self, index):
        self.loaded.append(index)
        return index, random.random(), np.random.rand(), torch.rand(()).item()


def collect_steps(loader, seed=0, **length):
    """Return each step's counters and shards."""
    seen = []

    def train(trial):
        for step in trial.steps(loader, **(length or {"epochs": 2})):
            seen.append((step.index, step.epoch, step.ends_epoch, step.is_last, list(step.shards())))

    tuner.run_local(train, {}, seed=seed)
    return seen


def samples(steps):
    return [sample for *_, shards in steps for shard in shards for sample in shard]


def test_counters_and_whole_epochs():
    steps = collect_steps(DataLoader(range(10), batch_size=4, shuffle=True, collate_fn=list), steps=7)
    assert [step[:4] for step in steps] == [(i, i // 3, i % 3 == 2, i == 6) for i in range(7)]
    first, second = samples(steps[:3]), samples(steps[3:6])
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_no_shuffle_and_drop_last_are_kept():
    assert (
        samples(collect_steps(DataLoader(range(10), batch_size=4, drop_last=True, collate_fn=list)))
        == [*range(8)] * 2
    )


def test_a_loaders_own_generator_gives_every_trial_the_same_order():
    def order(seed, **settings):
        return samples(
            collect_steps(DataLoader(range(30), 8, shuffle=True, collate_fn=list, **settings), seed)
        )

    def own(seed):
        return torch.Generator().manual_seed(seed)

    assert order(0) != order(1)
    assert order(0, generator=own(5)) == order(1, generator=own(5)) != order(1, generator=own(6))


def test_draws_differ_between_samples_and_epochs_and_not_with_loader_processes():
    def drawn(**settings):
        return samples(collect_steps(DataLoader(RandomDraws(), batch_size=4, collate_fn=list, **settings)))

    alone = drawn()
    assert len({draw for sample in alone for draw in sample[1:]}) == 2 * 11 * 3
    assert drawn(num_workers=2) == alone
    assert (
        drawn(num_workers=1, persistent_workers=True, prefetch_factor=5, worker_init_fn=np.random.seed)
        == alone
    )


def record_start(folder, worker_id):
    assert isinstance(get_worker_info().dataset, RandomDraws)
    (folder / f"{worker_id}-{os.getpid()}").touch()


@pytest.mark.parametrize(("persistent", "starts"), [(False, 2), (True, 1)])
def test_worker_init_fn_runs_once_in_every_loader_process(tmp_path, persistent, starts):
    init = partial(record_start, tmp_path)
    collect_steps(
        DataLoader(
            RandomDraws(), batch_size=4, num_workers=2, worker_init_fn=init, persistent_workers=persistent
        )
    )
    assert sorted(path.name[0] for path in tmp_path.iterdir()) == ["0"] * starts + ["1"] * starts


def test_batches_arrive_in_the_structure_that_collate_gave_them():
    dataset = [{"text": f"s{i}", "nested": Pair(torch.tensor(i), {"x": [i, i]})} for i in range(4)]
    first, _ = collect_steps(DataLoader(dataset, batch_size=4, num_workers=1), steps=1)[0][-1]
    assert first["text"] == ["s0", "s1"]
    assert first["nested"].left.tolist() == first["nested"].right["x"][1].tolist() == [0, 1]


def test_batches_move_to_the_device_in_their_structure():
    batch = {"pair": Pair(torch.ones(1), ["text", (torch.ones(1),)]), "box": Box(torch.ones(1))}
    moved = to_device(batch, torch.device("meta"))
    assert (moved["pair"].left.is_meta, moved["pair"].right[1][0].is_meta, moved["box"].item.is_meta) == (
        True,
    ) * 3
    assert (moved["pair"].right[0], batch["box"].item.is_meta) == ("text", False)


def test_a_dataset_of_whole_batches_gives_one_shard_a_step():
    steps = collect_steps(DataLoader([torch.ones(6), torch.ones(5)], batch_size=None), epochs=1)
    assert [[len(shard) for shard in shards] for *_, shards in steps] == [[6], [5]]


def test_an_endless_sampler_works_with_steps():
    loader = DataLoader(
        range(5), batch_size=2, sampler=iter(lambda: random.randrange(5), None), collate_fn=list
    )
    assert len(samples(collect_steps(loader, steps=300))) == 600


def test_a_worker_loads_only_its_own_shards_and_no_skipped_sample():
    dataset = RandomDraws()
    feed = open_feed(DataLoader(dataset, batch_size=4), Cutting(2))
    feed.start(0, Position(step=4, epoch=1, samples=4))
    feed.take(ShardAssignment(rank=0, workers=2))
    assert dataset.loaded == [6, 7]
