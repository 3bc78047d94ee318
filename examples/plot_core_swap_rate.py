"""
The price of unlearning, against epsilon
========================================

Regehr, Kamath and Lowy (2026) show that hostile deletion of m rows in n adds about
:math:`(m/n)^2 e^{-2\\varepsilon/(d+2)}` to the squared error of a mean in d
dimensions, and that no method does better. Here we measure that penalty.

The hard instances form a packing. In each, a row is a hidden unit vector with a small
probability, and zero otherwise. The adversary deletes every row that is not zero.
What remains is the same in all instances, so retraining loses the direction.
"""

# %%
import itertools

import matplotlib.pyplot as plt
import numpy as np

from skunlearn import CoreSwapMean
from skunlearn.mechanisms import core_swap, core_swap_tuning
from skunlearn.plot import RiskDisplay

n, share, capacity = 10_000, 0.1, 1000
rng = np.random.default_rng(0)


def draw_instances(d, count):
    """Return population means, and how many rows of each sample are not zero."""
    directions = rng.normal(size=(count, d))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return share * directions, rng.binomial(n, share, size=count)


def reach(n_rows):
    return 2 * capacity / (n_rows + capacity)


# %%
# A release comes from a small core near the old weights or, rarely, from a wide halo.
# At a large ε, plain sampling would never see the halo, though it carries part of the
# error. So we fix the uniform draw that chooses between them, in the fit and in the
# request, and weigh the four cases by their probabilities.


class Stratum(np.random.Generator):
    def __init__(self, in_halo):
        super().__init__(rng.bit_generator)
        self.in_halo = in_halo

    def random(self):
        return 0.0 if self.in_halo else 1.0


def swap_errors(epsilon, truths, counts):
    """Return the mean squared distance to the population's and the sample's mean."""
    d = truths.shape[1]
    halo = core_swap_tuning(epsilon, d).halo_probability
    errors = np.zeros(2)
    for in_halo in itertools.product([False, True], repeat=2):
        weight = np.where(in_halo, halo, 1 - halo).prod() / len(counts)
        fit, request = (
            {"epsilon": epsilon, "random_state": Stratum(each)} for each in in_halo
        )
        for truth, m in zip(truths, counts, strict=True):
            mean = truth / share * m / n
            before = core_swap(mean, mean, reach=reach(n), **fit)
            after = core_swap(np.zeros(d), before, reach=reach(n - m), **request)
            errors += weight * np.sum((after - [truth, mean]) ** 2, axis=1)
    return errors


def group_privacy_error(epsilon, sampling_errors):
    """Hide ``capacity`` rows with noise of density exp(-ε|v|/τ), and delete none."""
    noise = rng.normal(size=sampling_errors.shape)
    length = rng.gamma(noise.shape[1], reach(n) / epsilon, size=len(noise))
    noise *= (length / np.linalg.norm(noise, axis=1))[:, None]
    return np.sum((sampling_errors + noise) ** 2, axis=1).mean()


# %%
# Ignoring the request is the floor, and promises nothing. Retraining is flat. It wins
# at any ε below d, and here up to about 2d, since these rows move the mean by only half
# of the worst case. Then the swap falls to the floor exponentially, and group privacy
# only as 1/ε².

ratios = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10])
penalties = {}
fig, axes = plt.subplots(1, 3, figsize=(11, 3.8), sharey=True, layout="constrained")
for d, ax in zip([2, 5, 10], axes, strict=True):
    truths, counts = draw_instances(d, 150)
    sampling = truths * (counts / (n * share) - 1)[:, None]
    swap, penalties[d] = np.transpose(
        [swap_errors(e, truths, counts) for e in ratios * d]
    )
    risks = {
        "core swap": swap,
        "retraining": np.sum(truths**2, axis=1).mean(),
        "group privacy": [group_privacy_error(e, sampling) for e in ratios * d],
        "ignoring the request": np.sum(sampling**2, axis=1).mean(),
    }
    RiskDisplay(
        epsilon=ratios * d, dimension=d, risks=risks, ylabel="Mean squared error"
    ).plot(ax)
    ax.set_title(f"d = {d}")
    ax.label_outer()
    if d != 10:
        ax.get_legend().remove()

# %%
# The penalty is the squared distance to the mean of all rows. For ε well above d, the
# slope of its logarithm should be −2/(d + 2).

fig, ax = plt.subplots(layout="constrained")
large = ratios >= 4
for d, penalty in penalties.items():
    epsilon = ratios * d
    slope = np.polyfit(epsilon[large], np.log(penalty[large]), 1)[0]
    label = f"d = {d}: slope {slope:.3f}, theory {-2 / (d + 2):.3f}"
    ax.semilogy(epsilon, penalty, "o-", label=label)
    print(label)
ax.set(xlabel="ε", ylabel="Unlearning penalty")
ax.legend()

# %%
# :class:`~skunlearn.CoreSwapMean` does the same on actual rows. An ε this large is a
# statistical result, and not meaningful privacy.

X = np.zeros((n, 2))
X[:capacity] = [0.6, 0.8]
print("all rows:", X.mean(axis=0))
for epsilon in (1, 20):
    model = CoreSwapMean(epsilon=epsilon, capacity=capacity, random_state=0).fit(X)
    model.unlearn(range(capacity))
    print(f"ε = {epsilon}:", model.location_.round(3), model.certificate_.kind)
plt.show()
