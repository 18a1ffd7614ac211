from tuner.engine import recording
from tuner.spec import loading
from tuner.store import ledger, queries, requests
from tuner.store.database import Database
from tuner.training.protocol import Conditions


def test_a_trial_keeps_its_first_conditions_and_notes_a_change_on_resuming(tmp_path):
    database = Database(tmp_path / "tuner.db")
    database.migrate()
    loaded = loading.load_dict({"entrypoint": "a:b", "method": "grid"})
    with database.writing() as session:
        trial = ledger.add_trial(session, requests.submit(session, loaded).id, 0, 0, {}, 1)
        starts = [Conditions({"torch": version, "threads": 1}) for version in ("2.0", "2.0", "2.1")]
        recording.record(session, trial, loaded.spec, None, starts)
        (event,) = queries.events(session, trial.id, queries.Window(9)).rows
    database.close()
    assert trial.conditions == {"torch": "2.0", "threads": 1}
    assert (event.type, "torch changed from 2.0 to 2.1" in event.reason) == ("conditions_changed", True)
