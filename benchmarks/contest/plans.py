"""The work that every contestant is given: fixed lists of configurations."""

import random
from dataclasses import dataclass, replace
from typing import Self

CORES = 2
ETA = 3  # of ASHA


@dataclass(frozen=True)
class Config:
    """With no steps, a trial only reports."""

    steps: int
    report_every: int = 15
    lr: float = 3e-3
    model: str = "cnn"
    width: int = 32
    batch_size: int = 256

    @property
    def reports(self) -> int:
        return -(-self.steps // self.report_every)


@dataclass(frozen=True)
class Plan:
    """With a `target` accuracy, ASHA prunes, and the clock stops at the first report that reaches it."""

    configs: list[Config]
    target: float | None = None
    seed: int = 0
    data: str = ""  # the folder of Fashion-MNIST
    journal: str = ""

    def abridged(self) -> Self:
        """Just enough to show that everything runs."""
        configs = [self.configs[0], self.configs[-1]]
        small = [replace(c, steps=min(c.steps // 3, 30), report_every=5, width=8) for c in configs]
        return replace(self, configs=small, target=self.target and 0.1)


def sweeps(seed: int) -> dict[str, Plan]:
    draw = random.Random(seed)
    searched = [Config(400, 10, 10 ** draw.uniform(-5, -1), width=16) for _ in range(48)]
    return {
        "even": Plan(_with_rates([60] * 4)),
        "three": Plan(_with_rates([60] * 3)),
        "uneven": Plan(_with_rates([60, 60, 120])),
        "short": Plan(_with_rates([15] * 4)),
        "asha": Plan(searched, target=0.9, seed=seed),
        "tiny": tiny(200),
    }


def tiny(trials: int) -> Plan:
    return Plan([Config(0)] * trials)


def _with_rates(lengths: list[int]) -> list[Config]:
    return [Config(steps, lr=1e-3 * (1 + index)) for index, steps in enumerate(lengths)]
