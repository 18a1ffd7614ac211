"""One suite for a folder and for S3, on a local server."""

import errno
import io
import os
from pathlib import Path
from unittest.mock import Mock

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tuner.artifacts import backends, layout, outages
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
    storage = Storage(
        tmp_path if is_folder else f"s3://bucket/{tmp_path.name}{request.getfixturevalue('s3')}"
    )
    storage.check()
    return storage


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

    storage.drop_sweep([Path("sweeps/sweep")], ["a", "never ran"], [])
    assert [storage.backend.names(Path(f)) for f in ("trials/a", "trials/a/files", "trials/ab")] == [
        [],
        [],
        ["final.pt"],
    ]
    with pytest.raises(FileNotFoundError):
        read(storage, "trials/a/step-2.pt")


def test_saved_files_that_are_no_longer_named_are_dropped(storage):
    for name in ("files/old", "files/new", "files/left/a/b", "final.pt"):
        put(storage, f"trials/a/{name}")
    layout.drop_files(storage.backend, Path("trials/a"), keep={"new": 4})
    assert [storage.backend.names(Path(f)) for f in ("trials/a", "trials/a/files")] == [["final.pt"], ["new"]]
    assert storage.backend.names(Path("trials/a/files"), of_folders=True) == []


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
    (storage := Storage(tmp_path)).check()
    for digest in ("old", "new"):
        put(storage, layout.code(digest))
    os.utime(tmp_path / layout.code("old"), (1, 1))
    for digest in ("old", "new"):
        storage.drop_sweep([], [], [digest])
    assert storage.backend.names(Path("code")) == ["new.zip"]


def test_a_storage_that_cannot_work_says_why(s3, monkeypatch):
    monkeypatch.setattr(backends, "_PAUSES", ())
    with pytest.raises(ServiceError, match="cannot write to the storage s3://no-such-bucket"):
        Storage(f"s3://no-such-bucket/x{s3}").check()
    for location, message in (("ftp://host/x", "a folder, or s3"), ("s3://id:hush@bucket", "credentials")):
        with pytest.raises(InputError, match=message):
            Storage(location)


def test_an_empty_folder_is_not_taken_for_a_storage_that_should_hold_files(tmp_path):
    (storage := Storage(tmp_path)).check(holds_files=True)
    with pytest.raises(OSError, match="`in-use` is missing"):
        put(storage, "code/a.zip")
    assert ("Mount its disk" in storage.backend.diagnose(), list(tmp_path.iterdir())) == (True, [])
    (tmp_path / "code").mkdir()  # as when it has been restored without the marker
    storage.check(holds_files=True)
    assert storage.backend.diagnose() is None


def test_a_bucket_that_does_not_take_files_is_an_outage(s3, monkeypatch):
    monkeypatch.setattr(backends, "_PAUSES", ())
    storage = Storage(f"s3://no-such-bucket/x{s3}")
    with pytest.raises(outages.Outage, match="bucket cannot be written to"):
        outages.attempt(lambda: put(storage, "a"), storage.backend.diagnose)


@pytest.mark.parametrize(
    ("errors", "diagnoses", "announced"),
    [
        ([OSError(errno.EIO, "")] * 2, ["away", "away"], ["away", None]),
        ([OSError(errno.EIO, "")], [None], []),  # the outage ended just before the diagnosis
        (
            [OSError(errno.ENOSPC, "full")],
            [None],
            ["a disk has no room for one of the trial's files (full)", None],
        ),
    ],
)
def test_a_write_is_repeated_until_the_outage_is_over(monkeypatch, errors, diagnoses, announced):
    monkeypatch.setattr(outages, "_FIRST_PAUSE_SECONDS", 0)
    reasons = []
    write = Mock(side_effect=[*errors, "written"])
    assert (outages.wait_out(write, iter(diagnoses).__next__, reasons.append), reasons) == (
        "written",
        announced,
    )


@pytest.mark.parametrize("error", [FileNotFoundError("the user's own"), ValueError("the user's own")])
def test_an_error_while_the_storage_works_is_not_waited_out(error):
    with pytest.raises(type(error), match="the user's own"):
        outages.wait_out(Mock(side_effect=error), lambda: None, pytest.fail)


def test_a_failed_upload_leaves_nothing(storage, monkeypatch):
    class Unreadable(io.BytesIO):
        def read(self, size):
            raise OSError("the disk failed")

    monkeypatch.setattr(backends, "_PAUSES", (0,))
    with pytest.raises(OSError, match="the disk failed"):
        storage.backend.put(Path("trials/a/final.pt"), Unreadable())
    assert storage.backend.names(Path("trials/a")) == []
