"""A trial's working directory: the project's layout and its data."""

import os

import pytest

import tuner
from tuner.artifacts import archive
from tuner.workspace import unpacking

LARGE = b"7" * (2**20 + 1)
READS = """
    from pathlib import Path
    import helper
    beside = Path(__file__).resolve().parent
    for path in ("../data/a.txt", "../../b.txt", "ignored/c.txt", ".env", beside.parent / "data/a.txt"):
        print(f"value={Path(path).read_text()}")
    print(f"size={len(Path('large.bin').read_bytes())} version={helper.VERSION}")
"""


@pytest.mark.parametrize("folder", ["shared", "trial"])
def test_on_this_machine_data_is_where_it_was_and_code_is_the_uploads(project, monkeypatch, folder):
    monkeypatch.setattr(archive, "MAX_BYTES", 2000)
    data = {"../data/a.txt": "1", "../../b.txt": "2", "ignored/c.txt": "3", ".env": "4", "large.bin": LARGE}
    project.write(data | {"train.py": READS, "helper.py": "VERSION = 1", ".gitignore": "ignored/"})
    project.submit(workdir=folder).write({"helper.py": "VERSION = 2"})
    run = project.run()
    assert run.metrics == [*({"value": n} for n in (1, 2, 3, 4, 1)), {"size": len(LARGE), "version": 1}]
    assert run.kept == {}

    unpacking.remove_local_files(project.top)
    left = [name for _, folders, files in os.walk(project.storage) for name in folders + files]
    assert not {"data", "b.txt", "ignored", "large.bin"} & {*left}
    assert (project.folder / "../data/a.txt").read_text() == "1"


def test_on_another_machine_the_error_says_that_the_file_was_not_uploaded(project):
    project.write({"../data/a.txt": "1"})
    assert "If `../data/a.txt` is on your machine, it was not uploaded" in (
        project.script("open('../data/a.txt')", is_local=False).error
    )
    assert "uploaded" not in project.script("open('../data/b.txt')").error
    project.write({"private.py": "print('value=1')", ".gitignore": "private.py"})
    assert project.script("import private").metrics == [{"value": 1}]


def test_a_refused_upload_names_its_largest_files_or_fullest_folders(project, monkeypatch):
    project.write({"train.py": "", "a/big.bin": os.urandom(300_000), "b.bin": os.urandom(200_000)})
    monkeypatch.setattr(archive, "MAX_BYTES", 100_000)
    with pytest.raises(tuner.TooLargeError, match=r"largest are a/big.bin \(0.3 MiB\), b.bin \(0.2 MiB\)"):
        project.submit(is_local=False)
    monkeypatch.setattr(archive, "MAX_FILES", 250)
    project.write({f"images/{n % 2}/{n}.png": "" for n in range(300)})
    with pytest.raises(tuner.TooLargeError, match=r"Most are in images/ \(2\d\d\)"):
        project.submit(is_local=False)
    monkeypatch.setattr(archive, "MAX_BYTES", 10**6)
    assert project.script("import glob; print(f'n={len(glob.glob(\"images/*/*\"))}')").metrics == [{"n": 300}]


SRC = {
    "src/pack/__init__.py": "",
    "src/pack/model.py": "VALUE = 1",
    "src/pack/fit.py": "from .model import VALUE\ndef train(trial): return {'value': VALUE}",
    "scripts/train.py": "import json, pack.model; print(json.dumps({'value': pack.model.VALUE}))",
}


@pytest.mark.parametrize(
    "entry",
    [
        "entrypoint: pack.fit:train",
        "entrypoint: src/pack/fit.py:train",
        "entrypoint: ../src/pack/fit.py:train",
        "program: scripts/train.py",
    ],
)
def test_a_src_layout_runs_from_its_root(project, entry):
    project.write(SRC | {"configs/sweep.yaml": f"{entry}\nroot: ..\nmethod: grid"})
    assert project.submit("configs/sweep.yaml").run().metrics == [{"value": 1}]


def test_src_hides_no_library_and_wins_over_an_editable_install_of_itself(project):
    project.write(SRC | {"src/json.py": "raise ImportError"})
    assert project.submit(program="scripts/train.py").run().metrics == [{"value": 1}]
    (project.folder / "src/json.py").unlink()
    project.submit(program="scripts/train.py", env={"PYTHONPATH": str(project.folder / "src")})
    assert project.write({"src/pack/model.py": "VALUE = 22"}).run().metrics == [{"value": 1}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("root: ..\nprogram: train.py", "no file train.py in .*project\\. The path"),
        ("root: no\nprogram: a.py", "root: there is no folder"),
    ],
)
def test_a_root_without_the_program_is_refused(project, text, message):
    project.write({"configs/train.py": "", "configs/sweep.yaml": f"{text}\nmethod: grid"})
    with pytest.raises(tuner.SpecError, match=message):
        project.submit("configs/sweep.yaml")
