"""Loops whose last report comes from files that they wrote before their pause."""

from pathlib import Path

from common import ROWS, append, hold, layers, optimizer_of
from torch.utils.data import DataLoader


def steps(trial):
    model = layers()
    optimizer = optimizer_of(model)
    trial.track(model=model, optimizer=optimizer)
    for step in trial.steps(DataLoader(ROWS, batch_size=8, shuffle=True), epochs=3):
        for x in step.shards():
            step.backward(model(x).mean() * trial.params["scale"])
        optimizer.step()
        trial.report(weight=model[0].weight.item())
        yield step.index, model[0].weight.item()
        if (trial.number, step.index) == (1, 5):
            hold()


def total(*names):
    return sum(float(word) for name in names for word in Path(name).read_text().split())


def in_shared_folder(trial):
    for _, weight in steps(trial):
        append(f"out/weights-{trial.number}.txt", weight)
    trial.report(of_all_trials=total(*sorted(Path("out").iterdir())))


def in_own_folder(trial):
    for index, weight in steps(trial):
        append("out/weights.txt", weight)
        if index == 1:
            append("changed.txt", weight)
            append("local/.changed.txt", weight)
            Path("deleted.txt").unlink()
            trial.save("saved.txt", str(weight))
    trial.report(
        written=total("out/weights.txt"),
        changed=total("changed.txt", "local/.changed.txt"),
        unchanged=total("kept.txt", ".kept.txt", "local/kept.txt", "local/.kept.txt", "../beside.txt"),
    )
    print(f"deleted.txt exists: {Path('deleted.txt').exists()}")
