"""Unlearning for models trained by stochastic gradient descent."""

from ._descent import DescentToDeleteClassifier, DescentToDeleteRegressor
from ._planner import MethodCost, UnlearningPlan, plan_unlearning
from ._rewind import RewindToDeleteClassifier, RewindToDeleteRegressor

__all__ = [
    "DescentToDeleteClassifier",
    "DescentToDeleteRegressor",
    "MethodCost",
    "RewindToDeleteClassifier",
    "RewindToDeleteRegressor",
    "UnlearningPlan",
    "plan_unlearning",
]
