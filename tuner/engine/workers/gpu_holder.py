"""The actor that takes one whole GPU from Ray, for workers that each use a fraction of it.

Ray chooses the GPU for a fraction by itself, and reports only the sum of what is free. Were it given the
fractions, they could lie on other GPUs than the allocator has planned, and a later worker would never fit.
"""

import asyncio

import ray


class GpuHolder:
    async def gpu_id(self) -> str:
        """As in CUDA_VISIBLE_DEVICES."""
        return visible_gpus()

    async def hold(self) -> None:
        """Never returns. The call fails when this actor dies."""
        await asyncio.Event().wait()


def visible_gpus() -> str:
    """The GPUs that Ray has given to the calling actor."""
    return ",".join(ray.get_runtime_context().get_accelerator_ids().get("GPU", []))
