"""What a private mechanism did, in the terms that an accountant needs."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real

from ._thresholds import chance_of_passing, threshold_for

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
    threshold : float, default=None
        Set if the sum is a histogram whose keys come from the rows, such as their
        categories. Each unit adds 1 to one key, the noise is Gaussian, and only the
        keys whose noisy count is above this threshold are released.
    threshold_delta : float, default=0.0
        The chance, in each run, that a key of one unit alone passes the threshold. It
        is part of the delta of every total. Give either this or `threshold`, and the
        other follows. It is raised if it is less than the threshold allows.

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
    threshold: float | None = None
    threshold_delta: float = 0.0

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
        self._set_threshold()

    def _set_threshold(self) -> None:
        threshold, chance = self.threshold, self.threshold_delta
        if not (isinstance(chance, Real) and 0 <= chance <= 1):
            raise ValueError(f"threshold_delta must be in [0, 1], got {chance!r}.")
        if threshold is None and chance:
            threshold = threshold_for(self.multiplier, float(chance))
        if threshold is not None:
            if not (isinstance(threshold, Real) and math.isfinite(threshold)):
                raise ValueError(
                    f"threshold must be finite or None, got {threshold!r}."
                )
            if self.distribution != "gaussian":
                raise ValueError("A threshold needs Gaussian noise.")
            threshold = float(threshold)
            chance = max(chance, chance_of_passing(threshold, self.multiplier, 1))
        object.__setattr__(self, "threshold", threshold)
        object.__setattr__(self, "threshold_delta", float(chance))

    def __repr__(self) -> str:
        shown = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in fields(self)
            if self.threshold is not None or not field.name.startswith("threshold")
        ]
        return f"NoiseRecord({', '.join(shown)})"
