"""Fractions of a GPU that is only declared to Ray. The trials end as they are imported."""

from support import events, first_trial, wait_for, wait_state

TRIAL = """
import os, pathlib, time

print(os.environ["CUDA_VISIBLE_DEVICES"])
while pathlib.Path({hold!r}).exists():
    time.sleep(0.05)
raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
def train(trial): pass
"""


def test_three_thirds_share_a_gpu_until_a_whole_trial_gets_it_and_their_errors_say_so(service, tmp_path):
    (hold := tmp_path / "hold").touch()
    (code := tmp_path / "train.py").write_text(TRIAL.format(hold=str(hold)))
    client, spec = (
        service.client,
        {"entrypoint": "train.py:train", "method": "random", "deterministic": False},
    )
    thirds = client.submit(spec | {"run_cap": 4, "workers": {"gpus": 0.33}}, code)
    wait_for(lambda: [trial.logs() for trial in thirds.trials()] == ["0\n"] * 3)
    cluster = client.cluster()
    assert (cluster["gpus_in_use"], [each["gpus"] for each in cluster["holders"]]) == (0.99, [0.33] * 3)
    whole = client.submit(spec | {"run_cap": 1, "workers": {"gpus": 1}}, code)
    reason = "it waits for other sweeps to free slots or GPUs: a trial needs 1 x 1 GPUs and 1 slot"
    assert wait_for(lambda: whole.refresh().reason) == reason
    hold.unlink()

    (alone,), trials = whole.wait(120).trials(), thirds.wait(120).trials()
    assert (alone.logs()[:2], "1 trial had it to itself" in alone.error) == ("0\n", True)
    assert alone.data["started_at"] < trials[3].data["started_at"]
    first = next(event for event in thirds.events() if event["type"] == "failed")
    assert "3 trials shared it, with 3 workers: raise `workers.gpus` (now 0.33)" in first["reason"]
    assert ([trial.exact for trial in trials], len(thirds.warnings)) == ([False] * 4, 1)


def test_a_trial_that_is_paused_in_place_keeps_its_gpu_from_other_sweeps(service, tmp_path):
    (hold := tmp_path / "hold").touch()
    (code := tmp_path / "train.py").write_text(TRIAL.format(hold=str(hold)))
    spec = {"entrypoint": "train.py:train", "method": "grid", "workers": {"gpus": 1}}
    trial = first_trial(service.client.submit(spec, code))
    wait_for(trial.logs)
    wait_state(trial.pause(), "paused")
    other = service.client.submit(spec, code)
    assert wait_for(lambda: other.refresh().reason).endswith("paused in place keep their GPUs until they end")
    assert service.client.cluster()["gpus_in_use"] == 1
    hold.unlink()
    trial.resume().wait(120)
    assert [event["type"] for event in trial.events()] == ["started", "paused", "resumed", "failed"]
    assert other.wait(120).trials()[0].data["started_at"] > events(trial, "resumed")[0]["time"]
