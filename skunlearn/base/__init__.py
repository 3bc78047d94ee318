"""What it takes to write an estimator that forgets."""

from .._rows import Rows
from ..certificate import Guarantee
from ._estimator import BaseUnlearner
from ._protocol import Change, Outcome

__all__ = ["BaseUnlearner", "Change", "Guarantee", "Outcome", "Rows"]
