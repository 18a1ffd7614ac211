"""Reads a GPU's memory from the driver, so that it counts for every framework."""

from contextlib import suppress

import pynvml


def share_in_use(gpu: str) -> float:
    """`gpu` is a number or a UUID. Returns 0 if the driver does not say."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            by_number = gpu.isdecimal()
            handle = (
                pynvml.nvmlDeviceGetHandleByIndex(int(gpu))
                if by_number
                else pynvml.nvmlDeviceGetHandleByUUID(gpu)
            )
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            return float(memory.used / memory.total)
        finally:
            pynvml.nvmlShutdown()
    return 0.0
