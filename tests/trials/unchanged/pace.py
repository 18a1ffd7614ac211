"""Keeps a program at work until the test creates the file `go`, without changing what it computes."""

import os
import time
from pathlib import Path


def paced(items, go):
    print(f"pid={os.getpid()}", flush=True)
    for item in items:
        yield item
        if not Path(go).exists():
            time.sleep(0.02)
    while not Path(go).exists():
        time.sleep(0.02)
