"""Two workers lose their network, and no packet tells them so. Run this in a network namespace of its own."""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

from tuner.runtime.launch import Job
from tuner.training.distributed import keepalive
from tuner.training.distributed.rendezvous import Rendezvous

assert [name for _, name in socket.if_nameindex()] == ["lo"]
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
keepalive.SILENT_SECONDS = 2
threads, leader = ThreadPoolExecutor(2), Rendezvous.host("127.0.0.1")
sides = [leader, Rendezvous(leader.address)]
groups = list(threads.map(lambda rank: sides[rank].form_group(1, rank, 2, Job(0, 0, {}, 4)), range(2)))

early = threads.submit(groups[0].all_gather, "a slow step", 0)
if not wait([early], timeout=2 * keepalive.SILENT_SECONDS).done:
    print("waited")
assert groups[1].all_gather("a slow step", 1) == early.result() == [0, 1]

subprocess.run(["ip", "link", "set", "lo", "down"], check=True)
for exchange in [threads.submit(group.all_gather, "the next step", None) for group in groups]:
    print(type(exchange.exception(timeout=60)).__name__, flush=True)
