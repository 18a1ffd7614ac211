"""The model, the data and the training loop in plain PyTorch, which all peers run."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from contest.journal import Journal
from contest.plans import Config, Plan
from tuner_workloads import fashion
from tuner_workloads.images import as_input

Batch = tuple[Tensor, Tensor]

_VALIDATION_SAMPLES = 1000
_VALIDATION_BATCH = 125


class Batches(Dataset[Any]):
    """Fetches a batch in one go, so that loading costs every contestant next to nothing."""

    def __init__(self, pixels: Tensor, labels: Tensor) -> None:
        self.pixels, self.labels = pixels, labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitems__(self, indices: list[int]) -> Batch:
        rows = torch.tensor(indices)
        return as_input(self.pixels[rows]), self.labels[rows]

    def loader(self, batch_size: int, **settings: Any) -> DataLoader[Any]:
        return DataLoader(self, batch_size, collate_fn=lambda batch: batch, **settings)


@cache
def data(folder: str, validation_samples: int = _VALIDATION_SAMPLES) -> tuple[Batches, DataLoader[Any]]:
    pixels, labels = fashion.load(Path(folder), "train")
    end = len(labels) - validation_samples
    return Batches(pixels[:end], labels[:end]), Batches(pixels[end:], labels[end:]).loader(_VALIDATION_BATCH)


def build(config: Config) -> tuple[nn.Module, torch.optim.Optimizer]:
    if config.model == "cnn":
        model = fashion.network(config.width, dropout=0.25)
    else:
        from tuner_workloads import cifar  # only this model pays for importing torchvision

        model = cifar.network(config.model)
        model.conv1 = nn.Conv2d(1, 64, 3, padding=1, bias=False)
    return model, torch.optim.Adam(model.parameters(), config.lr, fused=True)


def note_report(journal: Journal, target: float | None, trial: int, step: int, accuracy: float) -> None:
    journal.note("report", trial=trial, step=step, accuracy=accuracy)
    if target is not None and accuracy >= target:
        journal.note("ended")


class Training:
    """One rank's part in one trial."""

    def __init__(self, plan: Plan, trial: int, rank: int = 0, workers: int = 1) -> None:
        self.step = 0
        self._plan, self._trial, self._rank, self._workers = plan, trial, rank, workers
        self._config = plan.configs[trial]
        self._journal = Journal(plan.journal)
        if self._config.steps:
            torch.set_num_threads(1)
            torch.manual_seed(1000 * plan.seed + trial)
            self.model, self.optimizer = build(self._config)

    def reports(self, wrap: Callable[[nn.Module], nn.Module] = lambda model: model) -> Iterator[float]:
        """Trains from `step` on, and yields the accuracy whenever a report is due."""
        config = self._config
        if not config.steps:
            yield self._noted(0.0)
            return
        train_set, validation = data(self._plan.data)
        sampler: DistributedSampler[Any] = DistributedSampler(train_set, self._workers, self._rank)
        loader = train_set.loader(config.batch_size // self._workers, sampler=sampler, drop_last=True)
        sampler.set_epoch(self.step)  # and not the slower skipping of what a resumed trial has seen
        forward = wrap(self.model)
        for pixels, labels in islice(chain.from_iterable(repeat(loader)), config.steps - self.step):
            self.optimizer.zero_grad()
            cross_entropy(forward(pixels), labels).backward()
            self.optimizer.step()
            self.step += 1
            self._journal.note("step", trial=self._trial, step=self.step, workers=self._workers)
            if self.step % config.report_every == 0 or self.step == config.steps:
                yield self._noted(self._accuracy(validation))

    def _accuracy(self, validation: DataLoader[Any]) -> float:
        self.model.eval()
        with torch.inference_mode():
            mine = islice(validation, self._rank, None, self._workers)
            right = torch.stack(
                [(self.model(pixels).argmax(1) == labels).sum() for pixels, labels in mine]
            ).sum()
            if self._workers > 1:
                torch.distributed.all_reduce(right)
        self.model.train()
        return int(right) / _VALIDATION_SAMPLES

    def _noted(self, accuracy: float) -> float:
        note_report(self._journal, self._plan.target, self._trial, self.step, accuracy)
        return accuracy
