"""A Lightning script that knows nothing of Elastic Tuner. Its argument switches features on."""

import json
import os
import signal
import sys
from pathlib import Path

import lightning
import pytorch_lightning
import torch
import torchmetrics
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, IterableDataset


class Options(dict):
    def __missing__(self, name):
        return False


options = Options(json.loads(sys.argv[1]) if sys.argv[1:] else {})
pl = pytorch_lightning if options["old_name"] else lightning.pytorch
pl.__version__ = options["version"] or pl.__version__
noise = 0.0
history = []


class Points(Dataset):
    def __init__(self, count, seed):
        generator = torch.Generator().manual_seed(seed)
        self.labels = torch.randint(3, (count,), generator=generator)
        self.points = torch.randn(count, 6, generator=generator) + self.labels[:, None]
        self.shift, self.cache = 0.0, {}

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        point = self.cache.setdefault(index, self.points[index]) + self.shift
        return point + (torch.rand(6) / 10 if options["random"] else 0), self.labels[index]


class Stream(IterableDataset):
    def __iter__(self):
        points = Points(67, 0)
        return (points[index] for index in range(len(points)))


class Data(pl.LightningDataModule):
    def setup(self, stage):
        self.train, self.val = Points(68, 0), Points(40, 1)  # the last batch has two shards

    def train_dataloader(self):
        if options["stream"]:
            return DataLoader(Stream(), 16)
        return DataLoader(
            self.train,
            options["batch_size"] or 16,
            shuffle=options["random"],
            num_workers=options["num_workers"] or 0,
        )

    def val_dataloader(self):
        return DataLoader(self.val, 16)

    test_dataloader = val_dataloader

    def on_after_batch_transfer(self, batch, dataloader_idx):
        batch[0] = batch[0] * 0.5 + (torch.rand(()) / 10 if options["random"] else 0)
        return batch


def kill_once(step):
    if options["kill"] and step == 11 and not Path(options["kill"]).exists():
        Path(options["kill"]).touch()
        os.kill(os.getpid(), signal.Signals[options["signal"] or "SIGKILL"])


class Classifier(pl.LightningModule):
    def __init__(self):
        super().__init__()
        norm = nn.BatchNorm1d(16) if options["batch_norm"] else nn.Identity()
        self.body = nn.Sequential(nn.Linear(6, 16), norm, nn.ReLU(), nn.Dropout(0.2 * options["random"]))
        self.head = nn.Linear(16, 3)
        self.train_f1, self.val_f1 = (
            torchmetrics.F1Score("multiclass", num_classes=3, average="macro") for _ in "tv"
        )
        self.scores = torchmetrics.MetricCollection(
            [kind("multiclass", num_classes=3) for kind in (torchmetrics.Precision, torchmetrics.Recall)]
        )
        self.seen, self.correct, self.lr = [], 0, options["lr"] or 0.1
        self.temperature, self.smoothing = options["temperature"] or 1.0, options["smoothing"] or 0.0
        self.automatic_optimization = not options["manual"]
        if options["temperature"]:
            self.loss = nn.BCEWithLogitsLoss(pos_weight=torch.full([3], self.smoothing))
        if options["callbacks"]:
            self.body.requires_grad_(False)
            self.teacher = nn.Linear(16, 3).requires_grad_(False)
        if options["iterator"]:
            self.extra = iter(range(1000))

    def forward(self, points):
        return self.head(self.body(points))

    def training_step(self, batch, batch_idx):
        points, labels = batch
        logits = self(points + noise)
        loss = cross_entropy(logits, labels) * (1 + self.current_epoch / 10 + batch_idx / 100)
        if options["whole_batch"]:
            weights = torch.tensor([1.0, 2.0, 9.0])
            loss = (
                cross_entropy(logits, labels, weights) + cross_entropy(logits, labels, reduction="sum") / 20
            )
            loss = loss + cross_entropy(logits @ self(points.flip(1)).T, torch.arange(len(labels))) / 10
        if options["callbacks"]:
            loss = loss + (logits - self.teacher(self.body(points))).square().mean() / 10
        if options["iterator"]:
            loss = loss * (1 + next(self.extra) / 100)
        if options["temperature"] and batch_idx == 0:
            group = self.trainer.optimizers[0].param_groups[0]
            self.log_dict(
                {name: group[name] for name in ("lr", "weight_decay")}, on_step=False, on_epoch=True
            )
        self.correct += int((logits.argmax(1) == labels).sum())
        kill_once(self.global_step)
        self.train_f1(logits, labels)
        self.scores.update(logits, labels)
        self.seen.append(labels)
        self.log("train_loss", loss, on_step=True, on_epoch=True, prog_bar=True)
        self.log_dict({"train_f1": self.train_f1}, on_step=True, on_epoch=True)
        self.log("samples", float(len(labels)), on_step=False, on_epoch=True, reduce_fx="sum")
        if options["manual"]:
            self.manual_backward(loss)
            self.optimizers().step()
            if batch_idx % 2:
                self.optimizers().zero_grad()
        return {"loss": loss}

    def on_train_epoch_end(self):
        labels = torch.cat(self.seen).float().cpu()
        self.log_dict(self.scores.compute() | {"order": labels @ torch.arange(len(labels)).float()})
        self.scores.reset()
        self.seen = []
        if options["temperature"]:
            self.log_dict({"temperature": self.temperature, "smoothing": self.smoothing})
            self.log("pos_weight", self.loss.pos_weight.mean())
            self.temperature /= 2

    def validation_step(self, batch, batch_idx):
        self.val_f1.update(logits := self(batch[0]), batch[1])
        self.log_dict({"val_loss": cross_entropy(logits, batch[1]), "val_f1": self.val_f1}, prog_bar=True)

    def on_validation_epoch_end(self):
        if options["prints"] and self.current_epoch == 1:
            self.log("seldom", 1.0)
        print(f"printed={self.current_epoch}") if options["prints"] else None

    def test_step(self, batch, batch_idx):
        self.log("test_loss", cross_entropy(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        trained = [p for p in self.parameters() if p.requires_grad]
        optimizer = torch.optim.SGD(trained, self.lr, momentum=0.9, weight_decay=options["decay"] or 0.0)
        if options["plateau"]:
            schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
            return [optimizer], [{"scheduler": schedule, "monitor": "val_loss"}]
        if options["halves"]:
            return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.5**epoch)]
        if options["callbacks"] or options["stream"] or options["manual"]:
            return optimizer
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class Changes(pl.Callback):
    """It has no state_dict, and changes what the training step reads in many ways."""

    def __init__(self):
        self.epochs = 0

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        module.head.weight.data[1, 3] = 0

    def on_train_epoch_start(self, trainer, module):
        global noise
        self.epochs += 1
        noise, module.body[3].p, trainer.datamodule.train.shift = (
            self.epochs / 10,
            options["random"] * self.epochs / 20,
            self.epochs,
        )
        if self.epochs == 2:
            module.body.requires_grad_(True)
            trainer.optimizers[0].add_param_group({"params": list(module.body.parameters()), "lr": 0.01})

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        history.append(outputs["loss"].item())
        for teacher, student in zip(module.teacher.parameters(), module.head.parameters(), strict=True):
            teacher.data.lerp_(student.data, 0.1)


class Edits(pl.Callback):
    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if options["whole_batch"]:
            batch[0].sub_(batch[0].mean(0))
        if options["hook"] and trainer.global_step == 3:
            module.head.register_forward_hook(lambda layer, inputs, output: output * 2)


def build_trainer():
    callbacks = [
        pl.callbacks.ModelCheckpoint(
            options["folder"] or None, monitor="val_loss", mode=options["mode"] or "min", save_last=True
        ),
        pl.callbacks.EarlyStopping("val_loss", patience=2, min_delta=10 * options["stops_early"]),
        Edits(),
        *[Changes()] * options["callbacks"],
        *[pl.callbacks.LearningRateFinder(max_lr=0.1, num_training_steps=13)] * options["finder"],
    ]
    logger = pl.loggers.WandbLogger() if options["wandb"] else pl.loggers.CSVLogger(".")
    settings = {"max_epochs": 3, "logger": logger, "log_every_n_steps": 2} | (options["trainer"] or {})
    return pl.Trainer(callbacks=callbacks, **settings)


def main(wrap=lambda trainer: trainer):
    pl.seed_everything(1)
    model, data, trainer = Classifier(), Data(), wrap(build_trainer())
    trainer.fit(model, data, ckpt_path=next(Path(options["folder"] or ".").glob("**/last.ckpt"), None))
    logged = dict(trainer.callback_metrics)
    if options["twice"]:
        build_trainer().fit(model := Classifier(), data)
    last = {name: value.clone() for name, value in model.state_dict().items()}
    trainer.test(model, data, ckpt_path=None if options["twice"] else "best")
    result = {"last": last, "best": model.state_dict(), "logged": logged, "history": history}
    torch.save(result | {"steps": trainer.global_step, "correct": model.correct}, "result.pt")


def train(trial):
    import tuner

    options.update(trial.params)
    main(lambda trainer: tuner.integrations.elastic(trial, trainer))


if __name__ == "__main__":
    main()
