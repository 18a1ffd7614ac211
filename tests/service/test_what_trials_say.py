"""What a trial prints and reports, as it reaches users: a long log's end does, and a secret does not."""

import base64
import re

from support import wait_for
from tuner.runtime.protocol import MAX_LOG_LENGTH

SECRET = "Vx9-tacit.word_31"

CHATTY = """
import os, sys, time
print("the first line")
for _ in range(13):
    print(("." * 99 + "\\n") * 10_000)
print("now it waits")
while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
print("loss=0.5\\nthe last line")
"""

TELLS = """
import base64, os, sys, wandb
key = os.environ["KEY"]
print(key, base64.b64encode(f"me:{key}".encode()))
open(f"of_{key}.txt", "w").write(key)
if sys.argv[1] == "--way=print":
    print(f"of_{key}=1 loss=2")
elif sys.argv[1] == "--way=wandb":
    wandb.init().log({key: {"calls": 1}, "loss": 3})
elif sys.argv[1] == "--way=unread":
    print(f"the loss for {key} was 4")
else:
    raise ValueError(f"{key} was refused")
"""


def test_the_end_of_a_long_log_can_be_read_while_the_trial_runs_and_after(service, tmp_path):
    (tmp_path / "train.py").write_text(CHATTY)
    spec = {"program": "train.py", "command": ["python", "${program}", str(tmp_path / "go")]}
    sweep = service.client.submit(spec | {"method": "grid", "metric": {"name": "loss"}}, tmp_path)
    (trial,) = wait_for(sweep.trials)
    followed = ""
    try:
        for text in trial.follow_logs(120):
            if (followed := followed + text).endswith("now it waits\n"):
                (tmp_path / "go").touch()
    finally:
        (tmp_path / "go").touch()
    log, end = trial.logs(), ".\n\nnow it waits\nloss=0.5\nthe last line\n"
    assert [text[-len(end) :] for text in (followed, log)] == [end] * 2
    assert (log.split("\n", 2)[1], log.count("[the middle is left out")) == ("the first line", 1)
    assert (len(log) <= MAX_LOG_LENGTH, trial.value) == (True, 0.5)
    assert service.http.get(f"/trials/{trial.id}/logs?tail={len(end)}").text == end
    sweep.wait(60).delete()


def test_a_secret_is_in_no_answer_page_or_export(service, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    (tmp_path / "train.py").write_text(TELLS)
    spec = {"program": "train.py", "method": "grid", "metric": {"name": "loss"}, "secrets": ["KEY"]}
    spec["env"] = {"WANDB_MODE": "disabled"}  # the default. In other modes wandb leaves binary files
    ways = {"way": {"values": ["print", "wandb", "unread", "raise"]}}
    sweep = service.client.submit(spec | {"parameters": ways}, tmp_path).wait(120)
    printed, logged, unread, raised = trials = sweep.trials()
    assert (printed.metrics, logged.metrics) == ({"of_***": 1, "loss": 2}, {"***.calls": 1, "loss": 3})
    assert ("the loss for ***" in unread.error, "*** was refused" in raised.error) == (True, True)

    routes = [
        path
        for path, methods in service.http.get("/api/v1/openapi.json").json()["paths"].items()
        if "get" in methods
    ]
    routes += ["/", "/sweeps/{sweep_id}", "/trials/{trial_id}"]
    addresses = {"/compare?" + "&".join(f"trial={trial.id}" for trial in trials)} | {
        route.replace("{sweep_id}", sweep.id).replace("{trial_id}", trial.id)
        for route in routes
        for trial in trials
    }
    assert printed.files == {"of_***.txt": 3}
    addresses.add(f"/api/v1/trials/{printed.id}/files/of_***.txt")
    answers = {address: service.http.get(address).text for address in addresses}
    answers["export"] = service.command("export", sweep.id).stdout
    assert all("of_***" in answers[each] for each in ("export", f"/api/v1/trials/{printed.id}/reports"))
    # A part of it is enough, since a suggested pattern escapes the rest.
    telling = re.compile("tacit|" + re.escape(base64.b64encode(SECRET.encode()).decode()[:12]))
    assert [address for address, text in answers.items() if telling.search(text)] == []
    sweep.delete()
