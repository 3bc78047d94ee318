"""A search whose candidates, scores and choice are all differentially private."""

from ._estimator import PrivateGridSearch

__all__ = ["PrivateGridSearch"]
