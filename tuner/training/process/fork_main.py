"""The program of a fork server: import torch once, then fork a process for each trial.

Nothing here may run a torch operation. One could start threads or use a GPU, and neither survives a fork.
"""

import atexit
import importlib
import os
import socket
import sys
import weakref
from contextlib import suppress

from tuner.forking import fork_server
from tuner.runtime import collector

# The first optimizer imports torch._dynamo, which takes seconds.
_PRELOADED = ("torch._dynamo", "torch.optim", "tuner.training.process.entrypoint")
_PRELOADED_FOR_ELASTIC = ("tuner.training.splitting.training", "tuner.training.splitting.follower_main")


def main() -> None:
    import_torch()
    from tuner.training.process import entrypoint

    fork_server.serve(socket.socket(fileno=int(sys.argv[1])), entrypoint.run, entrypoint.describe_for_script)


def import_torch() -> None:
    with collector.paused():
        from tuner.training.reproducibility import environment
        from tuner.training.state.source import user_code

        for name in (*_PRELOADED, *_PRELOADED_FOR_ELASTIC):
            with suppress(ModuleNotFoundError):
                importlib.import_module(name)
    user_code.note_preloaded()
    environment.look_up()
    # These finalizers would unregister torch's operators at the end of every trial, which takes 60 ms.
    for finalizer in weakref.finalize._registry:  # type: ignore[attr-defined]
        finalizer.atexit = False
    # This builds a table for a debug log, and tries an import for that, also if nothing was compiled.
    if "TORCH_LOGS" not in os.environ:
        atexit.unregister(sys.modules["torch._dynamo.utils"].dump_compile_times)


if __name__ == "__main__":
    main()
