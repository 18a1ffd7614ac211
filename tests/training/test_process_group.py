"""Groups of workers as threads, over real Gloo connections."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from support import TRIALS, need_network_namespaces
from tuner.runtime.launch import Job
from tuner.training.distributed import framing, nccl
from tuner.training.distributed.process_group import PeerLost
from tuner.training.distributed.rendezvous import Rendezvous

LARGE = torch.ones(50_000)  # too large for the first message


@pytest.fixture
def form(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def form(size, **job):
        leader = Rendezvous.host("127.0.0.1")
        sides = [leader, *(Rendezvous(leader.address) for _ in range(size - 1))]
        return on_all(range(size), lambda r: sides[r].form_group(1, r, size, Job(0, 0, {}, 4, **job)))

    return form


def on_all(items, work):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(work, items))


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("CUDA error: illegal memory access")]
)
def test_an_error_of_the_device_in_an_exchange_is_not_taken_for_a_lost_peer(form, monkeypatch, error):
    def fail(*_):
        raise error

    def exchange(group):
        with pytest.raises(type(error), match="CUDA"):
            group.all_gather("gradients", LARGE)
        return group.broken

    groups = form(2)
    monkeypatch.setattr(framing, "allocate_frame", fail)
    assert on_all(groups, exchange) == [True, True]


def test_a_peer_that_is_gone_is_lost(form):
    leader = form(2)[0]
    with pytest.raises(PeerLost):
        leader.all_gather("gradients", LARGE)


@pytest.mark.parametrize(("gpus", "transport"), [("abc", "NCCL"), ("aba", "Gloo"), ("aaa", "Gloo")])
def test_nccl_is_chosen_only_if_no_two_workers_share_a_gpu(form, monkeypatch, gpus, transport):
    identities = iter(gpus)
    monkeypatch.setattr(nccl, "device_identity", lambda _: next(identities))
    monkeypatch.setattr(nccl, "Nccl", lambda *_: object())
    assert [group.transport for group in form(3, nccl=True)] == [transport] * 3


@pytest.mark.slow
def test_a_slow_peer_is_waited_for_and_a_silent_network_is_a_lost_peer():
    need_network_namespaces()
    program = [sys.executable, TRIALS / "silent_network.py"]
    done = subprocess.run(["unshare", "--map-root-user", "--net", *program], capture_output=True, text=True)
    assert done.stdout.split() == ["waited", "PeerLost", "PeerLost"], done.stderr
