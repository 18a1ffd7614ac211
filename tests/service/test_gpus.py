"""A service with a GPU that is only declared to Ray. Most trials end as they are imported."""

import json
import os

import pytest
import torch

import on_gpu
from support import Service, events, first_trial, local_outcome, outcome, wait_for, wait_state

pytestmark = pytest.mark.isolated

# In place of the driver's library. A trial writes the bytes that it uses to a file.
NVML = """
import pathlib, types

class NVMLError(Exception): pass
nvmlInit = nvmlShutdown = lambda: None
nvmlDeviceGetHandleByIndex = lambda index: pathlib.Path(__file__).with_name(f"used{index}")
nvmlDeviceGetMemoryInfo = lambda file: types.SimpleNamespace(used=int(file.read_text()), total=100)
"""
TRIAL = """
import os, pathlib, time

print(os.environ["CUDA_VISIBLE_DEVICES"])
while pathlib.Path({hold!r}).exists():
    time.sleep(0.05)
raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
def train(trial): pass
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    (folder / "pynvml.py").write_text(NVML)
    (folder / "used0").write_text("15")
    return folder


@pytest.fixture(scope="module")
def service(tmp_path_factory, driver):
    path = os.pathsep.join([*filter(None, [os.environ.get("PYTHONPATH")]), str(driver)])
    with Service(tmp_path_factory.mktemp("home"), 3, "--gpus", "1", PYTHONPATH=path) as service:
        yield service


def test_a_script_that_imports_torch_gets_a_gpu_and_is_told_which_fraction_would_fit(service, tmp_path):
    (tmp_path / "helper.py").write_text("def later(): import torch")
    (tmp_path / "train.py").write_text(
        "import os, time, helper\n"
        "print(os.environ['CUDA_VISIBLE_DEVICES'], os.environ['FLASH_ATTENTION_DETERMINISTIC'])\n"
        "time.sleep(6)  # the least that is measured"
    )
    (tmp_path / "s.json").write_text(json.dumps({"program": "train.py", "method": "grid"}))
    done = service.command("submit", "s.json", "--json", cwd=tmp_path)
    assert "Each trial gets 1 CPU and 1 GPU." in done.stderr
    sweep = service.client.sweep(json.loads(done.stdout)["id"]).wait(120)
    assert (sweep.state, sweep.trials()[0].logs().splitlines()[-1]) == ("completed", "0 1")
    assert sweep.warnings[-1].endswith(
        "15% of a GPU's memory. With `workers: {gpus: 0.2}`, 5 would run on each GPU at once"
    )
    assert ("torch does not find" in sweep.warnings[0]) != torch.cuda.is_available()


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


def test_a_worker_sees_only_the_gpus_that_it_holds(service):
    (without,) = service.submit("on_gpu.py:train", workers={"max": 1, "gpus": 0}).wait(120).trials()
    (with_gpu,) = service.submit("on_gpu.py:train").wait(120).trials()
    assert (without.state, without.logs()) == ("completed", "GPUs: ''\n")
    assert with_gpu.logs().startswith("GPUs: '0'\n")
    if torch.cuda.is_available():
        assert outcome(with_gpu) == local_outcome(on_gpu.train, with_gpu, device="cuda:0")
    else:
        assert "torch finds none" in with_gpu.error


@pytest.mark.gpu
def test_workers_on_all_gpus_exchange_gradients_over_nccl(tmp_path):
    gpus = min(torch.cuda.device_count(), 4)
    if gpus == 1:
        pytest.skip("NCCL needs a GPU for each worker")
    with Service(tmp_path, gpus) as service:
        (trial,) = service.submit("on_gpu.py:train", workers={"gpus": 1, "min": gpus}).wait(200).trials()
        assert outcome(trial) == local_outcome(on_gpu.train, trial, device="cuda:0")
