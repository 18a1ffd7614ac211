"""Masking secrets in names, events and files, with no process."""

import base64
import csv
import io
import json
import pickle
import tracemalloc
from urllib.parse import urlencode

import pytest
import yaml

from tuner.metrics import Bound
from tuner.runtime import launch, masking, protocol
from tuner.runtime.masking import Masker

KEY = "hf_Zq7>?~Tk3/vR9"
QUOTED = 'it\'s "né" 4711/x'


def csv_row(value):
    csv.writer(row := io.StringIO()).writerow([value])
    return row.getvalue()


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        lambda value: json.dumps(value, ensure_ascii=False),
        lambda value: yaml.safe_dump(value, default_style="'", allow_unicode=True),
        lambda value: urlencode({"key": value}),
        csv_row,
    ],
)
def test_a_quoted_value_is_masked(write):
    masked = Masker([QUOTED]).text(write(QUOTED))
    assert ("***" in masked, "4711" in masked) == (True, False)


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("before", ["", "a", "a:", "me:"])
@pytest.mark.parametrize("after", ["", ":", ":x"])
def test_base64_of_a_value_is_masked_wherever_the_value_stands(encode, before, after):
    encoded = encode(f"{before}{KEY}{after}".encode()).decode()
    left, right = Masker([KEY]).stream(encoded, is_last=True).split("***")
    # A character holds 6 bits, so less than one byte of the value is left at either end.
    assert 6 * len(left) < 8 * (len(before) + 1)
    assert 6 * len(right.rstrip("=")) < 8 * (len(after) + 2)


def test_a_path_stays_a_path():
    masker = Masker([KEY, "/folder/of/mine"])
    assert masker.text(f"runs/{KEY}/a_{KEY}.txt") == "runs/***/a_***.txt"
    assert masker.text("runs/folder/of/mine/a") == "runs***/a"


def test_what_only_looks_like_a_value_is_masked_in_a_log_and_not_in_data():
    masker, text = Masker(["1", "902107", ""]), "top1 0.902107 39021075 pin_902107."
    assert masker.text(text) == "top1 0.902107 39021075 pin_***."
    assert masker.stream(text, is_last=True) == "top*** 0.*** 3***5 pin_***."


def test_a_metric_that_the_sweep_states_keeps_its_name():
    job = launch.Job(0, 0, {}, 1, metric="accuracy.max", bounds=(Bound("top_accuracy", None, 1),))
    report = protocol.Reported(0, 0, {"accuracy": 1, "top_accuracy": 2, "my_accuracy": 3, "pin": 902107})
    masked = Masker(["accuracy", "902107"], job).event(report)
    assert masked.metrics == {"accuracy": 1, "top_accuracy": 2, "my_***": 3}


@pytest.mark.parametrize(
    "event",
    [
        protocol.Reported(0, 0, {f"a_{KEY}": 1}),
        protocol.Ended(protocol.Outcome.FAILED, error=KEY),
        protocol.Warned(KEY),
        protocol.Inexact(KEY),
        protocol.Blocked(KEY),
        protocol.Declined(protocol.Halt(), KEY),
        protocol.Tied(KEY),
    ],
    ids=lambda event: type(event).__name__,
)
def test_an_event_loses_the_value_and_nothing_else(event):
    assert repr(Masker([KEY]).event(event)) == repr(event).replace(KEY, "***")


@pytest.mark.parametrize("chunk", [1, 2, 3, 7, 40, 1000])
def test_a_text_file_is_masked_however_it_is_cut(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(masking, "_CHUNK_BYTES", chunk)
    text = f"\ufeff{KEY}{KEY}é€\r\n" + "902107 0.902107 9021075 " * 5 + f"{KEY[:-1]}\r{KEY}"
    (path := tmp_path / "run.sh").write_bytes(text.encode())
    path.chmod(0o750)
    assert Masker([KEY, "902107"]).file(path)
    expected = "\ufeff******é€\r\n" + "*** 0.902107 9021075 " * 5 + f"{KEY[:-1]}\r***"
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (expected.encode(), 0o750)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"no secret, 0.902107",
        pickle.dumps({"key": KEY}),
        b"\x81\xa3key\xb0" + KEY.encode(),
        KEY.encode() + b" " * 2**19 + b"\0",
    ],
    ids=["empty", "clean", "pickle", "msgpack", "text header"],
)
def test_a_binary_file_and_one_without_a_value_are_left_alone(tmp_path, content):
    (path := tmp_path / "file").write_bytes(content)
    inode = path.stat().st_ino
    assert not Masker([KEY, "902107"]).file(path)
    assert (path.read_bytes(), path.stat().st_ino, list(tmp_path.iterdir())) == (content, inode, [path])


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_the_original_of_a_link_is_not_changed(tmp_path, link):
    (original := tmp_path / "original").write_text(KEY)
    getattr(kept := tmp_path / "kept", link)(original)
    assert Masker([KEY]).file(kept)
    assert (original.read_text(), kept.read_text()) == (KEY, "***")


def test_a_file_of_one_long_line_is_not_held_in_memory_and_keeps_its_odd_bytes(tmp_path):
    (path := tmp_path / "file").write_bytes(b"x" * 2**24 + b"\xff" + KEY.encode() + b"\xe2\x82")
    tracemalloc.start()
    try:
        assert Masker([KEY]).file(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
    assert path.read_bytes() == b"x" * 2**24 + b"\xff***\xe2\x82"
