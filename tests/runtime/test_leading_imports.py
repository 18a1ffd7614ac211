"""Which imports of a program may be made before the program runs."""

import ast

import pytest

from tuner.runtime.imports.leading_imports import LeadingImports

OWN = {
    "own_plain.py": "import csv",
    "own_setting.py": "import os\nos.environ['A'] = '1'",
    "own_cycle.py": "import own_cycle, csv",
    "own_package/__init__.py": "import csv",
    "own_package/model.py": "from .layers import Block",
    "own_package/layers.py": "import wave",
}
BETWEEN = {
    "'A docstring'": True,
    "ROOT = Path(__file__).resolve().parent / 'data'": True,
    "log = logging.getLogger(__name__)": True,
    "def f(): os.chdir('/')": True,
    "if TYPE_CHECKING: import nowhere": True,
    "os.environ['OMP_NUM_THREADS'] = '1'": False,
    "os.environ.setdefault('A', '1')": False,
    "sys.path.insert(0, '..')": False,
    "sys.path += ['..']": False,
    "matplotlib.use('Agg')": False,
    "random.seed(0)": False,
    "loaded = load_dotenv()": False,
    "if sys.argv: import csv": False,
    "import nowhere": False,
    "class Settings: os.environ['A'] = '1'": False,
    "def f(level=configure()): pass": False,
}


@pytest.fixture
def imports(tmp_path, monkeypatch):
    for name, text in OWN.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)

    def imports(source, function=None):
        (tmp_path / "train.py").write_text(source)
        return list(map(ast.unparse, LeadingImports(tmp_path).of_file(tmp_path / "train.py", function)))

    return imports


@pytest.mark.parametrize(("statement", "goes_on"), BETWEEN.items())
def test_reading_stops_at_a_statement_that_could_change_a_later_import(imports, statement, goes_on):
    assert imports(f"import json\n{statement}\nimport gzip") == ["import json", "import gzip"][: 1 + goes_on]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import own_plain, gzip", ["csv", "gzip"]),
        ("import own_setting, gzip", ["os"]),
        ("import own_cycle", ["csv"]),
        ("from own_package import model", ["csv", "wave"]),
        ("from __future__ import annotations\nimport gzip", ["gzip"]),
        ("try: import nowhere\nexcept ImportError: import csv\nimport gzip", ["csv", "gzip"]),
        ("if __name__ == '__main__': import gzip", ["gzip"]),
        ("import gzip\n(", []),
    ],
)
def test_own_modules_are_read_and_never_imported(imports, source, expected):
    assert imports(source) == [f"import {name}" for name in expected]


def test_a_training_functions_first_imports_count_and_a_main_block_does_not(imports):
    function = "def train(trial):\n import csv\n trial.report()\n import wave"
    assert imports(f"{function}\nif __name__ == '__main__': import gzip", "train") == ["import csv"]
