"""Idioms of real training code, each with state that `trial.track` is not told about, or with none.

Every trial takes 12 steps, in 4 epochs.
"""

import copy
import itertools
import logging
import math
import os
import random
import signal
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.nn.utils import parametrizations, prune
from torch.optim import swa_utils
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, Dataset, IterableDataset, WeightedRandomSampler
from tqdm import tqdm

import tuner
from habits import fit, mlp, points, shuffled
from tuner.training.state.of_loops import shard_check

SEEN = 0
NOISE = np.random.default_rng(0)


def run(trial):
    """Runs the idiom, and kills its process once, in step 9, if the file `killed` is named."""

    def kill(*_):
        if marker and trial._worker.position.step == 10 and not Path(marker).exists():
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)

    marker = trial.params.get("killed")
    shard_check._LARGEST_SHARE_OF_TIME = math.inf if trial.params.get("checks_every_shard") else 1e-9
    register_optimizer_step_post_hook(kill)
    globals()[trial.params["idiom"]](trial)


def tracked(trial, model=None, **more):
    model = model or mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    trial.track(model=model, optimizer=optimizer, **more)
    return model, optimizer, trial.steps(shuffled(), epochs=4)


def backward(step, model):
    for x, y in step.shards():
        step.backward(mse_loss(model(x), y))


def update(step, model, optimizer):
    backward(step, model)
    optimizer.step()


def error_of(trial, model):
    return trial.evaluate(
        DataLoader(points(), 16), lambda batch: {"error": (model(batch[0]) - batch[1]) ** 2}
    )


# State inside tracked objects


class Sam(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.05})
        self.base = torch.optim.Adam(self.param_groups)
        self.param_groups = self.base.param_groups

    @torch.no_grad()
    def ascend(self):
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter]["before"] = parameter.clone()
            parameter.add_(parameter.grad, alpha=0.05)

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.copy_(self.state[parameter]["before"])
        self.base.step()


def sam(trial):
    model = mlp()
    optimizer = Sam(model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    trial.track(model=model, optimizer=optimizer, schedule=schedule)
    for step in trial.steps(shuffled(), epochs=4):
        backward(step, model)
        optimizer.ascend()
        update(step, model, optimizer)
        schedule.step()


class Lookahead:
    def __init__(self, optimizer):
        self.optimizer, self.count = optimizer, 0
        self.slow = {p: p.detach().clone() for p in optimizer.param_groups[0]["params"]}

    def step(self):
        self.optimizer.step()
        self.count += 1
        for fast, slow in self.slow.items() if self.count % 2 == 0 else ():
            fast.data.copy_(slow.lerp_(fast.data, 0.5))

    def state_dict(self):
        return self.optimizer.state_dict()

    def load_state_dict(self, state):
        self.optimizer.load_state_dict(state)


def lookahead(trial):
    model = mlp()
    optimizer = Lookahead(torch.optim.Adam(model.parameters(), 0.01))
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(shuffled(), epochs=4):
        update(step, model, optimizer)


class Annealed(nn.Linear):
    def __init__(self):
        super().__init__(4, 1)
        self.temperature, self.shift, self.generator = 1.0, torch.zeros(1), random.Random(0)

    def forward(self, x):
        return super().forward(x) / self.temperature + self.shift

    def anneal(self):
        self.temperature *= 0.9
        self.shift += self.generator.random()


def module_attributes(trial):
    model, optimizer, steps = tracked(trial, Annealed())
    for step in steps:
        update(step, model, optimizer)
        model.anneal()


def dropout_schedule(trial):
    model, optimizer, steps = tracked(trial, nn.Sequential(nn.Dropout(0.0), mlp()))
    for step in steps:
        update(step, model, optimizer)
        if step.ends_epoch:
            model[0].p += 0.1


def unfreezing(trial):
    model = mlp()
    model[0].requires_grad_(False)
    optimizer = torch.optim.Adam(model[1:].parameters(), 0.01)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(shuffled(), epochs=4):
        update(step, model, optimizer)
        if step.ends_epoch and step.epoch == 0:
            model[0].requires_grad_(True)
            optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.001})


def pruning(trial):
    model, optimizer, steps = tracked(trial)
    for step in steps:
        update(step, model, optimizer)
        if step.ends_epoch:
            prune.l1_unstructured(model[0], "weight", 0.3)


def warm_up_by_step_index(trial):
    model, optimizer, steps = tracked(trial)
    group = optimizer.param_groups[0]
    for step in steps:
        group["lr"] = 0.05 * min(1, (step.index + 1) / 10)
        update(step, model, optimizer)


def tracked_swa(trial):
    model = mlp()
    average = swa_utils.AveragedModel(model)
    model, optimizer, steps = tracked(trial, model, average=average)
    for step in steps:
        update(step, model, optimizer)
        if step.ends_epoch:
            average.update_parameters(model)
    trial.report(error_of(trial, average))


def gan_with_two_optimizers(trial):
    generator, critic = parametrizations.spectral_norm(nn.Linear(4, 4)), mlp()
    for_generator, for_critic = (torch.optim.Adam(each.parameters(), 0.01) for each in (generator, critic))
    trial.track(generator=generator, critic=critic, for_generator=for_generator, for_critic=for_critic)
    for step in trial.steps(shuffled(), epochs=4):
        for real, _ in step.shards():
            fake = generator(torch.randn_like(real))
            step.backward((critic(fake.detach()) - critic(real)).mean())
        for_critic.step()
        for real, _ in step.shards():
            fake = generator(torch.randn_like(real))
            step.backward(-critic(fake).mean())
        for_generator.step()


class Stopper:
    def __init__(self):
        self.best, self.waited = float("inf"), 0

    def __call__(self, loss):
        self.waited = 0 if loss < self.best else self.waited + 1
        self.best = min(self.best, loss)
        return self.waited > 8


def tracked_early_stopping(trial):
    model, optimizer, steps = tracked(trial, stopper=(stopper := Stopper()))
    for step in steps:
        update(step, model, optimizer)
        if stopper(step.index):
            break


# Variables that do not affect the result


def timers(trial):
    model, optimizer, steps = tracked(trial)
    began, total, samples, laps = time.time(), 0.0, 0, []
    for step in steps:
        update(step, model, optimizer)
        lap = time.time() - began
        total, samples = total + lap, samples + step.batch_size
        laps.append(lap)
        trial.report(zero=0 * total, also=0 * sum(laps) / len(laps), rate=0 * samples / total)
        began = time.time()


class Meter:
    def __init__(self):
        self.reset()

    def reset(self):
        self.sum = self.count = 0

    def update(self, value, count=1):
        self.sum += value * count
        self.count += count

    @property
    def mean(self):
        return self.sum / self.count


def progress_bars_and_logs(trial):
    model, optimizer, steps = tracked(trial)
    smooth, meter, history, log = 0.0, Meter(), defaultdict(list), logging.getLogger("training")
    for number, step in enumerate(bar := tqdm(steps)):
        for x, y in step.shards():
            step.backward(loss := mse_loss(model(x), y))
            meter.update(loss.item(), len(x))
        optimizer.step()
        smooth = 0.9 * smooth + 0.1 * step.loss
        history["lr"].append(optimizer.param_groups[0]["lr"])
        bar.set_postfix(loss=f"{smooth:.3f}")
        if number % 2 == 0:
            log.info("step %d: %f", number, meter.mean)
    print(history)


def temporaries(trial):
    model, optimizer, steps = tracked(trial)
    kind, scale, metrics, loss = trial.params.get("kind", "l2"), None, {}, None
    for step in steps:
        if step.epoch < 2:
            scale = 1.0
        else:
            print("halved")
            scale = 0.5
        for x, y in step.shards():
            if kind == "l1":
                error = (model(x) - y).abs()
            elif kind == "l2":
                error = (model(x) - y) ** 2
            loss = error.mean()
            loss *= scale
            step.backward(loss)
        optimizer.step()
        metrics["loss"] = step.loss
        trial.report(metrics, last_shard=loss)
        if step.ends_epoch:
            scores = error_of(trial, model)
        if step.ends_epoch:
            trial.report(scores)
    trial.save("last.json", scores)


def own_validation_loop(trial):
    model, optimizer, steps = tracked(trial)
    meter, validation, teacher = Meter(), DataLoader(points(), 16), mlp()
    for step in steps:
        model.train()
        teacher.eval()
        for x, _ in step.shards():
            step.backward(mse_loss(model(x), teacher(x).detach()))
        optimizer.step()
        if not step.ends_epoch:
            continue
        meter.reset()
        model.eval()
        for x, y in validation:
            meter.update(mse_loss(model(x), y).item(), len(x))
        trial.report(error=meter.mean)


class Caching(nn.Linear):
    def __init__(self):
        super().__init__(4, 1)
        self.table, self.calls = None, 0

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(4.0)
        self.last_input, self.calls = x, self.calls + 1
        return super().forward(x + self.table)


class Lazy(Dataset):
    def __init__(self):
        self.loaded, self.generator = {}, random.Random(0)
        self.order = self.generator.sample(range(35), 35)

    def __len__(self):
        return 35

    def __getitem__(self, index):
        if index not in self.loaded:
            self.loaded[index] = points()[self.order[index]]
        return self.loaded[index]


def caches(trial):
    fit(trial, DataLoader(Lazy(), 16), Caching())


def generator_seeded_in_each_step(trial):
    model, optimizer, steps = tracked(trial)
    generator = torch.Generator()
    for step in steps:
        update(step, model, optimizer)
        generator.manual_seed(step.index)
        model[0].bias.data += torch.randn(8, generator=generator)


def timer_in_the_shard_loop(trial):
    model, optimizer, steps = tracked(trial)
    seconds = 0.0
    for step in steps:
        for x, y in step.shards():
            began = time.perf_counter()
            step.backward(mse_loss(model(x), y))
            seconds += time.perf_counter() - began
        optimizer.step()
        trial.report(zero=0 * seconds)


def bar_for_each_epoch(trial):
    model, optimizer, steps = tracked(trial)
    bar = None
    for step in steps:
        if step.index % 3 == 0:
            bar = tqdm(total=3)
        update(step, model, optimizer)
        bar.update(1)
    trial.report(last=step.index)


class Penalized(nn.Linear):
    def forward(self, x):
        output = super().forward(x)
        self.penalty = output.square().mean()
        return output


def values_left_by_the_forward_pass(trial):
    model, optimizer, steps = tracked(trial, nn.Sequential(nn.Linear(4, 4), Penalized(4, 1)))
    features = {}
    model[0].register_forward_hook(lambda module, inputs, output: features.update(first=output))

    def loss_of(x, y):
        return mse_loss(model(x), y) + model[1].penalty + features["first"].abs().mean()

    def train_step(step):
        for x, y in step.shards():
            step.backward(loss := loss_of(x, y))
        optimizer.step()
        return loss.item()

    for step in steps:
        trial.report(loss=train_step(step))


def scripted_teacher(trial):
    model, optimizer, steps = tracked(trial)
    teacher, unbuilt = torch.jit.trace(mlp().eval(), torch.ones(2, 4)), nn.LazyLinear(1)
    for step in steps:
        for x, _ in step.shards():
            step.backward(mse_loss(model(x), teacher(x).detach()))
        optimizer.step()
    print(unbuilt)


# Untracked state that carries over from step to step


def best_so_far(trial):
    model, optimizer, steps = tracked(trial)
    best = 0.0
    for step in steps:
        update(step, model, optimizer)
        if step.ends_epoch and (accuracy := [0.7, 0.95, 0.8, 0.6][step.epoch]) > best:
            best = accuracy
            trial.save("best.pt", model.state_dict())


def ema_model(trial):
    model, optimizer, steps = tracked(trial)
    average = copy.deepcopy(model).eval()
    for step in steps:
        update(step, model, optimizer)
        for ours, theirs in zip(average.parameters(), model.parameters(), strict=True):
            ours.data.mul_(0.9).add_(theirs.data, alpha=0.1)
    trial.report(error_of(trial, average))


def ema_dict(trial):
    model, optimizer, steps = tracked(trial)
    shadow = copy.deepcopy(model.state_dict())
    for step in steps:
        update(step, model, optimizer)
        for name, parameter in model.named_parameters():
            shadow[name] = 0.9 * shadow[name] + 0.1 * parameter.detach()
    model.load_state_dict(shadow)


def swa(trial):
    model, optimizer, steps = tracked(trial)
    average = swa_utils.AveragedModel(model).eval()
    for step in steps:
        update(step, model, optimizer)
        if step.ends_epoch:
            average.update_parameters(model)
    trial.report(error_of(trial, average))


def scheduler(trial):
    model, optimizer, steps = tracked(trial)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
    for step in steps:
        update(step, model, optimizer)
        schedule.step()


def set_rate(optimizer, rate):
    for group in optimizer.param_groups:
        group["lr"] = rate


def warm_up_by_counter(trial):
    model, optimizer, steps = tracked(trial)
    updates = 0
    for step in steps:
        updates = updates + 1
        set_rate(optimizer, 0.005 * updates)
        update(step, model, optimizer)


def warm_up_by_enumerate(trial):
    model, optimizer, steps = tracked(trial)
    for number, step in enumerate(steps):
        set_rate(optimizer, 0.005 * (number + 1))
        update(step, model, optimizer)


def count_samples(step):
    global SEEN
    SEEN += step.batch_size
    return SEEN


def global_counter(trial):
    model, optimizer, steps = tracked(trial)
    for step in steps:
        update(step, model, optimizer)
        trial.report(seen=count_samples(step))


def counter_in_a_closure(trial):
    model, updates = mlp(), 0

    def shrink(step):
        nonlocal updates
        updates += 1
        model[0].weight.data.mul_(1 - 0.01 * updates)

    fit(trial, shuffled(), model, shrink)


def early_stopping(trial):
    model, optimizer, steps = tracked(trial)
    stopper = Stopper()
    for step in steps:
        update(step, model, optimizer)
        if stopper(step.index):
            break


def mean_loss_of_an_epoch(trial):
    model, optimizer, steps = tracked(trial)
    losses = []
    for step in steps:
        update(step, model, optimizer)
        losses.append(step.loss)
        if step.ends_epoch:
            trial.report(loss=np.mean(losses))
            losses.clear()


def history_that_is_returned(trial):
    def loop(model, optimizer, steps):
        history = {"loss": []}
        for step in steps:
            update(step, model, optimizer)
            history["loss"].append(step.loss)
        return history

    result = loop(*tracked(trial))
    trial.save("history.json", result)


def replay_buffer(trial):
    model, optimizer, steps = tracked(trial)
    buffer = deque([torch.zeros(4)], maxlen=100)
    for step in steps:
        for x, y in step.shards():
            step.backward(mse_loss(model(x * random.choice(buffer)), y))
        optimizer.step()
        buffer.append(torch.randn(4))


def mixup_with_its_own_generator(trial):
    model, optimizer, steps = tracked(trial)
    generator = np.random.default_rng(trial.seed)
    for step in steps:
        share = generator.beta(1, 1)
        for x, y in step.shards():
            step.backward(mse_loss(model(share * x + (1 - share) * x.flip(0)), y))
        optimizer.step()


def second_loader(trial):
    model, optimizer, steps = tracked(trial)
    unlabelled = itertools.cycle(DataLoader(torch.randn(20, 4), 4))
    for step in steps:
        extra = next(unlabelled)
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y) + model(extra).square().mean())
        optimizer.step()


class Scaled(Dataset):
    def __init__(self, transform):
        self.points, self.scale, self.transform = points(), 1.0, transform

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        x, y = self.points[index]
        return self.transform(x) * self.scale, y


def curriculum(trial):
    loader = DataLoader(Scaled(torch.clone), 16)

    def harder(step):
        if step.ends_epoch:
            loader.dataset.scale = 2.0 + step.epoch

    fit(trial, loader, after_step=harder)


def hard_example_mining(trial):
    sampler = WeightedRandomSampler(torch.ones(35), 35)

    def reweigh(step):
        sampler.weights[step.index] += 10

    fit(trial, DataLoader(points(), 16, sampler=sampler), after_step=reweigh)


class Trainer:
    def __init__(self, trial):
        self.trial, self.best, self.began = trial, 0.0, time.time()
        self.model, self.optimizer, self.steps = tracked(trial)

    def fit(self):
        for step in self.steps:
            update(step, self.model, self.optimizer)
            self.validate(step)
        self.trial.report(best=self.best)

    def validate(self, step):
        print(time.time() - self.began)
        self.best, self.began = max(self.best, 1 / (1 + step.index)), time.time()


def trainer_class(trial):
    Trainer(trial).fit()


def forgotten_state(trial):
    model, optimizer, steps = tracked(trial, nn.Linear(4, 1))
    x, y = points().tensors
    average, best = copy.deepcopy(model), float("inf")
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4)
    for step in steps:
        update(step, model, optimizer)
        with torch.no_grad():
            for ours, theirs in zip(average.parameters(), model.parameters(), strict=True):
                ours.lerp_(theirs, 0.02)
        if step.ends_epoch:
            schedule.step()
            best = min(best, loss := mse_loss(average(x), y).item())
            trial.report(loss=loss, best=best, lr=optimizer.param_groups[0]["lr"])


def optimizer_of_its_own(trial):
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    trial.track(model=model)
    for step in trial.steps(shuffled(), epochs=4):
        update(step, model, optimizer)


def scheduler_made_in_the_loop(trial):
    model, optimizer, steps = tracked(trial)
    schedule = None
    for step in steps:
        update(step, model, optimizer)
        if schedule:
            schedule.step()
        elif step.ends_epoch:
            schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)


def large_arrays(trial):
    """Only one element of each changes in a step."""
    model, optimizer, steps = tracked(trial)
    array, tensor = np.zeros((1000, 101)), torch.zeros(1000, 101)
    for step in steps:
        update(step, model, optimizer)
        array[step.index, 3] = tensor.data[step.index, 3] = step.loss
        trial.report(array=array.sum(), tensor=tensor.sum())


@dataclass(slots=True)
class Progress:
    samples: int = 0


def object_with_slots(trial):
    progress = Progress()

    def count(step):
        progress.samples += step.batch_size
        trial.report(samples=progress.samples)

    fit(trial, shuffled(), after_step=count)


def weights_that_are_not_copied(trial):
    model, optimizer, steps = tracked(trial)
    for step in steps:
        update(step, model, optimizer)
        if step.index == 1:
            first = model.state_dict()
    trial.report(weight=first["0.weight"].sum())


class Noisy(IterableDataset):
    def __init__(self):
        self.generator, self.shift = random.Random(0), 0

    def __iter__(self):
        return ((x + self.generator.random() + self.shift, y) for x, y in points())


def stream_with_its_own_generator(trial):
    fit(trial, DataLoader(Noisy(), 16))


class Hardest:
    def __init__(self):
        self.scores = list(range(35))

    def __iter__(self):
        return iter(sorted(range(35), key=self.scores.__getitem__))


def sampler_that_follows_the_loss(trial):
    sampler = Hardest()

    def score(step):
        sampler.scores[step.index] = 40 * step.loss

    fit(trial, DataLoader(points(), 16, sampler=sampler), after_step=score)


def prepared_loader(trial):
    model, optimizer, steps = tracked(trial)
    unlabelled = tuner.prepare_data_loader(DataLoader(torch.randn(20, 4), 4, shuffle=True))
    for step in steps:
        extra = next(iter(unlabelled))
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y) + model(extra).square().mean())
        optimizer.step()


def stream_that_training_changes(trial):
    stream = Noisy()

    def shift(step):
        stream.shift += 1

    fit(trial, DataLoader(stream, 7), after_step=shift)


def curriculum_with_persistent_workers(trial):
    loader = DataLoader(Scaled(torch.clone), 16, num_workers=1, persistent_workers=True)

    def harder(step):
        loader.dataset.scale = 2.0 + step.epoch

    fit(trial, loader, after_step=harder)


def loop_around_the_steps(trial):
    model, optimizer, steps = tracked(trial)
    for epoch in range(4):
        set_rate(optimizer, 0.05 / (1 + epoch))
        for step in steps:
            update(step, model, optimizer)
            if step.ends_epoch and epoch < 3:
                break


def zipped_with_a_loader(trial):
    model, optimizer, steps = tracked(trial)
    for step, extra in zip(steps, DataLoader(torch.randn(52, 4), 4), strict=False):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y) + model(extra).square().mean())
        optimizer.step()


def function_made_in_the_loop(trial):
    model, optimizer, steps = tracked(trial)
    rate = float
    for step in steps:
        set_rate(optimizer, rate(0.05))
        update(step, model, optimizer)
        if step.index == 1:
            rate = partial(lambda factor, rate: factor * rate, 0.5)


def hook_added_later(trial):
    model, optimizer, steps = tracked(trial)
    for step in steps:
        update(step, model, optimizer)
        if step.index == 0:
            model.register_forward_hook(lambda module, inputs, output: output.clamp(-0.1, 0.1))


def layer_added_later(trial):
    model, optimizer, steps = tracked(trial)
    for step in steps:
        update(step, model, optimizer)
        if step.index == 0:
            model.append(nn.BatchNorm1d(1, affine=False))


# Results that depend on which shards a worker holds


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.hidden = nn.GRUCell(4, 1), torch.zeros(1, 1)

    def forward(self, x):
        output = self.cell(x, self.hidden.expand(len(x), 1))
        self.hidden = output.detach().mean(0, keepdim=True)
        return output


def hidden_state_in_a_module(trial):
    fit(trial, shuffled(), nn.Sequential(Recurrent()))


def hidden_state_in_a_variable(trial):
    model, optimizer, steps = tracked(trial, nn.GRUCell(4, 1))
    hidden = torch.zeros(1, 1)
    for step in steps:
        for x, y in step.shards():
            output = model(x, hidden.expand(len(x), 1))
            step.backward(mse_loss(output, y))
            hidden = output.detach().mean(0, keepdim=True)
        optimizer.step()


def sum_over_shards(trial):
    model, optimizer, steps = tracked(trial)
    for step in steps:
        total = 0.0
        for x, y in step.shards():
            step.backward(loss := mse_loss(model(x), y))
            total += loss.item()
        optimizer.step()
        trial.report(loss=total)


def meter_in_the_shard_loop(trial):
    model, optimizer, steps = tracked(trial)
    meter = Meter()
    for step in steps:
        for x, y in step.shards():
            step.backward(loss := mse_loss(model(x), y))
            meter.update(loss.item(), len(x))
        optimizer.step()
        trial.report(loss=meter.mean)
        meter.reset()


def last_shards_loss(trial):
    model, optimizer, steps = tracked(trial)
    for step in steps:
        for x, y in step.shards():
            step.backward(loss := mse_loss(model(x), y))
        set_rate(optimizer, 0.01 / (1 + loss.item()))
        optimizer.step()


def jitter(x, amount):
    return x + amount * NOISE.random()


def generator_in_a_transform(trial):
    fit(trial, DataLoader(Scaled(partial(jitter, amount=0.5)), 16))


def generator_in_a_loaders_process(trial):
    fit(trial, DataLoader(Scaled(partial(jitter, amount=0.5)), 16, num_workers=1))


class Queue(nn.Linear):
    def __init__(self):
        super().__init__(4, 1)
        self.earlier = torch.zeros(4)

    def forward(self, x):
        output = super().forward(x + self.earlier)
        self.remember(x)
        return output

    def remember(self, x):
        self.earlier = x.mean(0)


def state_set_by_another_method(trial):
    fit(trial, shuffled(), Queue())


def teacher_in_training_mode(trial):
    model, optimizer, steps = tracked(trial)
    teacher = mlp()
    for step in steps:
        for x, _ in step.shards():
            step.backward(mse_loss(model(x), teacher(x).detach()))
        optimizer.step()
    trial.report(error_of(trial, teacher.eval()))


def state_in_a_second_shard_loop(trial):
    (model, optimizer, steps), critic = tracked(trial), Queue()
    for step in steps:
        update(step, model, optimizer)
        for x, _ in step.shards():
            step.backward(mse_loss(model(x), critic(x).detach()))
        optimizer.step()


def embedding_with_max_norm(trial):
    model = nn.Sequential(nn.Embedding(35, 4, max_norm=1.0), nn.Linear(4, 1))
    fit(trial, DataLoader([(i, y) for i, (_, y) in enumerate(points())], 16, shuffle=True), model)


class Codebook(nn.Linear):
    def forward(self, x):
        self.bias.data.lerp_(x.mean(), 0.1)
        return super().forward(x)


def codebook_updated_in_forward(trial):
    fit(trial, shuffled(), Codebook(4, 1))
