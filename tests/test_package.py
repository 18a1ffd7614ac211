import ast
import inspect
import re
import subprocess
import sys
import tomllib
from importlib import import_module
from importlib.metadata import packages_distributions

import pytest

import tuner
import tuner.errors
from support import ROOT
from tuner.moved_modules import MOVED


def canonical(name):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", name)[0]).lower()


def test_the_public_names():
    errors = {name for name in vars(tuner.errors) if name.endswith("Error")}
    assert len(errors) == 12
    assert set(tuner.__all__) == errors | {
        "Client",
        "LocalResult",
        "Report",
        "State",
        "Step",
        "Sweep",
        "SweepTrial",
        "Trial",
        "cached",
        "optimize",
        "prepare_data_loader",
        "report",
        "run",
        "run_local",
    }
    assert all(issubclass(getattr(tuner, name), tuner.TunerError) for name in errors)
    assert [getattr(tuner, name).__name__ for name in tuner.__all__] == tuner.__all__


@pytest.mark.parametrize("name", tuner.__all__)
def test_every_public_name_and_member_has_a_docstring_of_its_own(name):
    public = getattr(tuner, name)
    docstrings = {name: public.__doc__}
    if inspect.isclass(public):
        # `__doc__` will not do for a class: a dataclass without a docstring is given its signature as one.
        docstrings[name] = ast.get_docstring(ast.parse(inspect.getsource(public)).body[0])
        for base in reversed([base for base in public.__mro__ if base.__module__.startswith("tuner.")]):
            docstrings |= {
                f"{name}.{attribute}": member.__doc__
                for attribute, member in vars(base).items()
                if not attribute.startswith("_")
                and (inspect.isroutine(member) or isinstance(member, property))
            }
    assert [member for member, docstring in docstrings.items() if not docstring] == []


@pytest.mark.parametrize(("former", "present"), MOVED.items())
def test_a_moved_module_is_found_under_its_former_name(former, present):
    assert import_module(former).__name__ == present


def test_the_sdk_and_the_command_load_nothing_heavy():
    modules = (
        "tuner, tuner.cli.app, tuner.cli.remote, tuner.cli.running, tuner.cli.serving, tuner.cli.validation"
    )
    heavy = {"torch", "ray", "sqlalchemy", "numpy"}
    code = f"import sys, {modules}; tuner.Client(); print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def test_every_imported_library_is_declared_and_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = set(
        map(canonical, project["dependencies"] + extras["train"] + extras["server"] + extras["notebook"])
    ) - {"elastic-tuner"}
    imported = set()
    for path in (path for folder in ("tuner", "api", "workloads") for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    outside = imported - sys.stdlib_module_names - {"tuner", "tuner_api", "tuner_workloads"}
    distributions = packages_distributions()
    assert {canonical(distributions[module][0]) for module in outside} <= declared

    pins = (ROOT / "constraints.txt").read_text().splitlines()
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", pin) for pin in pins)
    assert declared <= set(map(canonical, pins))
