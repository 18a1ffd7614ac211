"""Trials for the training methods."""

import math
import multiprocessing
import os
import signal
from pathlib import Path

import torch
from torch import distributed, nn
from torch.nn.functional import mse_loss
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, TensorDataset

from faults import is_first_process
from habits import Stream, mlp, shuffled
from tuner.training.state import checkpoints

OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.02, momentum=0.9, weight_decay=0.01),
    "adam": lambda parameters: torch.optim.Adam(parameters, lr=0.01),
    "fused": lambda parameters: torch.optim.AdamW(parameters, lr=0.01, fused=True),
    "adagrad": lambda parameters: torch.optim.Adagrad(parameters, lr=0.05),
    "lbfgs": torch.optim.LBFGS,
}


def noisy_points(size, features=4):
    generator = torch.Generator().manual_seed(2)
    return TensorDataset(
        torch.randn(size, features, generator=generator), torch.randn(size, 1, generator=generator)
    )


def train(trial):
    """Its epochs end on a batch of 5, which leaves most shards out."""
    params = trial.params
    loader = DataLoader(
        Stream() if params.get("stream") else noisy_points(85), 16, shuffle=not params.get("stream")
    )
    width = params.get("width", 24)
    model = nn.Sequential(
        nn.Linear(4, width), nn.BatchNorm1d(width), nn.Dropout(0.1), nn.ReLU(), nn.Linear(width, 1)
    )
    optimizer = OPTIMIZERS[params.get("optimizer", "sgd")](model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
    trial.track(model=model, optimizer=optimizer, schedule=schedule)

    def error(batch):
        return {"error": model(batch[0]) - batch[1]}

    for step in trial.steps(loader, epochs=params.get("epochs", 7)):
        for x, y in step.shards():
            loss = mse_loss(model(x), y)
            step.backward(loss)
        optimizer.step()
        schedule.step()
        trial.report(
            loss=step.loss, leftover=loss, weight=model[0].weight.sum(), period=params.get("sync.period", 0)
        )
        if step.ends_epoch:
            trial.report(trial.evaluate(shuffled(), error))
        if step.index == params.get("break_at"):
            break
    moments = [value.sum() for p in model.parameters() for value in optimizer.state[p].values()]
    trial.report(trial.evaluate(shuffled(), error), moments=sum(moments), schedule=schedule.last_epoch)


def crashes(trial):
    """The first time it runs, it saves after every step, and dies in step 6."""
    marker = Path(trial.params["marker"])
    if not marker.exists():
        checkpoints._LEAST_SECONDS_BETWEEN, checkpoints._LARGEST_SHARE_OF_TIME = 0, math.inf

        def die(*_):
            if trial._worker.position.step == 7:
                trial._worker._checkpoints._await_writing()
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)

        register_optimizer_step_post_hook(die)
    train(trial)


def leader_breaks(trial):
    first, model = is_first_process(trial), mlp()
    trial.track(model=model)
    for step in trial.steps(shuffled(), epochs=4):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
        if step.index == 4 and first:
            break


def scaled(trial):
    model = mlp()
    optimizer = OPTIMIZERS[trial.params["optimizer"]](model.parameters())
    scaler = torch.amp.GradScaler("cpu", init_scale=trial.params.get("scale", 2.0**127), growth_interval=2)
    trial.track(model=model, optimizer=optimizer, scaler=scaler)
    for step in trial.steps(shuffled(), epochs=6):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y) * 4, scaler=scaler)
        scaler.step(optimizer)
        scaler.update()
        trial.report(loss=step.loss, scale=scaler.get_scale())


def adds_a_group(trial):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), mlp())
    optimizer = torch.optim.Adam(model[2].parameters(), lr=0.01)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(shuffled(), epochs=4):
        if step.index in (2, 6):
            optimizer.add_param_group({"params": model[step.index // 6].parameters(), "lr": 0.1})
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
        optimizer.step()
        trial.report(loss=step.loss)


def hooked(trial):
    model = mlp()
    optimizer = OPTIMIZERS["sgd"](model.parameters())

    def clip(*_):
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)

    optimizer.register_step_pre_hook(clip)
    optimizer.register_step_post_hook(
        lambda *_: model[0].weight.data.mul_(1 - model[3].weight.data.abs().mean())
    )
    trial.track(model=model, optimizer=optimizer)
    trial.report(trial.evaluate(shuffled(), lambda batch: {"before": model(batch[0])}))
    for step in trial.steps(shuffled(), epochs=4):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
        optimizer.step()
        trial.report(loss=step.loss)


def resnet(trial):
    from torchvision.models import resnet18

    model = resnet18()
    optimizer = torch.optim.Adam(model.parameters())
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(DataLoader(TensorDataset(torch.randn(8, 3, 8, 8)), 8), steps=1):
        for (x,) in step.shards():
            step.backward(model(x).square().mean())
        optimizer.step()
        held = sum(state["exp_avg"].numel() for state in optimizer.state.values())
        Path(trial.params["folder"], str(os.getpid())).write_text(
            str(held / sum(map(torch.numel, model.parameters())))
        )
        trial.evaluate(shuffled(), lambda batch: {})  # so that all have written
        os._exit(0)  # which spares the test a checkpoint of 140 MB


def wide(trial):
    """Each worker writes down what it has sent by the end of every step."""
    model = nn.Sequential(nn.Linear(400, 250), nn.ReLU(), nn.Linear(250, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(DataLoader(noisy_points(2048, 400), 64, shuffle=True), epochs=2):
        meter = trial._worker.group.traffic
        before = meter.sent
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
        optimizer.step()
        with Path(trial.params["folder"], str(os.getpid())).open("a") as file:
            print(
                meter.sent - before, sum(int(p.grad.count_nonzero()) for p in model.parameters()), file=file
            )


def square(trial):
    model = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(4)))
    trial.track(model=model)
    for step in trial.steps(DataLoader(noisy_points(16, 256), 16), steps=trial.params["steps"]):
        for x, _ in step.shards():
            step.backward(model(x).sum())


def flat(trial):
    """The gradient is all zeros in the first steps."""
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(shuffled(), epochs=2):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y) * (step.index > 2))
        optimizer.step()
        trial.report(entries=sum(p.grad.count_nonzero() for p in model.parameters()))


def in_order(name):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))
    return model, OPTIMIZERS[name](model.parameters()), DataLoader(noisy_points(14 * 24), 24)


def ours_in_order(trial):
    model, optimizer, loader = in_order(trial.params["optimizer"])
    trial.track(model=model, optimizer=optimizer)
    history = []
    for step in trial.steps(loader, epochs=1):
        for x, y in step.shards():
            step.backward(mse_loss(model(x), y))
        optimizer.step()
        history.append(nn.utils.parameters_to_vector(model.parameters()).detach())
    trial.save("history.pt", [*history, nn.utils.parameters_to_vector(model.parameters()).detach()])


def pytorchs_post_local_sgd(trial):
    """A trial only so as to be a warm process that may fork."""
    ranks = [
        multiprocessing.get_context("fork").Process(target=_rank, args=[rank], kwargs=trial.params)
        for rank in range(trial.params["size"])
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
        assert rank.exitcode == 0


def _rank(rank, size, folder, optimizer, period, warmup_steps):
    from torch.distributed.algorithms.ddp_comm_hooks.post_localSGD_hook import (
        PostLocalSGDState,
        post_localSGD_hook,
    )
    from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
    from torch.distributed.optim import PostLocalSGDOptimizer

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{folder}/store", world_size=size, rank=rank)
    model, plain, loader = in_order(optimizer)
    wrapped = nn.parallel.DistributedDataParallel(model)
    alone, _ = distributed.new_subgroups(group_size=1)
    wrapped.register_comm_hook(PostLocalSGDState(None, alone, warmup_steps), post_localSGD_hook)
    local = PostLocalSGDOptimizer(plain, PeriodicModelAverager(period, warmup_steps))
    history = []
    for x, y in loader:
        local.zero_grad()
        mse_loss(wrapped(x.chunk(size)[rank]), y.chunk(size)[rank]).backward()
        local.step()
        history.append(nn.utils.parameters_to_vector(model.parameters()).detach())
    torch.save(history, f"{folder}/{rank}.pt")
    distributed.barrier()
