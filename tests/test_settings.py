"""Reading `Settings` from the environment."""

import os
import pickle
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

from support import command
from tuner.errors import InputError
from tuner.settings import Settings

TOKEN, DATABASE_URL = "secret-token", "postgresql://user:secret-password@db/tuner"


@pytest.fixture
def read(monkeypatch, tmp_path):
    """Set `TUNER_` variables from keyword arguments, and return the resulting settings."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("TUNER_HOME")

    def read(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"TUNER_{name.upper()}", value)
        return Settings.from_environment()

    return read


@pytest.mark.parametrize("blank", ["", " \t\n"])
def test_a_blank_variable_counts_as_unset(read, tmp_path, blank):
    defaults = read()
    assert (defaults, defaults.nccl, defaults.max_idle_seconds) == (Settings(tmp_path / ".tuner"), True, 240)
    assert Settings(tmp_path, ray_address="auto").max_idle_seconds == 120
    assert read(**dict.fromkeys(vars(defaults), blank)) == defaults


def test_every_variable_is_read_and_stripped(read):
    texts = {
        "url": "http://host:1",
        "token": "123",
        "database_url": DATABASE_URL,
        "storage": "s3://bucket/runs?scheme=http",
        "ray_address": "auto",
        "allocation_function": "module:function",
    }
    variables = texts | {"home": "/srv/tuner", "nccl": "0", "idle_seconds": "0", "memory": "1.5 GiB"}
    settings = read(**{name: f" {value}\n" for name, value in variables.items()})
    parsed = {"home": Path("/srv/tuner"), "nccl": False, "idle_seconds": 0, "memory": 3 * 2**29}
    assert vars(settings) == texts | parsed


def test_paths_are_expanded_and_made_absolute(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("~/a", "a"):
        settings = read(home=folder, storage=f"{folder}/b")
        assert (settings.home, settings.storage_root) == (tmp_path / "a", tmp_path / "a/b")
    not_utf_8 = os.fsdecode(b"/caf\xe9")
    assert read(home=not_utf_8).home == Path(not_utf_8)


def test_nccl_takes_the_usual_words_for_on_and_off(read):
    assert {read(nccl=word).nccl for word in ("false", "False", "no", "OFF", "0")} == {False}
    assert {read(nccl=word).nccl for word in ("true", "yes", "On", "1")} == {True}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("nccl", "maybe"),
        ("idle_seconds", "-1"),
        ("idle_seconds", "1.5"),
        ("idle_seconds", "2m"),
        ("memory", "8"),
        ("memory", "50%"),
        ("home", "~no-such-user/a"),
        ("storage", "~no-such-user/a"),
    ],
)
def test_an_invalid_value_names_its_variable_and_shows_no_secret(read, name, value):
    with pytest.raises(InputError, match=f"^TUNER_{name.upper()} .*{value}") as caught:
        _ = read(token=TOKEN, database_url=DATABASE_URL, **{name: value}).storage_root
    assert "secret-" not in "".join(traceback.format_exception(caught.value))


def test_the_command_exits_2_for_an_invalid_value(tmp_path):
    done = command(tmp_path, "serve", TUNER_NCCL="maybe")
    assert (done.returncode, done.stderr.startswith("error: TUNER_NCCL must be true, false")) == (2, True)


def test_other_variables_and_a_dotenv_file_are_ignored(read, monkeypatch, tmp_path):
    defaults = read()
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("TUNER_URL=http://from-file")
    for name in ("tuner_url", "URL", "url", "TOKEN"):
        monkeypatch.setenv(name, "other")
    assert read(listen="0.0.0.0:1", trial_number="3", output="/out", report_pipe="4") == defaults


def test_the_repr_shows_no_secret(read):
    assert "secret-" not in repr(read(token=TOKEN, database_url=DATABASE_URL))


def test_unpickling_does_not_read_the_environment(read):
    settings = read(token=TOKEN, nccl="off")
    pickled = pickle.dumps(settings)
    assert read(token="other", nccl="on", url="http://other") != settings
    assert pickle.loads(pickled) == settings


def test_the_commands_help_does_not_import_pydantic():
    code = "import sys, tuner.cli.app; print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
