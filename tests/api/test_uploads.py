"""Code is checked when it is uploaded and submitted, so that no trial fails on it later."""

import io
import zipfile

import pytest

from tuner.artifacts import layout

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def upload(api, *names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        for name in names:
            file.writestr(name, "" if name.endswith("/") else "def train(trial): pass")
    return api.http.post("/api/v1/code", content=buffer.getvalue()).json()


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


def test_a_misspelt_function_is_refused_and_nothing_is_stored(api):
    assert "Did you mean 'train'?" in submit(api, upload(api, "train.py"), "train.py:trian")["detail"]
    assert api.http.get("/api/v1/sweeps").json()["items"] == []
