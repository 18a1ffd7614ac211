"""Plain scripts under `elastic`, through the whole service."""

import os
import signal
import textwrap

import psutil

from support import events, first_trial, wait_for

SCRIPT = """
    import os, time, torch
    torch.manual_seed(0)
    middle = torch.nn.{middle}
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), middle, torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    print("pid", os.getpid())
    for step in range(10**6):
        optimizer.zero_grad()
        model(torch.randn(16, 4)).square().mean().backward()
        optimizer.step()
        time.sleep(0.01)
"""


def submit(service, folder, middle):
    (folder / "train.py").write_text(textwrap.dedent(SCRIPT.format(middle=middle)))
    return service.client.submit({"program": "train.py", "method": "grid", "elastic": True}, folder)


def test_a_trial_that_loses_its_follower_goes_on_and_grows_again(service, tmp_path):
    trial = first_trial(submit(service, tmp_path, "Dropout()"))
    trial.resize(2)
    leader = psutil.Process(int(wait_for(lambda: trial.logs().split("pid ")[1:])[0].split()[0]))

    def followers():
        ours = {each.laddr for each in leader.net_connections() if each.status == "ESTABLISHED"}
        return [each.pid for each in psutil.net_connections() if each.raddr in ours and each.pid]

    wait_for(lambda: trial.refresh().bytes_sent)
    earlier = len(events(trial, "resized"))
    os.kill(followers()[0], signal.SIGKILL)
    wait_for(lambda: len(events(trial, "resized")) >= earlier + 2)
    lost, grown = events(trial, "resized")[earlier : earlier + 2]
    assert (lost["workers"], "SIGKILL" in lost["reason"], grown["workers"]) == (1, True, 2)
    assert (leader.is_running(), events(trial, "interrupted", "restarted")) == (True, [])


def test_a_trial_with_batch_norm_says_why_it_stays_on_one_worker(service, tmp_path):
    sweep = submit(service, tmp_path, "BatchNorm1d(8)")
    trial = first_trial(sweep)
    (event,) = wait_for(lambda: events(trial, "not_split"))
    assert "BatchNorm" in event["reason"]
    assert (sweep.refresh().warnings, trial.refresh().workers) == ([event["reason"]], 1)
