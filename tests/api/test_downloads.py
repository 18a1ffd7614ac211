"""Getting a trial's files back: by the SDK, the command, REST and the page, with and without a service."""

import io
import json
import os
import re
import subprocess
import tarfile
import tracemalloc
from contextlib import closing, contextmanager
from types import SimpleNamespace

import httpx
import pytest
from moto.server import ThreadedMotoServer
from playwright.sync_api import expect
from rich.console import Console
from typer.testing import CliRunner

import tuner
from tuner.artifacts import file_names, layout
from tuner.artifacts.layout import Storage
from tuner.cli import output, watching
from tuner.cli.app import app
from tuner.client import downloading
from tuner.db.database import Database
from tuner.db.reading import queries
from tuner.db.writing import requests, writes
from tuner.settings import Settings
from tuner.spec import loading
from tuner.states import State
from tuner_api import folders

ODD = ["a b", "q\"uo'te", "new\nline", "end\n", "back\\slash", "café 日本", "%41", "a?b#c&d+e", "...", "<b>x"]
ODD += ["*", "w[1].pt", "é" * 127]
ADAPTER = {
    "adapter/config.json": b"{}",
    "adapter/deep/weights.bin": b"w" * 512,
    "empty": b"",
    "log.txt": b"log",
}
MANY = {f"images/{number}.png": 1 for number in range(20_000)} | {"model/weights.bin": 9}
on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def add_trial(database, storage, contents, sizes=None, state=State.QUEUED):
    """`sizes` are files that the trial lists, and that the storage lacks."""
    with database.writing() as session:
        sweep = requests.submit(session, loading.load_dict({"entrypoint": "a:b", "method": "grid"}))
        trial = writes.add_trial(session, sweep.id, 0, 0, {}, 1)
        trial.state = sweep.state = state
        trial.files = {name: len(content) for name, content in contents.items()} | (sizes or {})
    for name, content in contents.items():
        storage.backend.put(layout.trial_folder(trial.id) / layout.FILES / name, io.BytesIO(content))
    return trial.id


@contextmanager
def home(location=None):
    """A TUNER_HOME on which no service runs."""
    settings = Settings.from_environment()
    settings.home.mkdir()
    (storage := Storage(location or settings.storage_root)).check()
    with closing(Database(settings.database)) as database:
        database.migrate()
        with tuner.Client(retries=0) as client:
            yield place(database, storage, client)


def place(database, storage, client):
    def add_event(trial, kind, reason):
        with database.writing() as session:
            writes.add_event(session, queries.trial(session, trial.id), kind, reason)

    return SimpleNamespace(
        trial=lambda *files, **keys: client.trial(add_trial(database, storage, *files, **keys)),
        add_event=add_event,
        client=client,
    )


@pytest.fixture
def offline():
    with home() as found:
        yield found


@pytest.fixture
def served(api):
    with tuner.Client(api.url, "secret", retries=0) as client:
        yield place(api.database, Storage(api.storage), client)


@pytest.fixture
def in_bucket(monkeypatch):
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    address = f"127.0.0.1:{server.get_host_and_port()[1]}"
    httpx.put(f"http://{address}/bucket", timeout=60, trust_env=False).raise_for_status()
    location = f"s3://bucket/tuner?endpoint_override={address}&scheme=http&region=us-east-1"
    keys = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "key", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in (keys | {"TUNER_STORAGE": location}).items():
        monkeypatch.setenv(name, value)
    with home(location) as found:
        yield found
    server.stop()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def contents_of(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def tar_of(contents):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in contents.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a.pt", ["a.pt"]),
        ("run", ["run/b.pt", "run/c/d.txt"]),
        ("./run/c/", ["run/c/d.txt"]),
        ("*.pt", ["a.pt", "run/b.pt", "run2/e.pt", "w[1].pt", "w1.pt"]),
        ("run/**/*.pt", ["run/b.pt"]),
        ("**/a.pt", ["a.pt"]),
        ("run?", ["run2/e.pt"]),
        ("w[1].pt", ["w[1].pt"]),
        ("w[0-9].pt", ["w1.pt"]),
        ("*/", ["*/f"]),
        *((nothing, []) for nothing in ("", "ru", "A.PT", "../a.pt", "/", "[", "[z-a]")),
    ],
)
def test_a_pattern_is_a_name_or_a_folder_before_it_is_a_glob(pattern, expected):
    sizes = dict.fromkeys(["a.pt", "run/b.pt", "run/c/d.txt", "run2/e.pt", "w[1].pt", "w1.pt", "*/f"], 1)
    assert list(file_names.matching(sizes, pattern)) == expected
    assert file_names.matching(sizes, "*") == file_names.matching(sizes, ".") == sizes


@on_sqlite
@pytest.mark.parametrize(
    "where", ["offline", *(pytest.param(name, marks=pytest.mark.slow) for name in ("served", "in_bucket"))]
)
def test_files_of_any_name_come_back_equal_together_and_one_by_one(where, database, request, out, tmp_path):
    # moto's routes match no key with a newline, though S3 takes one.
    names = [name for name in ODD if where != "in_bucket" or "\n" not in name]
    odd = {name: name.encode() for name in [*names, *(f"in {name[:20]}/{name}" for name in names)]}
    contents = ADAPTER | odd | {"large": os.urandom(2**21 + 1)}
    trial = request.getfixturevalue(where).trial(contents)

    assert trial.download_files(out) == [out / name for name in sorted(contents)]
    assert contents_of(out) == contents
    for name in names:
        folder = f"in {name[:20]}"
        assert trial.download(f"{tmp_path}/single/", name).read_bytes() == name.encode()
        assert trial.download_files(tmp_path / "one", folder) == [tmp_path / "one" / folder / name]
    assert trial.download(tmp_path, "large").read_bytes() == contents["large"]


@on_sqlite
def test_the_system_s_tar_unpacks_an_archive(api, served, out):
    trial = served.trial(contents := ADAPTER | dict.fromkeys(ODD, b"x"))
    archive = api.http.get(f"/api/v1/trials/{trial.id}/archive")
    out.mkdir()
    done = subprocess.run(["tar", "-x"], input=archive.content, cwd=out, capture_output=True)
    assert (done.returncode, done.stderr, contents_of(out)) == (0, b"", contents)
    assert archive.headers["content-disposition"].endswith(f"''{trial.id}.tar")


def test_an_archive_is_never_held_in_memory(offline, out):
    trial = offline.trial({"large": bytes(2**26)} | {str(number): bytes(2**18) for number in range(256)})
    tracemalloc.start()
    try:
        trial.download_files(out)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sum(path.stat().st_size for path in out.iterdir()) == 2**27
    assert peak < 2**25


def test_the_command_downloads_all_a_folder_a_glob_or_one_file_of_a_failed_trial(
    offline, tmp_path, monkeypatch
):
    trial = offline.trial(contents := ADAPTER | {"*.txt": b"star"}, state=State.FAILED)
    monkeypatch.chdir(tmp_path)
    for index, (options, expected) in enumerate(
        [
            (["--all"], contents),
            (["--file", "adapter"], {name: ADAPTER[name] for name in ADAPTER if "/" in name}),
            (["--file", "*.json"], {"adapter/config.json": b"{}"}),
            (["--file", "adapter/config.json"], {"config.json": b"{}"}),
            (["--file", "*.txt"], {"*.txt": b"star"}),
        ]
    ):
        assert command("download", trial.id, f"{index}/", *options).exit_code == 0
        assert contents_of(tmp_path / str(index)) == expected
    printed = json.loads(command("download", trial.id, "--all", "--json").stdout)
    assert printed["files"] == [f"{trial.id}/{name}" for name in sorted(contents)]
    assert contents_of(tmp_path / trial.id) == contents
    with pytest.raises(tuner.InputError, match="either --all or --file"):
        command("download", trial.id, "--all", "--file", "log.txt")


def test_messages_name_a_few_files_and_the_largest_among_them(offline, out):
    trial = offline.trial({}, MANY | {"two\nlines": 5})
    texts = [command("status", trial.id).stdout, trial._repr_html_()]
    for download, words in [
        (lambda: trial.download(out), f"tuner download {trial.id} FOLDER --all"),
        (lambda: trial.download(out, "model"), "has no file 'model'"),
        (lambda: trial.download_files(out, "*.pt"), r"no file that matches '\*.pt'"),
        (lambda: trial.download_files(out, "\udcff"), "no file that matches"),
    ]:
        with pytest.raises(tuner.NotFoundError, match=words) as caught:
            download()
        texts.append(str(caught.value))
    for text in texts:
        assert len(text) < 600
        assert all(words in text for words in ("model/weights.bin", "two\\nlines", "and 19,994 more"))
    assert not out.exists()


def test_a_download_says_where_the_files_are_that_the_storage_could_not_take(offline, out):
    reason = "they are in /scratch/café\n100%"
    none, part = offline.trial({}), offline.trial(ADAPTER)
    for trial in (none, part):
        offline.add_event(trial, "files_left", reason)
        offline.add_event(trial, "completed", "")
    for download in (none.download_files, none.download, lambda path: part.download(path, "big.pt")):
        with pytest.raises(tuner.NotFoundError, match=reason):
            download(out)
    with pytest.warns(UserWarning, match=reason):
        part.download_files(out)
    assert contents_of(out) == ADAPTER
    assert reason in command("download", part.id, out, "--all").stderr

    offline.add_event(part, "restarted", "")
    assert command("download", part.id, out, "--all").stderr == ""


@on_sqlite
@pytest.mark.parametrize("where", ["offline", pytest.param("served", marks=pytest.mark.slow)])
def test_a_file_that_the_storage_has_lost_is_an_error_and_the_others_arrive(where, database, request, out):
    trial = request.getfixturevalue(where).trial(ADAPTER, {"a-lost.pt": 3})
    with pytest.raises(tuner.ServiceError, match=r"incomplete.*Not written: a-lost\.pt$"):
        trial.download_files(out)
    assert contents_of(out) == ADAPTER
    for download in (trial.download, trial.download_files):
        with pytest.raises(tuner.NotFoundError, match=r"no longer has.*a-lost\.pt"):
            download(out, "a-lost.pt")


@on_sqlite
def test_an_incomplete_archive_is_an_error_for_any_http_client(api, served):
    with pytest.raises(httpx.RemoteProtocolError):
        api.http.get(f"/api/v1/trials/{served.trial(ADAPTER, {'lost': 3}).id}/archive")


@pytest.mark.parametrize("length", [0, 100, 1024, 1100, 1536, 2000])
def test_an_archive_that_a_proxy_cuts_off_quietly_is_an_error_and_replaces_nothing(
    offline, out, monkeypatch, length
):
    trial = offline.trial(contents := {"a": b"new", "b": b"new" * 200})
    out.mkdir()
    (out / "b").write_bytes(b"old")
    monkeypatch.setattr("tuner_api.downloads._archive", lambda *_: iter([tar_of(contents)[:length] or b"x"]))
    with pytest.raises(tuner.ServiceError, match=r"Not written: (a, )?b$"):
        trial.download_files(out)
    assert contents_of(out) == {"b": b"old"} | ({"a": b"new"} if length >= 1024 else {})


def test_ctrl_c_leaves_no_part_of_a_file(out):
    def chunks():
        yield tar_of({"a": b"whole", "b": bytes(2**18)})[: 2**17]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(downloading.unpack(chunks(), out))
    assert contents_of(out) == {"a": b"whole"}


@pytest.mark.parametrize("name", ["../x", "a/../../x", "..", "{outside}/x", "link/x", "link/new/x"])
def test_nothing_is_written_outside_the_folder(out, tmp_path, name):
    (outside := tmp_path / "outside").mkdir()
    out.mkdir()
    (out / "link").symlink_to(outside)
    with pytest.raises(tuner.InputError, match="leads out of"):
        list(downloading.unpack(iter([tar_of({name.format(outside=outside): b"x"})]), out))
    assert sorted(tmp_path.rglob("*")) == [out, out / "link", outside]


def test_a_link_under_a_file_s_name_is_replaced_and_its_target_is_not(offline, out, tmp_path):
    (original := tmp_path / "original").write_text("mine")
    out.mkdir()
    (out / "log.txt").symlink_to(original)
    offline.trial(ADAPTER).download_files(out)
    assert (original.read_text(), contents_of(out)) == ("mine", ADAPTER)


def test_a_file_in_the_way_of_a_folder_is_named(offline, out):
    out.mkdir()
    (out / "adapter").touch()
    with pytest.raises(tuner.InputError, match=r"cannot write .*adapter/config\.json"):
        offline.trial(ADAPTER).download_files(out)


@pytest.mark.parametrize(
    ("asked", "page"),
    [("2", 2), ("0", 1), ("-1", 1), ("x", 1), ("9" * 5000, 400)],
    ids=lambda value: str(value)[:4],
)
def test_a_folder_is_listed_in_pages(asked, page):
    shown = folders.listing(MANY, {"folder": "images/", "page": asked})
    assert (shown.page, shown.pages, len(shown.entries)) == (page, 400, 50)


def test_watching_in_a_terminal_shows_a_restart_and_files_that_were_left(offline, monkeypatch):
    trial = offline.trial({}, state=State.CANCELLED)
    for kind in ("started", "restarted", "files_left"):
        offline.add_event(trial, kind, f"why {kind}")
    monkeypatch.setattr(output, "err", Console(file=(shown := io.StringIO()), force_terminal=True))
    watching.watch(offline.client.sweep(trial.data["sweep_id"]))
    assert re.findall(r"why (\w+)", shown.getvalue()) == ["restarted", "files_left"]


@on_sqlite
def test_the_page_walks_searches_and_downloads_among_many_files(api, served, visit):
    odd = {f"a?b#c&<b>/{name}": b"odd" for name in ("%41 é", "new\nline")}
    trial = served.trial(ADAPTER | odd, MANY, state=State.CANCELLED)
    served.add_event(trial, "files_left", "they are in <b>/scratch")
    page = visit(f"{api.url}/trials/{trial.id}", "secret", viewport={"width": 360, "height": 800})
    files, rows = page.locator("#trial-files"), page.locator("#file-list tbody tr")

    def link(name):
        return files.get_by_role("link", name=name, exact=True)

    def downloaded(name):
        with page.expect_download() as download:
            link(name).click()
        return download.value.path().read_bytes()

    def unpacked(name):
        with tarfile.open(fileobj=io.BytesIO(downloaded(name))) as archive:
            return {member.name: archive.extractfile(member).read() for member in archive}

    expect(rows).to_have_count(6)
    expect(page.locator("#files-left")).to_contain_text("they are in <b>/scratch")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert unpacked("Download adapter/") == {name: ADAPTER[name] for name in ADAPTER if "/" in name}
    link("a?b#c&<b>/").click()
    assert downloaded("%41 é") == downloaded("new line") == b"odd"
    assert unpacked("Download this folder") == odd

    link("All files").click()
    link("images/").click()
    expect(rows).to_have_count(50)
    page.wait_for_load_state()  # of the script that follows the next link and the search
    link("Next \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}").click()
    expect(files).to_contain_text("Page 2 of 400")
    page.get_by_label("Find a name").fill("19999")
    expect(rows).to_have_text([re.compile(r"19999\.png")])
