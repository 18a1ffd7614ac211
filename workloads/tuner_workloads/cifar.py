"""torchvision's ResNet-18 and VGG-16 on CIFAR-10 (Krizhevsky, 2009), adapted to 32x32 images.

The parameter `data` is the unpacked folder cifar-10-batches-py. Without it, torchvision downloads the data.
"""

import pickle
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision.datasets import CIFAR10
from torchvision.models import resnet18, vgg

import tuner
from tuner_workloads import images


def train(trial: tuner.Trial) -> None:
    """Train ResNet-18 or VGG-16 on CIFAR-10, with SGD and an exponential learning rate decay.

    Reports validation `accuracy` and `loss` after each epoch, and `test_accuracy` and `test_loss` at the end.

    Args:
        trial: Its `params` must hold `model` ("resnet18" or "vgg16"), `lr`, `momentum`, `lr_decay` (per
            epoch), `batch_size`, `epochs` and `loaders` (the DataLoader's `num_workers`). `data` is optional.

    Raises:
        ValueError: `model` is neither "resnet18" nor "vgg16".
        FileNotFoundError: The folder `data` lacks a CIFAR-10 file.

    Example:
        tuner run configs/cifar10.yaml
    """
    params = trial.params
    given = params.get("data")
    folder = Path(given).expanduser() if given else images.downloaded(CIFAR10) / CIFAR10.base_folder
    train_set, validation_set = images.split(*load(folder, [f"data_batch_{i}" for i in range(1, 6)]), shift=4)
    loader = DataLoader(
        train_set, batch_size=params["batch_size"], shuffle=True, num_workers=params["loaders"]
    )
    model = network(params["model"]).to(trial.device)
    optimizer = torch.optim.SGD(model.parameters(), params["lr"], params["momentum"], weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, params["lr_decay"])
    trial.track(model=model, optimizer=optimizer, schedule=schedule)

    for step in trial.steps(loader, epochs=params["epochs"]):
        for pixels, labels in step.shards():
            step.backward(cross_entropy(model(images.as_input(pixels)), labels))
        optimizer.step()
        if step.ends_epoch:
            schedule.step()
            trial.report(images.scores(trial, model, validation_set))
    trial.report(images.scores(trial, model, images.Images(*load(folder, ["test_batch"])), prefix="test_"))


def network(name: str) -> nn.Module:
    """Return "resnet18" or "vgg16" for 32x32 images and 10 classes. Any other name raises ValueError."""
    if name == "resnet18":
        model: nn.Module = resnet18(num_classes=10)
        # The stem for ImageNet would shrink these images to 8x8 before the first block.
        model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
        return model
    if name == "vgg16":
        return nn.Sequential(
            vgg.make_layers(vgg.cfgs["D"], batch_norm=True), nn.Flatten(), nn.Linear(512, 10)
        )
    raise ValueError(f"model must be resnet18 or vgg16, not {name!r}")


@tuner.cached
def load(folder: Path, names: list[str]) -> tuple[Tensor, Tensor]:
    """Return the uint8 images, of shape (N, 3, 32, 32), and the labels in the named batch files."""
    batches = [pickle.loads((folder / name).read_bytes(), encoding="latin1") for name in names]
    pixels = torch.cat([torch.tensor(batch["data"]) for batch in batches]).view(-1, 3, 32, 32)
    return pixels, torch.tensor([label for batch in batches for label in batch["labels"]])
