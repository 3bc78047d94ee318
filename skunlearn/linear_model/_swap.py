"""What the estimators that can release by the core swap share."""

from __future__ import annotations

from ..base import BaseUnlearner, Guarantee
from ..mechanisms._core_swap import should_swap


def swap_terms(epsilon: float) -> Guarantee:
    return Guarantee(kind="pure", mechanism="core swap", epsilon=epsilon)


class Swapping(BaseUnlearner):
    """An estimator that chooses the core swap by its number of weights."""

    epsilon: float
    mechanism: str

    def _possible_swap(self) -> Guarantee | None:
        # Only a pipeline's steps can hand over more features after a deletion.
        if self._is_step and should_swap(self.mechanism, self.epsilon, 1):
            return swap_terms(self.epsilon)
        return None
