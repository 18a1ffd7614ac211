import os

import pytest

import browser
from postgres import Postgres, programs
from support import ROOT, Service, need, wait_for
from tuner.db.database import Database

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


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """No test sees the settings, or the home, of whoever runs it."""
    for name in [name for name in os.environ if name.startswith("TUNER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TUNER_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def postgres():
    need(programs(), "PostgreSQL")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    database = Database(
        tmp_path / "odd name?.db" if is_sqlite else request.getfixturevalue("postgres").new_database()
    )
    database.migrate()
    yield database
    database.close()


@pytest.fixture(scope="session")
def shared_service(tmp_path_factory):
    """Ray takes our word for the GPU, so placement can be tested on a machine that has none."""
    with Service(tmp_path_factory.mktemp("home"), 3, "--gpus", "1") as service:
        yield service


@pytest.fixture
def service(shared_service):
    """The one service that most tests share. Each finds it with all slots free, and must leave it so."""
    yield shared_service
    client = shared_service.client
    for sweep in client.sweeps():
        if not sweep.state.ended:
            shared_service.http.post(f"/api/v1/sweeps/{sweep.id}/cancel")
            sweep.wait(60)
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
        return page

    yield visit
    for context in contexts:
        context.close()
    assert troubles == []


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests run in several processes. Those that share a service, or a module's workers, stay in one."""
    for item in items:
        group = "service" if "shared_service" in item.fixturenames else item.path.relative_to(ROOT).parts[1]
        if group == "training" and not any(name in item.nodeid for name in ONLY_ON_TESTED_VERSIONS):
            item.add_marker(pytest.mark.oldest)
        item.add_marker(pytest.mark.xdist_group(item.path.stem if group == "trainers" else group))
        if STARTS_PROCESSES & {*item.fixturenames} or "postgresql" in item.name or group == "command":
            item.add_marker(pytest.mark.slow)
