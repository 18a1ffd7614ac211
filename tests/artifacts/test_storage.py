"""One suite for a folder and for S3, on a local server."""

import io
import os
from pathlib import Path

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tuner.artifacts import backends, layout
from tuner.artifacts.layout import Storage
from tuner.errors import InputError, ServiceError


@pytest.fixture(scope="module")
def s3():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "key")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
        address = "127.0.0.1:{1}".format(*server.get_host_and_port())
        boto3.client("s3", endpoint_url=f"http://{address}", region_name="us-east-1").create_bucket(
            Bucket="bucket"
        )
        yield f"?endpoint_override={address}&scheme=http&region=us-east-1"
        server.stop()


@pytest.fixture(params=["folder", "s3"])
def storage(request, tmp_path):
    is_folder = request.param == "folder"
    return Storage(tmp_path if is_folder else f"s3://bucket/{tmp_path.name}{request.getfixturevalue('s3')}")


def put(storage, key, content=b"data"):
    storage.backend.put(Path(key), io.BytesIO(content))


def read(storage, key):
    with storage.backend.open(Path(key)) as file:
        return file.read()


def test_files_are_kept_as_they_are_copied_and_dropped(storage):
    for key in (
        "trials/a/step-1.pt",
        "trials/a/step-2.pt",
        "trials/a/files/café 100%.gz",
        "trials/ab/final.pt",
    ):
        put(storage, key, key.encode())
    storage.drop_checkpoints("a", keep="step-2.pt")
    assert storage.backend.names(Path("trials/a")) == ["step-2.pt"]
    assert read(storage, "trials/a/files/café 100%.gz") == "trials/a/files/café 100%.gz".encode()
    assert (
        read(storage, f"trials/c/{storage.copy_checkpoint('a', 'step-2.pt', 'c')}") == b"trials/a/step-2.pt"
    )

    storage.drop_sweep("sweep", ["a", "never ran"], None)
    assert [storage.backend.names(Path(f)) for f in ("trials/a", "trials/a/files", "trials/ab")] == [
        [],
        [],
        ["final.pt"],
    ]
    with pytest.raises(FileNotFoundError):
        read(storage, "trials/a/step-2.pt")


def test_a_write_that_breaks_off_leaves_the_old_file(storage, monkeypatch):
    class Breaking(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError("the disk is gone")
            return super().read(2)

    monkeypatch.setattr(backends, "_PAUSES", ())
    put(storage, "trials/a/step-1.pt")
    with pytest.raises(OSError, match="gone"):
        storage.backend.put(Path("trials/a/step-1.pt"), Breaking(b"new data"))
    assert read(storage, "trials/a/step-1.pt") == b"data"


def test_unused_code_goes_unless_it_has_just_been_uploaded(tmp_path):
    storage = Storage(tmp_path)
    for digest in ("old", "new"):
        put(storage, layout.code(digest))
    os.utime(tmp_path / layout.code("old"), (1, 1))
    for digest in ("old", "new"):
        storage.drop_sweep("sweep", [], digest)
    assert storage.backend.names(Path("code")) == ["new.zip"]


def test_a_storage_that_cannot_work_says_why(s3, monkeypatch):
    monkeypatch.setattr(backends, "_PAUSES", ())
    with pytest.raises(ServiceError, match="cannot write to the storage s3://no-such-bucket"):
        Storage(f"s3://no-such-bucket/x{s3}").check()
    for location, message in (("ftp://host/x", "a folder, or s3"), ("s3://id:hush@bucket", "credentials")):
        with pytest.raises(InputError, match=message):
            Storage(location)
