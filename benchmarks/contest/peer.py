"""One peer's process: `python -m contest.peer MODULE.FUNCTION PLAN_FILE`."""

import importlib
import pickle
import sys
from pathlib import Path

from contest.journal import Journal

if __name__ == "__main__":
    module, function = sys.argv[1].split(".")
    plan = pickle.loads(Path(sys.argv[2]).read_bytes())
    getattr(importlib.import_module(f"contest.{module}"), function)(plan)
    Journal(plan.journal).note("ended")
