"""Sends bytes from GPU to GPU, on one NCCL communicator for the whole group.

NCCL's calls return as soon as they are queued on the GPU. Later work on the same stream waits for them, and
the host does not.
"""

import os
import threading
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch.distributed import Store  # type: ignore[attr-defined]


def device_identity(device: torch.device) -> str:
    """Return a name that is equal for two workers if NCCL would refuse to connect them."""
    # NCCL takes workers with different values of NCCL_HOSTID to be on different machines.
    return f"{os.environ.get('NCCL_HOSTID', '')}/{torch.cuda.get_device_properties(device).uuid}"


class Nccl:
    """All workers must create it, and call `all_to_all`, together."""

    def __init__(self, store: Store, rank: int, size: int, device: torch.device, timeout: timedelta) -> None:
        # NCCL's monitor would poll the store from its own thread. It is not needed, because the process that
        # supervises the trial detects dead workers.
        for feature in ("ENABLE_MONITORING", "DUMP_ON_TIMEOUT", "PROPAGATE_ERROR"):
            os.environ[f"TORCH_NCCL_{feature}"] = "0"
        backend: Any = torch.distributed.ProcessGroupNCCL  # not imported above: CPU builds lack it
        self._backend = backend(store, rank, size, timeout)
        self._size, self._device = size, device
        self._nothing = torch.empty(0, dtype=torch.uint8, device=device)
        # NCCL connects two workers at their first transfer. Do that now, as part of the resize.
        sent, received = torch.zeros(2, size, 1, dtype=torch.uint8, device=device)
        self.all_to_all(dict(enumerate(sent)), dict(enumerate(received)))
        self.synchronize()

    def all_to_all(self, outgoing: Mapping[int, Tensor], incoming: Mapping[int, Tensor]) -> None:
        """Queue the transfer of byte tensors, by rank.

        Separate sends and receives would make torch create a communicator for each pair of workers.
        """
        received, sent = (
            [side.get(rank, self._nothing) for rank in range(self._size)] for side in (incoming, outgoing)
        )
        self._backend.alltoall(received, sent).wait()

    def synchronize(self) -> None:
        """Wait until this worker's queued transfers are complete."""
        torch.cuda.synchronize(self._device)

    def close(self) -> None:
        """Free the communicator's GPU memory and threads. Every worker must have received its transfers."""
        # `shutdown` would wait for the other workers, and some may be gone. `abort` takes half a second.
        threading.Thread(target=self._backend.abort, daemon=True).start()
