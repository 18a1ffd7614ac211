"""Sets a sweep's environment variables in the processes of its trials."""

import os
import tempfile

from tuner.reporting import reports
from tuner.runtime.launch import DETERMINISTIC_VARIABLES, Program
from tuner.runtime.startup import tuner_hooks

# Python, the C library, torch or NumPy reads these as it starts, which a fork server has done already.
_READ_AT_START = (
    *("PYTHON", "LD_", "MALLOC_", "GLIBC_", "LANG", "LC_", "TZ"),
    *("TORCH", "PYTORCH", "ATEN_", "DNNL_", "ONEDNN_", "NPY_", "NUMPY_"),
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_"),
)
_READ_LATER = ("TORCH_HOME", "PYTHONBREAKPOINT")


def need_a_new_python(program: Program) -> bool:
    return any(name.startswith(_READ_AT_START) and name not in _READ_LATER for name in program.variables)


def apply(program: Program) -> None:
    """Call this before any import that the user's code makes."""
    os.environ.update(program.variables)
    for name, value in DETERMINISTIC_VARIABLES.items() if program.has_deterministic_gpu else ():
        os.environ.setdefault(name, value)
    if os.environ.setdefault("WANDB_MODE", "disabled") == "disabled":
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        # W&B's server does not know this sweep, so in other modes only `integrations/wandb.py` may set it.
        os.environ.setdefault("WANDB_SWEEP_ID", reports.sweep_id())
    if "TMPDIR" in program.variables:
        tempfile.tempdir = None
    tuner_hooks.watch_imports()
