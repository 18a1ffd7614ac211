"""Where `bayes` puts trials before it has a model: in the middle of the space, then in Latin hypercubes.

Each parameter's shares depend on its name alone, so the space need not be known in advance.
"""

import random
from dataclasses import dataclass

HYPERCUBE_POINTS = 5  # check a change with `benchmarks/search.py`


@dataclass(frozen=True)
class DesignPoint:
    seed: int
    index: int  # 0 is the middle

    def share(self, name: str) -> float:
        """The quantile of a parameter's distribution at this point."""
        if not self.index:
            return 0.5
        hypercube, place = divmod(self.index - 1, HYPERCUBE_POINTS)
        rng = random.Random(f"{self.seed} {hypercube} {name!a}")
        shares = [(part + rng.random()) / HYPERCUBE_POINTS for part in range(HYPERCUBE_POINTS)]
        rng.shuffle(shares)
        return shares[place]
