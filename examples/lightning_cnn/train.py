"""A Lightning script: a CNN on Fashion-MNIST, by Zalando Research. It knows nothing of Elastic Tuner."""

import argparse

import lightning as L
import torch
from filelock import FileLock
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import Accuracy
from torchvision.datasets import FashionMNIST


class Fashion(L.LightningDataModule):
    def __init__(self, folder: str, batch_size: int, samples: int) -> None:
        super().__init__()
        self.folder, self.batch_size, self.samples = folder, batch_size, samples

    def prepare_data(self) -> None:
        with FileLock(f"{self.folder}/download.lock"):  # several runs may start at once
            FashionMNIST(self.folder, download=True)

    def setup(self, stage: str) -> None:
        train, test = (FashionMNIST(self.folder, train=is_train) for is_train in (True, False))
        held_out = self.samples // 11
        self.train = self.part(train, slice(self.samples))
        self.val, self.test = self.part(train, slice(-held_out, None)), self.part(test, slice(2 * held_out))

    def part(self, images: FashionMNIST, rows: slice) -> TensorDataset:
        return TensorDataset(images.data[rows], images.targets[rows])

    def on_after_batch_transfer(self, batch: list, dataloader_idx: int) -> list:
        return [batch[0].unsqueeze(1) / 255, batch[1]]

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.val, 500)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(self.test, 500)


class Classifier(L.LightningModule):
    def __init__(self, lr: float, width: int, dropout: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(
            *(nn.Conv2d(1, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)),
            *(
                nn.Conv2d(width, 2 * width, 3, padding=1),
                nn.BatchNorm2d(2 * width),
                nn.ReLU(),
                nn.MaxPool2d(2),
            ),
            *(nn.Flatten(), nn.Dropout(dropout), nn.Linear(2 * width * 7 * 7, 10)),
        )
        self.train_acc, self.val_acc, self.test_acc = (
            Accuracy("multiclass", num_classes=10) for _ in range(3)
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.net(images)

    def training_step(self, batch: list, batch_idx: int) -> torch.Tensor:
        images, labels = batch
        logits = self(images)
        loss = cross_entropy(logits, labels)
        self.train_acc.update(logits, labels)
        self.log_dict({"train_loss": loss, "train_acc": self.train_acc}, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch: list, batch_idx: int) -> None:
        self.val_acc.update(self(batch[0]), batch[1])
        self.log("val_acc", self.val_acc, prog_bar=True)

    def test_step(self, batch: list, batch_idx: int) -> None:
        self.test_acc.update(self(batch[0]), batch[1])
        self.log("test_acc", self.test_acc)

    def configure_optimizers(self) -> dict:
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams.lr)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.hparams.lr, total_steps=steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.003)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--dropout", type=float, default=0.2)
    parser.add_argument("--batch_size", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--samples", type=int, default=55_000)
    parser.add_argument("--data", default="data")
    args = parser.parse_args()

    L.seed_everything(0)
    model = Classifier(args.lr, args.width, args.dropout)
    data = Fashion(args.data, args.batch_size, args.samples)
    callbacks = [
        ModelCheckpoint(filename="best", monitor="val_acc", mode="max"),
        EarlyStopping("val_acc", mode="max"),
    ]
    trainer = L.Trainer(max_epochs=args.epochs, gradient_clip_val=1.0, callbacks=callbacks)
    trainer.fit(model, data)
    trainer.test(model, data, ckpt_path="best")


if __name__ == "__main__":
    main()
