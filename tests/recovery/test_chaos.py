import json
import random

import pytest

from chaos import Storm


@pytest.mark.isolated
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_kills_at_random_moments_change_no_result(request, tmp_path, kind):
    postgres = request.getfixturevalue("postgres") if kind == "postgresql" else None
    victims = [
        "trial",
        "worker",
        "api",
        *(["coordinator", "database"] if postgres else ["engine", "experiment"]),
    ]
    random.Random(kind).shuffle(victims)
    storm = Storm(tmp_path, 1, postgres, trials=5, slots=2)

    assert storm.run(victims) == []

    log = (tmp_path / "home/service.log").read_text()
    entries = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert {"A trial is queued", "A trial is completed", "POST /api/v1/sweeps"} <= {
        e["message"] for e in entries
    }
    assert storm.service.token not in log
