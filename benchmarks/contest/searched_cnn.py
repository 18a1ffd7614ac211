"""The Fashion-MNIST CNN with five parameters to search, as one plain function that both tuners run."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice, repeat
from typing import Any

import torch
from torch.nn.functional import cross_entropy

import tuner
from contest import work
from contest.journal import Journal
from tuner_workloads import fashion

REPORTS, _SAMPLES_PER_REPORT, _VALIDATION_SAMPLES = 15, 8192, 4000
PARAMETERS: dict[str, dict[str, Any]] = {
    "lr": {"distribution": "log_uniform_values", "min": 1e-5, "max": 0.3},
    "weight_decay": {"distribution": "log_uniform_values", "min": 1e-4, "max": 3.0},
    "momentum": {"min": 0.0, "max": 0.99},
    "dropout": {"min": 0.0, "max": 0.8},
    "batch_size": {"values": [32, 64, 128, 256, 512]},
}


def accuracies(params: Mapping[str, Any], data: str, journal: str, target: float) -> Iterator[float]:
    train_set, validation = work.data(data, _VALIDATION_SAMPLES)
    model = fashion.network(8, params["dropout"])
    settings = {"betas": (params["momentum"], 0.999), "weight_decay": params["weight_decay"], "fused": True}
    optimizer = torch.optim.AdamW(model.parameters(), params["lr"], **settings)
    batches = chain.from_iterable(
        repeat(train_set.loader(params["batch_size"], shuffle=True, drop_last=True))
    )
    for report in range(1, REPORTS + 1):
        model.train()
        for pixels, labels in islice(batches, _SAMPLES_PER_REPORT // params["batch_size"]):
            optimizer.zero_grad()
            cross_entropy(model(pixels), labels).backward()
            optimizer.step()
        model.eval()
        with torch.inference_mode():
            right = torch.cat([model(pixels).argmax(1) == labels for pixels, labels in validation])
        work.note_report(Journal(journal), target, 0, report, accuracy := float(right.double().mean()))
        yield accuracy


def train(trial: tuner.Trial) -> None:
    for accuracy in accuracies(trial.params, **trial.params["plan"]):
        trial.report(accuracy=accuracy)
