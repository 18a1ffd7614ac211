"""Code shared by the image classifiers: a download cache, a validation split, augmentation and scoring."""

import os
import random
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad
from torch.utils.data import DataLoader, Dataset

import tuner

Sample = tuple[Tensor, Tensor]


def downloaded(dataset: Callable[..., object]) -> Path:
    """Download a torchvision dataset if needed, and return its root. A lock makes other trials wait."""
    from filelock import FileLock  # imported here, so that trials with local data skip the cost

    root = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "elastic-tuner"
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / "download.lock"):
        dataset(root, download=True)
    return root


class Images(Dataset[Sample]):
    """A dataset of uint8 images, of shape (samples, channels, height, width), and their labels.

    If `shift` is not 0, each image is randomly translated by up to `shift` pixels and randomly mirrored.
    """

    def __init__(self, pixels: Tensor, labels: Tensor, shift: int = 0) -> None:
        self.pixels = pixels
        self.labels = labels
        self.shift = shift

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Sample:
        image = self.pixels[index]
        if self.shift:
            top, left = (random.randint(0, 2 * self.shift) for _ in range(2))
            _, height, width = image.shape
            image = pad(image, [self.shift] * 4)[:, top : top + height, left : left + width]
            image = image.flip(2) if random.random() < 0.5 else image
        return image, self.labels[index]


def split(pixels: Tensor, labels: Tensor, shift: int) -> tuple[Images, Images]:
    """Return the training and validation sets. The last tenth of the images is for validation.

    Trials are ranked on the validation set, so the test set has no influence on the search.
    """
    end = len(labels) * 9 // 10
    return Images(pixels[:end], labels[:end], shift), Images(pixels[end:], labels[end:])


def as_input(images: Tensor) -> Tensor:
    """Scale uint8 images to [-1, 1], in channels-last memory format."""
    return (images / 127.5 - 1).contiguous(memory_format=torch.channels_last)


def scores(trial: tuner.Trial, model: nn.Module, dataset: Images, prefix: str = "") -> dict[str, float]:
    """Return the model's mean `accuracy` and `loss` on the dataset, with `prefix` before each name."""

    def score(batch: Sample) -> dict[str, Tensor]:
        logits, labels = model(as_input(batch[0])), batch[1]
        losses = cross_entropy(logits, labels, reduction="none")
        return {f"{prefix}accuracy": logits.argmax(1) == labels, f"{prefix}loss": losses}

    return trial.evaluate(DataLoader(dataset, batch_size=125), score)
