"""Estimators nested at random, as users combine them, with data that they accept."""

import numpy as np
from sklearn import ensemble, pipeline
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.preprocessing import (
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import skunlearn
from skunlearn.audit import _worlds
from skunlearn.audit._runs import reseeded
from skunlearn.pipeline import make_pipeline

NUMBERS = ["a", "b", "c", "d"]
OURS = {"retrain", "sharded", "our_pipeline"}
FOR_CLASSES = {"calibrator", "threshold", "sampling_pipeline"}
LAYERS = sorted(
    OURS | FOR_CLASSES | {"stock_pipeline", "search", "voting", "stacking", "on_target"}
)
NEEDS_EXTRAS = {"sampling_pipeline", "lightgbm", "xgboost"}


class Nest:
    """Builds one estimator. A layer takes the depth left, and if X is a frame."""

    def __init__(self, seed, depth, with_extras):
        self.rng = np.random.default_rng(seed)
        self.barred = set() if with_extras else set(NEEDS_EXTRAS)
        # Each layer has its turn below the top, so that a few seeds meet them all.
        layer = LAYERS[seed % len(LAYERS)]
        self.due = [] if layer in self.barred else [layer]
        self.is_classifier = layer in FOR_CLASSES or (
            layer != "on_target" and self.rng.random() < 0.5
        )
        self.barred |= {"on_target"} if self.is_classifier else FOR_CLASSES
        is_frame = with_extras and self.rng.random() < 0.5
        self.parts = ["frame"] * is_frame
        tops = sorted(OURS - {"sharded"} if layer == "sharded" else OURS)
        self.estimator = self.build(tops, depth, is_frame)
        self.changes = [_worlds.values, _worlds.ids]
        if self.rng.random() < 0.5:
            self.changes.append(_worlds.outliers)
        if self.is_classifier and "threshold" not in self.parts:
            # XGBoost takes only integers, and a fold needs each class that it predicts.
            has_strings = "xgboost" not in self.parts and self.rng.random() < 0.5
            self.changes.append(_worlds.own_label if has_strings else _worlds.own_class)
        self.changes += [as_frames] * is_frame

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def build(self, names, depth, is_frame):
        name = self.pick(*(name for name in names if name not in self.barred))
        self.parts.append(name)
        return getattr(self, name)(depth - 1, is_frame)

    def inner(self, depth, is_frame):
        if depth > 0:
            return self.build([self.due.pop()] if self.due else LAYERS, depth, is_frame)
        return self.build(["plain", "forgetting", "lightgbm", "xgboost"], 0, is_frame)

    def either(self, classifier, regressor):
        return classifier if self.is_classifier else regressor

    # Layers

    def retrain(self, *below):
        return skunlearn.RetrainUnlearner(self.inner(*below))

    def sharded(self, *below):
        self.barred.add("sharded")  # a shard of a shard has too few rows
        return skunlearn.ShardedUnlearner(self.inner(*below), n_shards=2)

    def our_pipeline(self, depth, is_frame):
        return make_pipeline(self.step(is_frame), self.inner(depth, False))

    def stock_pipeline(self, depth, is_frame):
        return pipeline.make_pipeline(self.step(is_frame), self.inner(depth, False))

    def sampling_pipeline(self, depth, is_frame):
        from imblearn import over_sampling, pipeline, under_sampling

        sampler = self.pick(
            over_sampling.RandomOverSampler(),
            over_sampling.SMOTE(k_neighbors=1),
            under_sampling.RandomUnderSampler(sampling_strategy="majority"),
        )
        first = self.encoder() if is_frame else StandardScaler()
        return pipeline.make_pipeline(first, sampler, self.inner(depth, False))

    def search(self, *below):
        # The candidates are whole estimators, so the grid holds some too.
        holder = pipeline.Pipeline([("model", self.inner(*below))])
        candidates = holder[0], self.inner(0, below[1])
        grid = {"model": [reseeded(candidate, 0) for candidate in candidates]}
        options = {"cv": 2, "error_score": "raise"}
        return self.pick(
            GridSearchCV(holder, grid, **options),
            RandomizedSearchCV(holder, grid, n_iter=1, **options),
        )

    def calibrator(self, *below):
        is_ensemble = self.pick(True, False)
        return CalibratedClassifierCV(self.inner(*below), cv=2, ensemble=is_ensemble)

    def threshold(self, *below):
        inner = self.inner(*below)
        return self.pick(
            FixedThresholdClassifier(inner, threshold=0.4),
            TunedThresholdClassifierCV(inner, cv=2, thresholds=5),
        )

    def members(self, depth, is_frame):
        return [("one", self.inner(depth, is_frame)), ("two", self.inner(0, is_frame))]

    def voting(self, *below):
        if self.is_classifier:
            return ensemble.VotingClassifier(self.members(*below), voting="soft")
        return ensemble.VotingRegressor(self.members(*below))

    def stacking(self, *below):
        kind = self.either(ensemble.StackingClassifier, ensemble.StackingRegressor)
        return kind(self.members(*below), self.inner(0, False), cv=2)

    def on_target(self, *below):
        inner = self.inner(*below)
        return TransformedTargetRegressor(inner, transformer=StandardScaler())

    # Steps

    def scaler(self):
        return self.pick(
            StandardScaler(), MinMaxScaler(), RobustScaler(), SimpleImputer()
        )

    def step(self, is_frame):
        if is_frame:
            return self.encoder()
        return self.pick(
            self.scaler(),
            PCA(2),
            make_column_transformer((self.scaler(), [0, 1]), remainder="passthrough"),
            pipeline.make_union(self.scaler(), PCA(1)),
            pipeline.make_pipeline(SimpleImputer(), self.scaler()),
        )

    def encoder(self):
        categories = self.pick(
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        )
        return make_column_transformer(
            (self.scaler(), NUMBERS), (categories, ["town", "note"])
        )

    # Leaves

    def encoded(self, leaf, is_frame):
        return pipeline.make_pipeline(self.encoder(), leaf) if is_frame else leaf

    def native(self, leaf, is_frame):
        """Leave the categorical column to the booster, and drop the strings."""
        keep = make_column_transformer(("passthrough", [*NUMBERS, "town"]))
        keep.set_output(transform="pandas")
        return pipeline.make_pipeline(keep, leaf) if is_frame else leaf

    def plain(self, _, is_frame):
        linear = self.either(LogisticRegression, Ridge)()
        tree = self.either(DecisionTreeClassifier, DecisionTreeRegressor)(max_depth=2)
        return self.encoded(self.pick(linear, tree), is_frame)

    def forgetting(self, _, is_frame):
        logistic = self.pick(
            skunlearn.CoreSwapLogistic, skunlearn.NewtonUnlearnLogistic
        )
        return self.encoded(self.either(logistic, skunlearn.CoreSwapRidge)(), is_frame)

    def lightgbm(self, _, is_frame):
        import lightgbm

        kind = self.either(lightgbm.LGBMClassifier, lightgbm.LGBMRegressor)
        small = {"min_child_samples": 2, "min_data_per_group": 2, "cat_smooth": 0}
        return self.native(
            kind(n_estimators=2, n_jobs=1, verbose=-1, **small), is_frame
        )

    def xgboost(self, _, is_frame):
        import xgboost

        kind = self.either(xgboost.XGBClassifier, xgboost.XGBRegressor)
        leaf = kind(n_estimators=2, max_depth=2, n_jobs=1, enable_categorical=True)
        return self.native(leaf, is_frame)


def as_frames(one, other, rng):
    """Add categories in order of appearance, strings, and an index that is shuffled."""
    import pandas as pd

    n_rows, deleted = len(one.X), _worlds.DELETED
    towns = np.array(["york", "bath", "leeds"], dtype=object)
    # The town follows the signal, so that trees split on it.
    town = towns[np.digitize(one.X[:, 0] - one.X[:, 1], [-0.3, 0.3])]
    note = rng.choice(["new", "returning"], n_rows).astype(object)
    index = rng.permutation(n_rows)
    for world in (one, other):
        world.X = pd.DataFrame(world.X, columns=NUMBERS, index=index.copy())
        world.X["town"] = pd.Categorical(town, categories=pd.unique(town))
        world.X["note"] = note.copy()
        town[deleted] = [*rng.permutation(towns), "a town of their own", "ely", "ely"]
        note[deleted[::2]] = "a note of their own"
        index[deleted] += 1000
