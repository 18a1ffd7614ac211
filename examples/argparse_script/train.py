"""A PyTorch script in the usual style: arguments, data in ../data, and the best model in best.pt."""

import argparse

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset


def accuracy(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    model.eval()
    with torch.no_grad():
        return (model(images).argmax(1) == labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--data", default="../data")
    args = parser.parse_args()
    torch.manual_seed(1)

    digits = np.load(f"{args.data}/digits.npz")
    dataset = TensorDataset(torch.from_numpy(digits["images"]), torch.from_numpy(digits["labels"]))
    train, validation, test = dataset[:1200], dataset[1200:1500], dataset[1500:]
    loader = DataLoader(TensorDataset(*train), batch_size=64, shuffle=True)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(args.dropout), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)

    best = -1.0
    for epoch in range(1, args.epochs + 1):
        model.train()
        for images, labels in loader:
            optimizer.zero_grad()
            loss = cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
        score = accuracy(model, *validation)
        print(f"Epoch {epoch}/{args.epochs} - loss: {loss.item():.4f} - val_acc: {score:.4f}")
        if score > best:
            best = score
            torch.save(model.state_dict(), "best.pt")

    model.load_state_dict(torch.load("best.pt"))
    print(f"test_acc={accuracy(model, *test):.4f}")


if __name__ == "__main__":
    main()
