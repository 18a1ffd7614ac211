"""W&B's distributions: the keys that each one takes, and how a value is drawn from it."""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from statistics import NormalDist
from typing import Any

Keys = Mapping[str, Any]


@dataclass(frozen=True)
class Distribution:
    draw: Callable[[random.Random, Keys], Any]
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


class AtQuantile(random.Random):
    """In place of a generator, it makes `draw` give the value at one quantile of the distribution."""

    def __init__(self, share: float) -> None:
        super().__init__(share)
        self._share = share

    def random(self) -> float:
        return self._share

    def randint(self, a: int, b: int) -> int:
        return min(a + int(self._share * (b - a + 1)), b)

    def betavariate(self, alpha: float, beta: float) -> float:
        """Estimated from a sample, since the client does not have SciPy."""
        rng = random.Random(self._share)
        sample = sorted(rng.betavariate(alpha, beta) for _ in range(1000))
        return sample[int(self._share * (len(sample) - 1))]


def draw(name: str, keys: Keys, rng: random.Random) -> Any:
    return DISTRIBUTIONS[name].draw(rng, keys)


def quantize(number: float, q: float) -> float:
    return multiple(round(Decimal(number) / Decimal(str(q))), q)


def multiple(count: int, q: float) -> float:
    # Decimal, so that three steps of 0.1 are 0.3 and not 0.30000000000000004.
    return count * int(q) if q == int(q) else float(count * Decimal(str(q)))


def _categorical(rng: random.Random, keys: Keys) -> Any:
    return rng.choices(keys["values"], keys.get("probabilities"))[0]


def _uniform(rng: random.Random, keys: Keys) -> float:
    return rng.uniform(keys["min"], keys["max"])


def _log_uniform_values(rng: random.Random, keys: Keys) -> float:
    low, high = keys["min"], keys["max"]
    return float(min(max(math.exp(rng.uniform(math.log(low), math.log(high))), low), high))


def _normal(rng: random.Random, keys: Keys) -> float:
    return NormalDist(keys.get("mu", 0), keys.get("sigma", 1)).inv_cdf(rng.random() or 0.5)


def _quantized(base: Distribution) -> Distribution:
    return Distribution(
        lambda rng, keys: quantize(base.draw(rng, keys), keys.get("q", 1)),
        base.required,
        (*base.optional, "q"),
    )


_BOUNDS = ("min", "max")

DISTRIBUTIONS: dict[str, Distribution] = {
    "constant": Distribution(lambda rng, keys: keys["value"], ("value",)),
    "categorical": Distribution(_categorical, ("values",), ("probabilities",)),
    "int_uniform": Distribution(lambda rng, keys: rng.randint(int(keys["min"]), int(keys["max"])), _BOUNDS),
    "uniform": Distribution(_uniform, _BOUNDS),
    "log_uniform": Distribution(lambda rng, keys: math.exp(_uniform(rng, keys)), _BOUNDS),
    "log_uniform_values": Distribution(_log_uniform_values, _BOUNDS),
    "inv_log_uniform": Distribution(lambda rng, keys: math.exp(-_uniform(rng, keys)), _BOUNDS),
    # If log(1 / x) is uniform, so is log(x).
    "inv_log_uniform_values": Distribution(_log_uniform_values, _BOUNDS),
    "normal": Distribution(_normal, (), ("mu", "sigma")),
    "log_normal": Distribution(lambda rng, keys: math.exp(_normal(rng, keys)), (), ("mu", "sigma")),
    "beta": Distribution(
        lambda rng, keys: rng.betavariate(keys.get("a", 1), keys.get("b", 1)), (), ("a", "b")
    ),
}
DISTRIBUTIONS |= {
    f"q_{name}": _quantized(DISTRIBUTIONS[name])
    for name in ("uniform", "log_uniform", "log_uniform_values", "normal", "log_normal", "beta")
}

# For these distributions, min and max are natural logarithms. Users rarely expect that, so they get a
# warning.
EXPONENT_BOUNDS = ("log_uniform", "q_log_uniform", "inv_log_uniform")
