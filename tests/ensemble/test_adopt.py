import pickle

import numpy as np
import pytest
from oracles import reloaded
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from skunlearn import Certificate, CoreSwapRidge, PartialUnlearningWarning, adopt

rng = np.random.default_rng(0)
X = rng.standard_normal((60, 3))
y = (X[:, 0] + rng.standard_normal(60) > 0).astype(int)
IDS = np.array([f"c-{row}" for row in range(60)])
MODELS = [
    Ridge(),
    RandomForestClassifier(5, random_state=0),
    make_pipeline(StandardScaler(), LogisticRegression()),
    GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, cv=2),
    KMeans(2, random_state=0),
]


def output(model):
    method = next(
        m for m in ("predict_proba", "transform", "predict") if hasattr(model, m)
    )
    return getattr(model, method)(X)


def adopted(estimator):
    """Adopt a model whose first ten people have since left the table."""
    trained = clone(estimator).fit(X, y)
    return trained, adopt(trained, X[10:], y[10:], sample_ids=IDS[10:])


@pytest.mark.parametrize("estimator", MODELS)
def test_it_is_as_it_was_and_promises_nothing(estimator):
    trained, model = adopted(estimator)
    expected = output(trained)
    trained.fit(X[:20], y[:20])  # the caller's object is not ours
    certificate = Certificate.from_json(model.certificate_.to_json())
    assert (certificate.kind, certificate.epsilon) == ("none", np.inf)
    for form in (model, reloaded(model), model.export(), reloaded(model).purge()):
        np.testing.assert_array_equal(output(form), expected)
        assert certificate.matches(form)


@pytest.mark.parametrize("estimator", MODELS)
def test_the_first_request_refits_it(estimator):
    model = reloaded(adopted(estimator)[1]).unlearn(ids="c-10")
    expected = output(clone(estimator).fit(X[11:], y[11:]))
    for form in (model, reloaded(model), model.export()):
        np.testing.assert_array_equal(output(form), expected)
        assert model.certificate_.matches(form)
    assert [c.kind for c in model.history_] == ["none", "exact"]
    assert model.certificate_.not_covered == ()
    assert model.history_[0].model_digest is None


@pytest.mark.parametrize("form", [list, iter])
def test_a_request_for_someone_who_left_the_table_refits_it_once(form):
    model = reloaded(adopted(Ridge())[1])
    with pytest.raises(ValueError, match="errors='ignore'"):
        model.unlearn(ids="c-0")
    assert model.unlearn(ids=[], errors="ignore").certificate_.kind == "none"
    for _ in range(2):
        model.unlearn(ids=form(["c-0"]), errors="ignore", request_id="T-1")
        assert [c.request_id for c in model.history_] == [None, "T-1"]
    np.testing.assert_array_equal(output(model), output(Ridge().fit(X[10:], y[10:])))
    assert (model.certificate_.n_removed, model.certificate_.n_retained) == (None, 50)


def test_an_addition_refits_it_with_its_weights():
    weights = rng.uniform(size=60)
    trained = Ridge().fit(X, y)
    model = adopt(trained, X[10:50], y[10:50], sample_weight=weights[10:50])
    model.partial_fit(X[50:], y[50:], sample_weight=weights[50:])
    expected = Ridge().fit(X[10:], y[10:], sample_weight=weights[10:])
    np.testing.assert_array_equal(output(model), output(expected))
    assert model.certificate_.kind == "exact"


def test_no_word_of_a_former_customer_outlasts_the_first_change():
    texts, labels = ["zanzibar good", "good day", "bad day", "bad news"], [1, 1, 0, 0]
    trained = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, labels)
    model = adopt(trained, texts[1:], labels[1:], sample_ids=[1, 2, 3])
    assert b"zanzibar" in pickle.dumps(model)
    assert b"zanzibar" not in pickle.dumps(model.unlearn(ids=0, errors="ignore"))


def test_a_frames_codes_mean_what_they_did():
    pd = pytest.importorskip("pandas")
    towns = pd.Categorical.from_codes(np.arange(60) % 3, ["york", "bath", "leeds"])
    frame = pd.DataFrame({"town": towns})
    codes = FunctionTransformer(lambda rows: rows["town"].cat.codes.to_frame())
    trained = make_pipeline(codes, Ridge()).fit(frame, y)
    model = adopt(trained, frame[1::3], y[1::3])
    for form in (model, model.export()):
        np.testing.assert_array_equal(form.predict(frame), trained.predict(frame))


def test_it_exports_though_the_table_has_a_newer_category():
    towns = np.array([["york"], ["bath"], ["leeds"]])
    trained = make_pipeline(OneHotEncoder(), Ridge()).fit(towns[:2], [0, 1])
    model = adopt(trained, towns, [0, 1, 2])
    assert model.certificate_.matches(model.export())


def test_what_no_refit_renews_is_warned_of():
    with pytest.warns(UserWarning, match="holds retained training rows"):
        adopted(KNeighborsClassifier())[1].export()
    frozen = FrozenEstimator(LogisticRegression().fit(X, y))
    for trained in (CalibratedClassifierCV(frozen).fit(X, y), frozen):
        with pytest.warns(UserWarning, match="will forget nobody"):
            model = adopt(trained, X, y, sample_ids=IDS)
    with pytest.warns(PartialUnlearningWarning, match="frozen"):
        model.unlearn(ids="c-99", errors="ignore")


def test_labels_in_another_form_are_warned_of():
    with pytest.warns(UserWarning, match="not trained on: 'no', 'yes'|'yes', 'no'"):
        adopt(LogisticRegression().fit(X, y), X, np.where(y, "yes", "no"))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((Ridge(), X, y), NotFittedError, "not fitted"),
        (("model.pkl", X, y), TypeError, "scikit-learn estimator"),
        ((CoreSwapRidge().fit(X, y), X, y), ValueError, "forget already"),
        ((Ridge().fit(X, y), X[:, :2], y), ValueError, "expecting 3 features"),
        ((Ridge().fit(X, y), X, y[1:]), ValueError, "inconsistent numbers"),
        ((Ridge().fit(X, y), X), ValueError, "y"),
    ],
)
def test_refusals(arguments, error, words):
    with pytest.raises(error, match=words):
        adopt(*arguments)
