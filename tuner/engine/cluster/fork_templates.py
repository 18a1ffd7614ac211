"""The processes from which a node's workers fork their servers: one without a GPU, and one for each GPU."""

from collections.abc import Mapping
from pathlib import Path

import psutil

from tuner.forking.fork_client import ForkTemplate


class ForkTemplates:
    def __init__(self, scratch: Path, environment: Mapping[str, str], host: str) -> None:
        self._scratch, self._environment = scratch, {**interfaces_with(host), **environment}

    def start(self, gpu: str) -> None:
        ForkTemplate(address(self._scratch, gpu), 1, self._environment | {"CUDA_VISIBLE_DEVICES": gpu})


def address(scratch: Path, gpus: str) -> Path:
    """`gpus` is as in CUDA_VISIBLE_DEVICES. If no template listens there, a worker imports torch itself."""
    return scratch / f"template{gpus.replace('/', '-')[-60:]}"


def interfaces_with(host: str) -> dict[str, str]:
    """The variables that have a trial's workers connect over the interface with this address."""
    interfaces = psutil.net_if_addrs().items()
    name = next((name for name, found in interfaces if any(each.address == host for each in found)), "lo")
    return dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), name)
