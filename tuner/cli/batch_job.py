"""What `tuner run` does only in a SLURM job: it stops before the time limit, and says where it runs."""

import math
import os
import signal
import socket
import time

import httpx

from tuner import slurm
from tuner.cli import output
from tuner.settings import Settings

OUT_OF_TIME = 75  # the exit code, which is EX_TEMPFAIL

# Trials get 20 s for their checkpoints, and the service needs some more to stop.
_STOP_SECONDS = 45
_ASK_SECONDS = 30


class TimeLimit:
    """SLURM's own signal would come too late: it kills the other nodes' processes at once."""

    def __init__(self, job: slurm.Job) -> None:
        self.is_reached = False
        self._job, self._began = job, time.time()
        self._ask_at, self._stop_at = 0.0, math.inf

    def check(self) -> None:
        """Acts as SIGTERM does, once it is time to stop."""
        if time.time() > self._ask_at:
            self._ask_at, end = time.time() + _ASK_SECONDS, self._job.end_time()
            if end < math.inf:  # or SLURM may just not have answered
                self._stop_at = end - min(_STOP_SECONDS, (end - self._began) / 2)
        if time.time() > self._stop_at:
            self.is_reached = True
            output.note(f"Job {self._job.id} is about to reach its time limit.")
            signal.raise_signal(signal.SIGTERM)


def say_how_to_reach(url: str, settings: Settings) -> None:
    port, login = httpx.URL(url).port, os.environ.get("SLURM_SUBMIT_HOST", "LOGIN_NODE")
    token = "TUNER_TOKEN" if settings.token else f"in {settings.token_file}"
    tunnel = f"ssh -N -L {port}:127.0.0.1:{port} -J {login} {socket.gethostname()}"
    output.note(f"To open it from your own machine: {tunnel}\nThe token is {token}.", "dim")
