"""The program of a sweep template that imports torch itself, under the sweep's environment variables."""

from tuner.forking import sweep_template
from tuner.training.process import entrypoint, fork_main

if __name__ == "__main__":
    fork_main.import_torch()
    sweep_template.main_in_new_python(lambda _: entrypoint.run)
