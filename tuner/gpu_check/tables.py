"""Prints the check's results. Each row appears as soon as it is known."""

from collections.abc import Iterable, Sequence

from tuner.gpu_check import speed
from tuner.gpu_check.exactness import PHASES, SPLIT_CALLS, Verdict
from tuner.gpu_check.machine import SHARDS, Runner


def verdicts(title: str, results: Iterable[Verdict]) -> list[Verdict]:
    """Print the results, and return them."""
    table = _Table(title, ["model", "precision", "method", *PHASES, "digest"], [11, 9, 15])
    printed = []
    for verdict in results:
        case, (expected, found) = verdict.case, verdict.digests
        phases = ["equal" if equal else "DIFFERS" for equal in verdict.equal] or ["-"] * len(PHASES)
        phases[-1] = "-" if case.method == SPLIT_CALLS and phases[-1] == "equal" else phases[-1]
        digest = "FAILED" if verdict.error else (found or "")[:12] if found == expected else "DIFFERS"
        table.row(case.model, case.precision, case.method, *phases, digest)
        if verdict.error:
            print(verdict.error, flush=True)
        printed.append(verdict)
    return printed


def step_costs(runner: Runner) -> None:
    batch_size = speed.resnet(runner.machine)["batch_size"]
    headings = ["images", "precision", "plain PyTorch", "1 shard", "2 shards", f"{SHARDS} shards"]
    table = _Table(f"A ResNet-18 step at batch {batch_size}, on one worker", headings, [7, 9, 20, 26, 26])
    for costs in speed.step_costs(runner):
        cells = [_describe(cost, costs.plain) for cost in (costs.plain, *costs.by_shards.values())]
        table.row(f"{costs.side}x{costs.side}", costs.precision, *cells)


def stalls(runner: Runner) -> None:
    headings = ["workers", "transport", "between the steps", "slower first step", "in all"]
    table = _Table("The stall of a ResNet-18 at a resize", headings)
    for stall in speed.stalls(runner):
        seconds = stall.between_steps, stall.slower_step, stall.between_steps + stall.slower_step
        table.row(f"{stall.before} -> {stall.workers}", stall.transport, *(f"{s:.3f} s" for s in seconds))


def sharing(runner: Runner) -> None:
    table = _Table("Small CNNs that share one device", ["trials", "steps a second", "over one trial"])
    rates = {trials: speed.steps_per_second(runner, trials) for trials in (1, speed.SHARING_TRIALS)}
    for trials, rate in rates.items():
        table.row(str(trials), f"{rate:.0f}", f"{rate / rates[1]:.2f}x")


def _describe(cost: speed.StepCost, plain: speed.StepCost) -> str:
    ratio = "" if cost is plain else f" ({cost.seconds / plain.seconds:.2f}x)"
    memory = f", {cost.peak_bytes / 2**20:.0f} MiB" if cost.peak_bytes else ""
    return f"{cost.seconds * 1000:.1f} ms{ratio}{memory}"


class _Table:
    def __init__(self, title: str, headings: Sequence[str], widths: Sequence[int] = ()) -> None:
        """A column without a width is as wide as its heading, or as a verdict."""
        self._widths = [*widths, *(max(len(heading), len("DIFFERS")) for heading in headings[len(widths) :])]
        print(f"\n{title}")
        self.row(*headings)

    def row(self, *cells: str) -> None:
        print("  ".join(map(str.ljust, cells, self._widths)).rstrip(), flush=True)
