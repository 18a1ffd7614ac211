"""The command line of `python -m tuner.gpu_check`."""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import astuple
from importlib.util import find_spec

from tuner.errors import InputError, TunerError
from tuner.gpu_check import exactness, speed, tables
from tuner.gpu_check.machine import Machine, runner_on

_WORDS = list(dict.fromkeys(word for case in exactness.CASES for word in astuple(case)))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m tuner.gpu_check",
        description="Check that resizes, a pause and a kill change no result on this machine's GPUs, and "
        "measure what that costs. The exit code is 1 if a result differs or a trial fails.",
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu runs small models")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=_WORDS,
        default=[],
        metavar="WORD",
        help=f"compare only the cases with all these words, and time nothing: {', '.join(_WORDS)}",
    )
    parser.add_argument(
        "--nccl-on-one-gpu",
        action="store_true",
        help="test NCCL with a single GPU, by telling it that the workers are on different machines",
    )
    options = parser.parse_args(arguments)
    if not (cases := [case for case in exactness.CASES if {*options.only} <= {*astuple(case)}]):
        parser.error("--only takes at most one model, one precision and one method")
    if not find_spec("cloudpickle") and exactness.SPLIT_CALLS not in options.only:
        print("Split calls are not checked, because they need cloudpickle.")
        cases = [case for case in cases if case.method != exactness.SPLIT_CALLS]
    if options.nccl_on_one_gpu and options.device == "cpu":
        parser.error("--nccl-on-one-gpu cannot be used with --device cpu")
    try:
        return _check(Machine.find(options.device), cases, options.nccl_on_one_gpu, is_timed=not options.only)
    except TunerError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1


def _check(machine: Machine, cases: Sequence[exactness.Case], nccl_on_one_gpu: bool, is_timed: bool) -> int:
    began = time.monotonic()
    print(machine.description, flush=True)
    layouts = {"on one device, over Gloo": machine.on_one_device()}
    if len(machine.gpus) > 1:
        layouts["on separate GPUs, over NCCL"] = machine.on_separate_gpus()
    if nccl_on_one_gpu:
        layouts["on one GPU, over NCCL's sockets"] = machine.as_separate_hosts()
    verdicts = []
    for name, workers in layouts.items():
        with runner_on(machine, workers, machine.trials_at_once, nccl="NCCL" in name) as runner:
            title = f"Every step's weights and metrics against an undisturbed run's, with workers {name}"
            verdicts += tables.verdicts(title, exactness.check(runner, cases))
            if is_timed:
                tables.stalls(runner)
    if is_timed:
        with runner_on(machine, machine.on_one_device()[:1], speed.SHARING_TRIALS) as runner:
            tables.step_costs(runner)
            tables.sharing(runner)
    failed = sum(not verdict.passed for verdict in verdicts)
    result = (
        f"FAILED: {failed} of {len(verdicts)} cases" if failed else f"All {len(verdicts)} cases are equal"
    )
    untested = (
        ". NCCL was not tested, because it needs two GPUs" if machine.gpus and len(layouts) == 1 else ""
    )
    print(f"\n{result}{untested}. The check took {time.monotonic() - began:.0f} s.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
