"""The examples in the README and in docs/ are run as a reader would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, environment
from tuner.spec import loading, reader

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# These commands install the package or start a service, which the test has already done.
NOT_RUN = ("make ", "pip ", "source ", "tuner serve", "tuner --install-completion")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "name",
    ["README.md", "docs/tutorial.md", "docs/scripts.md", "docs/optuna.md", "docs/clients.md", "docs/rest.md"],
)
def test_a_pages_examples_run_in_order(service, tmp_path, name):
    """A block that starts with a file name is written to that file.

    The other Python blocks run as one script.
    """
    for earlier in service.client.sweeps(search="spirals"):
        earlier.delete()  # the examples need the name to be unique
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = environment(service.home, PATH=path, TUNER_URL=service.url, TUNER_TOKEN=service.token)
    before, session = {sweep.id for sweep in service.client.sweeps()}, ""
    for language, text in blocks(ROOT / name):
        if file := re.match(r"# (\w+\.(?:py|yaml))\n", text):
            (tmp_path / file[1]).write_text(text)
        elif language == "python":
            session += text
        elif language == "sh":
            script = "\n".join(line for line in text.splitlines() if not line.startswith(NOT_RUN))
            script = re.sub(r"tuner run (\S+)", r"tuner submit \1 --wait --run-cap 3", script)
            done = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, env=settings, capture_output=True
            )
            assert done.returncode == 0, done.stderr.decode()
    subprocess.run([sys.executable, "-c", session], cwd=tmp_path, env=settings, check=True)
    sweeps = [sweep.wait(120) for sweep in service.client.sweeps() if sweep.id not in before]
    assert {sweep.state for sweep in sweeps} == {"completed"}
    assert not any("failed" in sweep.data["trial_counts"] for sweep in sweeps)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_yaml_example_is_valid_and_every_link_resolves(page):
    for language, text in blocks(page):
        if language == "yaml":
            keys = reader.read(text).data
            rest = {
                "method": "random",
                "run_cap": 9,
                "parameters": {"lr": {"min": 0.0, "max": 1.0}},
            }
            rest |= {} if "metrics" in keys else {"metric": {"name": "m"}}
            rest |= {} if keys.keys() & {"program", "command"} else {"entrypoint": "a:b"}
            assert loading.load_dict(rest | keys).warnings == []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                anchor
            )
