import json
import os
import subprocess
import sys

import pytest
from torch.utils.data import DataLoader

import mixed
import tuner
from in_ray_train import STOP_AFTER
from support import ROOT, TRIALS, need_network_namespaces


@pytest.mark.isolated
def test_the_prepared_loader_resumes_at_another_world_size_in_a_stock_torch_trainer(tmp_path):
    need_network_namespaces()
    path = os.pathsep.join(map(str, [TRIALS, ROOT / "benchmarks"]))
    script = [sys.executable, TRIALS / "in_ray_train.py", tmp_path]
    subprocess.run(script, env=os.environ | {"PYTHONPATH": path}, check=True)

    def global_batches(init, workers):
        ranks = [
            json.loads((tmp_path / f"{init}-{workers}-{rank}.json").read_text()) for rank in range(workers)
        ]
        assert all(parts[0] for parts in ranks)
        return [[image for part in parts for image in part] for parts in zip(*ranks, strict=True)]

    alone = tuner.prepare_data_loader(DataLoader(mixed.Noisy(27), batch_size=8, shuffle=True), seed=1)
    expected = [images.tolist() for _ in range(3) for images, _ in alone]
    for init in ("none", "own"):
        assert global_batches(init, 2) == expected[:STOP_AFTER]
        assert global_batches(init, 1) == global_batches(init, 3) == expected[STOP_AFTER:]
