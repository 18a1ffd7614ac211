"""`tuner.cached`, with a folder in place of a sweep's."""

import argparse
import multiprocessing
import os
import random
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import tuner
from tuner.runtime.cache import cached

ARGS = argparse.Namespace(rows=1, lr=0.1)


@pytest.fixture
def calls(tmp_path):
    """Each call of `counted` adds a character to this file."""
    with cached.folder_set(tmp_path / "cache"):
        yield tmp_path / "calls"


def count(calls):
    with calls.open("a") as file:
        file.write("x")


@tuner.cached
def counted(calls, rows=2, kind="a"):
    count(calls)
    return torch.randn(rows), np.random.rand(rows), random.random(), pd.DataFrame({"x": [1.0] * rows})


def as_lists(result):
    return [result[0].tolist(), result[1].tolist(), result[2], result[3]["x"].tolist()]


def test_it_runs_once_for_each_set_of_arguments_however_they_are_passed(calls):
    assert (
        as_lists(counted(calls)) == as_lists(counted(calls, 2)) == as_lists(counted(calls, kind="a", rows=2))
    )
    assert calls.read_text() == "x"
    assert as_lists(counted(calls, kind="b")) != as_lists(counted(calls))
    assert calls.read_text() == "xx"


def test_no_caller_sees_anothers_changes(calls):
    tensor, array, _, frame = first = counted(calls)
    before = as_lists(first)
    tensor += 1
    array += 1
    frame.loc[0, "x"] = 5
    assert as_lists(counted(calls)) == before != as_lists(first)


def test_neither_the_result_nor_the_trials_draws_depend_on_who_computed_it(tmp_path):
    def run(seed, folder, loads=True):
        random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
        with cached.folder_set(folder):
            result = loads and as_lists(counted(tmp_path / "calls"))
        return result, (random.random(), np.random.rand(), torch.rand(1).item())

    computed, mapped, not_kept = run(0, tmp_path / "a"), run(0, tmp_path / "a"), run(0, None)
    assert computed == mapped == not_kept
    assert computed[0] == run(1, tmp_path / "b")[0]
    assert computed[1] == run(0, None, loads=False)[1]


def test_outside_a_trial_it_only_calls_the_function(tmp_path):
    assert counted(tmp_path / "calls", kind=object())[2] != counted(tmp_path / "calls")[2]
    assert (tmp_path / "calls").read_text() == "xx"


def test_tensors_keep_their_types_strides_and_shared_memory(calls):
    @tuner.cached
    def load():
        whole = torch.arange(24.0).reshape(2, 3, 4)
        special = [torch.empty(0), torch.eye(2).to_sparse(), torch.ones(1, requires_grad=True)]
        return [whole, whole[1].T, whole.bfloat16(), whole > 3, torch.tensor(1), *special]

    found, expected = load(), load.__wrapped__()
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)
    assert (found[1].data_ptr(), found[0].data_ptr() % 64) == (found[0][1].data_ptr(), 0)
    assert found[-1].requires_grad


def test_variables_that_it_reads_count_as_arguments(calls, monkeypatch):
    def rows():
        return ARGS.rows

    def trial(params):
        @tuner.cached
        def load():
            count(calls)
            return rows(), params["fold"]

        return load()

    assert [trial({"fold": fold, "lr": lr}) for fold, lr in [(0, 1), (0, 2), (1, 2)]] == [
        (1, 0),
        (1, 0),
        (1, 1),
    ]
    monkeypatch.setattr(ARGS, "lr", 0.2)
    assert (trial({"fold": 0}), calls.read_text()) == ((1, 0), "xx")
    monkeypatch.setattr(ARGS, "rows", 7)
    assert trial({"fold": 0}) == (7, 0)


@pytest.mark.parametrize(
    ("setting", "reading"),
    [
        ("class CFG: rows, lr = ROWS, LR", "CFG.rows"),
        ("class Config: pass\ncfg = Config(); cfg.rows, cfg.lr = ROWS, LR", "cfg.rows"),
        ("cfg = Namespace(data=Namespace(rows=ROWS, lr=LR))", "cfg.data.rows"),
        ("cfg = Namespace(rows=ROWS, one=1)\ndef build(given): return given.rows", "cfg.one * build(cfg)"),
        ("cfg = Namespace(rows=ROWS, lock=threading.Lock())", "vars(cfg)['rows']"),
        ("cfg = {'data': {'rows': ROWS, 'act': torch.relu, 'lr': LR}}", "cfg['data']['rows']"),
        ("cfg = collections.UserDict(rows=ROWS, lr=LR)", "cfg.get('rows', 0)"),
        ("os.environ.update(ROWS=str(ROWS), LR=str(LR))", "int(os.environ.get('ROWS', torch.pi))"),
        ("os.environ.update(ROWS=str(ROWS), LR=str(LR))", "int(os.getenv('ROWS'))"),
        ("import settings; settings.rows, settings.lr = ROWS, LR", "settings.rows"),
        ("import settings; settings.rows, settings.lr = ROWS, LR", "settings.read()"),
        ("class Data:\n    def __len__(self): return ROWS", "len(Data())"),
        ("scale = torch.tensor([ROWS], dtype=torch.bfloat16)", "scale.item()"),
        ("frame = pd.DataFrame({'x': range(ROWS)})", "len(frame)"),
        (
            "sys.argv = ['a', f'-r{ROWS}']; (p := ArgumentParser()).add_argument('-r')",
            "int(p.parse_args().r)",
        ),
    ],
)
def test_no_trial_gets_the_data_of_one_with_other_settings(calls, monkeypatch, tmp_path, setting, reading):
    (tmp_path / "settings.py").write_text("def read(): return rows")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    for name in ("ROWS", "LR"):
        monkeypatch.setenv(name, "")

    def trial(rows, lr):
        scope = {"__name__": "script", "ROWS": rows, "LR": lr, "count": partial(count, calls)}
        head = "from argparse import *; import collections, os, sys, threading, pandas as pd, torch, tuner"
        exec(f"{head}\n{setting}\n@tuner.cached\ndef load():\n    count()\n    return {reading}", scope)
        try:
            return scope["load"]()
        finally:
            sys.modules.pop("settings", None)

    assert [trial(1, 0.1), trial(2, 0.1), trial(1, 0.2)] == [1, 2, 1]
    assert calls.read_text() == "xx"


@pytest.mark.parametrize(("result", "computed"), [(len, "x"), (Path, "xx"), (np.array, "xx")])
def test_trials_with_folders_of_their_own_share_a_result_unless_it_has_paths_into_one(
    calls, monkeypatch, result, computed
):
    @tuner.cached
    def load(path):
        count(calls)
        return (len if is_plain else np.array if is_array else Path)(path)

    is_plain, is_array = result is len, result is np.array
    for trial in ("3f2a", "3f2a", "77c1"):
        monkeypatch.setenv("TUNER_TRIAL_ID", trial)
        monkeypatch.setenv("TUNER_FOLDER", folder := f"/ada/project.{trial}")
        assert load(f"{folder}/data") == result(f"{folder}/data")
    assert calls.read_text() == computed


def test_what_cannot_be_cached_is_named(calls):
    model = torch.nn.Linear(1, 1)
    with pytest.raises(tuner.TrainingError, match="`kind` holds a Linear"):
        counted(calls, kind=model)
    with pytest.raises(tuner.TrainingError, match="reads `model` from the function around it"):
        tuner.cached(lambda: model.weight)()
    with pytest.raises(tuner.TrainingError, match="its result must be picklable"):
        tuner.cached(lambda: (each for each in ()))()


def test_after_a_caller_is_killed_in_the_function_one_of_the_others_computes_it(calls):
    @tuner.cached
    def load():
        count(calls)
        if calls.read_text() == "x":
            os.kill(os.getpid(), signal.SIGKILL)

    callers = [multiprocessing.get_context("fork").Process(target=load) for _ in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert (sorted(caller.exitcode for caller in callers), calls.read_text()) == ([-9, 0, 0, 0], "xx")
