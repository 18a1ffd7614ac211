"""A Lightning script that validates other weights than it trains, and has tensors in global variables."""

import json
import sys

import lightning.pytorch as pl
import torch
from torch.utils.data import DataLoader

options = json.loads(sys.argv[1])
POINTS = torch.randn(48, 3, generator=torch.Generator().manual_seed(0))
SLOPES = torch.tensor([[1.0], [-2.0], [3.0]])


class Line(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1, bias=False)
        self.validated = {}

    def training_step(self, points, index):
        return (self.layer(points) - points @ SLOPES).square().mean()

    def validation_step(self, points, index):
        self.validated[self.global_step] = self.layer.weight.clone()

    def on_validation_epoch_end(self):
        self.log("val_loss", float(abs(self.global_step - options["best_step"])))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


class Halves(pl.Callback):
    """Old versions of Lightning have no callback that averages."""

    def on_validation_start(self, trainer, module):
        module.layer.weight.data /= 2

    def on_validation_end(self, trainer, module):
        module.layer.weight.data *= 2


pl.seed_everything(0)
averages = options["averages"] and hasattr(pl.callbacks, "WeightAveraging")
trainer = pl.Trainer(
    max_epochs=3,
    val_check_interval=2,
    callbacks=[pl.callbacks.WeightAveraging() if averages else Halves()],
    logger=False,
    enable_checkpointing=False,
)
trainer.fit(model := Line(), DataLoader(POINTS, 12), DataLoader(POINTS, 24))
torch.save({"validated": model.validated, "points": POINTS}, "result.pt")
