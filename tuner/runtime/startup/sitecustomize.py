"""Python imports this as it starts, in a script trial's processes."""

import os
import sys


def _start() -> None:
    __import__("tuner_hooks").install_for_script()
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the one that this has hidden
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _start()
