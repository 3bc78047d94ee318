"""
Erasing a person from every step
================================

One customer in this synthetic table has a town, a word and an income that nobody else
has. When only the last step forgets, the saved model still holds all three.
"""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn import pipeline as stock
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

import skunlearn
from skunlearn.pipeline import make_pipeline

rng = np.random.default_rng(0)
table = pd.DataFrame(
    {
        "income": rng.lognormal(10.5, 0.4, 500),
        "town": rng.choice(["Ashby", "Brigg", "Corby"], 500),
        "note": rng.choice(["pays on time", "pays late", "new account"], 500),
    }
)
table.loc[7] = [900_000.0, "Zennor", "collects harpsichords"]
spend = 0.02 * table["income"].clip(upper=150_000) + rng.normal(0, 150, 500)


def steps():
    columns = make_column_transformer(
        (MinMaxScaler(), ["income"]),
        (OneHotEncoder(handle_unknown="ignore"), ["town"]),
        (TfidfVectorizer(), "note"),
    )
    return columns, skunlearn.CoreSwapRidge()


def traces(model):
    saved = pickle.dumps(model)
    sought = {
        "town": b"Zennor",
        "word": b"harpsichords",
        "income": np.float64(9e5).tobytes(),
    }
    return [name for name, trace in sought.items() if trace in saved]


# %%
# In a stock pipeline, the warning and the certificate say what was left.
partial = stock.make_pipeline(*steps()).fit(table, spend)
skunlearn.unlearn(partial, 7)
print("Still in the file:", traces(partial))

# %%
# skunlearn's pipeline covers every step, and says beforehand what a request will cost.
whole = make_pipeline(*steps()).fit(table, spend)
print(whole.explain())
print("Still in the file:", traces(whole.unlearn(7)))

# %%
# The stock pipeline's scaler is still stretched by that income, so its predictions are
# not those of a refit either.
rest = table.drop(7)
refit = stock.make_pipeline(*steps()).fit(rest, spend.drop(7))
_, ax = plt.subplots(figsize=(6, 4), layout="constrained")
for label, model in (
    ("only the last step forgets", partial),
    ("every step forgets", whole),
):
    ax.scatter(
        rest["income"], model.predict(rest) - refit.predict(rest), s=8, label=label
    )
ax.set(xlabel="income", ylabel="prediction less that of a refit")
ax.legend()
plt.show()
