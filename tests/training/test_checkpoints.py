import fractions
import io
import json
import pickle
import resource
import threading
from collections import Counter

import numpy as np
import pytest
import torch

import tuner
from tuner.artifacts.atomic import write_atomically
from tuner.errors import TrainingError
from tuner.training.state.checkpoints import FORMAT, Checkpoints


def test_any_tracked_value_comes_back_and_the_file_opens_without_pickle(tmp_path):
    odd = [
        np.float32(0.1),
        Counter("aab"),
        fractions.Fraction(1, 3),
        {"__pickled__": 1},
        {(1, "a"): b""},
        10**700,
    ]
    checkpoints = Checkpoints(tmp_path)
    name = checkpoints.save({"step": 5, "state": {"odd": odd, "weights": torch.ones(2)}})

    plain = torch.load(tmp_path / name, weights_only=True)
    assert (plain["format"], plain["step"], plain["state"]["weights"].tolist()) == (FORMAT, 5, [1, 1])
    assert repr(checkpoints.load(name)["state"]["odd"]) == repr(odd)


def test_a_checkpoint_is_stamped_with_its_trials_numerics(tmp_path):
    checkpoints = Checkpoints(tmp_path, numerics=0)
    assert checkpoints.load(checkpoints.save({"step": 1}))["numerics"] == 0


def test_a_newer_format_is_refused(tmp_path):
    torch.save({"format": FORMAT + 1, "numerics": 1}, tmp_path / "new.pt")
    with pytest.raises(TrainingError, match="newer"):
        Checkpoints(tmp_path).load("new.pt")


@pytest.mark.parametrize(("saving_takes", "next_after"), [(0.01, 10), (2, 50)])
def test_checkpoints_are_frequent_but_take_a_small_share_of_the_time(tmp_path, saving_takes, next_after):
    times = iter(
        [0, 9, 10, 10, 10 + saving_takes, 9.9 + saving_takes + next_after, 10.1 + saving_takes + next_after]
    )
    checkpoints = Checkpoints(tmp_path, clock=lambda: next(times))
    assert [checkpoints.due, checkpoints.due] == [False, True]
    checkpoints.save({"step": 1})
    assert [checkpoints.due, checkpoints.due] == [False, True]


def test_training_goes_on_while_a_checkpoint_is_written_and_does_not_change_it(tmp_path):
    storage_answers, saved, weights = threading.Event(), [], torch.zeros(3)
    checkpoints = Checkpoints(tmp_path, write_to_storage=lambda write: storage_answers.wait() and write())
    checkpoints.save_in_background({"step": 1, "state": [weights, weights[1:]]}, saved.append)
    weights += 1
    assert (saved, list(tmp_path.iterdir())) == ([], [])
    storage_answers.set()
    saved.append(checkpoints.save({"step": 2, "state": weights}))
    assert saved == ["step-1.pt", "step-2.pt"]
    whole, part = checkpoints.load("step-1.pt")["state"]
    assert (whole.tolist(), part.data_ptr()) == ([0, 0, 0], whole[1:].data_ptr())


def test_a_checkpoint_that_is_too_large_to_copy_is_written_at_once(tmp_path):
    threads, large = [], torch.zeros(1).expand(2**28 + 1)
    Checkpoints(tmp_path).save_in_background(
        {"step": 1, "state": {"model": [large]}}, lambda _: threads.append(threading.current_thread())
    )
    assert threads == [threading.current_thread()]


def test_an_error_in_the_background_is_raised_by_the_next_save(tmp_path):
    (tmp_path / "step-1.pt").mkdir()
    checkpoints, saved = Checkpoints(tmp_path), []
    checkpoints.save_in_background({"step": 1}, saved.append)
    with pytest.raises(TrainingError, match=r"cannot be saved in .*: Is a directory"):
        checkpoints.save({"step": 2})
    assert saved == []


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    def write_half():
        with write_atomically(tmp_path / "file") as file:
            file.write(b"half")
            raise OSError("disk full")

    (tmp_path / "file").write_text("whole")
    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "whole")]


def test_a_saved_files_format_follows_from_its_value_and_name(tmp_path):
    (tmp_path / "plot.png").write_bytes(b"\x89PNG")
    values = {
        "a.bin": b"\0",
        "a.txt": "\u00e9",
        "a.png": tmp_path / "plot.png",
        "a.json": {"x": np.arange(2)},
    }
    values |= {"a.pt": {"x": torch.ones(1)}, "a.npy": torch.ones(2), "a.pkl": Counter("a")}

    files = tuner.run_local(lambda trial: [trial.save(*item) for item in values.items()], {}).files

    assert [files[name] for name in ("a.bin", "a.txt", "a.png")] == [b"\0", b"\xc3\xa9", b"\x89PNG"]
    assert json.loads(files["a.json"]) == {"x": [0, 1]}
    assert torch.load(io.BytesIO(files["a.pt"]), weights_only=True) == values["a.pt"]
    assert np.load(io.BytesIO(files["a.npy"])).tolist() == [1, 1]
    assert pickle.loads(files["a.pkl"]) == Counter("a")


def test_a_disk_without_room_is_named_as_the_cause_and_the_old_checkpoint_stays(tmp_path):
    checkpoints, limits = Checkpoints(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    checkpoints.save({"step": 1, "state": torch.zeros(1)})
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, limits[1]))
    try:
        with pytest.raises(TrainingError, match=r"cannot be saved in .*: File too large"):
            checkpoints.save({"step": 1, "state": torch.zeros(10**6)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ([path.name for path in tmp_path.iterdir()], len(checkpoints.load("step-1.pt")["state"])) == (
        ["step-1.pt"],
        1,
    )
