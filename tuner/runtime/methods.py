"""The training methods of one trial, with every setting that its sweep varies resolved to a number."""

from dataclasses import dataclass
from typing import Literal

SyncType = Literal["all_reduce", "local_sgd", "ok_topk"]


@dataclass(frozen=True)
class Methods:
    sync: SyncType = "all_reduce"
    warmup_steps: int = 0
    period: int = 4
    clip_norm: float | None = None
    density: float = 0.01
    shard_optimizer: bool = False
    noise_scale: bool = False
    max_batch: int | None = None  # with it, the batch is adaptive
    efficiency: float = 0.8
