from tuner.db import queries, requests, writes
from tuner.db.database import Database
from tuner.engine.controller import recording
from tuner.runtime.protocol import Conditions
from tuner.spec import loading


def test_a_trial_keeps_its_first_conditions_and_notes_a_change_on_resuming(tmp_path):
    database = Database(tmp_path / "tuner.db")
    database.migrate()
    loaded = loading.load_dict({"entrypoint": "a:b", "method": "grid"})
    with database.writing() as session:
        trial = writes.add_trial(session, requests.submit(session, loaded).id, 0, 0, {}, 1)
        starts = [Conditions({"torch": version, "threads": 1}) for version in ("2.0", "2.0", "2.1")]
        recording.record(session, trial, loaded.spec, starts, 0)
        (event,) = queries.events(session, trial.id, queries.Window(9)).rows
    database.close()
    assert trial.conditions == {"torch": "2.0", "threads": 1}
    assert (event.type, "torch changed from 2.0 to 2.1" in event.reason) == ("conditions_changed", True)
