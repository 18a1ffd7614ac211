"""Each trial has its own view of the project, and keeps all that it writes there, by either mechanism."""

import sqlite3
import subprocess
from contextlib import closing

import h5py
import numpy as np
import pytest

from tuner.training.verify.local_cluster import Change
from tuner.workspace import mirroring
from uploads import Project, workers_of_a_user

LARGE = b"7" * (mirroring.MAX_COPIED_FILE_BYTES + 1)
MANY = {f"many/{number}.txt": "old" for number in range(mirroring.MAX_ENTRIES + 1)}


@pytest.fixture(scope="module", params=["overlay", "mirror"])
def cluster(request, tmp_path_factory):
    with workers_of_a_user(tmp_path_factory.mktemp("user"), request.param == "overlay") as cluster:
        yield request.param, cluster


@pytest.fixture
def project(cluster, tmp_path):
    project = Project(cluster[1], tmp_path)
    project.kind = cluster[0]
    return project


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mode) for path in files}


def test_the_kernel_mounts_the_view_if_it_allows_that(project):
    run = project.script(
        "import os; print(f'mounted={int(os.path.ismount(os.getcwd()))} user={os.getuid()}')"
    )
    assert run.metrics == [{"mounted": project.kind == "overlay", "user": 1000}]


CHANGES = """
    import os, pathlib, shutil, sqlite3, subprocess
    import h5py, numpy as np

    def train(trial=None):
        with h5py.File("data/table.h5", "r+") as file:
            file["x"][:] += 1
            h5 = file["x"][0]
        with sqlite3.connect("data/rows.db") as database:
            database.execute("insert into rows values (1)")
            (rows,) = database.execute("select count(*) from rows").fetchone()
        sqlite3.connect("data/unchanged.db").execute("select * from rows").fetchall()
        mapped = np.load("data/mapped.npy", mmap_mode="r+")
        mapped += 1
        mapped.flush()
        with pathlib.Path("data/large.bin").resolve().open("ab") as file:
            file.write(b"8")
        subprocess.check_call("echo new >> notes.txt; cd many; chmod 600 2.txt; echo new > 0.txt", shell=True)
        os.remove("many/1.txt")
        os.rename("many/3.txt", "moved.txt")
        pathlib.Path(".cache/state").write_text("new")
        shutil.rmtree("outputs")
        os.makedirs("outputs/a/b")
        pathlib.Path("outputs/a/b/best.pt").write_text("new")
        pathlib.Path(__file__).with_name("beside.txt").write_text("")
        pathlib.Path("../outside.txt").write_text("new")
        pathlib.Path("../made.txt").write_text("new")
        pathlib.Path(os.environ["TUNER_OUTPUT"], "model.bin").write_text("new")
        counts = dict(many=len(os.listdir("many")), old=len(os.listdir("outputs")))
        return dict(h5=h5, rows=rows, mapped=mapped[0], **counts)

    if __name__ == "__main__":
        print(*(f"{name}={value}" for name, value in train().items()))
"""


@pytest.mark.parametrize("kind", ["script", "function"])
def test_whatever_writes_neither_the_project_nor_the_next_trial_sees_it(project, kind):
    old = {"notes.txt": "old\n", ".cache/state": "old", "outputs/old.txt": "old", "../outside.txt": "old"}
    project.write(old | MANY | {"data/large.bin": LARGE, "train.py": CHANGES})
    project.write({".gitignore": "data\nmany\n.cache"})
    with h5py.File(project.folder / "data/table.h5", "w") as file:
        file["x"] = np.zeros(200_000)
    for name in ("rows", "unchanged"):
        with closing(sqlite3.connect(project.folder / f"data/{name}.db")) as database:
            database.execute("create table rows (x)")
    np.save(project.folder / "data/mapped.npy", np.zeros(200_000))
    before = contents(project.folder)
    project.submit(**{"entrypoint": "train.py:train"} if kind == "function" else {})

    for run in (project.run(), project.run()):
        assert (run.error, run.warnings) == (None, [])
        assert run.metrics == [{"h5": 1, "rows": 1, "mapped": 1, "many": len(MANY) - 2, "old": 1}]
        data = {f"data/{name}" for name in ("table.h5", "rows.db", "mapped.npy", "large.bin")}
        others = {"notes.txt", "many/0.txt", "moved.txt", ".cache/state", "outputs/a/b/best.pt", "beside.txt"}
        assert run.kept.keys() == run.left.files.keys() == data | others | {"model.bin"}
        assert (run.kept["data/large.bin"], run.kept["notes.txt"]) == (LARGE + b"8", b"old\nnew\n")
    assert contents(project.folder) == before
    assert [(project.folder / name).read_text() for name in ("../outside.txt", "../made.txt")] == ["new"] * 2


def test_a_write_to_the_projects_absolute_path_does_not_change_it(project):
    run = project.write({"a.txt": "old"}).script(f"open('{project.folder}/a.txt', 'w').write('new')")
    assert (project.folder / "a.txt").read_text() == "old"
    if project.kind == "mirror":
        assert "list the folder under `share`" in run.error
    else:
        assert run.kept == {"a.txt": b"new"}


@pytest.mark.parametrize("is_local", [True, False])
def test_trials_have_the_folders_of_share_in_common(project, is_local):
    script = """
        import os
        for name in ("data/log", "a/cache/log", "a/own"):
            open(name, "a").write(".")
        print(f"data={os.path.getsize('data/log')} cache={os.path.getsize('a/cache/log')}")
    """
    project.write({"train.py": script, "data/log": "."}).submit(share=["data", "a/cache"], is_local=is_local)
    first, second = project.run(), project.run()
    assert first.metrics + second.metrics == [{"data": 2, "cache": 1}, {"data": 3, "cache": 2}]
    assert second.kept == {"a/own": b"."}
    assert (project.folder / "data/log").read_text() == ("..." if is_local else ".")


def test_a_shared_working_directory_changes_no_original_either(project):
    script = "import os; os.system('echo 8 >> data.bin'); print(f'size={os.path.getsize(\"data.bin\")}')"
    project.write({"train.py": script, "data.bin": LARGE, ".gitignore": "data.bin"}).submit(workdir="shared")
    assert [project.run().metrics[0]["size"] - len(LARGE) for _ in range(2)] == [2, 4]
    assert (project.folder / "data.bin").read_bytes() == LARGE


def test_a_project_may_hold_the_storage(project):
    project.storage = project.folder / "home/storage"
    function = """
        import pathlib, torch
        def train(trial):
            for step in trial.steps(torch.utils.data.DataLoader(range(16), batch_size=4), epochs=1):
                pathlib.Path("notes.txt").write_text(str(step.index))
            trial.save("saved.txt", "saved")
    """
    project.write({"notes.txt": "old"})
    run = project.function(function, changes={1: Change(2), 3: Change(1, restart=True)})
    assert (run.error, run.kept) == (None, {"notes.txt": b"3", "saved.txt": b"saved"})
    assert (project.folder / "notes.txt").read_text() == "old"


def test_a_folder_outlasts_a_pause_with_its_deletions_and_followers_do_not_write_in_it(project):
    function = """
        import os, shutil, torch
        def train(trial):
            for step in trial.steps(torch.utils.data.DataLoader(range(16), batch_size=4), epochs=1):
                if step.index == 0:
                    os.remove("gone.txt")
                    shutil.rmtree("emptied")
                    os.mkdir("emptied")
                assert not os.path.exists("gone.txt") and not os.listdir("emptied")
                assert os.path.getsize("steps.txt") == 1 + step.index or step.index in (1, 2)
                for name in ("steps.txt", os.environ["TUNER_OUTPUT"] + "/output.txt"):
                    with open(name, "a") as file:
                        file.write(str(step.index))
    """
    project.write({"gone.txt": "", "emptied/old.txt": "", "steps.txt": "."})
    run = project.function(function, changes={1: Change(2), 3: Change(1, restart=True)})
    assert (run.error, run.kept) == (None, {"steps.txt": b".0123", "output.txt": b"0123"})
    assert not list(project.storage.rglob(f"project.{run.folder.name}.*"))


@pytest.mark.parametrize("ending", ["", "raise RuntimeError", "os._exit(3)", "os.kill(os.getpid(), 9)"])
def test_no_file_is_dropped_for_its_count_depth_or_name_or_for_how_the_trial_ended(project, ending):
    script = f"""
        import os
        os.makedirs(deep := "/".join("d" * 30))
        for name in [*(f"{{n}}.png" for n in range(250)), deep + "/a.pt", "line\\nbreak", b"\\xff", "both"]:
            open(name, "w").write("own")
        os.symlink("0.png", "last.png")
        os.chmod("d", 0o500)
        open(os.environ["TUNER_OUTPUT"] + "/both", "w").write("output")
        {ending}
    """
    run = project.script(script)
    assert (bool(run.error), run.left.problem, len(run.kept)) == (bool(ending), None, 256)
    names = ["d/" * 30 + "a.pt", "line\nbreak", "\\xff", "last.png", "both~2", "both"]
    assert [run.kept[name] for name in names] == [b"own"] * 5 + [b"output"]


def test_folders_that_are_nested_too_deeply_stay_and_the_other_files_are_kept(project):
    script = """
        import os
        open("best.pt", "w")
        os.mkdir("d")
        for _ in range(1100):  # from the top, where paths are quick to resolve
            os.mkdir("above"), os.rename("d", "above/d"), os.rename("above", "d")
        os.chdir("d/" * 1100), os.mkdir("last"), os.chdir("last")
        open("deep.pt", "w")
    """
    try:
        run = project.script(script)
    finally:  # pytest could not remove them
        subprocess.run(["rm", "-rf", *project.top.parent.glob("*.tree")], check=True)
    assert (run.error, run.kept, "deep.pt` could not be stored" in run.left.problem) == (
        None,
        {"best.pt": b""},
        True,
    )


def test_a_trial_that_leaves_nothing_leaves_no_folder(project):
    project.write({"helper.py": "", "data/a.txt": ""})
    run = project.script("import helper")
    assert (run.error, run.kept, run.left.files) == (None, {}, {})
    if project.kind == "overlay":
        assert (run.folder.exists(), [*project.storage.rglob("project.*")]) == (False, [])


def test_a_secret_is_masked_in_the_names_and_the_text_of_files(project, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2hunter2")
    function = """
        import os
        def train(trial):
            open(f"left-{os.environ['KEY']}.txt", "w").write(os.environ["KEY"])
            trial.save(f"saved-{os.environ['KEY']}.txt", os.environ["KEY"])
    """
    run = project.function(function, secrets=["KEY"])
    assert run.kept == {"left-***.txt": b"***", "saved-***.txt": b"***"}


def test_many_short_trials_with_busy_children_all_end(project):
    """The trial's parent answers each of their writes, also while they are being killed."""
    script = """
        import os
        for child in range(3):
            while not os.fork():
                while True:
                    open(f"{child}.txt", "w").close()
        print("value=1")
    """
    project.write({"train.py": script}).submit()
    assert [project.run().metrics for _ in range(10)] == [[{"value": 1}]] * 10
