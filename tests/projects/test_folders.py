"""A trial's working directory: the project's layout, its data, and the files that trials write."""

import os

import pytest

import tuner
from tuner.artifacts import archive, mirroring, unpacking
from tuner.engine.controller.shared_files import SharedFiles
from tuner.runtime import workdir
from tuner.runtime.protocol import Wrote
from tuner.training.verify.local_cluster import Change

LARGE = b"7" * (mirroring.MAX_COPIED_FILE_BYTES + 1)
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
    project.write({"private.py": "", ".gitignore": "private.py"})
    assert "`private.py` was not uploaded" in project.script("import private").error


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


WRITES = """
    import os, pathlib, torch
    def train(trial=None):
        pathlib.Path("runs/new").mkdir()
        pathlib.Path("runs/new/log.txt").write_text("log")
        torch.save(1, "runs/best.pt")
        with open("runs/history.bin", "ab") as file:
            file.write(b"8")
        os.system("echo changed > small.txt")
        pathlib.Path(__file__).with_name("beside.txt").write_text("")
    if __name__ == "__main__":
        train()
"""


@pytest.mark.parametrize("kind", ["script", "function"])
def test_a_trials_new_files_are_kept_and_neither_the_project_nor_the_next_trial_sees_them(project, kind):
    before = {"runs/best.pt": LARGE, "runs/history.bin": LARGE, "small.txt": b"1", ".gitignore": b"runs"}
    getattr(project.write(before), kind)(WRITES, workdir="trial")
    run = project.run()
    assert (run.error, run.warnings, run.wrote) == (None, [], [])
    assert run.kept.keys() == {
        "beside.txt",
        "small.txt",
        "runs/best.pt",
        "runs/history.bin",
        "runs/new/log.txt",
    }
    assert (run.kept["runs/history.bin"], run.kept["small.txt"]) == (LARGE + b"8", b"changed\n")
    assert {name: (project.folder / name).read_bytes() for name in before} == before
    assert not list(project.storage.rglob("project.t*"))


def test_files_beyond_the_limit_and_a_start_from_the_projects_checkpoint_give_warnings(project):
    script = f"""
        open("last.pt").read(), open("last.pt", "w")
        for n in range({workdir.MAX_KEPT_FILES}): open(f"z{{n}}", "w")
    """
    run = project.write({"last.pt": "old"}).script(script, workdir="trial")
    assert (len(run.kept), "Not kept: 'z99'" in run.output) == (workdir.MAX_KEPT_FILES, True)
    assert ["read the project's own `last.pt`" in run.warnings[0], "more files" in run.warnings[1]] == [
        True
    ] * 2


def test_a_trials_folder_outlasts_a_pause_and_followers_do_not_write_in_it(project):
    function = """
        import pathlib, torch
        def train(trial):
            for step in trial.steps(torch.utils.data.DataLoader(range(16), batch_size=4), epochs=1):
                with open("steps.txt", "a") as file:
                    file.write(str(step.index))
    """
    run = project.function(function, changes={1: Change(2), 3: Change(1, restart=True)}, workdir="trial")
    assert (run.error, run.kept) == (None, {"steps.txt": b"0123"})


def test_a_trial_says_which_shared_files_it_wrote_and_which_changed(project):
    (wrote,) = project.write({"runs/keep": ""}).script(WRITES).wrote
    own = {"runs/new/log.txt", "runs/best.pt", "runs/history.bin", "beside.txt"}
    assert ({*wrote.own}, {*wrote.changed}) == (own, own | {"small.txt"})
    (wrote,) = project.script("open('../results.csv', 'a'); open('mine', 'w')", workdir="trial").wrote
    assert wrote == Wrote(("../results.csv",), ())


def test_a_file_is_named_only_if_no_single_trial_can_have_made_its_changes():
    files = SharedFiles()
    files.trial_started("a", [])
    files.trial_started("b", ["a"])
    assert files.note("a", Wrote(("best.pt", "a.pt"), ("best.pt", "a.pt", "b.h5", "model.h5"))) == []
    files.trial_started("c", ["b"])
    assert files.note("b", Wrote(("best.pt",), ("a.pt", "b.h5", "model.h5"))) == ["best.pt"]
    files.trial_started("d", ["c"])
    assert files.note("c", Wrote((), ("b.h5", "model.h5"))) == []
    assert files.note("d", Wrote((), ("model.h5",))) == ["model.h5"]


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
