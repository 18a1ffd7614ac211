"""Finds out whether a sweep's code imports a framework that trains on GPUs. None of the code is run."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from tuner.spec import installed
from tuner.spec.sweep import SweepSpec

_FRAMEWORKS = re.compile(
    r"torch\w*|\w+_(py)?torch|pytorch_\w+|lightning|ignite|fastai|skorch|timm|ultralytics|monai|dgl"
    r"|transformers|sentence_transformers|diffusers|accelerate|peft|trl|unsloth|vllm|stable_baselines3"
    r"|tensorflow|keras|tf_keras|jax|flax|equinox|paddle|cupy|cudf|cuml"
)
# Code with one of these may run any file of the project, as Hydra's configurations do.
_IMPORTS_BY_NAME = re.compile(rb"\b(import_module|instantiate|runpy)\b")


def is_imported(spec: SweepSpec, uploaded: Mapping[str, bytes]) -> bool:
    """`uploaded` has the Python files by their paths. Only those that the program can reach count."""
    if spec.entry_file:
        first = [spec.entry_file] if spec.entry_file in uploaded else [*uploaded]
        return _reaches_framework(first, uploaded)
    if not spec.entrypoint:
        return _reaches_framework([*uploaded], uploaded)
    module = spec.entrypoint.rpartition(":")[0]
    files = uploaded if module.partition(".")[0] in _by_name(uploaded) else installed.python_files(module)
    by_name = _by_name(files)
    return _reaches_framework([path for name in module.split(".") for path in by_name.get(name, ())], files)


def _reaches_framework(first: list[str], files: Mapping[str, bytes]) -> bool:
    """A file is found by its name alone, since the program may change `sys.path`."""
    by_name, seen, waiting = _by_name(files), {*first}, [*first]
    while waiting:
        source = files[waiting.pop()]
        reached = {*files} if _IMPORTS_BY_NAME.search(source) else set()
        for top, *others in _imports(source):
            if _FRAMEWORKS.fullmatch(top):
                return True
            if not top or top in by_name:
                reached.update(path for name in (top, *others) for path in by_name.get(name, ()))
        waiting += reached - seen
        seen |= reached
    return False


def _by_name(files: Mapping[str, bytes]) -> dict[str, list[str]]:
    """The files that an import of each name may run. A folder without `__init__.py` has none."""
    found: dict[str, list[str]] = {}
    for name in files:
        path = PurePosixPath(name)
        for folder in path.parent.parts:
            found.setdefault(folder, [])
        found.setdefault(path.parent.name if path.stem == "__init__" else path.stem, []).append(name)
    return found


def _imports(source: bytes) -> Iterator[list[str]]:
    """The names in each import. The first is empty if it is a relative one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name.split(".") for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * bool(node.level) + (node.module or "")
            yield [*module.split("."), *(each.name for each in node.names)]
