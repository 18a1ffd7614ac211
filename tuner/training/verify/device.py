"""Chooses the device on which `tuner verify` runs a trial."""

import io

from tuner.artifacts import archive
from tuner.spec import gpu_frameworks
from tuner.spec.sweep import SweepSpec


def gpus_for(spec: SweepSpec, code: bytes) -> float:
    """What a service on this machine would give to each worker."""
    if spec.workers.states_gpus:
        return spec.workers.gpus
    import torch

    sources = dict(archive.python_files(io.BytesIO(code)))
    return int(gpu_frameworks.is_imported(spec, sources) and torch.cuda.is_available())
