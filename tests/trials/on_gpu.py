"""A trial for a GPU. It says which GPUs its worker was given even where torch then finds none."""

import os

import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import mixed

print("GPUs:", repr(os.environ.get("CUDA_VISIBLE_DEVICES")))


def train(trial):
    loader = DataLoader(mixed.Noisy(35), batch_size=16, shuffle=True, pin_memory=trial.device.type == "cuda")
    model = mixed.network().to(trial.device)
    optimizer = torch.optim.Adam(model.parameters())
    scaler = torch.amp.GradScaler(trial.device.type)
    trial.track(model=model, optimizer=optimizer, scaler=scaler)
    for step in trial.steps(loader, epochs=4):
        for images, labels in step.shards():
            with torch.autocast(trial.device.type):
                loss = cross_entropy(model(images), labels)
            step.backward(loss, scaler=scaler)
        scaler.step(optimizer)
        scaler.update()
        trial.report(trial.evaluate(loader, lambda batch: {"logits": model(batch[0])}), loss=step.loss)
