"""It ends with the weights of its first epoch, which it loads from a file."""

import lightning
import torch
from common import ROWS, append, hold, layers, optimizer_of
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = layers()

    def training_step(self, batch, index):
        return self.layers(batch).mean()

    def on_train_batch_end(self, outputs, batch, index):
        append("out/weights.txt", self.layers[0].weight.item())
        if self.global_step == 6:
            hold()

    def validation_step(self, batch, index):
        self.log("weight", self.layers[0].weight.item(), batch_size=1)

    def configure_optimizers(self):
        return optimizer_of(self.layers)


module = Module()
best = ModelCheckpoint("checkpoints", "best", monitor="weight", mode="max", save_weights_only=True)
trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=3,
    callbacks=[best],
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(module, DataLoader(ROWS, batch_size=8, shuffle=True), DataLoader(ROWS[:1]))
module.load_state_dict(torch.load(best.best_model_path)["state_dict"])
