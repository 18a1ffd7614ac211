"""Code is checked when it is uploaded and submitted, so that no trial fails on it later."""

import io
import zipfile

import pytest

from tuner.artifacts import layout

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        for name in names:
            file.writestr(name, "" if name.endswith("/") else "def train(trial): pass")
    return buffer.getvalue()


def upload(api, *names):
    return api.http.post("/api/v1/code", content=zipped(*names)).json()


def upload_form(api, files):
    return api.http.post("/api/v1/code", files=[("file", pair) for pair in files.items()]).json()


def files_of(api, sweep):
    with zipfile.ZipFile(api.storage / layout.code(sweep["code"])) as file:
        return {name: file.read(name) for name in file.namelist()}


def submit(api, code, entrypoint="train.py:train"):
    return api.http.post("/api/v1/sweeps", json={"entrypoint": entrypoint, "method": "grid"} | code).json()


def test_an_archive_that_cannot_be_unpacked_is_refused(api):
    for names in (("a", "a/b"), ("a/", "./a"), ("a/b/c", "a/b")):
        assert "both as a file and as a folder" in upload(api, *names)["detail"]
    for name in ("a" * 300, "ü" * 128, "folder/" * 300 + "a"):
        assert "is too long" in upload(api, name)["detail"]


def test_a_zip_of_the_projects_folder_runs_as_its_contents_do(api):
    code = upload(api, "project/", "project/train.py", "project/lib/a.py", "__MACOSX/project/._train.py")
    used = submit(api, code)["spec"]["code"]
    assert zipfile.ZipFile(api.storage / layout.code(used)).namelist() == ["train.py", "lib/a.py"]
    assert submit(api, code, "project/train.py:train")["spec"]["code"] == code["code"]
    assert "has no file other.py" in submit(api, code, "other.py:train")["detail"]


def test_a_zip_that_has_the_program_is_unpacked_beside_the_other_files_and_no_other_zip_is(api):
    program, data = b"def train(trial): pass", zipped("rows.csv")
    beside = {"data.zip": data, "broken.zip": b"PK", "settings.py": b"newer"}
    for top in ("", "project/"):
        code = zipped(f"{top}train.py", f"{top}settings.py", f"{top}lib/a.py")
        sweep = submit(api, upload_form(api, {"code.zip": code} | beside))
        assert files_of(api, sweep) == {"train.py": program, "lib/a.py": program} | beside

    folder = {"train.py": program, "backup.zip": zipped("train.py", "old.py")}
    assert files_of(api, submit(api, upload_form(api, folder))) == folder


def test_a_zip_beside_other_files_is_checked_as_any_upload_is(api):
    for files, message in (
        ({"a.zip": zipped("train.py", "../out.py"), "b.py": b""}, "leads out of the code's folder"),
        ({"a.zip": zipped("train.py", "lib/a.py"), "lib": b""}, "both as a file and as a folder"),
        ({"a.zip": zipped("train.py"), "b.zip": zipped("train.py")}, "both a.zip and b.zip have train.py"),
        ({"a.zip": zipped("other.py"), "b.py": b""}, "has no file train.py"),
    ):
        assert message in submit(api, upload_form(api, files))["detail"]


def test_a_misspelt_function_is_refused_and_nothing_is_stored(api):
    assert "Did you mean 'train'?" in submit(api, upload(api, "train.py"), "train.py:trian")["detail"]
    assert api.http.get("/api/v1/sweeps").json()["items"] == []
