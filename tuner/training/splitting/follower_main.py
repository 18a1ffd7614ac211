"""A follower of split calls. It runs none of the user's program, and holds only replicas of its modules."""

import importlib
import traceback
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from tuner.runtime import collector
from tuner.runtime.channel import Channel
from tuner.runtime.launch import Job
from tuner.runtime.protocol import Ended, Outcome, Ready, Splitting
from tuner.training import tensor_lists
from tuner.training.distributed.link import Link
from tuner.training.distributed.rendezvous import Rendezvous
from tuner.training.joining import preparing
from tuner.training.splitting.followers import Order
from tuner.training.splitting.replica import Graphs, Replica


def run(job: Job, leader: Splitting, channel: Channel) -> Ended:
    preparing.check_device(job)
    with collector.paused():
        for name in leader.imports:
            with suppress(ImportError):  # it may be a module that a library makes by itself
                importlib.import_module(name)
    try:
        link = Rendezvous(leader.address).open_link(job.process, torch.device(job.device))
        channel.send(Ready())
        return Ended(Outcome.FAILED, error=serve(link))
    except (OSError, EOFError):
        return Ended(Outcome.LOST, error="a worker lost contact with the first one")


def serve(link: Link) -> str:
    """Answer the leader's orders until it dismisses this follower, and return its reason."""
    replicas: dict[int, Replica] = {}
    calls: dict[int, Graphs] = {}
    while isinstance(order := link.receive(), Order):
        replicas = {number: each for number, each in replicas.items() if number in order.replicas_to_keep}
        calls = {number: each for number, each in calls.items() if number in order.calls_to_keep}
        try:
            answer = _carry_out(order, replicas, calls)
        except BaseException:  # the leader finds out whether the call or this worker is at fault
            answer = traceback.format_exc()
        link.send(answer)
    return str(order)


def _carry_out(order: Order, replicas: dict[int, Replica], calls: dict[int, Graphs]) -> Any:
    if order.plan:
        order.plan.modes.set_for_process()
    if order.new:
        tensors = [_placed(order.changed[i], *layout) for i, layout in enumerate(order.new.layouts)]
        replicas[order.replica] = Replica(order.new.data, tensors)
    else:
        own = replicas[order.replica].tensors
        tensor_lists.copy([own[index].data for index in order.changed], list(order.changed.values()))
    if not order.plan:
        return calls.pop(order.call).backward(order.shards)
    graphs = calls[order.call] = Graphs(replicas[order.replica], order.plan)
    outputs = [graphs.forward(number, inputs) for number, inputs in order.shards.items()]
    graphs.replica.check_unchanged()
    return outputs


def _placed(value: Tensor, needs_gradient: bool, layout: tuple[tuple[int, ...], int] | None) -> Tensor:
    """Kernels choose their order of summing by a tensor's strides and alignment."""
    if layout:
        strides, start = layout[0], layout[1] // value.element_size()
        length = 1 + sum((size - 1) * stride for size, stride in zip(value.shape, strides, strict=True))
        value = value.new_empty(start + length).as_strided(value.shape, strides, start).copy_(value)
    return value.detach().requires_grad_(needs_gradient)
