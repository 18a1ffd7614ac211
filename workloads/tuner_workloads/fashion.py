"""A CNN with two convolutions on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research).

The parameter `data` names a folder of the four IDX files, gzipped or not. Without it, they come from
Debian's dataset-fashion-mnist package if that is installed, and else from torchvision's download.
"""

import gzip
import mmap
import struct
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import tuner
from tuner_workloads import images

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def train(trial: tuner.Trial) -> None:
    """Train the CNN on Fashion-MNIST, with AdamW and a one-cycle schedule.

    Reports validation `accuracy` and `loss` after each epoch, and `test_accuracy` and `test_loss` at the end.

    Args:
        trial: Its `params` must hold `width` (the first layer's channels), `dropout`, `lr` (the peak rate),
            `weight_decay`, `batch_size` and `epochs`. `data` is optional.

    Raises:
        FileNotFoundError: The folder `data` lacks one of the IDX files.
        ValueError: One of the files is not an IDX file of bytes.

    Example:
        tuner run configs/fashion.yaml
    """
    params = trial.params
    folder = _folder(params.get("data"))
    train_set, validation_set = images.split(*load(folder, "train"), shift=0)
    loader = DataLoader(train_set, batch_size=params["batch_size"], shuffle=True)
    model = network(params["width"], params["dropout"]).to(trial.device)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=params["weight_decay"])
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, params["lr"], epochs=params["epochs"], steps_per_epoch=len(loader), pct_start=0.15
    )
    trial.track(model=model, optimizer=optimizer, schedule=schedule)

    for step in trial.steps(loader, epochs=params["epochs"]):
        for pixels, labels in step.shards():
            step.backward(cross_entropy(model(images.as_input(pixels)), labels))
        optimizer.step()
        schedule.step()
        if step.ends_epoch:
            trial.report(images.scores(trial, model, validation_set))
    trial.report(images.scores(trial, model, images.Images(*load(folder, "t10k")), prefix="test_"))


def network(width: int, dropout: float) -> nn.Module:
    """Return the CNN, whose two convolutions have `width` and `2 * width` channels."""

    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.MaxPool2d(2),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        ]

    head = [
        nn.Flatten(),
        nn.Linear(2 * width * 7 * 7, 128),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(128, 10),
    ]
    model = nn.Sequential(*block(1, width), *block(width, 2 * width), *head)
    return model.to(memory_format=torch.channels_last)


def load(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    """Return the uint8 images, of shape (N, 1, 28, 28), and the labels of `part`: "train" or "t10k"."""
    pixels = _read_idx(folder / f"{part}-images-idx3-ubyte")
    return pixels.unsqueeze(1), _read_idx(folder / f"{part}-labels-idx1-ubyte").long()


def _folder(given: str | None) -> Path:
    if given:
        return Path(given).expanduser()
    if DEBIAN_FOLDER.is_dir():
        return DEBIAN_FOLDER
    from torchvision.datasets import FashionMNIST  # slow to import

    return images.downloaded(FashionMNIST) / "FashionMNIST/raw"


def _read_idx(path: Path) -> Tensor:
    """Read an IDX file. An uncompressed one is memory-mapped, which is instant and shared by all workers."""
    if not path.exists():
        return _read_compressed_idx(path)
    with path.open("rb") as file:
        return _parse_idx(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), path)


@tuner.cached
def _read_compressed_idx(path: Path) -> Tensor:
    return _parse_idx(bytearray(gzip.decompress(path.with_suffix(".gz").read_bytes())), path)


def _parse_idx(content: bytearray | mmap.mmap, path: Path) -> Tensor:
    if content[:3] != b"\0\0\x08":
        raise ValueError(f"{path} is not an IDX file of bytes")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return torch.frombuffer(content, dtype=torch.uint8, offset=4 + 4 * len(shape)).view(shape)
