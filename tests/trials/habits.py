"""Ordinary PyTorch loops of many kinds. Each must come out the same on any number of workers."""

import copy
import random

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss, softplus
from torch.utils import data

SIZE = 35  # with batches of 16, the last is short enough to leave workers without a shard


def points():
    generator = torch.Generator().manual_seed(1)
    return data.TensorDataset(
        torch.randn(SIZE, 4, generator=generator), torch.randn(SIZE, 1, generator=generator)
    )


def shuffled():
    return data.DataLoader(points(), batch_size=16, shuffle=True)


def mlp(outputs=1):
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, outputs))


def fit(trial, loader, model=None, after_step=lambda step: None, **tracked):
    model = model or mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0.01)
    trial.track(model=model, optimizer=optimizer, **tracked)
    for step in trial.steps(loader, epochs=4):
        optimizer.zero_grad()
        for x, y in step.shards():
            optimizer.zero_grad()
            step.backward(mse_loss(model(x), y))
            model.zero_grad(set_to_none=False)
        optimizer.step()
        optimizer.zero_grad()
        after_step(step)
        trial.report(loss=step.loss)


def gan(trial):
    generator, critic = mlp(4), mlp()
    optimizers = [torch.optim.Adam(model.parameters(), lr=0.01) for model in (generator, critic)]
    trial.track(generator=generator, critic=critic, g=optimizers[0], c=optimizers[1])
    for step in trial.steps(shuffled(), epochs=4):
        for real, _ in step.shards():
            step.backward(softplus(-critic(real)).mean())
            step.backward(softplus(critic(generator(torch.randn_like(real)))).mean())
        optimizers[1].step()
        critic_loss = step.loss
        for real, _ in step.shards():
            step.backward(softplus(-critic(generator(torch.randn_like(real)))).mean())
        optimizers[0].step()
        trial.report(critic=critic_loss, generator=step.loss)


def mixed_precision(trial):
    model = mlp()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127, growth_interval=2)  # the first steps overflow
    trial.track(model=model, optimizer=optimizer, scaler=scaler)
    for step in trial.steps(shuffled(), epochs=4):
        for x, y in step.shards():
            with torch.autocast("cpu", dtype=torch.bfloat16):
                loss = mse_loss(model(x), y) * 8
            step.backward(loss, scaler=scaler)
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        trial.report(loss=step.loss, scale=scaler.get_scale())


def averaged_and_thawed(trial):
    """An EMA copy, a layer that is unfrozen on the way, and BatchNorm that is then put in eval mode."""
    model = mlp()
    model[0].requires_grad_(False)
    average = copy.deepcopy(model).requires_grad_(False)

    def after_step(step):
        if step.index == 1:
            model[0].requires_grad_(True)
            model[1].eval()
        for ours, theirs in zip(average.parameters(), model.parameters(), strict=True):
            ours.lerp_(theirs.detach(), 0.1)

    fit(trial, shuffled(), model, after_step, average=average)


def tracked_odds_and_ends(trial):
    """Generators, NumPy values and a bare tensor, all reached through the user's own variables."""
    model = mlp()
    generators = {"python": random.Random(1), "numpy": np.random.default_rng(1), "torch_": torch.Generator()}
    counts, temperature = np.zeros(3, np.float32), torch.ones((), requires_grad=True)
    optimizer = torch.optim.SGD([*model.parameters(), temperature], lr=0.05)
    state = trial.track(model=model, optimizer=optimizer, counts=counts, third=np.float32(1), **generators)
    for step in trial.steps(shuffled(), epochs=4):
        for x, y in step.shards():
            step.backward(mse_loss(model(x) * temperature, y))
        optimizer.step()
        counts[step.index % 3] += generators["python"].random() + generators["numpy"].random()
        state.third = state.third / 3
        draw = torch.rand((), generator=generators["torch_"])
        trial.report(counts=counts.sum(), third=state.third, draw=draw, temperature=temperature)


def schedules(trial):
    model = mlp()
    optimizer = torch.optim.AdamW(
        [{"params": layer.parameters()} for layer in (model[0], model[1], model[3])]
    )
    kinds = torch.optim.lr_scheduler
    per_step = kinds.SequentialLR(
        optimizer, [kinds.LinearLR(optimizer, total_iters=3), kinds.MultiStepLR(optimizer, [2, 5])], [3]
    )
    per_epoch = kinds.ExponentialLR(optimizer, 0.9)
    plateau = kinds.ReduceLROnPlateau(optimizer, patience=1, factor=0.5)
    trial.track(model=model, optimizer=optimizer, per_step=per_step, per_epoch=per_epoch, plateau=plateau)
    for step in trial.steps(shuffled(), epochs=4):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
        optimizer.step()
        per_step.step()
        plateau.step(step.loss)
        if step.ends_epoch:
            per_epoch.step()
        state_keys = {key for state in optimizer.state.values() for key in state}
        assert state_keys == {"step", "exp_avg", "exp_avg_sq"}
        trial.report(lr=optimizer.param_groups[0]["lr"])


def pad(sequences):
    return {"tokens": nn.utils.rnn.pad_sequence(sequences, batch_first=True), "names": ["a"] * len(sequences)}


def tokens(trial):
    """Dict batches, token weights, tied and sparse weights, and parameters that few shards or none use."""
    sequences = [torch.arange(1, 2 + index % 6) for index in range(SIZE)]
    model = nn.ModuleDict(
        {
            "embed": nn.Embedding(8, 4),
            "position": nn.Embedding(8, 4, sparse=True),
            "rare": nn.Linear(4, 4),
            "unused": nn.Linear(4, 4),
            "head": nn.Linear(4, 8),
        }
    )
    model["head"].weight = model["embed"].weight
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(data.DataLoader(sequences, 16, shuffle=True, collate_fn=pad), epochs=4):
        for batch in step.shards():
            inputs, targets = batch["tokens"][:, :-1], batch["tokens"][:, 1:]
            hidden = model["embed"](inputs) + model["position"](torch.arange(inputs.shape[1]))
            hidden = model["rare"](hidden) if inputs.shape[1] == 5 else hidden
            loss = cross_entropy(model["head"](hidden).transpose(1, 2), targets, ignore_index=0)
            step.backward(loss, weight=(targets != 0).sum())
        assert model["unused"].weight.grad is None
        optimizer.step()
        trial.report(loss=step.loss)


def channels_last(trial):
    images = data.TensorDataset(torch.randn(SIZE, 5, 6, 6))
    model = nn.Sequential(nn.Conv2d(5, 7, 3), nn.Conv2d(7, 3, 3)).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters())
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(data.DataLoader(images, 16, shuffle=True), epochs=4):
        for (x,) in step.shards():
            step.backward(model(x).square().mean())
        trial.report(norm=nn.utils.clip_grad_norm_(model.parameters(), 0.01))
        optimizer.step()


def large_gradients(trial):
    """Large enough to be summed by owners. One layer is sparse, and another is used by some shards only."""
    images = data.TensorDataset(torch.randn(SIZE, 96, 3, 3), torch.randint(50, (SIZE,)))
    convolution = nn.Conv2d(96, 96, 3).to(memory_format=torch.channels_last)
    words, hidden, rare = nn.Embedding(50, 96, sparse=True), nn.Linear(96, 800), nn.Linear(800, 400)
    model = nn.ModuleList([convolution, words, hidden, rare])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(data.DataLoader(images, 16, shuffle=True), epochs=4):
        for x, word in step.shards():
            features = hidden(convolution(x).flatten(1) + words(word))
            step.backward((rare(features) if random.random() < 0.4 else features).square().mean())
        trial.report(norm=nn.utils.clip_grad_norm_([convolution.weight, hidden.weight], 0.1))
        optimizer.step()


def early_break(trial):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(shuffled(), epochs=100):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
        optimizer.step()
        if step.index == 10:
            break
    print("after the loop")
    model[3].bias.data += 1
    trial.report(trial.evaluate(shuffled(), lambda batch: {"error": model(batch[0]) - batch[1]}))


def weighted_sampler(trial):
    sampler = data.WeightedRandomSampler(range(1, SIZE + 1), SIZE, generator=torch.Generator().manual_seed(3))
    fit(trial, data.DataLoader(points(), batch_size=16, sampler=sampler))


class Buckets:
    """Batches of several sizes, shuffled by a generator that carries on from epoch to epoch."""

    def __init__(self):
        self.generator = random.Random(0)

    def __iter__(self):
        order = self.generator.sample(range(SIZE), SIZE)
        yield from (order[:20], order[20:24], order[24:])


def bucket_sampler(trial):
    fit(trial, data.DataLoader(points(), batch_sampler=Buckets(), num_workers=1))


class Stream(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        mine = list(points())[info.id :: info.num_workers] if info else list(points())
        random.shuffle(mine)
        return ((x + torch.randn(4) / 10, y) for x, y in mine)


def stream(trial):
    fit(trial, data.DataLoader(Stream(), batch_size=16))


def stream_in_processes(trial):
    fit(trial, data.DataLoader(Stream(), batch_size=12, num_workers=2, persistent_workers=True))


def saves_files(trial):
    trial.save("latest.txt", "from the set-up")
    fit(
        trial,
        shuffled(),
        after_step=lambda step: step.index == 1 and trial.save("latest.txt", "from the loop"),
    )
    trial.save('caf\u00e9 "1".json', {"weights": torch.ones(2)})


def global_generator(trial):
    fit(trial, data.DataLoader(points(), batch_size=16, shuffle=True, generator=torch.default_generator))


class Memory(nn.Module):
    """Buffers that begin as None, are rebound, change shape, or stay out of the state dict."""

    def __init__(self):
        super().__init__()
        self.register_buffer("last", None, persistent=False)
        self.register_buffer("queue", torch.zeros(1, 4))
        self.register_buffer("table", torch.rand(200, 200))

    def forward(self, x):
        shift = self.queue.mean(0) + self.table[0, :4] + (0 if self.last is None else self.last)
        self.last, self.queue = x[0].clone(), torch.cat([self.queue, x])
        self.table[0, :4] += x[1]
        return x + shift / 10


def growing_buffers(trial):
    fit(trial, shuffled(), nn.Sequential(Memory(), mlp()))
