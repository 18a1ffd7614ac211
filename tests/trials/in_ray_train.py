"""A script: `prepare_data_loader` in a stock TorchTrainer, stopped on 2 workers and resumed on 1 and on 3."""

import json
import sys
import tempfile
from pathlib import Path

import network
from tuner.engine.cluster.startup import embedded_cluster
from tuner.runtime import processes

STOP_AFTER = 6  # of 4 batches an epoch


def loop(config):
    import ray.train.torch
    import torch
    from torch.utils.data import DataLoader

    import mixed
    import tuner

    ray.train.torch.enable_reproducibility(0)
    rank, folder = ray.train.get_context().get_world_rank(), Path(config["folder"])
    model = ray.train.torch.prepare_model(mixed.network())
    for name, init in (("none", None), ("own", mixed.open_dataset)):
        dataset = mixed.Noisy(27)  # the last batch has 3 samples, so some ranks get none
        dataset.opened = init is None
        loader = DataLoader(dataset, batch_size=8, shuffle=True, num_workers=2, worker_init_fn=init)
        loader = tuner.prepare_data_loader(loader, seed=1)
        state_file, seen = folder / f"{name}-state.json", []
        if config["resumes"]:
            loader.load_state_dict(json.loads(state_file.read_text()))
        for epoch in range(loader.epoch, 3 if config["resumes"] else 2):
            loader.set_epoch(epoch)
            for images, labels in loader:
                torch.nn.functional.cross_entropy(model(images), labels, reduction="sum").backward()
                assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
                seen.append(images.tolist())
                if not config["resumes"] and len(seen) == STOP_AFTER:
                    break
        if rank == 0 and not config["resumes"]:
            state_file.write_text(json.dumps(loader.state_dict()))
        (folder / f"{name}-{config['workers']}-{rank}.json").write_text(json.dumps(seen))


def main(folder):
    network.leave()
    processes.adopt_orphans()
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, embedded_cluster(4, 0, Path(scratch)):
        from ray.train import RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        for workers, resumes in ((2, False), (1, True), (3, True)):
            TorchTrainer(
                loop,
                train_loop_config={"folder": folder, "workers": workers, "resumes": resumes},
                scaling_config=ScalingConfig(num_workers=workers),
                run_config=RunConfig(name=f"on-{workers}", storage_path=scratch),
            ).fit()
    processes.kill_descendants()  # the trainer's controller may outlive its cluster


if __name__ == "__main__":
    main(sys.argv[1])
