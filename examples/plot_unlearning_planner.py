"""
Planning a request before training
==================================

:func:`~skunlearn.sgd.plan_unlearning` turns a loss's constants into the steps and the
noise that each certified method needs.
"""

# %%
# One plan
# --------
# Logistic regression on rows of length at most 4 has a smoothness of 4² / 4 and a
# gradient of at most 4. With a penalty of 0.01, its optimum lies within a radius of 12.

import matplotlib.pyplot as plt
import numpy as np

from skunlearn.sgd import plan_unlearning

convex = {"n_samples": 100_000, "smoothness": 4.0, "gradient_bound": 4.0}
strongly_convex = {**convex, "alpha": 0.01, "radius": 12.0}
print(plan_unlearning(max_steps=20_000, **strongly_convex))

# %%
# Longer training, and smaller δ
# ------------------------------
# On a strongly convex loss the steps of a request level off as training grows longer.
# On a merely convex one they never do. On the right, K is chosen for each δ so that
# Chernoff's bound needs noise of 0.005. At the same K, Markov's grows as 1 / δ.

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")

totals = np.geomspace(300, 1e6, 30).astype(int)
for label, method, loss in [
    ("rewind, convex", "rewind_output", convex),
    ("rewind, strongly convex, Markov", "rewind_markov", strongly_convex),
    ("descend, strongly convex", "descend", strongly_convex),
    ("rewind, strongly convex", "rewind_output", strongly_convex),
]:
    plans = [plan_unlearning(max_steps=total, **loss) for total in totals]
    steps = [getattr(plan, method).steps or np.nan for plan in plans]
    left.loglog(totals, steps, label=label)
left.set(xlabel="steps of a fit (T)", ylabel="steps of a request (K)")
left.legend()

deltas = np.geomspace(1e-9, 1e-1, 9)
plans = [plan_unlearning(max_steps=20_000, delta=d, **strongly_convex) for d in deltas]
right.loglog(deltas, [plan.markov_noise for plan in plans], "C1", label="Markov")
right.loglog(deltas, [p.rewind_output.noise for p in plans], "C3", label="Chernoff")
right.set(xlabel="δ", ylabel="noise (σ) at the same K")
right.legend()
plt.show()
