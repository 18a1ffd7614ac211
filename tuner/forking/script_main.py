"""The program of a script sweep's template. `sweep_template.replace_with_new_python` starts it."""

from functools import partial

from tuner.forking import sweep_template
from tuner.scripts import script_trial

if __name__ == "__main__":
    sweep_template.main_in_new_python(lambda found: partial(script_trial.run, found))
