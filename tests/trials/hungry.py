"""Takes `size` MiB in a child process, and keeps it until the file `until` exists."""

import os
import subprocess
import sys
import time
from pathlib import Path

HOLD = "import sys; held = b'x' * (int(sys.argv[1]) << 20); print(flush=True); sys.stdin.read()"


def train(trial):
    command = [sys.executable, "-c", HOLD, str(trial.params["size"])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        while not Path(trial.params["until"]).exists():
            time.sleep(0.02)
    trial.report(adjustment=int(Path(f"/proc/{os.getpid()}/oom_score_adj").read_text()))
