"""The program of a script sweep's template. `sweep_template.replace_with_new_python` starts it."""

from functools import partial

from tuner.runtime import scripts, sweep_template

if __name__ == "__main__":
    sweep_template.main_in_new_python(lambda found: partial(scripts.run, found))
