"""Synthetic rows on which a plain classifier is unfair, and checks of the noise."""

import pickle

import numpy as np
import pytest
from scipy.stats import norm

from skunlearn._solvers.descent_ascent import queries
from skunlearn._solvers.sgd import noise


def unfair(n_rows=6000, n_groups=2, n_classes=2, seed=0):
    """Return X, y and groups. X shows the group, and later groups score higher."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(n_groups, size=n_rows)
    skills = rng.normal(size=(n_rows, 3))
    merit = skills @ [1.0, 0.7, 0.0] + 1.5 * groups / (n_groups - 1)
    merit += 0.7 * rng.normal(size=n_rows)
    y = np.digitize(merit, np.linspace(-0.7, 2.7, n_classes + 1)[1:-1])
    return np.column_stack([skills, np.eye(n_groups)[groups]]), y, groups


def gap(chosen, groups):
    return np.ptp([chosen[groups == group].mean() for group in np.unique(groups)])


class Spy:
    """Records each noise draw, and can hand back the results of an earlier run."""

    def __init__(self, monkeypatch):
        self.draws, self.replayed = [], None
        for module, law in [(noise, "gaussian"), (queries, "laplace")]:
            name = f"add_{law}"
            monkeypatch.setattr(module, name, self._watch(getattr(module, name), law))

    def _watch(self, add, law):
        def watched(values, scale, rng):
            noisy = add(values, scale, rng)
            if self.replayed is not None:
                noisy = self.replayed[len(self.draws)]["noisy"].copy()
            draw = {"law": law, "scale": scale, "exact": values, "noisy": noisy.copy()}
            self.draws.append(draw)
            return noisy

        return watched

    def start_replay(self):
        self.replayed, self.draws = self.draws, []


def saved_state(model):
    state = model.__getstate__()
    for certificate in state["record"]["history"]:
        del certificate["created"]
    return pickle.dumps(state)


def confirmed_epsilon(total, group_size=1, noise=None):
    """Ask dp-accounting, at the delta that the thresholds leave.

    A group must have no subsampled records.
    """
    dp = pytest.importorskip("dp_accounting")
    spacing, delta = total.epsilon * 1e-3, total.delta
    accountant = dp.pld.PLDAccountant(value_discretization_interval=spacing)
    for record in noise or total.noise:
        kind = {"gaussian": dp.GaussianDpEvent, "laplace": dp.LaplaceDpEvent}
        event = kind[record.distribution](record.multiplier / group_size)
        accountant.compose(
            dp.PoissonSampledDpEvent(record.sampling_rate, event), record.count
        )
        if record.threshold is not None:
            alone, together = norm.sf(
                record.threshold, [1, group_size], record.multiplier
            )
            delta -= record.count * max(group_size * alone, together)
    return accountant.get_epsilon(delta)
