import subprocess
import sys
from pathlib import Path

import pytest

from tuner.db.reading import queries
from tuner.db.writing import results, writes
from tuner.runtime.protocol import Reported
from tuner.states import State

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


# PostgreSQL is stricter than SQLite about text and numbers.
@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
@pytest.mark.isolated
def test_schemathesis_finds_no_5xx_and_no_reply_outside_the_schema(api, tmp_path):
    keys = {"metric": {"name": "m"}, "parameters": {"a": {"value": [None]}}}
    sweep_id = api.submit(method="random", run_cap=2, time_budget=60, **keys)
    trial_id = api.add_trial(sweep_id, params={"a": [None]}, score=1)
    with api.database.writing() as session:
        trial = queries.trial(session, trial_id)
        writes.start_trial(session, trial, 1, "slots were free")
        results.add_reports(session, trial, [Reported(0, 1, {"m": float("nan")})], None)
        writes.stop_trial(session, trial, State.COMPLETED, "done")
    options = ["--header", "Authorization: Bearer secret", "--checks", CHECKS, "--phases", "examples,fuzzing"]
    options += ["--seed", "1", "--max-examples", "15", "--generation-database", "none"]
    (tmp_path / "schemathesis.toml").write_text(
        f'[dictionaries.sweeps]\nvalues = ["{sweep_id}"]\n'
        f'[dictionaries.trials]\nvalues = ["{trial_id}"]\n[parameters]\n'
        '"path.sweep_id" = {dictionary = "sweeps", probability = 0.6}\n'
        '"path.trial_id" = {dictionary = "trials", probability = 0.6}\n'
    )
    program = Path(sys.executable).with_name("schemathesis")
    arguments = [program, "run", f"{api.url}/api/v1/openapi.json", "--url", api.url, *options]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
