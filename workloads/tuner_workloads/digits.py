"""A small CNN on the 8x8 handwritten digits that ship with scikit-learn (Alpaydin and Kaynak, UCI).

It uses the features that usually make a resized run differ: BatchNorm, dropout, shuffling and augmentation.
"""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset, default_collate
from torchvision.transforms import v2

import tuner

_WARP = v2.RandomAffine(degrees=10, translate=(0.1, 0.1), interpolation=v2.InterpolationMode.BILINEAR)


def train(trial: tuner.Trial) -> None:
    """Train the CNN with AdamW and a cosine schedule.

    Reports validation `accuracy` and `loss` after each epoch. `configs/quickstart.yaml` is a sweep over it.

    Args:
        trial: Its `params` must hold `width` (the first layer's channels), `dropout`, `lr`, `batch_size` and
            `epochs`.

    Example:
        >>> params = {"width": 8, "dropout": 0.1, "lr": 4e-3, "batch_size": 128, "epochs": 1}
        >>> sorted(tuner.run_local(train, params).reports[-1])
        ['accuracy', 'loss']
    """
    params = trial.params
    train_set, validation_set = datasets()
    loader = DataLoader(train_set, batch_size=params["batch_size"], shuffle=True, collate_fn=augment)
    model = network(params["width"], params["dropout"]).to(trial.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=params["lr"])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=params["epochs"] * len(loader))
    trial.track(model=model, optimizer=optimizer, schedule=schedule)

    def score(batch: list[Tensor]) -> dict[str, Tensor]:
        images, labels = batch
        logits = model(images)
        return {
            "accuracy": logits.argmax(1) == labels,
            "loss": cross_entropy(logits, labels, reduction="none"),
        }

    for step in trial.steps(loader, epochs=params["epochs"]):
        for images, labels in step.shards():
            step.backward(cross_entropy(model(images), labels))
        optimizer.step()
        schedule.step()
        if step.ends_epoch:
            trial.report(trial.evaluate(DataLoader(validation_set, batch_size=90), score))


def train_mlp(trial: tuner.Trial) -> None:
    """Train a tiny MLP with SGD, and report its validation `accuracy` once, at the end.

    Its steps are so short that a second worker slows it down. The allocator's benchmark relies on that.

    Args:
        trial: Its `params` must hold `lr`, `batch_size` and `epochs`.

    Example:
        >>> sorted(tuner.run_local(train_mlp, {"lr": 0.1, "batch_size": 128, "epochs": 1}).reports[-1])
        ['accuracy']
    """
    train_set, validation_set = datasets()
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)).to(trial.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=trial.params["lr"])
    trial.track(model=model, optimizer=optimizer)
    loader = DataLoader(train_set, batch_size=trial.params["batch_size"], shuffle=True)
    for step in trial.steps(loader, epochs=trial.params["epochs"]):
        for images, labels in step.shards():
            step.backward(cross_entropy(model(images), labels))
        optimizer.step()
    validation = DataLoader(validation_set, batch_size=90)
    trial.report(
        trial.evaluate(validation, lambda batch: {"accuracy": model(batch[0]).argmax(1) == batch[1]})
    )


def network(width: int, dropout: float) -> nn.Module:
    """Return the CNN, whose two convolutions have `width` and `2 * width` channels."""

    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(
        *block(1, width),
        *block(width, 2 * width),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(dropout),
        nn.Linear(2 * width * 4 * 4, 10),
    )


@tuner.cached
def datasets() -> tuple[TensorDataset, TensorDataset]:
    """Return 1,437 training images and 360 validation images. The split is the same for every trial."""
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    parts = train_test_split(range(len(labels)), test_size=0.2, stratify=digits.target, random_state=0)
    train_set, validation_set = (TensorDataset(images[part], labels[part]) for part in parts)
    return train_set, validation_set


def augment(samples: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Collate a shard, apply one random affine warp to all its images, and add pixel noise."""
    images, labels = default_collate(samples)
    return _WARP(images) + 0.05 * torch.randn_like(images), labels
