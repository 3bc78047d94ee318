"""Privacy accounting for Poisson-subsampled Gaussian and Laplace mechanisms.

A :class:`NoiseRecord` says what ran. The functions here turn records into a budget,
or a budget into records, and never see a row. Two data sets are neighbours when
one is the other with one unit (a row, or all rows of one id) added.
"""

from ._budget import calibrate_noise, delta_spent, epsilon_spent
from ._record import NoiseRecord

__all__ = ["NoiseRecord", "calibrate_noise", "delta_spent", "epsilon_spent"]
