"""Estimators that are differentially private for every row."""

from ._classifier import RateConstrainedDPClassifier
from ._encoder import PrivateEncoder
from ._scaler import PrivateScaler

__all__ = ["PrivateEncoder", "PrivateScaler", "RateConstrainedDPClassifier"]
