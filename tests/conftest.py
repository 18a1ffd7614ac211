import os
import signal

import pytest

import browser
from postgres import Postgres, programs
from support import ROOT, Service, need, wait_for
from tuner.db.database import Database
from tuner.runtime import collector
from tuner.states import State
from uploads import three_workers

pytest.register_assert_rewrite("exactness", "trainer_runs")

# These test scripts, imports, the analysis of users' code and `verify`, and not how the library uses torch.
ONLY_ON_TESTED_VERSIONS = ("test_scripts.py", "test_preloading.py", "test_idioms.py", "test_verification.py")
STARTS_PROCESSES = {
    "shared_service",
    "api",
    "local_cluster",
    "cluster",
    "chromium",
    "postgres",
    "ray_probe",
    "s3",
}

# These mostly compute, and the other tests of the service mostly wait. The two groups can run side by side.
RUN_EXAMPLES = ("test_in_browser", "test_manual", "test_plain_example", "test_trainers", "test_users_project")
# The groups that start first, so that no process is left with a long one at the end.
LONGEST = (
    "cluster/test_slurm",
    *("recovery/test_disks", "command/test_lifetime", "recovery/test_chaos", "command/test_install"),
    *(
        "test_contest",
        "cluster/test_compose",
        "training/test_gpu_check",
        "training/strategies/test_every_method",
    ),
    *("recovery/test_stored_homes", "trainers", "service", "training", "api", "examples"),
    *("training/strategies", "projects", "splitting"),
)


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """No test sees the settings, or the home, of whoever runs it."""
    for name in [name for name in os.environ if name.startswith(("TUNER_", "SLURM_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TUNER_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def postgres():
    need(programs(), "PostgreSQL")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def new_database(request, tmp_path_factory):
    def new_database(kind):
        """Returns the location of an empty database."""
        if kind == "sqlite":
            return tmp_path_factory.mktemp("database") / "odd name?.db"
        return request.getfixturevalue("postgres").new_database()

    return new_database


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, new_database):
    database = Database(new_database(request.param))
    database.migrate()
    yield database
    database.close()


@pytest.fixture(scope="session")
def local_cluster():
    with three_workers() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def shared_service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("home"), 3, "--gpus", "0") as service:
        yield service


@pytest.fixture
def service(shared_service):
    """The one service that most tests share. Each finds it with all slots free, and must leave it so."""
    yield shared_service
    client = shared_service.client
    for sweep_id, state in shared_service.query("SELECT id, state FROM sweeps"):
        if not State(state).ended:
            shared_service.http.post(f"/api/v1/sweeps/{sweep_id}/cancel")
            client.sweep(sweep_id).wait(60)
    wait_for(lambda: client.cluster()["free_slots"] == shared_service.slots)
    wait_for(lambda: not shared_service.processes("ray::Driver.run"))


@pytest.fixture(scope="module")
def chromium():
    """For a module only, since Playwright keeps an event loop running in this thread."""
    need(browser.program(), "Chromium")
    with browser.launched() as launched:
        yield launched


@pytest.fixture
def visit(chromium):
    """Opens a page in a new profile. A console error, an alert or a foreign request fails the test."""
    contexts, troubles = [], []

    def visit(address, token=None, allowed=(), **options):
        contexts.append(chromium.new_context(**options))
        contexts[-1].set_default_timeout(120_000)  # without a GPU, a busy machine draws WebGL slowly
        page, origin = contexts[-1].new_page(), "/".join(address.split("/")[:3]) + "/"

        def logged(message):
            if message.type == "error" and not any(text in message.text for text in allowed):
                troubles.append(message.text)

        page.on("console", logged)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: troubles.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda request: request.url.startswith(origin) or troubles.append(request.url))
        page.goto(address)
        if token:
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            page.get_by_role("button", name="Sign out").wait_for()
            page.wait_for_load_state()  # until then, the page's scripts may not listen
        return page

    yield visit
    for context in contexts:
        context.close()
    assert troubles == []


def pytest_configure():
    """A shell's background job starts with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The test modules import torch and more, whose objects would make each garbage collection slow."""
    with collector.paused():
        return (yield)


def group_of(item):
    """Tests run in several processes. Those that share a service, workers or an import stay in one."""
    path = item.path.relative_to(ROOT / "tests")
    if item.get_closest_marker("isolated"):
        return str(path.with_suffix(""))
    if "shared_service" in item.fixturenames:
        return "examples" if path.stem in RUN_EXAMPLES else "service"
    return str(path.parent)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        folder = item.path.relative_to(ROOT).parts[1]
        if folder == "training" and not any(name in item.nodeid for name in ONLY_ON_TESTED_VERSIONS):
            item.add_marker(pytest.mark.oldest)
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
        if STARTS_PROCESSES & {*item.fixturenames} or "postgresql" in item.name or folder == "command":
            item.add_marker(pytest.mark.slow)
    ranks = {group: rank - len(LONGEST) for rank, group in enumerate(LONGEST)}
    items.sort(key=lambda item: ranks.get(group_of(item), 0))
