"""A signalled trial does not succeed, and a script's global generators start from its trial's seed."""

import random

import numpy as np
import pytest
import torch

from tuner.runtime.protocol import Outcome

HANDLES = """
    import os, signal, sys, tuner
    def train(trial=None):
        signal.signal(signal.{name}, lambda *_: {handler})
        os.kill(os.getpid(), signal.{name})
        tuner.report(loss=1)
    if __name__ == "__main__":
        train()
"""


@pytest.mark.parametrize("kind", ["script", "function"])
@pytest.mark.parametrize(("name", "handler"), [("SIGTERM", "sys.exit()"), ("SIGTERM", "0"), ("SIGINT", "0")])
def test_a_signalled_trial_is_interrupted_whatever_its_handler_does(project, kind, name, handler):
    run = getattr(project, kind)(HANDLES.format(name=name, handler=handler))
    assert (run.ended.outcome, run.metrics) == (Outcome.LOST, [])


STOPS_ITS_CHILDREN = """
    import os, signal, subprocess, sys, tuner
    CHILD = "import signal, sys; signal.signal(15, lambda *_: sys.exit()); print(flush=True); input()"
    def train(trial=None):
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        if not os.fork():
            signal.raise_signal(signal.SIGTERM)
        os.wait()
        child = subprocess.Popen([sys.executable, "-c", CHILD], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        child.stdout.readline()
        child.terminate()
        tuner.report(code=child.wait())
    if __name__ == "__main__":
        train()
"""


@pytest.mark.parametrize("kind", ["script", "function"])
def test_a_trial_may_signal_its_own_children(project, kind):
    run = getattr(project, kind)(STOPS_ITS_CHILDREN)
    assert (run.ended.outcome, run.metrics) == (Outcome.COMPLETED, [{"code": 0}])


def test_a_resumable_script_finds_its_folder_again(project):
    script = """
        import os, signal, sys
        signal.signal(signal.SIGTERM, lambda *_: (open("state", "w").write("saved"), sys.exit()))
        if not os.path.exists("state"):
            signal.raise_signal(signal.SIGTERM)
        print("loss=1")
    """
    run = project.write({"train.py": script}).submit(resumable=True).run(crashes=1, is_resumable=True)
    assert (run.crashes, run.metrics, run.kept) == (1, [{"loss": 1}], {"state": b"saved"})


def test_a_step_loop_cannot_be_resumable(project):
    function = """
        import torch
        def train(trial):
            for _ in trial.steps(torch.utils.data.DataLoader(range(4), batch_size=4), epochs=10**9): pass
    """
    project.write({"train.py": function}).submit(entrypoint="train.py:train", resumable=True)
    assert "remove `resumable`" in project.run(is_resumable=True).error


DRAWS = """
    import random, rich.style, numpy, torch
    {seeding}
    print(f"python={{random.random()}} numpy={{numpy.random.rand()}} torch={{torch.rand(()).item()}}")
"""


def drawn_from(seed):
    generator = torch.Generator().manual_seed(seed)
    return {"numpy": np.random.RandomState(seed).rand(), "torch": torch.rand((), generator=generator).item()}


def test_an_unseeded_script_draws_from_its_trials_seed_with_or_without_preloading(project):
    project.write({"train.py": DRAWS.format(seeding="")}).submit()
    (first,), (other,) = (project.run(seed=seed).metrics for seed in (5, 6))
    assert first == first | drawn_from(5)
    assert all(first[name] != other[name] for name in first)
    assert project.submit(preload=False).run(seed=5).metrics == [first]


def test_a_script_that_seeds_itself_is_not_affected(project):
    run = project.script(DRAWS.format(seeding="random.seed(7); numpy.random.seed(7); torch.manual_seed(7)"))
    assert run.metrics == [drawn_from(7) | {"python": random.Random(7).random()}]


def test_each_python_of_a_shell_script_draws_other_numbers(project):
    project.write({"train.py": "import random; print(f'x={random.random()}')"})
    run = project.submit(command=["sh", "-c", "python train.py; python train.py"]).run(seed=5)
    assert run.metrics == [{"x": random.Random(seed).random()} for seed in (5, 6)]
