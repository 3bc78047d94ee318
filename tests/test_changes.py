"""Adding and correcting rows, against scikit-learn's fit on the rows that result."""

import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn import pipeline as stock
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import skunlearn as sk
from skunlearn.audit import find_residue
from skunlearn.base import _saving
from skunlearn.pipeline import _steps, make_pipeline, register_step

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 4)) * [1, 10, 0.1, 1] + [0, 50, 0, -3]
Y = X @ [1, 0.1, 5, 0] + RNG.normal(size=120)
IDS = np.array([f"person-{row}" for row in range(120)])
OLD, NEW = slice(100), slice(100, None)


def reloaded(model):
    return pickle.loads(pickle.dumps(model))


def assert_predicts_as(model, reference, rows, targets, **params):
    expected = clone(reference).fit(rows, targets, **params).predict(rows)
    np.testing.assert_allclose(model.predict(rows), expected, rtol=1e-7, atol=1e-7)


PAIRS = {
    "ridge": (sk.CoreSwapRidge(), Ridge()),
    "retrain": (sk.RetrainUnlearner(Ridge()), Ridge()),
    **{
        name: (
            make_pipeline(clone(step), last),
            stock.make_pipeline(clone(step), Ridge()),
        )
        for name, step, last in [
            ("scaled", StandardScaler(), sk.CoreSwapRidge()),
            ("ranged", MinMaxScaler(), sk.CoreSwapRidge()),
            ("refitted", PCA(3), sk.CoreSwapRidge()),
            ("wrapped", StandardScaler(), sk.RetrainUnlearner(Ridge())),
            ("plain", StandardScaler(), Ridge()),
        ]
    },
}


@pytest.fixture(params=PAIRS)
def pair(request):
    model, reference = PAIRS[request.param]
    return clone(model).fit(X[OLD], Y[OLD], sample_ids=IDS[OLD]), reference


@pytest.mark.parametrize("between", [lambda m: m, reloaded, lambda m: m.purge()])
def test_rows_arrive_leave_and_are_corrected(pair, between):
    model, reference = pair
    model = between(model.unlearn(3))
    model.partial_fit(X[NEW], Y[NEW], sample_ids=IDS[NEW], request_id="week 2")
    assert (model.certificate_.n_added, model.certificate_.n_removed) == (20, 0)
    assert model.certificate_.request_id == "week 2"
    model = between(between(model).unlearn(119))
    fixed = X[[5, 5]] + [[1], [2]]
    model.correct(fixed, [1.0, 2.0], sample_ids=IDS[[5, 5]])
    assert (model.certificate_.n_added, model.certificate_.n_removed) == (2, 1)
    assert len(model.history_) == 5
    assert model.holds(IDS[[3, 5, 100, 119]]).tolist() == [False, True, True, False]
    rows = np.r_[np.delete(X, [3, 5, 119], axis=0), fixed]
    assert_predicts_as(model, reference, rows, np.r_[np.delete(Y, [3, 5, 119]), 1, 2])
    assert not find_residue(model, X[[3, 5, 119]], retained=rows)
    assert model.certificate_.matches(model.export())


@pytest.mark.parametrize("method", ["partial_fit", "correct"])
@pytest.mark.parametrize(
    "batch",
    [
        {"X": X[:2, :3]},
        {"X": X[:2] * [1, np.nan, 1, 1]},
        {"X": X[:3]},
        {"X": X[:0], "y": Y[:0], "sample_ids": IDS[:0]},
        {"y": [1.0, np.nan]},
        {"y": None},
        {"y": np.ones((2, 2))},
        {"sample_ids": None},
        {"sample_ids": [IDS[0], None]},
        {"sample_ids": IDS[:1]},
        {"sample_weight": [1.0]},
        {"request_id": 1.5},
    ],
    ids=str,
)
def test_a_bad_batch_changes_nothing(pair, method, batch):
    model, reference = pair
    before = pickle.dumps(model)
    with pytest.raises(ValueError):
        getattr(model, method)(
            **{"X": X[:2], "y": Y[:2], "sample_ids": IDS[:2]} | batch
        )
    assert pickle.dumps(model) == before
    model.partial_fit(X[NEW], Y[NEW], sample_ids=IDS[NEW])
    assert_predicts_as(model, reference, X, Y)


def test_only_ids_that_are_held_can_be_corrected(pair):
    model = pair[0].unlearn(ids=IDS[1])
    for other in (IDS[1], "nobody"):
        with pytest.raises(ValueError, match=f"Unknown or already deleted.*{other}"):
            model.correct(X[:2], Y[:2], sample_ids=[IDS[0], other])
    assert len(model.history_) == 2


def test_a_model_without_ids_cannot_say_whom_it_holds():
    without = sk.CoreSwapRidge().fit(X, Y)
    private = sk.PrivateScaler(epsilon=50, random_state=0).fit(X, sample_ids=IDS)
    for model in (without, private):
        with pytest.raises(ValueError, match="keeps no ids"):
            model.holds(IDS[0])
    assert not hasattr(private, "partial_fit")
    assert not hasattr(private, "correct")


def test_the_caller_may_reuse_a_batch(pair):
    model, reference = pair
    batch, targets = X[NEW].copy(), Y[NEW].copy()
    model.partial_fit(batch, targets, sample_ids=IDS[NEW])
    batch[:], targets[:] = 0, 0
    assert_predicts_as(reloaded(model).unlearn(0), reference, X[1:], Y[1:])


def test_rows_without_a_weight_weigh_one():
    weights = np.r_[np.ones(100), np.full(10, 3.0), np.ones(10)]
    model = sk.CoreSwapRidge().fit(X[OLD], Y[OLD])
    model.partial_fit(X[100:110], Y[100:110], weights[100:110])
    model.partial_fit(X[110:], Y[110:])
    assert_predicts_as(model, Ridge(), X, Y, sample_weight=weights)


@pytest.mark.parametrize("first", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("second", [np.asarray, sparse.csc_array])
def test_a_batch_may_be_dense_or_sparse(first, second):
    model = sk.CoreSwapRidge().fit(first(X[OLD]), Y[OLD])
    assert_predicts_as(model.partial_fit(second(X[NEW]), Y[NEW]), Ridge(), X, Y)


def test_whole_numbers_do_not_round_the_rows_that_follow():
    rows, targets = np.r_[X[OLD].round(), X[NEW]], np.r_[Y[OLD].round(), Y[NEW]]
    model = sk.RetrainUnlearner(Ridge())
    model.fit(rows[OLD].astype(int), targets[OLD].astype(int))
    assert_predicts_as(model.partial_fit(X[NEW], Y[NEW]), Ridge(), rows, targets)


@pytest.mark.parametrize(
    "model",
    [
        sk.CoreSwapLogistic(),
        sk.NewtonUnlearnLogistic(noise=1e-7),
        sk.RetrainUnlearner(LogisticRegression(max_iter=1000)),
        make_pipeline(StandardScaler(), sk.NewtonUnlearnLogistic(noise=1e-7)),
    ],
    ids=repr,
)
def test_a_new_class_arrives_and_leaves(model):
    labels = np.array(["b", "c"] * 50 + ["a long name"] * 20)
    model = clone(model).partial_fit(X[OLD], labels[OLD].astype("U1"))
    with pytest.raises(ValueError, match="not in `classes`"):
        model.partial_fit(X[NEW], labels[NEW], classes=["b", "c"])
    model.partial_fit(X[NEW], labels[NEW], classes=np.unique(labels))
    expected = clone(model).fit(X, labels).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-4)
    assert model.unlearn(range(100, 120)).classes_.tolist() == ["b", "c"]
    assert "a long name".encode("utf-32-le") not in pickle.dumps(model)


def table(library):
    module = pytest.importorskip(library)
    income = np.where(np.arange(120) % 7 == 0, np.nan, X[:, 1])
    town = ["Ayr", "Bath", "Cork"] * 39 + ["Ayr", "Derry", "Bath"]
    frame = module.DataFrame({"age": X[:, 0], "income": income, "town": town})
    if library == "pandas":
        frame.index = RNG.permutation(120)
    return frame


def preparation(strategy="mean"):
    numbers = stock.make_pipeline(SimpleImputer(strategy=strategy), StandardScaler())
    return make_column_transformer(
        (numbers, ["age", "income"]), (OneHotEncoder(), ["town"])
    )


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("strategy", ["mean", "median", "constant"])
def test_a_frame_grows_a_row_at_a_time(library, strategy):
    frame = table(library)
    model = make_pipeline(preparation(strategy), sk.CoreSwapRidge())
    reference = stock.make_pipeline(preparation(strategy), Ridge())
    model.fit(frame[:110], Y[:110])
    for row in range(110, 120):
        model.partial_fit(frame[row : row + 1], Y[row : row + 1])
        assert_predicts_as(model, reference, frame[: row + 1], Y[: row + 1])
    model.unlearn([118, 119])
    assert_predicts_as(model, reference, frame[:118], Y[:118])
    assert b"Derry" not in pickle.dumps(model)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_with_other_columns_is_refused(library):
    frame = table(library)
    model = make_pipeline(preparation(), sk.CoreSwapRidge()).fit(frame[OLD], Y[OLD])
    for columns in (["age", "town"], ["income", "age", "town"]):
        with pytest.raises(ValueError, match="feature names"):
            model.partial_fit(frame[NEW][columns], Y[NEW])
    assert len(model.history_) == 1


def test_new_texts_bring_new_words():
    texts, targets = ["red fox", "red hen", "old fox", "old red owl"], Y[:4]
    model = make_pipeline(CountVectorizer(), sk.CoreSwapRidge())
    model.fit(texts[:2], targets[:2]).partial_fit(texts[2:], targets[2:])
    reference = stock.make_pipeline(CountVectorizer(), Ridge(tol=1e-12))
    assert_predicts_as(model, reference, texts, targets)


def test_counted_steps_follow_without_a_refit(monkeypatch):
    frame = table("pandas")
    model = make_pipeline(preparation("constant"), sk.CoreSwapRidge())
    model.fit(frame[OLD], Y[OLD], sample_ids=IDS[OLD])
    with monkeypatch.context() as patch:
        for kind in (OneHotEncoder, SimpleImputer, StandardScaler):
            patch.setattr(kind, "fit", None)
        patch.setattr(sk.CoreSwapRidge, "learn", None)
        model.partial_fit(frame[100:110], Y[100:110], sample_ids=IDS[100:110])
        model.correct(frame[:1], Y[:1], sample_ids=IDS[:1])
    reference = stock.make_pipeline(preparation("constant"), Ridge())
    assert_predicts_as(model, reference, frame[:110], Y[:110])


def bytes_allocated(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_adding_a_row_does_not_copy_the_others():
    rows = np.random.default_rng(0).normal(size=(200_000, 2))
    model = sk.CoreSwapRidge().fit(rows, rows[:, 0], sample_ids=range(len(rows)))

    def add():
        model.partial_fit(rows[:1], [0.0], sample_ids=[-1])

    add()  # which makes room
    assert bytes_allocated(add) < len(rows) / 2


def test_a_request_does_not_copy_the_history():
    model = sk.CoreSwapMean().fit(X).unlearn(0)
    model.history_ = model.history_[:1] * 100_000 + model.history_
    sizes = [bytes_allocated(partial(model.unlearn, row)) for row in range(1, 6)]
    assert np.median(sizes) < 100_000  # one of them may make room


def test_a_parameter_newer_than_a_file_takes_its_default():
    saved = sk.CoreSwapRidge().fit(X, Y).__getstate__()
    del saved["params"]["fit_intercept"], saved["record"]["params"]["fit_intercept"]
    model = object.__new__(sk.CoreSwapRidge)
    _saving.load(model, saved)
    assert_predicts_as(model.unlearn(0), Ridge(), X[1:], Y[1:])


def test_an_export_takes_no_rows():
    exported = sk.CoreSwapMean().fit(X).export()
    with pytest.raises(ValueError, match="is an export"):
        exported.partial_fit(X[:2])
    np.testing.assert_allclose(exported.location_, X.mean(axis=0))


@pytest.mark.parametrize(
    "odd, usual, dtype", [(True, 1, object), (1.0, 1, object), (-0.0, 0.0, float)]
)
@pytest.mark.parametrize("is_added", [False, True])
def test_a_category_does_not_keep_the_spelling_of_a_row_that_left(
    odd, usual, dtype, is_added
):
    rows = np.array([[odd], [2], [2], [usual]], dtype=dtype)
    model = make_pipeline(OneHotEncoder(), sk.CoreSwapRidge())
    model.fit(rows[: 4 - is_added], Y[: 4 - is_added])
    if is_added:
        model.partial_fit(rows[3:], Y[3:4])
    names = model.unlearn(0)[0].get_feature_names_out()
    assert (
        names.tolist() == OneHotEncoder().fit(rows[1:]).get_feature_names_out().tolist()
    )


def test_a_registered_class_of_scikit_learn_is_an_assumption(monkeypatch):
    monkeypatch.setattr(_steps, "_TRACKERS", dict(_steps._TRACKERS))
    monkeypatch.setattr(_steps, "_REGISTERED", set())
    register_step(PCA)
    model = make_pipeline(PCA(2), sk.CoreSwapRidge()).fit(X, Y).unlearn(0)
    assert "as it was registered" in " ".join(model.certificate_.assumptions)


def test_a_parameter_that_an_estimator_lacks_is_named():
    model = sk.CoreSwapMean().fit(X)
    with pytest.raises(TypeError, match="CoreSwapMean takes no groups"):
        model.partial_fit(X[:2], groups=[0, 1])


def test_a_correction_asks_for_weights_by_their_bare_name():
    model = make_pipeline(StandardScaler(), sk.CoreSwapRidge())
    model.fit(X, Y, sample_ids=range(len(Y)), sample_weight=np.ones(len(Y)))
    with pytest.raises(ValueError, match=r"had a sample_weight \(for the step"):
        model.correct(X[:1], Y[:1], sample_ids=[0])


def test_tickets_may_be_a_column():
    model = sk.CoreSwapMean().fit(X).unlearn([1, 2], request_id=np.array(["T1", "T2"]))
    assert model.certificate_.request_id == ("T1", "T2")
