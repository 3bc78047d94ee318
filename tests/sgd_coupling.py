"""Run the SGD estimators as their proofs imagine them: coupled, and before noise."""

import numpy as np

from skunlearn._solvers.sgd import batches, noise


class Coupling:
    """Make every run draw the same batches, except where a row is not there.

    Each draw is a list of candidates, and a run takes the first that it retains, which
    is uniform on its rows. Fit all runs on arrays of one length, and name the rows that
    one must not see in `hidden`.
    """

    def __init__(self, monkeypatch):
        self.seed, self.step, self.hidden, self.releases = 0, 0, [], []
        monkeypatch.setattr(batches, "uniform_batches", self._batches)
        monkeypatch.setattr(noise, "add_gaussian", self._release)

    def _batches(self, rows, size, rng):
        alive = rows.mask()
        alive[self.hidden] = False
        while True:
            shared = np.random.default_rng([self.seed, self.step])
            candidates = shared.integers(len(alive), size=(size, 40))
            self.step += 1
            yield candidates[np.arange(size), alive[candidates].argmax(axis=1)]

    def _release(self, values, scale, rng):
        self.releases.append((values.copy(), scale))
        return values + scale * rng.standard_normal(values.shape)

    def distance(self, make, X, y, deleted, seed):
        """Return how far unlearning ends from retraining, and the noise it adds."""
        self.seed, self.step, self.hidden = seed, 0, []
        model = make().fit(X, y)
        self.step = model.n_steps_ - model.n_unlearn_steps_
        model.unlearn(deleted)
        unlearned, scale = self.releases[-1]
        self.step, self.hidden = 0, deleted
        make().fit(X, y)
        return np.linalg.norm(unlearned - self.releases[-1][0]), scale
