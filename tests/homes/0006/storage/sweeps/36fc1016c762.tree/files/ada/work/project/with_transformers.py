"""It ends with the weights of its first epoch, which it loads from a file."""

import torch
from common import ROWS, append, hold, layers, optimizer_of
from transformers import Trainer, TrainerCallback, TrainingArguments


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = layers()

    def forward(self, x, labels):
        return {"loss": self.layers(x).mean()}


class Journal(TrainerCallback):
    def on_step_end(self, args, state, control, model, **others):
        append("out/weights.txt", model.layers[0].weight.item())
        if state.global_step == 6:
            hold()


model, rows = Model(), [{"x": x, "labels": 0} for x in ROWS]
arguments = TrainingArguments(
    "checkpoints",
    use_cpu=True,
    num_train_epochs=3,
    per_device_train_batch_size=8,
    lr_scheduler_type="constant",
    max_grad_norm=0,
    eval_strategy="epoch",
    save_strategy="epoch",
    save_only_model=True,
    save_total_limit=1,
    load_best_model_at_end=True,
    greater_is_better=True,
    report_to="none",
    disable_tqdm=True,
)
Trainer(
    model,
    arguments,
    train_dataset=rows,
    eval_dataset=rows[1:2],
    optimizers=(optimizer_of(model.layers), None),
    callbacks=[Journal()],
).train()
