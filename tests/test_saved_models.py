"""Every model that a release saved must open in all later ones.

Run this file to save the models that the present format lacks. Do so with the oldest
dependencies (.ci/oldest.txt), whose pickles the newer ones can read.
"""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skunlearn
from skunlearn import Certificate, base
from skunlearn.pipeline import make_pipeline

SAVED = Path(__file__).parent / "saved"
# Whole numbers over powers of two, which are the same in every version of NumPy.
ROWS = np.arange(60)
X = np.column_stack([ROWS * 7 % 17 / 8 - 1, ROWS * 11 % 13 / 8 - 1, ROWS % 3])
TARGET = X @ [1, -1, 0.5] + ROWS * 3 % 5 / 8
IDS = [f"c-{row // 2}" for row in ROWS]

COLUMNS = make_column_transformer((StandardScaler(), [0, 1]), (OneHotEncoder(), [2]))
MODELS = {
    "ridge": skunlearn.CoreSwapRidge(),
    "ridge_without_rows": skunlearn.CoreSwapRidge(keep_data=False),
    "newton": skunlearn.NewtonUnlearnLogistic(),
    "swap_logistic": skunlearn.CoreSwapLogistic(epsilon=50),
    "mean": skunlearn.CoreSwapMean(),
    "private": skunlearn.RateConstrainedDPClassifier(max_steps=20),
    "private_scaler": skunlearn.PrivateScaler((-3, 3)),
    "rewind_classifier": skunlearn.RewindToDeleteClassifier(
        hidden_layer_sizes=(3,), max_steps=40
    ),
    "rewind_regressor": skunlearn.RewindToDeleteRegressor(
        max_steps=40, target_range=(-3, 4)
    ),
    "descent_classifier": skunlearn.DescentToDeleteClassifier(alpha=1.0),
    "descent_regressor": skunlearn.DescentToDeleteRegressor(alpha=1.0),
    "retrain": skunlearn.RetrainUnlearner(Ridge()),
    "sharded": skunlearn.ShardedUnlearner(Ridge(), n_shards=2),
    "pipeline": make_pipeline(COLUMNS, skunlearn.CoreSwapRidge()),
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def erase(model, person):
    rows = [2 * person, 2 * person + 1]
    if isinstance(model, skunlearn.CoreSwapRidge) and not model.keep_data:
        return model.unlearn(ids=f"c-{person}", X=X[rows], y=TARGET[rows])
    return model.unlearn(ids=f"c-{person}", request_id=f"T-{person}")


def with_deletions(name):
    model, extra = clone(MODELS[name]), {}
    if name == "private":
        extra["sensitive_features"] = ROWS % 2
    y = np.where(TARGET > 0.5, "high", "low") if is_classifier(model) else TARGET
    return erase(erase(model.fit(X, y, sample_ids=IDS, **extra), 0), 1)


def outputs(model):
    for method in ("predict_proba", "predict", "transform"):
        if hasattr(model, method):
            return getattr(model, method)(X[:5])
    return model.location_


def assert_carries_on(model, expected):
    np.testing.assert_allclose(outputs(model), expected, rtol=1e-9)
    assert len(model.history_) == 3
    assert model.certificate_.matches(model)
    erase(model, 2)
    assert model.n_samples_retained_ in (54, None)
    assert model.certificate_.matches(model.export())
    if isinstance(model, skunlearn.CoreSwapRidge | skunlearn.RetrainUnlearner):
        refit = Ridge().fit(X[6:], TARGET[6:])
        np.testing.assert_allclose(outputs(model), outputs(refit))


def test_every_estimator_has_a_saved_model():
    estimators = {
        value
        for value in map(
            skunlearn.__getattr__, set(skunlearn.__all__) - {"__version__"}
        )
        if isinstance(value, type) and issubclass(value, base.BaseUnlearner)
    }
    assert estimators <= set(map(type, MODELS.values()))
    assert {path.stem for path in (SAVED / str(base._FORMAT)).glob("*.pkl")} == set(
        MODELS
    )


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.pkl")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_a_released_file_opens(path):
    assert_carries_on(*pickle.loads(path.read_bytes()))


def test_a_released_certificate_opens():
    model, _ = pickle.loads((SAVED / "1" / "private.pkl").read_bytes())
    certificate = Certificate.from_json((SAVED / "1" / "certificate.json").read_text())
    assert certificate == model.certificate_
    assert certificate.for_group(2) > certificate.epsilon


@pytest.mark.parametrize("name", MODELS)
def test_skops(name):
    io = pytest.importorskip("skops.io")
    model = with_deletions(name)
    saved = io.dumps(model)
    needed = io.get_untrusted_types(data=saved)
    public = {
        f"{cls.__module__}.{cls.__name__}"
        for cls in (type(model), skunlearn.CoreSwapRidge)
    }
    assert {kind for kind in needed if kind.startswith("skunlearn")} <= public
    assert_carries_on(io.loads(saved, trusted=needed), outputs(model))


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(base, "_FORMAT", base._FORMAT + 1)
        saved = pickle.dumps(with_deletions("ridge"))
    with pytest.raises(ValueError, match=r"newer than skunlearn.*Upgrade"):
        pickle.loads(saved)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = SAVED / str(base._FORMAT)
    folder.mkdir(exist_ok=True)
    for name in MODELS:
        if not (path := folder / f"{name}.pkl").exists():
            model = with_deletions(name)
            path.write_bytes(pickle.dumps((model, outputs(model)), protocol=4))
            if name == "private":
                (folder / "certificate.json").write_text(model.certificate_.to_json())
