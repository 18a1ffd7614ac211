"""Finds the settings of a valid sweep that are probably not meant, or that differ from W&B's."""

import json
import math
import re
from collections.abc import Iterator

from tuner.runtime import macros
from tuner.spec import domains
from tuner.spec.distributions import EXPONENT_BOUNDS
from tuner.spec.parameters import Parameter
from tuner.spec.reader import KeyPath
from tuner.spec.section import IGNORED
from tuner.spec.sweep import SweepSpec

Doubt = tuple[KeyPath, str]

NO_ARGUMENTS = "passes no parameters to the script: add ${args}"


def of(spec: SweepSpec) -> Iterator[Doubt]:
    if len(spec.first_points) > (most := -(-spec.trial_count // spec.repeats)):
        yield ("try_first",), f"only the first {most} will run, since that is the `run_cap`"
    if rest := spec.trial_count % spec.repeats:
        yield (
            ("run_cap",),
            f"counts trials, so the last configuration gets {rest} of its {spec.repeats} repeats",
        )
    yield from _keys_without_effect(spec)
    names = [name for word in spec.script_command for name in macros.macro_names(word)]
    if spec.script_command and spec.parameters and not any(name.startswith("args") for name in names):
        yield ("command",), NO_ARGUMENTS
    for name, value in (spec.env or {}).items():
        if re.search(r"\$\{?[A-Za-z_]|^~/", value):
            yield ("env", name), "stays as it is written, because no shell expands it"
        if re.search(r"(TOKEN|SECRET|PASSWORD|API_KEY|ACCESS_KEY)$", name):
            yield ("env", name), "is shown to everyone who can read the sweep: list it under `secrets`"
    if spec.pbt and spec.trial_count == 1:
        yield ("run_cap",), "is the size of the population, and pbt needs at least 2 trials"
    for leaf in spec.space.leaves:
        for path, message in _of_parameter(leaf.parameter, spec.method == "grid"):
            yield (*spec.path_of(leaf), *path), message


def _keys_without_effect(spec: SweepSpec) -> Iterator[Doubt]:
    for path, section in (
        ((), spec),
        (("metric",), spec.metric),
        (("early_terminate",), spec.early_terminate),
    ):
        for key, field in type(section).model_fields.items() if section else ():
            if field.description == IGNORED and getattr(section, key) is not None:
                yield (*path, key), "has no effect here"
    if (stopping := spec.early_terminate) and stopping.min_iter:
        for key in ("max_iter", "s"):
            if getattr(stopping, key):
                yield ("early_terminate", key), "has no effect, because `min_iter` sets the rungs"


def _of_parameter(parameter: Parameter, is_in_grid: bool) -> Iterator[Doubt]:
    name = parameter.distribution
    if name in EXPONENT_BOUNDS:
        low, high = domains.bounds(parameter)
        effect = f"{name} takes natural logarithms as bounds, so values run from {low:.4g} to {high:.4g}"
        yield (), f"{effect}. To give the values themselves, use {name}_values"
    if len(domains.distinct(parameter.values)) < len(parameter.values):
        effect = "a grid runs it once" if is_in_grid else "it will be drawn more often"
        yield ("values",), f"a choice is repeated; {effect}"
    if parameter.probabilities and not math.isclose(total := sum(parameter.probabilities), 1, abs_tol=1e-6):
        yield ("probabilities",), f"they add up to {total:g}, and are scaled to add up to 1"
    for macro in macros.macro_names(json.dumps(parameter.choices)):
        if macro.startswith("envvar:") or macro in macros.SINGLE_ARGUMENT_MACROS:
            yield (), f"${{{macro}}} stays as it is written, because macros are expanded only in `command`"
    if is_in_grid and name == "q_uniform" and (difference := _difference_from_wandb(parameter)):
        yield (), difference


def _difference_from_wandb(parameter: Parameter) -> str | None:
    """W&B's grid steps from `min`, and stops before `max`. Ours has the values that can be drawn."""
    ours, q = domains.axis(parameter), parameter.step
    assert ours is not None
    assert q is not None
    count = math.ceil(min((parameter.max - parameter.min) / q, 1e18))
    if count == ours.length and math.isclose(ours.at(0), parameter.min):
        return None
    first, last = ours.at(0), ours.at(ours.length - 1)
    return (
        f"the grid has the {ours.length:,} multiples of {q:g} from {first:g} to {last:g}. W&B's would have "
        f"{count:,} points, from {parameter.min:g} to below {parameter.max:g}. List `values` to choose them"
    )
