"""The two Trainer examples, in a small form, through the whole service."""

import gzip
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from ruamel.yaml import YAML

import tuner
from support import ROOT, command, events, first_trial, need, outcome, wait_state

FASHION = Path("/usr/share/datasets/fashion-mnist")
MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def small_copy(example, folder, params, **keys):
    """Returns the copy's sweep file."""
    file = shutil.copytree(ROOT / "examples" / example, folder / example, dirs_exist_ok=True) / "sweep.yaml"
    spec = YAML(typ="safe").load(file)
    spec["parameters"] |= {name: {"values": values} for name, values in params.items()}
    file.write_text(json.dumps(spec | keys))
    return file


@pytest.fixture
def fashion(tmp_path):
    need(FASHION.exists(), "Debian's dataset-fashion-mnist")
    (raw := tmp_path / "lightning_cnn/data/FashionMNIST/raw").mkdir(parents=True)
    for archive in FASHION.glob("*.gz"):
        (raw / archive.stem).write_bytes(gzip.decompress(archive.read_bytes()))
    return {"samples": [1100], "epochs": [3], "width": [8], "dropout": [0.1], "batch_size": [64]}


def test_a_trainer_is_suspended_and_promoted_exactly_and_keeps_its_best_epoch(service, tmp_path, fashion):
    keys = {"method": "grid", "max_concurrent": 1, "workers": {"max": 1}}
    keys["early_terminate"] = {"type": "hyperband", "min_iter": 1, "eta": 2, "promote": True}
    keys["metric"] = {"name": "val_acc.min", "goal": "maximize"}  # the first epoch's
    file = small_copy("lightning_cnn", tmp_path, fashion | {"epochs": [2], "lr": [0.01, 1e-6]}, **keys)
    sweep = service.client.submit(file).wait(200)
    trial, other = sweep.trials()
    assert [event["type"] for event in trial.events()] == ["started", "suspended", "resumed", "completed"]
    assert (other.state, other.step, trial.step, trial.best_step, sweep.warnings) == (
        "pruned",
        18,
        36,
        18,
        [],
    )
    assert (trial.checkpoint()["step"], trial.replay().wait(200).matched) == (18, True)


def test_the_lightning_example_is_pruned_paused_resized_replayed_and_loaded(service, tmp_path, fashion):
    keys = {"method": "grid", "max_concurrent": 1, "workers": {"max": 2}}
    file = small_copy("lightning_cnn", tmp_path, fashion | {"lr": [0.01, 1e-6]}, **keys)
    sweep = service.client.submit(file)
    trial = wait_state(first_trial(sweep), "running")
    wait_state(sweep.pause(), "paused")  # the trial's imports leave the time for that
    trial.resize(2)
    sweep.resume()
    assert (sweep.wait(200).state, sweep.warnings) == ("completed", [])
    assert [event["workers"] for event in events(trial, "resumed", "resized")][-1] == 2
    assert [(each.state, each.step, each.exact) for each in sweep.trials()] == [
        ("completed", 54, True),
        ("pruned", 18, True),
    ]
    assert [step for step, metrics in outcome(trial)[1] if "val_acc" in metrics] == [18, 36, 54]
    assert trial.metrics["test_acc"] > 0.6
    assert trial.replay().wait(200).matched

    [best] = (name for name in trial.files if name.endswith("best.ckpt"))
    model = trial.load(runpy.run_path(str(file.with_name("train.py")))["Classifier"](0.01, 8, 0.1))
    saved = torch.load(trial.download(tmp_path / "best.ckpt", best))["state_dict"]
    torch.testing.assert_close(model.state_dict(), saved, rtol=0, atol=0)


def test_pbt_trains_a_trainer_keeps_its_best_weights_and_its_heir_is_replayed_and_forked(service, tmp_path):
    shutil.copy(ROOT / "tests/trainers/scripts/with_lightning.py", tmp_path / "train.py")
    fixed = {"halves": True, "temperature": 1.0, "trainer": {"max_epochs": 2}}
    spec = {"program": "train.py", "command": ["python", "${program}", "${args_json}"], "elastic": True}
    spec |= {
        "method": "pbt",
        "run_cap": 2,
        "pbt": {"quantile": 0.5},
        "try_first": [{"lr": 0.1}, {"lr": 1e-5}],
    }
    spec |= {"metric": {"name": "val_loss", "summary": "best"}, "workers": {"max": 1}, "max_concurrent": 1}
    spec["parameters"] = {"lr": {"min": 1e-5, "max": 0.2}} | {n: {"value": v} for n, v in fixed.items()}
    sweep = service.client.submit(spec, tmp_path).wait(200)
    donor, heir = sweep.trials()
    assert (sweep.state, sweep.warnings, [each["trial"] for each in heir.lineage]) == (
        "completed",
        [],
        [0, 1],
    )
    assert heir.metrics["lr"] == pytest.approx(heir.params["lr"] / 2) != donor.metrics["lr"]
    losses = {5: donor.reports()[0].metrics["val_loss"], 10: heir.reports()[1].metrics["val_loss"]}
    assert (heir.value, heir.checkpoint()["step"]) == (min(losses.values()), heir.best_step)
    assert losses[heir.best_step] == heir.value
    assert heir.replay().wait(200).matched

    fork = heir.fork(lr=0.04, trainer={"max_epochs": 3}).wait(200).best()
    assert (fork.state, fork.step, fork.metrics["lr"]) == ("completed", 15, pytest.approx(0.01))


def test_without_elastic_the_lightning_example_reports_and_is_pruned(service, tmp_path, fashion):
    keys = {"method": "grid", "max_concurrent": 1, "elastic": False, "workdir": "trial"}
    keys["early_terminate"] = {"type": "hyperband", "min_iter": 1}
    sweep = service.client.submit(
        small_copy("lightning_cnn", tmp_path, fashion | {"lr": [0.01, 1e-6]}, **keys)
    )
    ended = [(each.state, each.step, each.digest) for each in sweep.wait(200).trials()]
    assert (ended, sweep.warnings) == ([("completed", 54, None), ("pruned", 18, None)], [])


@pytest.mark.isolated
def test_verify_checks_the_lightning_example(tmp_path, fashion):
    file = small_copy("lightning_cnn", tmp_path, fashion, shards=2)
    done = command(tmp_path / "home", "verify", file, "--steps", 3, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert (result["steps"], result["warnings"]) == (3, [])
    assert [run["run"] for run in result["runs"]] == ["resized", "resumed"]


@pytest.mark.isolated
def test_the_text_example_fine_tunes_the_pretrained_model_on_two_workers(tmp_path):
    download = f"import huggingface_hub as hub; hub.hf_hub_download({MODEL!r}, 'model.safetensors')"
    need(subprocess.run([sys.executable, "-c", download]).returncode == 0, MODEL)
    params = {"samples": [25], "epochs": [2], "lr": [1e-3], "lora_rank": [2]}
    sweep = tuner.run(small_copy("transformers_text", tmp_path, params, workers={"min": 2}), slots=2)
    [trial] = sweep.trials()
    assert (trial.state, trial.step, trial.exact, sweep.warnings) == ("completed", 2, True, [])
    scores = [report.metrics["eval_f1"] for report in trial.reports() if "eval_f1" in report.metrics]
    assert (len(scores), scores[-1]) == (3, max(scores))
