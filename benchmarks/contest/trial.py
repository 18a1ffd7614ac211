"""The loop of `work`, as a trial of Elastic Tuner."""

from torch.nn.functional import cross_entropy

import tuner
from contest import work
from contest.journal import Journal
from contest.plans import Config


def train(trial: tuner.Trial) -> None:
    params = trial.params
    config, journal = Config(**params["config"]), Journal(params["journal"])

    def report(step: int, accuracy: float) -> None:
        work.note_report(journal, params["target"], trial.number, step, accuracy)
        trial.report(accuracy=accuracy)

    if not config.steps:
        report(0, 0.0)
        return
    train_set, validation = work.data(params["data"])
    model, optimizer = work.build(config)
    trial.track(model=model, optimizer=optimizer)
    loader = train_set.loader(config.batch_size, shuffle=True, drop_last=True)
    for step in trial.steps(loader, steps=config.steps):
        samples = 0
        for pixels, labels in step.shards():
            step.backward(cross_entropy(model(pixels), labels))
            samples += len(labels)
        optimizer.step()
        journal.note("step", trial=trial.number, step=step.index + 1, workers=config.batch_size // samples)
        if (step.index + 1) % config.report_every == 0 or step.is_last:
            scores = trial.evaluate(
                validation, lambda batch: {"right": model(batch[0]).argmax(1) == batch[1]}
            )
            report(step.index + 1, scores["right"])
    journal.note("state", trial=trial.number, seconds=trial._worker.guard.seconds)
