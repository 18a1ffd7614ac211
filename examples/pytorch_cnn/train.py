"""A plain PyTorch script: a CNN on Fashion-MNIST, by Zalando Research. It knows nothing of Elastic Tuner."""

import argparse

import torch
from filelock import FileLock
from torch import nn
from torch.nn.functional import cross_entropy, max_pool2d, relu
from torch.utils.data import DataLoader, TensorDataset
from torchvision.datasets import FashionMNIST


class Net(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width, 2 * width, 3, padding=1)
        self.hidden = nn.Linear(2 * width * 7 * 7, 128)
        self.dropout = nn.Dropout(dropout)
        self.out = nn.Linear(128, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = max_pool2d(relu(self.conv1(images)), 2)
        x = max_pool2d(relu(self.conv2(x)), 2)
        return self.out(self.dropout(relu(self.hidden(x.flatten(1)))))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.002)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--dropout", type=float, default=0.2)
    parser.add_argument("--batch_size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--samples", type=int, default=55_000)
    parser.add_argument("--data", default="data")
    args = parser.parse_args()
    torch.manual_seed(0)

    with FileLock(f"{args.data}/download.lock"):  # several runs may start at once
        fashion = FashionMNIST(args.data, download=True)
    data = TensorDataset(fashion.data.unsqueeze(1) / 255, fashion.targets)
    train = DataLoader(TensorDataset(*data[: args.samples]), args.batch_size, shuffle=True)
    validation = DataLoader(TensorDataset(*data[-(args.samples // 11) :]), 500)
    model = Net(args.width, args.dropout)
    optimizer = torch.optim.AdamW(model.parameters(), args.lr)

    for epoch in range(1, args.epochs + 1):
        model.train()
        for images, labels in train:
            optimizer.zero_grad()
            loss = cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            correct = torch.cat([model(images).argmax(1) == labels for images, labels in validation])
        print(f"epoch={epoch} loss={loss.item():.4f} val_acc={correct.float().mean():.4f}")
    torch.save(model.state_dict(), "model.pt")


if __name__ == "__main__":
    main()
