"""The environment that `confine` gives to Ray's processes. Nothing is started, and nothing connects."""

import os
from pathlib import Path

import pytest

from tuner.engine.cluster.startup import confine


@pytest.mark.parametrize("storage", ["/data", "s3://bucket/runs"])
def test_aws_credentials_are_found_only_if_the_storage_is_a_bucket(tmp_path, monkeypatch, storage):
    (tmp_path / "user/.aws").mkdir(parents=True)
    (tmp_path / "user/.aws/credentials").touch()
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "user"), "TUNER_STORAGE": storage})
    confine(tmp_path)
    is_bucket = storage.startswith("s3")
    assert Path(os.environ["HOME"], ".aws/credentials").exists() is is_bucket
    assert os.environ.get("AWS_EC2_METADATA_DISABLED") == (None if is_bucket else "true")
