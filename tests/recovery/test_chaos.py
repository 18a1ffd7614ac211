import json
import random

import pytest

from chaos import Chaos


@pytest.mark.isolated
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_faults_at_random_moments_change_no_result(request, tmp_path, kind):
    postgres = request.getfixturevalue("postgres") if kind == "postgresql" else None
    only_here = (
        ["coordinator", "database", "storage", "stopped fork server"]
        if postgres
        else ["engine", "driver", "stopped worker"]
    )
    faults = ["trial", "worker", "api", "joiner raises", *only_here]
    random.Random(kind).shuffle(faults)
    chaos = Chaos(tmp_path, 1, postgres, trials=5, slots=2)

    assert chaos.run(faults) == []

    log = (tmp_path / "home/service.log").read_text()
    entries = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert {"A trial is queued", "A trial is completed", "POST /api/v1/sweeps"} <= {
        e["message"] for e in entries
    }
    assert chaos.service.token not in log
