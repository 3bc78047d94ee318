"""What a private mechanism did, in the terms that an accountant needs."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

MOST_COUNT = 10**18


@dataclass(frozen=True)
class NoiseRecord:
    """A mechanism that added noise to a sum over a Poisson batch, `count` times.

    Parameters
    ----------
    distribution : {"gaussian", "laplace"}
        The law of the noise on each coordinate.
    multiplier : float
        The Gaussian's standard deviation over the sum's L2 sensitivity, or the
        Laplace scale over its L1 sensitivity. Zero means no noise.
    sampling_rate : float, default=1.0
        The probability with which each unit joined each batch, independently.
    count : int, default=1
        How many times it ran, each time on a fresh batch, up to 10**18. Releases that
        share a batch are one mechanism: recording them as two understates epsilon.

    Examples
    --------
    >>> from skunlearn.accounting import NoiseRecord, epsilon_spent
    >>> steps = NoiseRecord("gaussian", 3.66, sampling_rate=0.03, count=1000)
    >>> round(epsilon_spent([steps], delta=1e-5), 2)
    1.0
    """

    distribution: str
    multiplier: float
    sampling_rate: float = 1.0
    count: int = 1

    def __post_init__(self) -> None:
        if self.distribution not in ("gaussian", "laplace"):
            raise ValueError(
                "distribution must be 'gaussian' or 'laplace', "
                f"got {self.distribution!r}."
            )
        if not (isinstance(self.multiplier, Real) and 0 <= self.multiplier < math.inf):
            raise ValueError(
                f"multiplier must be a finite number >= 0, got {self.multiplier!r}."
            )
        if not (isinstance(self.sampling_rate, Real) and 0 <= self.sampling_rate <= 1):
            raise ValueError(
                f"sampling_rate must be in [0, 1], got {self.sampling_rate!r}."
            )
        if not (isinstance(self.count, Integral) and self.count >= 0):
            raise ValueError(f"count must be an integer >= 0, got {self.count!r}.")
        if self.count > MOST_COUNT:
            raise ValueError(f"count is above the limit of {MOST_COUNT:.0e}.")
        # NumPy scalars would not survive the trip to JSON.
        object.__setattr__(self, "multiplier", float(self.multiplier))
        object.__setattr__(self, "sampling_rate", float(self.sampling_rate))
        object.__setattr__(self, "count", int(self.count))
