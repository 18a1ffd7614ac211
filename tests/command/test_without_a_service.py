import json
import shutil
import socket

import pytest

from support import ROOT, TRIALS, command
from tuner.client.submission import Submission

BAD = "entrypoint: train.py:train\nmethod: grid\nparameters:\n  lr: {min: 2, max: 1}\n"


def test_validate_prints_one_json_value_and_imports_no_users_code(tmp_path):
    (tmp_path / "train.py").write_text("open('imported', 'w')\ndef train(trial): pass")
    (tmp_path / "s.yaml").write_text(BAD.replace("min: 2, max: 1", "values: [1e-3, 2, 2]"))
    done = command(tmp_path / "home", "validate", "s.yaml", "--sample", 5, "--json", cwd=tmp_path)
    result = json.loads(done.stdout)
    assert (done.returncode, result["grid_size"], result["samples"]) == (0, 2, [{"lr": 0.001}, {"lr": 2}])
    assert (result["spec"]["shards"], len(result["warnings"])) == (4, 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["s.yaml", "train.py"]


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_every_shipped_config_is_valid(config):
    assert Submission.prepare(config, None, None).warnings == []


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "train.py").write_text("mine")
    done = command(tmp_path / "home", "init", cwd=tmp_path)
    assert (done.returncode, "train.py would be overwritten" in done.stderr) == (2, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"train.py": "mine"}


@pytest.mark.parametrize("verb", ["validate", "submit", "run", "verify"])
def test_an_invalid_file_exits_2_names_the_key_and_stores_nothing(tmp_path, verb):
    (tmp_path / "s.yaml").write_text(BAD)
    done = command(tmp_path / "home", verb, tmp_path / "s.yaml", "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "error: parameters.lr.min (line 4): 2 is above max (1): swap them\n"
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("entrypoint: trian.py:train", {}, "entrypoint: there is no file trian.py"),
        ("program: ../a.py", {}, "--code ROOT"),
        ("name: from-wandb", {}, "--program train.py"),
        ("entrypoint: a:b\nworkers: {min: 2}", {}, "workers.min: a trial would need 2 slots"),
        ("entrypoint: a:b", {"TUNER_RAY_ADDRESS": "127.0.0.1:1"}, "nodes give the slots"),
        ("entrypoint: a:b", {"TUNER_STORAGE": "gs://bucket"}, "a folder, or s3://"),
        ("entrypoint: a:b", {"TUNER_DATABASE_URL": "nonsense"}, "TUNER_DATABASE_URL cannot be used"),
    ],
)
def test_run_refuses_what_could_not_work_before_it_starts_ray(tmp_path, text, settings, message):
    (tmp_path / "s.yaml").write_text(f"method: grid\n{text}")
    done = command(tmp_path / "home", "run", tmp_path / "s.yaml", "--slots", 1, **settings)
    assert done.returncode == 2
    assert message in done.stderr


def test_an_unreachable_service_and_a_taken_port_are_one_line_each(tmp_path):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        unreachable = command(tmp_path, "list", TUNER_URL=f"http://127.0.0.1:{port}")
        taken.listen()
        refused = command(tmp_path, "serve", "--port", port)
    for done, fix in ((unreachable, "`tuner serve`"), (refused, "--port")):
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert fix in done.stderr


def test_verify_exits_0_for_a_reproducible_trial_and_otherwise_1_with_the_cause(tmp_path):
    shutil.copytree(TRIALS, tmp_path, dirs_exist_ok=True)
    (tmp_path / "correct.yaml").write_text("entrypoint: habits.py:schedules\nmethod: random\nshards: 2")
    (tmp_path / "faulty.yaml").write_text(
        "entrypoint: faults.py:schedule_in_a_library\nmethod: grid\nshards: 1"
    )

    correct = command(tmp_path / "home", "verify", tmp_path / "correct.yaml", "--json")
    result = json.loads(correct.stdout)
    assert (correct.returncode, result["reproducible"], result["steps"]) == (0, True, 12)
    assert [run["run"] for run in result["runs"]] == ["resized", "resumed"]

    faulty = command(tmp_path / "home", "verify", tmp_path / "faulty.yaml")
    assert faulty.returncode == 1
    assert "resumed: at step 2, model.0.weight differs" in faulty.stdout
    assert "state that checkpoints cannot see" in faulty.stdout
