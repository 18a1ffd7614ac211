import io
import stat
import zipfile

import pytest

from tuner.artifacts import archive
from tuner.client.submission import Submission
from tuner.errors import InputError, TooLargeError


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def names(data):
    return zipfile.ZipFile(io.BytesIO(data)).namelist()


def zipped(name, content="x", mode=0):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        info = zipfile.ZipInfo(name)
        info.external_attr = mode << 16
        file.writestr(info, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def test_packing_leaves_out_secrets_history_and_environments(tmp_path):
    write(
        tmp_path, "train.py", "lib/caf\u00e9.py", ".env", ".env.local", ".git/HEAD", "lib/__pycache__/a.pyc"
    )
    write(tmp_path, "anything/pyvenv.cfg", "anything/lib/torch.py")
    (tmp_path / "lib/loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to("nowhere")
    assert names(archive.pack(tmp_path)) == ["lib/caf\u00e9.py", "train.py"]


@pytest.mark.parametrize("home", [".", "state"])
def test_the_services_own_files_are_never_uploaded(tmp_path, monkeypatch, home):
    monkeypatch.setenv("TUNER_HOME", str(tmp_path / home))
    write(tmp_path, "train.py", f"{home}/token", f"{home}/tuner.db", f"{home}/storage/code/a.zip")
    submission = Submission.prepare({"program": "train.py", "method": "grid"}, tmp_path, None)
    assert names(submission.archive) == ["train.py"]


def test_equal_contents_pack_to_equal_bytes(tmp_path):
    write(tmp_path / "a", "x.py", "y.py")
    write(tmp_path / "b", "y.py", "x.py")
    assert archive.pack(tmp_path / "a") == archive.pack(tmp_path / "b")


def test_a_folder_that_is_too_large_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "data.bin").open("wb") as file:
        file.truncate(archive.MAX_UNPACKED_BYTES + 1)
    with pytest.raises(TooLargeError, match=r"largest are data.bin \(500.0 MiB\)"):
        archive.pack(tmp_path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"\x1f\x8b\x08\x00", "neither a zip archive nor a Python file"),
        (zipped("a.py")[:-10], "cannot be read"),
        (zipped("../a.py"), "leads out"),
        (zipped("/etc/a.py"), "leads out"),
        (zipped("a.py", "/etc", stat.S_IFLNK), "is a link"),
    ],
)
def test_a_bad_upload_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        archive.from_upload(data, None)


def test_an_archive_that_unpacks_too_far_is_refused(monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(TooLargeError):
        archive.from_upload(zipped("a", "0" * 1001), None)


def test_packing_leaves_out_what_git_would_ignore(tmp_path):
    files = {
        ".gitignore": "*.pt\n/project/runs/\n/ignored/\n",
        "project/.gitignore": "\ufeffdata/\r\n!keep.pt\r\n/top.txt\r\n!\r\n",
        "project/lib/.gitignore": "*.log",
    }
    kept = ["train.py", "keep.pt", "lib/top.txt", "lib/data", "a.log"]
    ignored = ["model.pt", "runs/a", "data/keep.pt", "top.txt", "lib/b.log"]
    for name in [*files, "ignored/train.py", ".git/HEAD", *(f"project/{name}" for name in kept + ignored)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(files.get(name, "").encode())

    def packed(folder):
        return set(zipfile.ZipFile(io.BytesIO(archive.pack(tmp_path / folder))).namelist())

    assert packed("project") == {*kept, ".gitignore", "lib/.gitignore"}
    assert packed("ignored") == {"train.py"}
