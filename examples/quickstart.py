"""
Quickstart
==========

Fit a pipeline, erase one patient from every step of it, and read the certificate.
"""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from skunlearn import NewtonUnlearnLogistic
from skunlearn.pipeline import make_pipeline

X, y = load_breast_cancer(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, random_state=0)
patients = [f"p-{row}" for row in range(len(y))]

model = make_pipeline(StandardScaler(), NewtonUnlearnLogistic(epsilon=1.0))
model.fit(X, y, sample_ids=patients)
print(f"Accuracy before: {model.score(X_test, y_test):.3f}")

# %%
# A patient asks to be erased.
model.unlearn(ids="p-17", request_id="T-881")
print(f"Accuracy after:  {model.score(X_test, y_test):.3f}")
print(model.certificate_)

# %%
# The fitted pipeline holds the other patients' rows. For serving, export a stock
# scikit-learn pipeline that holds none.
serving = model.export()
print(
    "The certificate matches the exported model:", model.certificate_.matches(serving)
)
