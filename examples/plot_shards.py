"""
Exact unlearning for any model, with shards
===========================================

:class:`~skunlearn.ShardedUnlearner` fits one model on each shard of the rows, and a
request refits only the shards that it touches. More shards make requests quicker and
the ensemble weaker. One shard is plain retraining. The data is synthetic.
"""

# %%
from time import perf_counter

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

from skunlearn import ShardedUnlearner

X, y = make_classification(10_000, 12, n_informative=8, random_state=0)
X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=0)
customers = np.array([f"c-{row // 4}" for row in range(len(X))])
forest = RandomForestClassifier(15, random_state=0)

# %%
# A customer's rows share a shard, so one customer's request refits one model.

counts, seconds, accuracy = [1, 2, 5, 10, 20, 40], [], []
for n_shards in counts:
    model = ShardedUnlearner(forest, n_shards).fit(X, y, sample_ids=customers)
    start = perf_counter()
    model.unlearn(ids="c-17")
    seconds.append(perf_counter() - start)
    accuracy.append(model.score(X_test, y_test))

fig, ax = plt.subplots(layout="constrained")
ax.plot(seconds, accuracy, "o-")
for n_shards, point in zip(counts, zip(seconds, accuracy, strict=True), strict=True):
    ax.annotate(n_shards, point, xytext=(6, -10), textcoords="offset points")
ax.set(xlabel="Seconds for a request", ylabel="Test accuracy", title="Number of shards")
plt.show()

# %%
# The result is the very model that a fit without that customer gives.

rest = customers != "c-17"
refit = ShardedUnlearner(forest, 40).fit(X[rest], y[rest], sample_ids=customers[rest])
print(model.certificate_)
print("matches a refit:", model.certificate_.matches(refit))
