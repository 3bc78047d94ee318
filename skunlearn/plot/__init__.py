"""Plots in scikit-learn's ``Display`` style. They need matplotlib."""

from ._risk import RiskDisplay
from ._roc import MembershipRocDisplay
from ._tradeoff import TradeoffDisplay

__all__ = ["MembershipRocDisplay", "RiskDisplay", "TradeoffDisplay"]
