"""Unlearners with one planted fault each, for the audits to find."""

import numpy as np
from sklearn.base import BaseEstimator

from skunlearn import RetrainUnlearner
from skunlearn.base import Guarantee, Outcome
from skunlearn.mechanisms import gaussian_multiplier


class DoesNothing(RetrainUnlearner):
    """Erases the rows and certifies exactness, but leaves the model as it was."""

    def update(self, rows, change, cache):
        return Outcome(Guarantee(kind="exact", mechanism="retraining"))


class KeepsRows(RetrainUnlearner):
    """Refits honestly, but logs what it deleted."""

    def update(self, rows, change, cache):
        self.log_ = [rows.take("X", change.removed)]
        return super().update(rows, change, cache)


class NoisyMean(BaseEstimator):
    """A stranger's unlearner, which shares no code with ours and has no certificate.

    It hides one row of [-1, 1] in Gaussian noise, at epsilon = 1 if ``share`` is 1.
    """

    def __init__(self, share=1.0, random_state=None):
        self.share = share
        self.random_state = random_state

    def fit(self, X, y=None):
        noise = np.random.default_rng(self.random_state).normal()
        scale = self.share * gaussian_multiplier(1.0, 1e-5)
        self.location_ = (np.clip(X, -1, 1).sum(axis=0) + scale * noise) / 100
        return self

    def unlearn(self, idx):
        pass
