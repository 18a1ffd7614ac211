"""Only a lease's own workers take part in its group. They are threads here, over real connections."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from torch.distributed import HashStore, ProcessGroupGloo

from tuner.runtime.launch import Job
from tuner.runtime.protocol import Join
from tuner.training.distributed import rendezvous
from tuner.training.distributed.process_group import PeerLost
from tuner.training.distributed.rendezvous import Rendezvous

JOB = Job(0, 0, {}, 4)


@pytest.fixture
def leader(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    return Rendezvous.host("127.0.0.1")


def ranks_gathered(leader, size=2, generation=1):
    sides = [leader, *(Rendezvous(leader.address) for _ in range(size - 1))]
    with ThreadPoolExecutor(size) as threads:
        groups = list(threads.map(lambda r: sides[r].form_group(generation, r, size, JOB), range(size)))
        return list(threads.map(lambda group: group.all_gather("ranks", group.rank), groups))


def connect(leader):
    return socket.create_connection((leader.address.host, leader.address.port), timeout=60)


def test_each_lease_has_its_own_secret_which_no_log_shows(leader):
    assert leader.address.secret != Rendezvous.host("127.0.0.1").address.secret
    assert repr(leader.address.secret) not in repr(Join(1, 1, 2, leader.address))


def test_a_worker_of_another_lease_is_refused_and_takes_no_ones_place(leader):
    ranks_gathered(leader)
    with pytest.raises(PeerLost, match="rejected"):
        Rendezvous(replace(leader.address, secret=b"another")).form_group(2, 1, 2, JOB)
    assert ranks_gathered(leader, generation=2) == [[0, 1]] * 2


def test_a_worker_refuses_a_store_that_lacks_the_secret(leader, monkeypatch):
    deliver = rendezvous.deliver_challenge

    def accept_the_worker(connection, secret):
        if threading.current_thread() is threading.main_thread():
            return deliver(connection, secret)
        return deliver(connection, b"another")

    ranks_gathered(leader)
    monkeypatch.setattr(rendezvous, "deliver_challenge", accept_the_worker)
    with pytest.raises(PeerLost, match="wrong"):
        Rendezvous(replace(leader.address, secret=b"another")).form_group(2, 1, 2, JOB)


def test_silent_and_stray_connections_to_the_store_hold_nothing_up(leader):
    with connect(leader), connect(leader) as stray:
        stray.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert ranks_gathered(leader, 3) == [[0, 1, 2]] * 3


def test_a_silent_connection_to_the_store_is_closed(leader, monkeypatch):
    ranks_gathered(leader)
    monkeypatch.setattr(rendezvous, "_STORE_PROOF_SECONDS", 1)
    with connect(leader) as silent:
        assert b"CHALLENGE" in silent.makefile("rb").read()


def test_a_gloo_peer_without_the_secret_is_noticed(leader):
    def side(rank):
        gloo = ProcessGroupGloo(store, rank, 2, timedelta(seconds=60))
        return gloo, rendezvous._exchange_proofs(gloo, [b"ours", b"another"][rank], "group", rank, 2)

    store = HashStore()
    with ThreadPoolExecutor(2) as threads:
        assert [is_proved for _, is_proved in threads.map(side, range(2))] == [False, False]


def test_the_workers_connect_anew_if_a_stranger_has_taken_a_peers_place_in_gloo(leader, monkeypatch):
    def first_with_a_stranger(store, rank, size, timeout):
        if rank in strangers:
            return ProcessGroupGloo(store, rank, size, timeout)
        apart = HashStore()
        strangers[rank] = threads.submit(ProcessGroupGloo, apart, 1 - rank, size, timeout)
        gloo = ProcessGroupGloo(apart, rank, size, timeout)
        strangers[rank].result()
        return gloo

    def noted_exchange(gloo, secret, name, rank, size):
        proved.append(exchange(gloo, secret, name, rank, size))
        both_tried.wait()
        return proved[-1]

    strangers, proved, exchange = {}, [], rendezvous._exchange_proofs
    both_tried = threading.Barrier(2, lambda: monkeypatch.setattr(rendezvous, "_GLOO_PROOF_SECONDS", 60))
    monkeypatch.setattr(rendezvous, "ProcessGroupGloo", first_with_a_stranger)
    monkeypatch.setattr(rendezvous, "_exchange_proofs", noted_exchange)
    monkeypatch.setattr(rendezvous, "_GLOO_PROOF_SECONDS", 0.1)
    with ThreadPoolExecutor(2) as threads:
        assert ranks_gathered(leader) == [[0, 1]] * 2
    assert proved == [False, False, True, True]
