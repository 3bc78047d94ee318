"""
A private and fair model, from raw columns on
=============================================

A lender wants a model that reveals nothing about any one applicant, and that approves
two groups at about the same rate. This example builds one, searches for the smallest
privacy budget that is good enough, and adds up what the search has cost.

The data are synthetic.
"""

# %%
# Applicants
# ----------
# Past decisions favoured the north, where incomes are also higher.

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

from skunlearn import PrivateScaler, RateConstrainedDPClassifier, unlearn
from skunlearn.constraints import ConstraintWarning
from skunlearn.metrics import demographic_parity_difference, make_gap_scorer
from skunlearn.model_selection import privacy_spent, smallest_epsilon
from skunlearn.plot import TradeoffDisplay

rng = np.random.default_rng(0)
n = 30_000
north = rng.random(n) < 0.6
applicants = pd.DataFrame(
    {
        "income": rng.lognormal(10.4 + 0.2 * north, 0.4),
        "debt": rng.gamma(2.0, 4000.0, n),
        "years_in_job": rng.poisson(6, n),
        "region": np.where(north, "north", "south"),
    }
)
merit = applicants.eval("income / 15000 - debt / 6000 + years_in_job / 4")
approved = merit + 0.6 * north + rng.normal(0, 0.6, n) > 3.4
X, X_test, y, y_test = train_test_split(applicants, approved, random_state=0)
y.groupby(X["region"]).mean()

# %%
# A pipeline that is private throughout
# -------------------------------------
# A ``StandardScaler``, or an encoder that finds its own categories, would read the
# rows without privacy. So the scaler is private, and the categories are declared. The
# scaler's bounds need only be true, not tight.

columns = make_column_transformer(
    (PrivateScaler((0, 1e7), epsilon=0.1), ["income", "debt", "years_in_job"]),
    (OneHotEncoder(categories=[["north", "south"]]), ["region"]),
)
model = RateConstrainedDPClassifier(
    epsilon=1.0,
    constraints="demographic_parity",
    bound=0.05,
    classes=[False, True],
    groups=["north", "south"],
)
pipeline = Pipeline([("columns", columns), ("model", model)])

with sklearn.config_context(enable_metadata_routing=True):
    pipeline.fit(X, y, sensitive_features=X["region"])

gap = demographic_parity_difference(
    y_test, pipeline.predict(X_test), sensitive_features=X_test["region"]
)
print(f"test accuracy {pipeline.score(X_test, y_test):.3f}, test gap {gap:.3f}")

# %%
# The model has measured its own gap, within its budget. Unlike the exact figures
# above, this report can be published.

pd.DataFrame(model.constraint_report_)

# %%
# How small may the budget be?
# ----------------------------
# The refit rule takes the smallest budget that is within a point of the best accuracy.

search = GridSearchCV(
    pipeline,
    {"model__epsilon": [0.005, 0.01, 0.03, 0.1, 0.3, 1.0]},
    scoring={"accuracy": "accuracy", "gap": make_gap_scorer(column="region")},
    refit=smallest_epsilon(tolerance=0.01, max_gap=0.07),
    cv=3,
)
with sklearn.config_context(enable_metadata_routing=True), warnings.catch_warnings():
    # The smallest budgets may miss the bound, and their validation gap will show it.
    warnings.simplefilter("ignore", ConstraintWarning)
    search.fit(X, y, sensitive_features=X["region"])
print(search.best_params_)

# %%
# The smallest budgets score well only because they are too noisy to enforce the bound.

_, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
TradeoffDisplay.from_search(search, ax=axes[0])
TradeoffDisplay.from_search(search, against="gap", ax=axes[1])
plt.show()

# %%
# The search itself has a cost, which is far above that of the model that it chose.

spent = privacy_spent(search)
print(f"{spent.n_fits} fits: epsilon {spent.epsilon:.2f}, delta {spent.delta:g}")
print(*spent.not_covered, sep="\n")

# %%
# A request to be forgotten
# -------------------------
# Nothing needs to change: the pipeline is already close to one that never saw the row.

print(unlearn(pipeline, [17], request_id="T-881"))
