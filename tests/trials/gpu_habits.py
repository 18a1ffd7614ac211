"""Training loops as people write them for a GPU."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset


def loader_of(trial, *shape):
    data = TensorDataset(torch.randn(40, *shape), torch.randint(4, (40,)))
    return DataLoader(data, batch_size=16, shuffle=True, pin_memory=trial.device.type == "cuda")


def fit(trial, model, loader, optimizer=None, forward=None):
    optimizer = optimizer or torch.optim.Adam(model.parameters())
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(loader, steps=8):
        for inputs, labels in step.shards():
            step.backward(cross_entropy((forward or model)(inputs), labels))
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        trial.report(loss=step.loss)


def convolutions(pooled=1):
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 1)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(pooled), nn.Flatten(), nn.Linear(16 * pooled**2, 4))


def recurrent(trial):
    """cuDNN keeps the state of its dropout outside torch's generator."""
    model = nn.ModuleDict(
        {"lstm": nn.LSTM(8, 16, 2, batch_first=True, dropout=0.3), "head": nn.Linear(16, 4)}
    )
    model.to(trial.device)
    fit(trial, model, loader_of(trial, 5, 8), forward=lambda x: model.head(model.lstm(x)[0][:, -1]))


def benchmarking(trial):
    torch.backends.cudnn.benchmark = True
    fit(
        trial, convolutions().to(trial.device, memory_format=torch.channels_last), loader_of(trial, 3, 12, 12)
    )


def partly_on_host(trial):
    model = nn.ModuleDict({"host": nn.Linear(300, 300), "gpu": nn.Linear(300, 4).to(trial.device)})
    fit(
        trial, model, loader_of(trial, 300), forward=lambda x: model.gpu(model.host(x.cpu()).to(trial.device))
    )


def adaptive_pooling(trial):
    fit(trial, convolutions(pooled=3).to(trial.device), loader_of(trial, 3, 12, 12))


def fused_with_scaler(trial):
    model, scaler = convolutions().to(trial.device), torch.amp.GradScaler(init_scale=2.0**19)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    trial.track(model=model, optimizer=optimizer, scaler=scaler)
    for step in trial.steps(loader_of(trial, 3, 12, 12), steps=8):
        for images, labels in step.shards():
            with torch.autocast(trial.device.type):
                loss = cross_entropy(model(images), labels)
            step.backward(loss, scaler=scaler)
        scaler.step(optimizer)
        scaler.update()
        trial.report(loss=step.loss, scale=scaler.get_scale())


def without_waiting(trial):
    model, scaler = convolutions().to(trial.device), torch.amp.GradScaler()
    model.register_buffer("large", torch.ones(2**15, device=trial.device))
    trial.track(model=model, scaler=scaler)
    for step in trial.steps(loader_of(trial, 3, 12, 12), steps=3):
        for number, (images, labels) in enumerate(step.shards()):
            torch.cuda.set_sync_debug_mode("error")
            scores = model(images)
            step.backward(cross_entropy(scores, labels), weight=(labels >= 0).sum(), scaler=scaler)
            step.record(correct=scores.argmax(1) == labels)
            if number == 3:
                torch.cuda.set_sync_debug_mode("default")
        trial.report(step.metrics)


def weighted(trial):
    """Some shards have no label 0, and their loss is 0 / 0."""
    model = nn.Linear(8, 1).to(trial.device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(loader_of(trial, 8), steps=8):
        for inputs, labels in step.shards():
            count = (labels == 0).sum()
            loss = (model(inputs).flatten().square() * (labels == 0)).sum() / count
            step.backward(loss, weight=count.item() if trial.params["as_number"] else count)
        optimizer.step()
        trial.report(loss=step.loss)


def large_state(trial):
    """Reports the fraction of Adam's state that is on the GPU, also when a checkpoint is saved or loaded."""

    def report_fraction(optimizer, *_):
        moments = [state["exp_avg"] for state in optimizer.state.values()]
        fractions.append(sum(moment.is_cuda for moment in moments) / 4)

    model = nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(4))).to(trial.device)
    optimizer, fractions = torch.optim.Adam(model.parameters()), []
    optimizer.register_state_dict_pre_hook(report_fraction)
    optimizer.register_load_state_dict_post_hook(report_fraction)
    fit(trial, model, loader_of(trial, 512), optimizer)
    optimizer.state_dict()
    trial.report(on_gpu=max(fractions))


def out_of_memory_in_an_exchange(trial):
    """The model and its gradient fit within the limit, and the buffers that exchange gradients do not."""
    model = nn.Linear(4096, 8192, bias=False).to(trial.device)
    trial.track(model=model)
    for step in trial.steps(loader_of(trial, 4096), steps=1):
        for inputs, labels in step.shards():
            step.backward(cross_entropy(model(inputs), labels))
            total = torch.cuda.get_device_properties().total_memory
            torch.cuda.set_per_process_memory_fraction(torch.cuda.memory_reserved() / total)
