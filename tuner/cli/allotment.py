"""Says what each trial of a sweep gets."""

from tuner.client.client import Client
from tuner.client.submission import Submission
from tuner.client.sweep import Sweep
from tuner.plurals import counted
from tuner.spec.sweep import Workers


def describe(client: Client, sweep: Sweep, submission: Submission | None) -> str:
    workers = Workers.model_validate(sweep.spec["workers"])
    each = counted(workers.cpus, "CPU")
    if not workers.states_gpus:
        each += ", and 1 GPU if the service has any"
    elif workers.gpus:
        each += " and " + (
            counted(int(workers.gpus), "GPU") if workers.gpus >= 1 else f"{workers.gpus} of a GPU"
        )
    else:
        each += " and no GPU"
    if workers.max > 1:
        count = workers.min if workers.min == workers.max else f"{workers.min} to {workers.max}"
        each = f"{count} workers, each with {each}"
    is_default = submission and not submission.spec.workers.states_gpus
    if is_default and workers.states_gpus and not workers.gpus and client.cluster()["gpus"]:
        return f"Each trial gets {each}. To give it one, set `workers: {{gpus: 1}}`."
    return f"Each trial gets {each}."
