"""The training method settings of one trial. A setting that the sweep varies has one value here."""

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
    max_batch: int | None = None  # if set, `adaptive_batch` is on
    efficiency: float = 0.8
